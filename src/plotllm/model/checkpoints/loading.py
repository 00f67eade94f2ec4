"""From a model's files to a network on a device."""

from collections.abc import Callable, MutableMapping
from functools import partial
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor
from transformers import PretrainedConfig

from plotllm.errors import ModelError
from plotllm.model.backbone import language_config, new_language_model
from plotllm.model.checkpoints import native, released
from plotllm.model.checkpoints.memory import is_large, pick_dtype
from plotllm.model.checkpoints.quantizing import Quantizer
from plotllm.model.checkpoints.source import Source
from plotllm.model.checkpoints.weights import copied, fill, read_weights
from plotllm.model.config import ModelConfig
from plotllm.model.network import Network
from plotllm.model.quantized import pick_kind
from plotllm.model.tokenizer import Tokenizer, Vocabulary
from plotllm.progress import note
from plotllm.records import read_json


def load_network(
    source: Source,
    device: torch.device,
    dtype: str | torch.dtype | None = None,
    group_patches: bool = False,
    quantize: str | None = None,
) -> Network:
    kind = pick_kind(quantize, device)
    config, llm_config, tokenizer, stored_name = describe(source, group_patches)
    with init_empty_weights(include_buffers=False):
        llm = new_language_model(llm_config)
        network = Network(config, llm, tokenizer)
    llm.tie_weights()  # empty initialisation unties them
    language_dtype = pick_dtype(network, device, dtype, source.name, kind)
    stored = read_weights(source.weights_folder())
    _cut_spare_markers(stored, config)
    quantizer = Quantizer(network, kind, device, source, stored) if kind else None
    if is_large(network):
        if quantizer and quantizer.is_new:
            note(f"quantising {source.name}; later loads reuse the result")
        elif not quantizer and dtype is None and device.type == "cpu":
            note("on a CPU, --quantize int4 or int8 decodes faster in less memory, but less exactly")

    def place(name: str, value: Tensor) -> Tensor:
        if quantizer and name in quantizer.layers:
            return quantizer.take(name, value)
        wanted = language_dtype if name.startswith("llm.") else torch.float32
        return copied(value, device, wanted if value.is_floating_point() else None)

    fill(network, stored, source.name, place, stored_name)
    if extra := [name for name in stored if ".layers." in name and not name.endswith("inv_freq")]:
        raise ModelError(f"the weights of {source.name} do not fit its config: {extra[0]} has no place in it")
    if quantizer:
        quantizer.finish()
    return network.to(device).requires_grad_(False)


def describe(
    source: Source, group_patches: bool
) -> tuple[ModelConfig, PretrainedConfig, Tokenizer, Callable[[str], str]]:
    folder = source.folder
    if (folder / native.MANIFEST).exists():
        manifest = native.read_manifest(folder)
        tokenizer = Tokenizer(Vocabulary.read(folder / manifest.tokenizer), manifest.added_tokens)
        return manifest.model, language_config(manifest.language_model), tokenizer, str
    values = read_json(folder / "config.json") if (folder / "config.json").exists() else None
    if not isinstance(values, dict) or "point_backbone" not in values:
        raise ModelError(f"{source.name} is not a plotllm, 3D-PLOT-LLM or PointLLM model")
    if not (folder / "added_tokens.json").exists():
        raise ModelError(
            f"{source.name} has no added_tokens.json. If it is PointLLM's `init` checkpoint, it has no "
            "projector either and cannot answer: it is a starting point for `plotllm train`"
        )
    config = released.read_config(values, source.name, group_patches)
    names = partial(released.stored_name, config=config)
    return config, released.read_llama_config(values), released.read_tokenizer(folder), names


def _cut_spare_markers(stored: MutableMapping[str, Any], config: ModelConfig) -> None:
    """The release saves 16 markers even where K is smaller."""
    markers = stored.get("model.part_markers")
    if isinstance(markers, Tensor) and markers.shape[:1] == (16,):
        stored["model.part_markers"] = markers[: config.k].clone()  # a view would keep its file mapped
