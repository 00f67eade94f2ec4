"""A twin of a network whose decoder layers are compiled, which fuses their many small kernels."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn
from transformers import Cache, GradientCheckpointingLayer

from plotllm.model.network import Network
from plotllm.progress import note

Module = TypeVar("Module", bound=nn.Module)


def fused(network: Network) -> Network:
    """Return a twin with the same weights, for a static cache. It compiles on its first pass."""
    twin, compiler = _twin(network), _Compiler()
    layers = [each for each in network.llm.modules() if isinstance(each, GradientCheckpointingLayer)]
    twins = (each for each in twin.llm.modules() if isinstance(each, GradientCheckpointingLayer))
    for index, (layer, its_twin) in enumerate(zip(layers, twins, strict=True)):
        its_twin.forward = partial(compiler.forward, layer, index)
    return twin


class _Compiler:
    """Compiles one layer for all of them, which takes seconds where the whole model takes minutes."""

    def __init__(self) -> None:
        self._compiled: Callable[..., Any] | None = torch.compile(_forward, fullgraph=True, dynamic=True)

    def forward(self, layer: nn.Module, index: int, *arguments: Any, **options: Any) -> Any:
        if self._compiled is not None:
            # Given the whole cache, the code would depend on the layer's number.
            own = {key: each.layers[index] for key, each in options.items() if isinstance(each, Cache)}
            try:
                return self._compiled(layer, *arguments, **options | own)
            except Exception as error:  # it needs Triton and a C compiler, and fails in many ways without
                note(f"decoding without torch.compile, which failed: {str(error).strip()[:100]!r}")
                self._compiled = None
        return _forward(layer, *arguments, **options)


def _forward(layer: nn.Module, *arguments: Any, **options: Any) -> Any:
    return layer.forward(*arguments, **options)


def _twin(module: Module) -> Module:
    twin = copy.copy(module)
    twin._modules = {name: None if each is None else _twin(each) for name, each in module._modules.items()}
    return twin
