"""Fewer launches for a GPU's decoding steps: CUDA graphs replay them, and compiling fuses their kernels."""

import copy
import gc
import threading
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers import Cache, GradientCheckpointingLayer

from plotllm.model.network import Network
from plotllm.progress import note

Module = TypeVar("Module", bound=nn.Module)
_RECORDING = threading.Lock()  # torch allows a process one recording at a time


class Graphs:
    """They share their working memory, so run one at a time, and use each result before the next."""

    def __init__(self) -> None:
        self._recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self._pool: Any = None
        self._failed = False

    def run(
        self, key: Hashable, job: Callable[[Tensor], Tensor], inputs: Tensor, device: torch.device
    ) -> Tensor:
        """Return `job(inputs)`. `key` stands for all else that it depends on; it may be run twice."""
        if device.type == "cuda" and key not in self._recorded and not self._failed:
            self._record(key, job, inputs.to(device))
        if key not in self._recorded:
            return job(inputs.to(device))
        graph, place, result = self._recorded[key]
        place.copy_(inputs)
        graph.replay()
        return result

    def _record(self, key: Hashable, job: Callable[[Tensor], Tensor], inputs: Tensor) -> None:
        graph, stream = torch.cuda.CUDAGraph(), _side_stream(inputs.device)
        stream.wait_stream(torch.cuda.current_stream(inputs.device))
        with _RECORDING, torch.cuda.device(inputs.device), torch.cuda.stream(stream):
            job(inputs)  # libraries set themselves up on a first call, which cannot be recorded
            collecting = gc.isenabled()
            gc.disable()  # freeing another model's graph would spoil the recording
            try:
                # Other threads may go on using the GPU meanwhile.
                with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
                    result = job(inputs)
                self._recorded[key], self._pool = (graph, inputs, result), graph.pool()
            except RuntimeError as error:  # some language models wait for the GPU within a step
                note(f"decoding without CUDA graphs, which failed: {str(error).strip()[:100]!r}")
                self._failed = True
            finally:
                if collecting:
                    gc.enable()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all recordings, because cuBLAS keeps working memory for each stream."""
    return torch.cuda.Stream(device)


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
