import os
import shutil
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from miniature import DEVICES, FAMILIES, blob, tiny_model
from safetensors.torch import load_file, save_file

import plotllm
from plotllm import PlotLLMError
from plotllm.examples import write_example
from plotllm.model.quantized import MODES, Int4Linear, Int8Linear, PlainInt4Linear, QuantizedLinear

load = partial(plotllm.load, engine="torch")
ERRORS = {"int8": 0.012, "int4": 0.1}  # relative; rounding uniform weights costs 0.4% and 6.5%


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLOTLLM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "model")


def kept(cache):
    return [file for file in cache.rglob("*") if file.is_file()]


def change_weight(folder, change):
    """Rewrite the file in place, with the same size and modification time."""
    path, before = folder / "model.safetensors", (folder / "model.safetensors").stat()
    state = {name: value.clone() for name, value in load_file(path).items()}
    change(state["llm.model.layers.1.mlp.up_proj.weight"])
    save_file(state, folder / "new")
    path.write_bytes((folder / "new").read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [Int8Linear, Int4Linear, PlainInt4Linear])
@pytest.mark.parametrize(("inputs", "outputs"), [(576, 1536), (172, 64), (7, 83)])
def test_a_layer_of_any_shape_is_close_to_the_original(device, kind, inputs, outputs):
    torch.manual_seed(0)
    layer = torch.nn.Linear(inputs, outputs, device=device).requires_grad_(False)
    quantized = kind(layer, *kind.pack(layer.weight))
    for tokens in (1, 5, 70):
        rows = torch.randn(1, tokens, inputs, device=device)
        assert (quantized(rows) - layer(rows)).norm() < ERRORS[kind.mode] * layer(rows).norm()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_loads_and_answers(device, family, tmp_path):
    tiny_model(family).save(tmp_path)
    exact = load(tmp_path, device).open(blob())
    for mode in MODES:
        model = load(tmp_path, device, quantize=mode)
        opened = model.open(blob())
        assert (model.quantize, model.dtype) == (mode, "float32") and (opened.labels == exact.labels).all()
        assert sum(isinstance(each, QuantizedLinear) for each in model.network.modules()) >= 8
        ours, theirs = (each.respondent.prefix.layers[-1][1] for each in (opened, exact))
        assert 0 < (ours - theirs).norm() < 6 * ERRORS[mode] * theirs.norm()
        assert opened.ask("What?", 4).token_ids


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", MODES)
def test_it_is_quantised_once(device, mode, folder, cache, monkeypatch):
    first = load(folder, device, quantize=mode)
    assert [file.suffix for file in kept(cache)] == [".safetensors"]
    monkeypatch.delattr(QuantizedLinear, "pack")
    again = load(folder, device, quantize=mode)
    assert again.fingerprint() == first.fingerprint() != load(folder, device).fingerprint()
    assert load(folder, device, "float16", mode).open(blob()).ask("What?", 4).token_ids


def test_a_changed_checkpoint_replaces_what_was_kept(folder, cache):
    before = load(folder, quantize="int4").fingerprint()
    change_weight(folder, torch.Tensor.neg_)
    assert load(folder, quantize="int4").fingerprint() != before
    assert len(kept(cache)) == 1


def test_a_damaged_cache_is_made_again(folder, cache):
    before = load(folder, quantize="int8").fingerprint()
    (file,) = kept(cache)
    size = file.stat().st_size
    os.truncate(file, size // 2)
    assert load(folder, quantize="int8").fingerprint() == before and file.stat().st_size == size


@pytest.mark.parametrize("fault", ["unwritable", "full"])
def test_loading_needs_no_cache(folder, cache, fault, monkeypatch, capsys):
    if fault == "full":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    else:
        cache.write_text("a file is in the way")
    assert load(folder, quantize="int4").open(blob()).ask("What?", 2).token_ids
    assert "not kept" in capsys.readouterr().err and not kept(cache)


def test_damaged_weights_are_not_rounded_away(folder):
    change_weight(folder, lambda weight: weight[3, 4].fill_(torch.nan))
    with pytest.raises(PlotLLMError, match=r"up_proj\.weight has values that are not finite"):
        load(folder, quantize="int8")


def test_a_quantised_model_is_not_saved(tiny_folder, tmp_path):
    with pytest.raises(PlotLLMError, match="without quantize"):
        load(tiny_folder, quantize="int8").save(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


@pytest.mark.parametrize("mode", MODES)
def test_windows_does_without_the_kernels_that_are_slow_there(folder, cache, mode, monkeypatch):
    def values():
        return load(folder, "cpu", quantize=mode).open(blob()).respondent.hidden_states(["What?"])[0]

    with_kernels = values()  # what this keeps has another layout, and must not be taken
    monkeypatch.setattr("plotllm.devices.sys", SimpleNamespace(platform="win32"))
    monkeypatch.delattr(torch, "_weight_int4pack_mm_for_cpu")
    monkeypatch.delattr(torch, "_weight_int8pack_mm")
    assert (values() - with_kernels).norm() < 3 * ERRORS[mode] * with_kernels.norm()


@pytest.mark.parametrize("mode", MODES)
def test_the_bundled_model_still_finds_a_part(plotllm_command, mode, tmp_path):
    status, out, err = plotllm_command(
        "find", write_example("chair", tmp_path), "the backrest", "--model", "bundled", "--quantize", mode
    )
    assert status == 0 and "<part_" in out and mode in err


@pytest.mark.parametrize("command", ["ask", "find", "describe", "chat", "regions", "view", "eval"])
def test_every_command_that_answers_takes_the_options(plotllm_command, command):
    assert {"--quantize", "--engine"} <= set(plotllm_command(command, "--help")[1].split())
