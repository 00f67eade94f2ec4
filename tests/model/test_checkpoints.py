import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from accelerate import init_empty_weights
from miniature import FAMILIES, blob, tiny_model
from safetensors.torch import load_file, save_file

import plotllm
from plotllm import PlotLLMError
from plotllm.model.assembly import PointBlock
from plotllm.model.checkpoints.released_layout import export_network
from plotllm.model.config import ModelConfig


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def same_weights(one, other):
    first, second = one.network.state_dict(), other.network.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


@pytest.fixture
def editable(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("full", file_format="safetensors"), tmp_path / "model")


@pytest.mark.parametrize(
    ("file_format", "dtype"), [("bin", "float16"), ("safetensors-sharded", "float32"), ("safetensors", None)]
)
def test_every_file_format_gives_the_same_model(checkpoint, file_format, dtype):
    other = checkpoint("full", file_format=file_format, **({"dtype": dtype} if dtype else {}))
    assert same_weights(plotllm.load(other, "cpu"), plotllm.load(checkpoint("full"), "cpu"))


@pytest.mark.parametrize(
    "name", ["model.marker_graph_scale", "model.point_backbone.norm.bias", "lm_head.weight"]
)
@pytest.mark.parametrize("fault", ["is missing", "has shape"])
def test_a_missing_or_misshapen_tensor_is_named(editable, name, fault):
    state = {
        key: value.clone() for key, value in load_file(editable / "model.safetensors").items() if key != name
    }
    save_file(
        state | ({name: torch.zeros(3, 5)} if fault == "has shape" else {}), editable / "model.safetensors"
    )
    with pytest.raises(PlotLLMError, match=f"{name} {fault}"):
        plotllm.load(editable)


@pytest.mark.parametrize(
    "change",
    [
        {"bcp_part_marker": "shared"},
        {"bcp_part_no_mean": False},
        {"bcp_graph_proj_d": True},
        {"point_backbone_config_name": "PointTransformer_base_8192point"},
    ],
)
def test_variants_outside_the_paper_are_refused(editable, change):
    edit_json(editable / "config.json", **change)
    with pytest.raises(PlotLLMError, match=next(iter(change))):
        plotllm.load(editable)


def test_layers_that_the_config_leaves_out_are_an_error(editable):
    edit_json(editable / "config.json", num_hidden_layers=1)
    with pytest.raises(PlotLLMError, match=r"model\.layers\.1\."):
        plotllm.load(editable)


def test_msr_branches_follow_the_booleans_where_the_mode_is_null(editable):
    edit_json(editable / "config.json", bcp_marker_context_mode=None, bcp_marker_context_stats=False)
    assert plotllm.load(editable).config.marker_refinement == "graph"


def test_truncated_weights_are_named(editable):
    os.truncate(editable / "model.safetensors", 100_000)
    with pytest.raises(PlotLLMError, match=r"model\.safetensors"):
        plotllm.load(editable)


def test_a_model_file_never_runs_code(editable, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (editable / "custom.py").write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})")
    edit_json(
        editable / "config.json", auto_map={"AutoModelForCausalLM": "custom.Model"}, attn_implementation="a/b"
    )
    assert plotllm.load(editable).network.llm.config._attn_implementation == "sdpa"
    (editable / "model.safetensors").unlink()
    torch.save({"lm_head.weight": Payload()}, editable / "pytorch_model.bin")
    with pytest.raises(PlotLLMError, match="never run"):
        plotllm.load(editable)
    assert not (tmp_path / "ran").exists()


def test_what_is_not_a_model_is_explained(checkpoint, tmp_path):
    for source, message in [
        (checkpoint("init"), "starting point for `plotllm train`"),
        (tmp_path, "not a plotllm"),
        (tmp_path / "absent", "no model folder"),
        (checkpoint("init") / "config.json", "give the model's folder"),
    ]:
        with pytest.raises(PlotLLMError, match=message):
            plotllm.load(source)


@pytest.mark.parametrize(
    "option",
    [{"device": "tpu"}, {"device": "cuda:99"}, {"dtype": "int3"}, {"quantize": "x"}, {"engine": "vllm"}],
)
def test_bad_options_are_named(checkpoint, option):
    with pytest.raises(PlotLLMError, match=next(iter(option.values()))):
        plotllm.load(checkpoint("full"), **option)


def test_free_memory_is_checked_before_any_weight_is_read(editable, monkeypatch):
    sizes = {
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
    }
    edit_json(editable / "config.json", **sizes)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=16e9))
    with pytest.raises(
        PlotLLMError, match=r"28\.\d GB in float32.*16\.0 GB is free.*would fit: dtype bfloat16"
    ):
        plotllm.load(editable, "cpu", "float32")


def test_a_hub_id_loads_from_the_hub_cache(checkpoint, tmp_path):
    repository, commit = tmp_path / "models--someone--model", "a" * 40
    shutil.copytree(checkpoint("k8"), repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    script = """import plotllm
print(plotllm.load("someone/model").config.k)
try: plotllm.load("someone/else")
except plotllm.PlotLLMError as error: print(error)"""
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith("8\nsomeone/else is not a folder")


@pytest.mark.parametrize("family", FAMILIES)
def test_our_format_round_trips(family, tmp_path):
    model = tiny_model(family, block="short", pointer_width=8, partition="paper", vocab_refinement="both")
    model.save(tmp_path / "model")
    again = plotllm.load(tmp_path / "model", "cpu")
    assert again.config == model.config and same_weights(again, model)
    assert again.fingerprint() == model.fingerprint() != tiny_model(family, seed=1).fingerprint()
    assert again.open(blob()).ask("What?", 8).token_ids == model.open(blob()).ask("What?", 8).token_ids
    with pytest.raises(PlotLLMError, match="never overwritten"):
        model.save(tmp_path / "model")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    tiny_model().save(tmp_path)
    edit_json(tmp_path / "plotllm.json", format_version=99)
    with pytest.raises(PlotLLMError, match=r"version 99.*Upgrade"):
        plotllm.load(tmp_path)


@pytest.mark.parametrize(
    "variant", ["full", "pointllm", "grouping_only", "k8", "vocab_refine", "both_refine"]
)
def test_export_writes_the_released_layout(checkpoint, make_checkpoint, tmp_path, variant):
    model = plotllm.load(checkpoint(variant), "cpu", group_patches=variant == "grouping_only")
    export_network(model.network, tmp_path)
    again = plotllm.load(tmp_path, "cpu")
    assert again.config == model.config and same_weights(again, model)
    written, wanted = torch.load(tmp_path / "pytorch_model.bin"), make_checkpoint.make_state(variant)
    assert {key: value.shape for key, value in written.items()} == {
        key: value.shape for key, value in wanted.items()
    }
    config = json.loads((tmp_path / "config.json").read_text())
    assert make_checkpoint.TABLES["variants"][variant]["config"].items() <= config.items()


def test_export_refuses_what_the_released_layout_cannot_hold(tmp_path):
    with pytest.raises(PlotLLMError, match=r"block, .*pointer_width.*model_type, tokenizer"):
        export_network(tiny_model("gpt2", block="short", pointer_width=8).network, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_added_parameters_count_as_in_the_paper():
    with init_empty_weights():
        block = PointBlock(ModelConfig(), text_width=4096)
        fused = PointBlock(ModelConfig(vocab_refinement="fused"), text_width=4096).vocab_refinement
    msr, vocab = (
        sum(each.numel() for each in module.parameters()) for module in (block.marker_refinement, fused)
    )
    assert (round(block.markers.numel(), -3), round(msr, -4), round(vocab, -5)) == (6000, 740_000, 3_200_000)
    assert round(block.markers.numel() + msr + 16 * 4096, -5) == 800_000
