"""The manual is true: its examples run, its commands exist and its links lead somewhere.

docs/contributing.md says how to write an example.
"""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from plotllm import extras
from plotllm.cli import app
from plotllm.examples import EXAMPLES, write_example
from plotllm.inference import model as models

ROOT = Path(__file__).resolve().parents[1]
RUN = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("src/**/*.md")])
COMMANDS = get_command(app).commands
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
SERVERS = {"view", "mcp"}  # they never return, and have tests of their own
OPERATORS = {"|", ">", ">>", "<", "&&", ";"}


class Block(NamedTuple):
    language: str
    code: str
    remark: str  # the HTML comment just before it


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    remark = ""
    for token in tokens(page):
        if token.type == "fence":
            yield Block(token.info, token.content, remark)
        remark = token.content.strip("<!-> \n") if token.type == "html_block" else ""


def shell_lines(block):
    """Yield each line that is not only a comment, and its words."""
    for line in block.code.replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            yield line, words


def expanded(words):
    return [str(each) for word in words for each in ("*" in word and sorted(Path().glob(word))) or [word]]


def anchors(page):
    found = tokens(page)
    titles = [found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for name in EXAMPLES:
        write_example(name, folder)
    return folder


@pytest.fixture(scope="module")
def one_load():
    """All pages share the built-in models."""
    load, loaded = models.load, {}

    def shared_load(*arguments, **options):
        call = inspect.signature(load).bind(*arguments, **options)
        call.apply_defaults()
        if call.arguments["model"] not in (None, "general", "bundled"):
            return load(*arguments, **options)
        if (key := repr(call.arguments)) not in loaded:
            loaded[key] = load(*arguments, **options)
        return loaded[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "load", shared_load)
        yield


@pytest.fixture
def installed(monkeypatch):
    """The extras that the reader has been told to install so far. Any other is missing."""
    named, import_module = set(), extras.import_module

    def import_if_installed(module):
        if inspect.currentframe().f_back.f_locals["extra"] not in named:
            raise ImportError("the page has not said to install it")
        return import_module(module)

    monkeypatch.setattr(extras, "import_module", import_if_installed)
    return named


@pytest.mark.parametrize("page", RUN, ids=name_of)
def test_examples_run(page, examples, one_load, installed, plotllm_command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(examples, tmp_path / "reader"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    variables, ran = {}, 0
    for block in (each for each in blocks(page) if not each.remark.startswith("not run: ")):
        if block.language == "python":
            exec(compile(block.code, name_of(page), "exec"), variables)
            ran += 1
        added = shlex.split(block.remark.partition("test adds: ")[2])
        for line, words in shell_lines(block) if block.language == "sh" else ():
            if words[:2] == ["pip", "install"]:
                installed.update(",".join(re.findall(r"\[(.*?)\]", line)).split(","))
            elif words[0] == "make" or (words[0] == "plotllm" and words[1] in SERVERS):
                continue
            elif words[0] == "plotllm" and not OPERATORS & set(words):
                status, _, err = plotllm_command(*expanded(words[1:]), *added)
                assert status == 0, f"{line}\n{err}"
                ran += 1
            else:
                done = subprocess.run(["bash", "-eo", "pipefail", "-c", line], capture_output=True, text=True)
                assert done.returncode == 0, f"{line}\n{done.stderr}"
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_options_and_extras_exist(page):
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for block in (each for each in blocks(page) if each.language == "sh"):
        for line, words in shell_lines(block):
            if words[0] == "make":
                assert set(words[1:]) <= set(targets), line
            elif words[:2] == ["pip", "install"]:
                named = ",".join(re.findall(r"\[(.*?)\]", line)).split(",")
                assert set(named) <= {*EXTRAS, ""}, line
            elif words[0] in ("plotllm", "torchrun"):
                name, *rest = words[words.index("plotllm") + 1 :]
                rest = rest[: next((i for i, word in enumerate(rest) if word in OPERATORS), None)]
                known = {flag for each in COMMANDS[name].params for flag in each.opts + each.secondary_opts}
                assert {word.partition("=")[0] for word in rest if word[:2] == "--"} <= known | {"--help"}, (
                    line
                )


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    links = [
        each.attrGet("href") or each.attrGet("src") for each in inline if each.type in ("link_open", "image")
    ]
    broken = []
    for link in (each for each in links if "://" not in each):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_reference_lists_every_command():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert [name for name in COMMANDS if not re.search(rf"`plotllm {name}[ `]", reference)] == []
