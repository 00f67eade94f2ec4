"""What would stop a 7B run late must stop it at once, or not at all."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from processes import ENVIRONMENT, torchrun

from plotllm import PlotLLMError
from plotllm.ranks import Ranks
from plotllm.training.budget import check_memory
from plotllm.training.recipe_files import read_chain


@pytest.fixture(scope="module")
def init_7b(checkpoint, make_checkpoint, tmp_path_factory):
    """The real shapes, and no weights."""
    folder = tmp_path_factory.mktemp("init_7b")
    shutil.copy(checkpoint("init") / "tokenizer.model", folder)
    (folder / "config.json").write_text(json.dumps(make_checkpoint.make_config("init", "7b")))
    return folder


@pytest.fixture
def main_memory(monkeypatch):
    def pretend(gigabytes):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=gigabytes * 1e9))
        monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=0))

    return pretend


@pytest.fixture
def check(init_7b, main_memory, monkeypatch):
    """check(card's GB, *overrides) tries stage2 on a card that is only pretended."""

    def run(card, *overrides, ram=200):
        main_memory(ram)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (card * 1e9, 0))
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
        monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 0)
        chain = read_chain("stage2", [f"stage1:start={init_7b}", *overrides])
        check_memory(chain, None, Ranks(torch.device("cuda")))

    return run


def test_stage_2_is_refused_before_stage_1_starts(plotllm_command, init_7b, main_memory, tmp_path):
    main_memory(64)
    for link in read_chain("stage2"):
        for name in (*link.recipe.data.annotations, *link.recipe.data.validation, *link.recipe.data.features):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
    options = "--data", tmp_path, "--out", tmp_path / "runs", "--device", "cpu"
    status, _, err = plotllm_command("train", "stage2", *options, "--set", f"stage1:start={init_7b}")
    assert status == 2 and "stage2 needs about 114." in err and "the recipe finetune_7b" in err
    assert not (tmp_path / "runs").exists()


def test_what_a_refusal_suggests_is_then_accepted(check):
    with pytest.raises(
        PlotLLMError, match=r"torchrun on 2 such cards \(60 GB\); or --set stage2:language=lora "
    ):
        check(80)
    check(80, "stage2:language=lora")
    check(140)
    with pytest.raises(PlotLLMError, match=r"would fit: torchrun on 8 .*; or the recipe finetune_7b"):
        check(20.5)


def test_main_memory_for_saving_is_checked_too(check):
    with pytest.raises(PlotLLMError, match=r"stage2 needs about 53.9 GB of main memory"):
        check(140, ram=40)


def test_the_other_ranks_wait_for_a_slow_first_one():
    assert torchrun(module="training.slow_leader").strip() == "[0, 1]"


def test_adapters_fetch_no_kernel(finetune, tmp_path):
    """bitsandbytes asks for one as it is imported, on a CPU with AVX-512 bfloat16."""
    pytest.importorskip("kernels")
    script = """import ctypes, kernels
from plotllm.cli import main

kernels.get_kernel = lambda name, **_: print("fetching", name)
real = ctypes.CDLL.__getattr__
ctypes.CDLL.__getattr__ = lambda lib, name: (lambda: 1) if name == "has_avx512bf16_cpu" else real(lib, name)
main()"""
    command = [sys.executable, "-c", script, *map(str, finetune(tmp_path, "language=lora", "epochs=0.1"))]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    assert "fetching" not in done.stdout and "kernels-community" not in done.stderr
