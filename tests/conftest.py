import functools
import importlib.util
import io
import sys
from pathlib import Path

import pytest
import sentencepiece
import torch
from hypothesis import settings
from miniature import tiny_model
from small_data import write_assets, write_named_meshes

import plotllm
from plotllm.cli import main

SHARED = Path(__file__).resolve().parents[2] / "shared"
REFERENCE = Path(__file__).with_name("reference")

# Rounding depends on the number of threads, and tests compare this process with others that have one.
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps quantised weights out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PLOTLLM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of reference outputs and third-party data, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def reference_folder():
    """Our synthetic cases, with the outputs of the authors' code."""
    return REFERENCE


@pytest.fixture(scope="session")
def make_checkpoint(tmp_path_factory):
    """The reference's writer of miniature checkpoints in the released layout."""
    spec = importlib.util.spec_from_file_location("make_checkpoint", REFERENCE / "make_checkpoint.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.HERE = SHARED / "reference"  # where it takes the tokenizer from
    if not SHARED.is_dir():
        module.HERE = tmp_path_factory.mktemp("tokenizer")
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["any text"]),
            model_prefix=module.HERE / "tokenizer",
            model_type="char",
            byte_fallback=True,
            minloglevel=2,
        )
    # The variants share most of their tensors, and making them is most of the work.
    make_tensor = module.make_tensor
    cached = functools.cache(lambda name, shape, salt, rows: make_tensor(name, list(shape), salt, rows))
    module.make_tensor = lambda name, shape, salt="", rows=(): cached(name, tuple(shape), salt, tuple(rows))
    return module


@pytest.fixture(scope="session")
def checkpoint(weights, shared):
    """checkpoint(variant, **options) is a folder that tests share, and must not change."""
    return weights


@pytest.fixture(scope="session")
def weights(make_checkpoint, tmp_path_factory):
    """As `checkpoint`, for tests that read no text: without ../shared, the tokenizer is not Llama's."""

    @functools.cache
    def write(variant, **options):
        folder = tmp_path_factory.mktemp(variant)
        make_checkpoint.write_checkpoint(variant, folder, **options)
        return folder

    return write


@pytest.fixture(scope="session")
def cases():
    return REFERENCE / "model_cases"


@pytest.fixture
def plotllm_command(monkeypatch, capsys):
    """Run the command in this process, which saves importing torch again. Return (status, out, err)."""

    def run(*arguments, stdin=""):
        monkeypatch.setattr(sys, "argv", ["plotllm", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A saved model with random weights, a small encoder and K = 6."""
    folder = tmp_path_factory.mktemp("tiny")
    tiny_model(pointer_width=8).save(folder)
    return folder


@pytest.fixture(scope="session")
def named_meshes(tmp_path_factory):
    return write_named_meshes(tmp_path_factory.mktemp("named") / "meshes")


@pytest.fixture(scope="session")
def indexed(tmp_path_factory):
    """A folder with `assets` and their `assets.index`, which tests must not change."""
    home = tmp_path_factory.mktemp("library")
    assert plotllm.update_index(write_assets(home / "assets"), home / "assets.index").added == 5
    return home
