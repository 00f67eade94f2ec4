"""Real servers on loopback, and a real browser."""

import os
import re
import shutil
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from miniature import FAMILIES, tiny_model
from playwright.sync_api import expect, sync_playwright
from web.pages import Person
from web.sites import TOKEN, Site

import plotllm
from benchmarks.server import serving
from plotllm.examples import write_example

FAULT = re.compile("Content Security|Shader Error|INVALID_")

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def chair_file(tmp_path_factory):
    return write_example("chair", tmp_path_factory.mktemp("examples"))


@pytest.fixture(scope="package")
def model():
    return plotllm.load("bundled", device="cpu", dtype="float32")


@pytest.fixture(scope="package")
def chair(model, chair_file):
    return model.open(chair_file)


@contextmanager
def running(folder, *arguments, token=None):
    """Afterwards the server must have logged no fault and left no upload."""
    scratch, log = folder / "scratch", folder / "log.txt"
    scratch.mkdir()
    # NiceGUI changes its behaviour when it sees pytest's variable.
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "PLOTLLM"))
    }
    env = (
        inherited
        | {"OMP_NUM_THREADS": "1", "TMPDIR": str(scratch)}
        | ({"PLOTLLM_TOKEN": token} if token else {})
    )
    with (
        log.open("w") as stderr,
        serving(*arguments, "--device=cpu", "--dtype=float32", env=env, stderr=stderr) as server,
        Site(server, scratch, token) as site,
    ):
        yield site
    assert "Traceback" not in log.read_text(), log.read_text()
    assert not list(scratch.glob("plotllm-*"))


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """The defaults, but for the quicker model."""
    with running(tmp_path_factory.mktemp("site"), "--model=bundled") as site:
        yield site


@pytest.fixture(scope="package")
def general_site(tmp_path_factory):
    with running(tmp_path_factory.mktemp("general")) as site:
        yield site


@pytest.fixture(scope="package")
def slow_site(tmp_path_factory):
    """A deep model that never stops talking, with a token and small limits."""
    folder = tmp_path_factory.mktemp("slow")
    with patch.dict(FAMILIES["llama"], num_hidden_layers=80, max_position_embeddings=2048):
        model = tiny_model()
    head, text = model.network.llm.get_output_embeddings().weight, model.network.text
    letters = text.tokenizer.encode("abcdefghijklmnopqrstuvwxyz")
    head[[row for row in range(len(head)) if row not in letters]] = 0
    model.save(folder / "endless")
    limits = "--upload-mb=1", "--disk-mb=2", "--memory-mb=15", "--allow-host=viewer.test"
    with running(folder, "--model", folder / "endless", *limits, token=TOKEN) as site:
        yield site


@pytest.fixture(scope="package")
def partless_site(tmp_path_factory, chair_file):
    """A model without part tokens, started with a file."""
    folder = tmp_path_factory.mktemp("partless")
    tiny_model(block="flat", part_tokens=False, markers=False, marker_refinement="none").save(folder / "flat")
    with running(folder, chair_file, "--up=-x", "--model", folder / "flat") as site:
        yield site


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs `chromium` on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """visit(site) is a new user. The page must raise no script error, and load nothing from elsewhere."""
    faults = []

    def open_page(site, path="", width=800, height=560):
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: FAULT.search(line.text) and faults.append(line.text))
        page.on("request", lambda sent: site.origin not in sent.url and faults.append(sent.url))
        page.goto(site.server.url + path)
        return Person(page)

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not faults
