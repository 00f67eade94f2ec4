"""The folders of 3D-PLOT-LLM and PointLLM."""

from pathlib import Path
from typing import Any

from transformers import PretrainedConfig

from plotllm.errors import ModelError
from plotllm.model.backbone import language_config
from plotllm.model.config import ModelConfig
from plotllm.model.tokenizer import Tokenizer, Vocabulary
from plotllm.records import read_json

BACKBONE = "PointTransformer_8192point_2layer"
MODES = {"none": "none", "stats_only": "stats", "graph_only": "graph", "stats_graph": "both"}
UNSUPPORTED = ("bcp_part_projected_mean", "bcp_graph_proj_d", "bcp_graph_order_bfs")
# Ours: the release does not record that `grouping_only` regroups its patches.
GROUPING_KEY = "plotllm_group_patches"
NOT_LLAMA = ("bcp_", "DEFAULT_", "point_", "mm_", "use_color", "architectures", "torch_dtype", "plotllm_")


def stored_name(name: str, config: ModelConfig) -> str:
    """Return the release's name for one of our tensors."""
    fused = config.vocab_refinement == "fused"
    prefixes = {
        "llm.": "",
        "encoder.blocks.": "model.point_backbone.blocks.blocks.",
        "encoder.": "model.point_backbone.",
        "block.projector.": "model.point_proj.",
        "block.markers": "model.part_markers",
        "block.marker_refinement.stats.": "model.marker_stats_mlp.",
        "block.marker_refinement.graph.": "model.marker_graph_propagator.",
        "block.marker_refinement.": "model.marker_",
        "block.vocab_refinement.stats.": "model.vocab_stats_mlp.mlp.",
        "block.vocab_refinement.graph.": f"model.vocab_graph_propagator{'' if fused else '_v2'}.",
        "block.vocab_refinement.": "model.vocab_",
    }
    ours = next(prefix for prefix in prefixes if name.startswith(prefix))
    return prefixes[ours] + name.removeprefix(ours)


def read_llama_config(values: dict[str, Any]) -> PretrainedConfig:
    llama = {key: value for key, value in values.items() if not key.startswith(NOT_LLAMA)}
    return language_config({**llama, "model_type": "llama"})


def read_tokenizer(folder: Path) -> Tokenizer:
    added = read_json(folder / "added_tokens.json")
    if not isinstance(added, dict) or not all(type(i) is int for i in added.values()):
        raise ModelError(f"{folder / 'added_tokens.json'} must map tokens to ids")
    return Tokenizer(Vocabulary.read(folder / "tokenizer.model"), added)


def read_config(values: dict[str, Any], source: object, group_patches: bool) -> ModelConfig:
    """A missing key means false, "none" or K = 16. Tensors say nothing: unused ones are saved too."""
    _refuse_unknown_variants(values, source)
    markers = values.get("bcp_part_marker") == "per_part"
    part_tokens = bool(values.get("bcp_part_vocab_token"))
    grouped = (
        markers
        or part_tokens
        or group_patches
        or values.get("bcp_part_interleave")
        or values.get(GROUPING_KEY)
    )
    by_flags = list(MODES)[
        bool(values.get("bcp_marker_context_stats")) + 2 * bool(values.get("bcp_marker_context_graph"))
    ]
    marker_mode = values.get("bcp_marker_context_mode") or by_flags
    vocab_mode = values.get("bcp_vocab_context_mode") or "none"
    if vocab_mode == "none" and values.get("bcp_vocab_graph_propagation"):
        vocab_mode = "fused"
    settings = {
        "k": values.get("bcp_num_groups", 16),
        "block": "grouped" if grouped else "flat",
        "part_tokens": part_tokens,
        "markers": markers,
        "marker_refinement": MODES.get(marker_mode, marker_mode),
        "vocab_refinement": MODES.get(vocab_mode, vocab_mode),
    }
    return ModelConfig.parse(settings, source)


def _refuse_unknown_variants(values: dict[str, Any], source: object) -> None:
    interleave, marker = values.get("bcp_part_interleave"), values.get("bcp_part_marker") or "none"
    faults = {
        **{key: values.get(key) for key in UNSUPPORTED},
        "bcp_part_marker": marker not in ("none", "per_part"),
        "bcp_part_interleave": marker == "per_part" and not interleave,
        "bcp_part_no_mean": interleave and not values.get("bcp_part_no_mean"),
        "point_backbone_config_name": values.get("point_backbone_config_name") != BACKBONE,
        "use_color": not values.get("use_color"),
        "mm_use_point_start_end": not values.get("mm_use_point_start_end"),
    }
    if listed := ", ".join(f"{key} = {values.get(key)!r}" for key, fault in faults.items() if fault):
        raise ModelError(f"{source} is not PointLLM v1.2 or a variant from the paper: it has {listed}")
