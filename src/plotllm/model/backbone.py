"""What differs between families of `transformers` causal language models."""

import inspect
from collections.abc import Container, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForCausalLM, Cache, PretrainedConfig, PreTrainedModel

from plotllm.errors import ModelError
from plotllm.model.sharing import Layout


def language_config(values: Mapping[str, Any]) -> PretrainedConfig:
    # These keys can name code or kernels on a hub, and a model file never chooses code to run.
    plain = {
        key: value
        for key, value in values.items()
        if not key.endswith("_implementation")
        and not key.startswith("_")
        and key not in ("auto_map", "dtype")
    }
    try:
        return AutoConfig.for_model(**plain)
    except Exception as error:  # each family validates in its own way
        raise ModelError(
            f"transformers cannot use this language model's config: {str(error)[:200]}"
        ) from error


def new_language_model(config: PretrainedConfig, dtype: torch.dtype = torch.float32) -> PreTrainedModel:
    try:
        return AutoModelForCausalLM.from_config(config, trust_remote_code=False, dtype=dtype)
    except ValueError as error:
        raise ModelError(f"cannot build a causal language model of type {config.model_type!r}") from error


def check_backbone(llm: PreTrainedModel) -> None:
    layers = set(getattr(llm.config, "layer_types", None) or ())
    recurrent = getattr(llm, "_is_stateful", False) or layers - {"full_attention", "sliding_attention"}
    if recurrent or "position_ids" not in _arguments(llm.base_model) or getattr(llm.config, "alibi", False):
        raise ModelError(
            f"a {llm.config.model_type!r} model cannot share a prefix between questions: "
            "that needs attention in every layer, and explicit positions"
        )


def has_static_steps(llm: PreTrainedModel) -> bool:
    """Whether a pass does the same work whatever its tensors hold, as a CUDA graph must."""
    rotary = str(getattr(llm.config, "rope_parameters", ""))
    return llm._can_compile_fullgraph and "dynamic" not in rotary and "longrope" not in rotary


def hidden_states(llm: PreTrainedModel, embeddings: Tensor, layout: Layout, past: Cache | None) -> Tensor:
    """Run `embeddings` (B, T, H), the last T tokens of `layout`, through the decoder."""
    count, decoder = embeddings.shape[1], llm.base_model
    window, kinds = getattr(llm.config, "sliding_window", None), getattr(llm.config, "layer_types", None)
    mask: Tensor | dict[str, Tensor] | None
    if count == layout.positions.shape[1] and not window and layout.branches.max() <= 1:
        mask = None  # plainly causal, which has the fastest kernels
    elif window and kinds:
        masks = layout.mask(count, embeddings.dtype), layout.mask(count, embeddings.dtype, window)
        mask = dict(zip(("full_attention", "sliding_attention"), masks, strict=True))
    else:
        mask = layout.mask(count, embeddings.dtype, window or None)
    cache_argument = "cache" if "cache" in _arguments(decoder) else "past_key_values"  # renamed in 5.x
    return decoder(
        inputs_embeds=embeddings,
        attention_mask=mask,
        position_ids=None if mask is None else layout.positions[:, -count:],
        use_cache=past is not None,
        **{cache_argument: past},
    ).last_hidden_state


def vocabulary_logits(llm: PreTrainedModel, hidden: Tensor) -> Tensor:
    """Return float32 (n, V), with the scaling that some families apply after their output layer."""
    logits = llm.get_output_embeddings()(hidden).float()
    scale = (getattr(llm.config, "logit_scale", None) or 1) / (
        getattr(llm.config, "logits_scaling", None) or 1
    )
    if cap := getattr(llm.config, "final_logit_softcapping", None):
        return (logits / cap).tanh() * cap
    return logits if scale == 1 else logits * scale


def recompute_activations(llm: PreTrainedModel) -> None:
    """Turn on gradient checkpointing, which transformers 5.x renamed."""
    getattr(llm, "activation_checkpointing_enable", llm.gradient_checkpointing_enable)(
        {"use_reentrant": False}
    )


def _arguments(decoder: nn.Module) -> Container[str]:
    return inspect.signature(decoder.forward).parameters
