"""The precision that a large model gets, and the memory that reading one takes."""

import io
from types import SimpleNamespace

import psutil
import pytest
import torch
from accelerate import init_empty_weights
from rich.console import Console
from safetensors.torch import save_file

import plotllm
from benchmarks.models import released_network
from plotllm import PlotLLMError, progress
from plotllm.model.checkpoints import mapped, memory
from plotllm.model.quantized import KINDS

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def empty():
    with init_empty_weights(include_buffers=False):
        return {size: released_network(size) for size in ("small", "7b")}


@pytest.fixture
def choose(empty, monkeypatch):
    def run(size, free_gb, native, mode=None):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free_gb * 1e9))
        monkeypatch.setattr(memory, "has_fast_bfloat16", lambda _: native)
        return memory.pick_dtype(empty[size], CPU, None, size, KINDS.get(mode))

    return run


def test_the_default_is_the_fastest_that_fits(choose):
    assert choose("7b", 64, native=True) == torch.bfloat16
    assert choose("7b", 64, native=False) == torch.float32
    assert choose("7b", 20, native=False) == torch.bfloat16
    assert choose("7b", 64, native=False, mode="int4") == torch.bfloat16
    assert choose("small", 64, native=True) == torch.float32


def test_a_refusal_suggests_the_quantisation_that_fits(choose):
    with pytest.raises(PlotLLMError, match=r"would fit: quantize int8 \(7\.\d GB\), or quantize int4"):
        choose("7b", 12, native=False)
    with pytest.raises(PlotLLMError, match=r"GB in int8.*would fit: quantize int4 \([45]\.\d GB\)"):
        choose("7b", 6, native=True, mode="int8")


@pytest.mark.parametrize("suffix", [".bin", ".safetensors"])
def test_what_has_been_read_does_not_stay_in_memory(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(mapped, "REMAP_BYTES", 8_000_000)
    state = {str(i): torch.full((1_000_000,), i) for i in range(16)}  # 128 MB
    (torch.save if suffix == ".bin" else save_file)(state, tmp_path / f"weights{suffix}")
    stored, process = mapped.MappedTensors([tmp_path / f"weights{suffix}"]), psutil.Process()
    before = process.memory_info().rss
    for i in range(15):
        assert stored.pop(str(i)).max() == i
        assert process.memory_info().rss - before < 64e6


def test_a_file_that_changes_while_it_is_read_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "REMAP_BYTES", 0)
    save_file({"a": torch.ones(3), "b": torch.ones(3)}, tmp_path / "weights.safetensors")
    stored = mapped.MappedTensors([tmp_path / "weights.safetensors"])
    save_file({"c": torch.ones(9)}, tmp_path / "weights.safetensors")
    with pytest.raises(PlotLLMError, match="changed while"):
        stored.pop("a")


def test_a_long_load_shows_a_bar_and_gives_the_same_model(tiny_folder, monkeypatch):
    expected, terminal = plotllm.load(tiny_folder), io.StringIO()
    monkeypatch.setattr(mapped, "REMAP_BYTES", 20_000)
    monkeypatch.setattr(progress, "NOTICEABLE_BYTES", 20_000)
    monkeypatch.setattr(
        progress, "console", Console(file=terminal, force_terminal=True, force_interactive=True)
    )
    assert plotllm.load(tiny_folder).fingerprint() == expected.fingerprint()
    assert "Loading weights" in terminal.getvalue()
