"""Writing a model in the layout that the authors' code loads."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import split_torch_state_dict_into_shards
from torch import Tensor

from plotllm.atomic import atomic_path
from plotllm.errors import ModelError
from plotllm.model.checkpoints import released
from plotllm.model.checkpoints.native import check_new_folder
from plotllm.model.config import ModelConfig
from plotllm.model.network import Network
from plotllm.model.refinement import INITIAL_SCALE
from plotllm.model.tokenizer import POINT_END, POINT_PATCH, POINT_START
from plotllm.records import write_json

LLAMA_KEYS = (
    *("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("hidden_act", "max_position_embeddings", "rms_norm_eps", "initializer_range"),
)
TOKEN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<unk>"}
ROTARY_BASE = 10000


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
    modes = {ours: theirs for theirs, ours in released.MODES.items()}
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
        **dict.fromkeys(released.UNSUPPORTED, False),
        **({} if interleave else {released.GROUPING_KEY: True}),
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
        "point_backbone_config_name": released.BACKBONE,
        "DEFAULT_POINT_PATCH_TOKEN": POINT_PATCH,
        "DEFAULT_POINT_START_TOKEN": POINT_START,
        "DEFAULT_POINT_END_TOKEN": POINT_END,
        **({} if config.block == "flat" else parts),
    }


def _check_expressible(network: Network, values: dict[str, Any]) -> None:
    """Whatever would not come back from the written config has no place in the released layout."""
    read_back = released.read_config(values, "the export", group_patches=False)
    lost = [
        key for key in ModelConfig.model_fields if getattr(read_back, key) != getattr(network.config, key)
    ]
    llm = network.llm.config
    keys = ("model_type", "num_key_value_heads", "head_dim", "rope_parameters", "attention_bias", "mlp_bias")
    if llm.model_type == "llama":
        plain = released.read_llama_config(values)
        lost += [key for key in keys if getattr(plain, key) != getattr(llm, key)]
    else:
        lost.append("model_type")
    if network.text.tokenizer.vocabulary.file_name != "tokenizer.model":
        lost.append("tokenizer")
    if lost:
        raise ModelError(f"the released layout cannot hold this model's {', '.join(lost)}; keep it as it is")


def _released_state(network: Network) -> dict[str, Tensor]:
    config, llm = network.config, network.llm.config
    state = {released.stored_name(name, config): value for name, value in network.state_dict().items()}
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
