"""The folders of 3D-PLOT-LLM and PointLLM: reading them, and writing one that the authors' code loads."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import split_torch_state_dict_into_shards
from torch import Tensor
from transformers import PretrainedConfig

from plotllm.atomic import atomic_path, check_new_folder
from plotllm.errors import ModelError
from plotllm.model.backbone import language_config
from plotllm.model.config import ModelConfig
from plotllm.model.network import Network
from plotllm.model.refinement import INITIAL_SCALE
from plotllm.model.tokenizer import POINT_END, POINT_PATCH, POINT_START, Tokenizer, Vocabulary
from plotllm.records import read_json, write_json

BACKBONE = "PointTransformer_8192point_2layer"
MODES = {"none": "none", "stats_only": "stats", "graph_only": "graph", "stats_graph": "both"}
UNSUPPORTED = ("bcp_part_projected_mean", "bcp_graph_proj_d", "bcp_graph_order_bfs")
# Ours: the release does not record that `grouping_only` regroups its patches.
GROUPING_KEY = "plotllm_group_patches"
NOT_LLAMA = ("bcp_", "DEFAULT_", "point_", "mm_", "use_color", "architectures", "torch_dtype", "plotllm_")
LLAMA_KEYS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("hidden_act", "max_position_embeddings", "rms_norm_eps", "initializer_range"),
)
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<unk>"}
ROTARY_BASE = 10000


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


def export_network(network: Network, folder: Path) -> None:
    check_new_folder(folder)
    values = _config_values(network)
    _check_expressible(network, values)
    state = _released_state(network)
    split = split_torch_state_dict_into_shards(state, filename_pattern="pytorch_model{suffix}.bin")
    tokenizer = network.text.tokenizer
    with atomic_path(folder) as scratch:
        write_json(scratch / "config.json", values)
        write_json(scratch / "generation_config.json", TOKEN_IDS)
        write_json(scratch / "added_tokens.json", tokenizer.added)
        write_json(scratch / "special_tokens_map.json", SPECIAL_TOKENS)
        options = {
            "tokenizer_class": "LlamaTokenizer",
            "model_max_length": network.context,
            "padding_side": "right",
        }
        write_json(scratch / "tokenizer_config.json", {**SPECIAL_TOKENS, **options})
        (scratch / "tokenizer.model").write_bytes(tokenizer.vocabulary.data)
        for file, names in split.filename_to_tensors.items():
            # Copies, or a view would drag the whole of its memory-mapped file along.
            torch.save({name: state[name].to("cpu", copy=True) for name in names}, scratch / file)
        if split.is_sharded:
            index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
            write_json(scratch / "pytorch_model.bin.index.json", index)


def _config_values(network: Network) -> dict[str, Any]:
    config, llm = network.config, network.llm.config
    modes = {ours: theirs for theirs, ours in MODES.items()}
    interleave = config.markers or config.part_tokens
    parts = {
        "bcp_num_groups": config.k,
        "bcp_part_interleave": interleave,
        "bcp_part_no_mean": interleave,
        "bcp_part_marker": "per_part" if config.markers else "none",
        "bcp_part_vocab_token": config.part_tokens,
        "bcp_marker_context_mode": modes[config.marker_refinement],
        "bcp_marker_context_stats": config.marker_refinement in ("stats", "both"),
        "bcp_marker_context_graph": config.marker_refinement in ("graph", "both"),
        "bcp_vocab_context_mode": modes.get(config.vocab_refinement, "none"),
        "bcp_vocab_graph_propagation": config.vocab_refinement == "fused",
        **dict.fromkeys(UNSUPPORTED, False),
        **({} if interleave else {GROUPING_KEY: True}),
    }
    return {
        "model_type": "pointllm",
        "architectures": ["PointLLMLlamaForCausalLM"],
        **{key: getattr(llm, key, None) for key in LLAMA_KEYS},
        **TOKEN_IDS,
        "tie_word_embeddings": False,
        "torch_dtype": str(network.llm.dtype).removeprefix("torch."),
        "use_color": True,
        "mm_use_point_start_end": True,
        "point_backbone": "PointBERT",
        "point_backbone_ckpt": "",
        "point_backbone_config_name": BACKBONE,
        "DEFAULT_POINT_PATCH_TOKEN": POINT_PATCH,
        "DEFAULT_POINT_START_TOKEN": POINT_START,
        "DEFAULT_POINT_END_TOKEN": POINT_END,
        **({} if config.block == "flat" else parts),
    }


def _check_expressible(network: Network, values: dict[str, Any]) -> None:
    """Whatever would not come back from the written config has no place in the released layout."""
    read_back = read_config(values, "the export", group_patches=False)
    lost = [
        key for key in ModelConfig.model_fields if getattr(read_back, key) != getattr(network.config, key)
    ]
    llm = network.llm.config
    keys = ("model_type", "num_key_value_heads", "head_dim", "rope_parameters", "attention_bias", "mlp_bias")
    if llm.model_type == "llama":
        plain = read_llama_config(values)
        lost += [key for key in keys if getattr(plain, key) != getattr(llm, key)]
    else:
        lost.append("model_type")
    if network.text.tokenizer.vocabulary.file_name != "tokenizer.model":
        lost.append("tokenizer")
    if lost:
        raise ModelError(f"the released layout cannot hold this model's {', '.join(lost)}; keep it as it is")


def _released_state(network: Network) -> dict[str, Tensor]:
    config, llm = network.config, network.llm.config
    state = {stored_name(name, config): value for name, value in network.state_dict().items()}
    state["lm_head.weight"] = state["lm_head.weight"].clone()  # it may be tied
    frequencies = 1 / ROTARY_BASE ** (torch.arange(0, llm.head_dim, 2) / llm.head_dim)
    state |= {
        f"model.layers.{i}.self_attn.rotary_emb.inv_freq": frequencies.clone()
        for i in range(llm.num_hidden_layers)
    }
    if config.block != "flat":  # the authors' class has these whether it uses them or not
        markers = state.get("model.part_markers", torch.zeros(0, config.encoder.width)).cpu()
        state["model.part_markers"] = torch.cat(
            [markers, torch.zeros(max(16 - len(markers), 0), markers.shape[1])]
        )
        state["model.part_marker"] = torch.zeros(1, config.encoder.width)
        for name in (
            f"model.{side}_{branch}_scale" for side in ("marker", "vocab") for branch in ("stats", "graph")
        ):
            state[name] = state.get(name, torch.tensor(INITIAL_SCALE)).reshape(())
    return state
