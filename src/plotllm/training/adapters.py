"""Choosing what trains, and the light additions that train in place of a frozen language model."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from plotllm.extras import require
from plotllm.model.network import Network
from plotllm.training.stage_recipe import StageRecipe


class TokenRows(nn.Module):
    """Trainable offsets to the added tokens' rows, which spare the tables gradients and optimiser state."""

    ids: Tensor

    def __init__(self, network: Network, outputs_too: bool) -> None:
        super().__init__()
        table, head = network.llm.get_input_embeddings(), network.llm.get_output_embeddings()
        self._tables = table, head  # a tuple, so that they do not become submodules
        self._tied = table.weight is head.weight
        self.register_buffer(
            "ids", torch.tensor(sorted(network.text.tokenizer.added.values())), persistent=False
        )
        shape = len(self.ids), head.weight.shape[1]
        self.inputs = nn.Parameter(torch.zeros(shape))
        self.outputs = nn.Parameter(torch.zeros(shape)) if outputs_too and not self._tied else None
        self._hooks = [table.register_forward_hook(self._offset_embeddings)]
        if outputs_too or self._tied:
            self._hooks.append(head.register_forward_hook(self._offset_logits))

    @torch.no_grad()
    def merge(self) -> None:
        for table, offsets in zip(self._tables, (self.inputs, self.outputs), strict=True):
            if offsets is not None:
                weight = table.get_parameter("weight")
                weight[self.ids] = (weight[self.ids] + offsets).to(weight.dtype)
        for hook in self._hooks:
            hook.remove()

    def _offset_embeddings(self, table: nn.Module, inputs: Sequence[Tensor], embeddings: Tensor) -> Tensor:
        offsets = (inputs[0][..., None] == self.ids).float() @ self.inputs
        return embeddings + (offsets * getattr(table, "embed_scale", 1)).to(embeddings.dtype)

    def _offset_logits(self, _: nn.Module, inputs: Sequence[Tensor], logits: Tensor) -> Tensor:
        offsets = inputs[0].float() @ (self.inputs if self.outputs is None else self.outputs).T
        return logits.index_add(-1, self.ids, offsets.to(logits.dtype))


def make_trainable(
    network: Network, recipe: StageRecipe, quantize_on: torch.device | None = None
) -> Callable[[], None]:
    """Unfreeze and adapt `network` as the recipe says. Return the function that folds the adapters in."""
    network.requires_grad_(not recipe.only_masks)
    network.encoder.requires_grad_(False)
    if network.masks is not None:
        network.masks.requires_grad_(True)
        network.masks.segmenter.requires_grad_(recipe.segmenter)
    if recipe.only_masks:
        return lambda: None
    network.block.projector.requires_grad_(recipe.projector)
    if recipe.language == "full":
        return lambda: None
    network.llm.requires_grad_(False)
    adapted = None
    if recipe.language != "frozen":
        peft = import_peft()
        if quantize_on is not None:
            _quantize(network, quantize_on)
        lora = peft.LoraConfig(r=recipe.lora.rank, lora_alpha=recipe.lora.alpha, target_modules="all-linear")
        adapted = peft.get_peft_model(network.llm, lora)  # which changes `network.llm` in place
    network.token_rows = rows = TokenRows(network, outputs_too=adapted is not None)

    def merge() -> None:
        rows.merge()
        del network.token_rows
        if adapted is not None:
            adapted.merge_and_unload()

    return merge


def import_peft() -> ModuleType:
    """peft loads bitsandbytes, which fetches code from the hub on some CPUs and on Macs, unless it cannot.

    It does so as it is imported and again in use, and has no switch, so the fetcher stays off from here on.
    """
    with suppress(ImportError):
        setattr(import_module("kernels"), "get_kernel", _refuse_kernel)  # noqa: B010
    logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(_is_not_about_kernels)
    return require("peft", "train")


def _refuse_kernel(name: str, *_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(f"plotllm runs no code from the hub, so {name} is not fetched")


def _is_not_about_kernels(record: logging.LogRecord) -> bool:
    return "kernels-community" not in record.getMessage()


def _quantize(network: Network, device: torch.device) -> None:
    """Store the decoder's matrices as NF4, one at a time, so that the full ones never reach the device."""
    layers = require("bitsandbytes", "train").nn
    decoder = network.llm.base_model
    for name in [name for name, layer in decoder.named_modules() if type(layer) is nn.Linear]:
        full = decoder.get_submodule(name)
        weight = full.get_parameter("weight")
        small = layers.Linear4bit(*weight.shape[::-1], False, weight.dtype, quant_type="nf4", device="meta")
        small.weight = layers.Params4bit(weight.data, requires_grad=False, quant_type="nf4", module=small)
        small.bias = full.bias
        small.support_avx512bf16_for_cpu = False  # or validating would repack the weights for inference only
        decoder.set_submodule(name, small.to(device))
    setattr(network.llm, "is_loaded_in_4bit", True)  # noqa: B010  (how peft knows to wrap these layers)
