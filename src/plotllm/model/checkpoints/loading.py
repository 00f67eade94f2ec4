"""From a model's files to a network on a device."""

import re
from collections.abc import Callable, Container
from dataclasses import replace
from functools import cached_property, partial

import torch
from accelerate import init_empty_weights
from torch import Tensor
from transformers import PretrainedConfig

from plotllm.errors import ModelError
from plotllm.model.backbone import language_config, new_language_model
from plotllm.model.checkpoints import native, released_layout
from plotllm.model.checkpoints.converted import quantize_layers, quantized_layers
from plotllm.model.checkpoints.locating import Source
from plotllm.model.checkpoints.tensor_files import Stored
from plotllm.model.checkpoints.weights import fill, matched, read_weights
from plotllm.model.config import ModelConfig
from plotllm.model.network import Network
from plotllm.model.quantized import Kind
from plotllm.model.tokenizer import Tokenizer, Vocabulary
from plotllm.records import read_json

LAYER_NUMBER = re.compile(r"\.\d+\.")


class Checkpoint:
    """A model whose `network` has its shapes, but no weights until it is loaded, once."""

    def __init__(self, source: Source, group_patches: bool = False) -> None:
        self.source = source
        config, llm_config, tokenizer, self._stored_name = describe(source, group_patches)
        with init_empty_weights(include_buffers=False):
            self.network = Network(config, new_language_model(llm_config), tokenizer)
        self.network.llm.tie_weights()  # empty initialisation unties them

    @cached_property
    def stored(self) -> dict[str, Stored]:
        """The tensors by the network's names. From the hub, this is where they are downloaded."""
        stored = read_weights(self.source.weights_folder())
        _cut_spare_markers(stored, self.network.config.k)
        found = matched(self.network, stored, self.source.name, self._stored_name)
        self._refuse_a_larger_model(stored)
        return found

    def load(self, device: torch.device, dtype: torch.dtype, kind: Kind | None = None) -> Network:
        self.fill(device, dtype, but_not=quantized_layers(self.network) if kind else ())
        if kind:
            quantize_layers(self.network, kind, device, self.source, self.stored)
        return self.network.to(device)

    def fill(self, device: torch.device, dtype: torch.dtype, but_not: Container[str] = ()) -> None:
        """Read the weights. Only the language model takes `dtype`."""

        def place(name: str, value: Tensor) -> Tensor:
            return value.to(device, dtype if name.startswith("llm.") else torch.float32)

        fill(self.network, self.stored, self.source.name, place, but_not=but_not)
        self.network.requires_grad_(False)

    def _refuse_a_larger_model(self, stored: dict[str, Stored]) -> None:
        """Spare tensors are ignored, but further layers or biases mean that the config is another model's."""
        used = {self._stored_name(f"llm.{name}") for name in self.network.llm.state_dict()}
        in_any_layer = {LAYER_NUMBER.sub(".N.", name) for name in used}
        for name in sorted(stored.keys() - used):
            as_weight = re.sub(r"\.bias$", ".weight", name)
            if LAYER_NUMBER.sub(".N.", as_weight) in in_any_layer:
                raise ModelError(
                    f"the weights of {self.source.name} do not fit its config: {name} has no place in it"
                )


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
    config = released_layout.read_config(values, source.name, group_patches)
    names = partial(released_layout.stored_name, config=config)
    return config, released_layout.read_llama_config(values), released_layout.read_tokenizer(folder), names


def _cut_spare_markers(stored: dict[str, Stored], k: int) -> None:
    """The release saves 16 markers even where K is smaller."""
    markers = stored.get("model.part_markers")
    if markers is not None and markers.shape[:1] == (16,) and k < 16:
        shape = (k, *markers.shape[1:])
        stored["model.part_markers"] = replace(markers, shape=shape, fetch=lambda: markers.fetch()[:k])
