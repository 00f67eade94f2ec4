"""Scripts and benchmarks are too slow to run here, so a move in the package could break one unseen."""

import ast
from pathlib import Path

import pytest
from typer.main import get_command

from benchmarks.commands import RUNS
from plotllm.cli import app

ROOT = Path(__file__).resolve().parents[1]
FILES = sorted([*ROOT.glob("scripts/*.py"), *ROOT.glob("benchmarks/*.py")])


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_what_it_imports_from_the_project_exists(file):
    missing = []
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("plotllm", "benchmarks")):
            try:
                exec(ast.unparse(node), {})
            except ImportError as error:
                if (error.name or "").startswith(("plotllm", "benchmarks")):  # and not an optional library
                    missing.append(str(error))
    assert not missing


def test_every_command_is_timed():
    assert get_command(app).commands.keys() <= {line.split()[0] for line, _ in RUNS.values()}
