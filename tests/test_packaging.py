"""An installed copy does the main job away from the checkout."""

import json
import os
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

from plotllm.examples import write_example

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_finds_a_part(origin, tmp_path):
    pip, site = (sys.executable, "-m", "pip"), tmp_path / "site"
    if origin == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        package = f"git+{ROOT.as_uri()}"
    else:
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--no-compile", "--target", site, package)

    environment = os.environ | {"PYTHONPATH": str(site)}
    chair = write_example("chair", tmp_path)
    found = run(site / "bin/plotllm", "find", chair, "the backrest", "--json", cwd=tmp_path, env=environment)
    assert json.loads(found)["slots"]
    assert list(site.glob("plotllm/geometry/__pycache__/*.nbi")), (
        "the copy should have run, and kept its kernels"
    )
    assert sum(file.stat().st_size for file in (site / "plotllm/bundled").iterdir()) <= 25e6
    assert (site / "plotllm/training/recipes/bundled.toml").exists()
    (installed,) = distributions(path=[str(site)])
    assert (
        "non-commercial" in installed.metadata["Summary"]
        and "Apache-2.0" in installed.metadata["License-Expression"]
    )
