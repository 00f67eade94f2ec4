"""Tensor files as their tools write them, and the memory that reading one takes."""

import io
import json
import os
import shutil
import zipfile
from argparse import Namespace

import psutil
import pytest
import torch
from rich.console import Console
from safetensors.torch import save_file

import plotllm
from plotllm import PlotLLMError, progress
from plotllm.model.checkpoints.encoders import load_featuriser
from plotllm.model.checkpoints.locating import Source
from plotllm.model.checkpoints.tensor_files import open_tensor_file


@pytest.fixture
def rewritten(checkpoint, tmp_path):
    """rewritten(write) checks that the model is the same once write(state, file) has stored its weights."""
    original = checkpoint("full", file_format="bin", dtype="float16")

    def check(write):
        shutil.copytree(original, tmp_path, ignore=shutil.ignore_patterns("*.bin"), dirs_exist_ok=True)
        write(torch.load(original / "pytorch_model.bin"), tmp_path / "pytorch_model.bin")
        ours, expected = (dict(plotllm.load(each).network.state_dict()) for each in (tmp_path, original))
        assert all(
            torch.equal(ours[name], each) for name, each in expected.items() if each.is_floating_point()
        )

    return check


def write_sparse(file, size):
    """Write a tensor "small", after one of `size` bytes that take no room on the disk."""
    if file.suffix == ".bin":
        with torch._subclasses.FakeTensorMode():
            state = {"huge": torch.empty(size, dtype=torch.uint8), "small": torch.empty(2)}
        with torch.serialization.skip_data(materialize_fake_tensors=True):
            torch.save(state, file)
        return
    huge = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    small = {"dtype": "F32", "shape": [2], "data_offsets": [size, size + 8]}
    header = json.dumps({"huge": huge, "small": small}).encode()
    file.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(file, 8 + len(header) + size + 8)


@pytest.mark.parametrize("name", ["pytorch_model-2.bin", "model-2.safetensors"])
def test_a_shard_may_be_larger_than_memory(tiny_folder, tmp_path, name):
    folder = shutil.copytree(tiny_folder, tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    write_sparse(folder / name, psutil.virtual_memory().total + psutil.swap_memory().total + 2**30)
    shards = {"first": "model-1.safetensors", "huge": name}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    try:
        assert plotllm.load(folder).fingerprint() == plotllm.load(tiny_folder).fingerprint()
        assert open_tensor_file(folder / name)["small"].read().tolist() == [0, 0]
    finally:
        (folder / name).unlink()


@pytest.mark.parametrize("suffix", [".bin", ".safetensors"])
def test_what_has_been_read_does_not_stay_in_memory(tmp_path, suffix):
    state = {str(i): torch.full((1_000_000,), i) for i in range(16)}  # 128 MB
    (torch.save if suffix == ".bin" else save_file)(state, tmp_path / f"weights{suffix}")
    stored, process = open_tensor_file(tmp_path / f"weights{suffix}"), psutil.Process()
    before = process.memory_info().rss
    for i in range(16):
        assert stored[str(i)].read().max() == i
        assert process.memory_info().rss - before < 64e6


def test_deepspeed_makes_everything_a_float32_view_of_one_storage(rewritten):
    def consolidate(state, file):
        flat = torch.cat([each.float().flatten() for each in state.values()])
        views = flat.split([each.numel() for each in state.values()])
        torch.save(
            {name: view.view(state[name].shape) for name, view in zip(state, views, strict=True)}, file
        )

    rewritten(consolidate)


def test_unused_tensors_may_be_anything_or_absent(rewritten):
    def vary(state, file):
        first, second = (name for name in state if name.endswith("num_batches_tracked"))
        del state[first]
        state[second] = torch.zeros(0)
        state["model.layers.0.self_attn.rotary_emb.cos_cached"] = torch.ones(3)
        state["vision_tower.layers.0.weight"] = torch.eye(3).to_sparse()
        state["model.part_marker"], state["step"] = torch.ones(2, dtype=torch.cfloat), 7
        state["lm_head.weight"] = torch.nn.Parameter(state["lm_head.weight"].T.contiguous().T)
        torch.save(state, file)

    rewritten(vary)


def test_torchs_old_format(rewritten):
    rewritten(lambda state, file: torch.save(state, file, _use_new_zipfile_serialization=False))


def test_an_archive_that_was_packed_again(rewritten):
    def repack(state, file):
        torch.save(state, saved := io.BytesIO())
        with zipfile.ZipFile(saved) as old, zipfile.ZipFile(file, "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))

    rewritten(repack)


def test_point_bert_may_hold_its_training_arguments(checkpoint, tmp_path):
    content = torch.load(checkpoint("init") / "point_bert_v1.2.pt")
    torch.save(content | {"args": Namespace(lr=3e-3), "epoch": 250}, tmp_path / "point_bert_v1.2.pt")
    ours, expected = (load_featuriser(Source.find(each), "cpu") for each in (tmp_path, checkpoint("init")))
    assert ours.signature == expected.signature


@pytest.mark.parametrize("suffix", [".bin", ".safetensors"])
def test_a_file_that_changes_or_is_cut_short_is_an_error(tmp_path, suffix):
    file = tmp_path / f"weights{suffix}"
    (torch.save if suffix == ".bin" else save_file)({"a": torch.ones(3000)}, file)
    stored = open_tensor_file(file)
    os.truncate(file, 5000)
    with pytest.raises(PlotLLMError, match="changed while"):
        stored["a"].read()
    with pytest.raises(PlotLLMError, match="may be incomplete"):
        open_tensor_file(file)


def test_a_long_load_shows_a_bar(tiny_folder, monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setattr(progress, "NOTICEABLE_BYTES", 20_000)
    monkeypatch.setattr(
        progress, "console", Console(file=terminal, force_terminal=True, force_interactive=True)
    )
    plotllm.load(tiny_folder)
    assert "Loading weights" in terminal.getvalue()
