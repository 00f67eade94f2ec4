"""Reading with a static cache, so that a GPU replays each step as one CUDA graph.

Run from Python, a step of a 7B model is over a thousand launches, which take far longer than their work.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, DynamicLayer

from plotllm.engines.cuda_steps import Graphs, fused
from plotllm.engines.engine import Reader
from plotllm.engines.growing_cache import TorchPrefix, next_logits
from plotllm.model.backbone import has_static_steps
from plotllm.model.checkpoints.memory import is_large
from plotllm.model.network import Network
from plotllm.model.sharing import PADDING

# A step is padded to one of these many tokens. A longer one keeps a GPU busy without a graph, and is
# padded too, because cuDNN plans its attention anew for every shape.
WIDTHS = (1, 8, 16, 32, 64, 128, 256)
SHORTEST_SPAN = 256


def suits(network: Network, prefix: TorchPrefix) -> bool:
    """Graphs hold the weights' addresses, which training and autocast do not keep to."""
    return (
        network.device.type == "cuda"
        and not torch.is_autocast_enabled("cuda")
        and has_static_steps(network.llm)
        and len({(each.shape, each.dtype) for layer in prefix.layers for each in layer}) == 1
        and (network in _workspaces or not any(each.requires_grad for each in network.parameters()))
    )


class StaticReader(Reader[TorchPrefix]):
    """A sequence in its network's workspace. Readers take turns there step by step, so none waits long."""

    def __init__(self, network: Network, prefix: TorchPrefix) -> None:
        super().__init__(network, prefix)
        self.workspace = _workspaces.setdefault(network, Workspace())
        self.set_aside: Tensor | None = None  # the cache after the prefix, while others have the workspace

    def read(self, *arguments: Any) -> Tensor:
        with self.workspace.lock:
            return super().read(*arguments)

    def _logits(self, tokens: np.ndarray, rows: Sequence[int]) -> Tensor:
        return self.workspace.step(self, tokens, rows)


class StaticLayer(DynamicLayer):
    """Always as long as its span. New tokens go at the end, wherever the sequence has got to."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True
        self._both = keys, values

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        for place, new in zip(self._both, (key_states, value_states), strict=True):
            place[:, :, -new.shape[2] :] = new
        return self._both


class Workspace:
    """One cache at a fixed address, and the steps that have been recorded on it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._cache = torch.empty(0, 0, 0, 0, 0)  # (keys and values of each layer, 1, heads, T, head width)
        self._pointer_keys: Tensor | None = None
        self._graphs = Graphs()
        self._fused: Network | Literal[False] | None = None
        self._tenant: Callable[[], StaticReader | None] = lambda: None

    def step(self, reader: StaticReader, tokens: np.ndarray, rows: Sequence[int]) -> Tensor:
        start, count = len(reader), tokens.shape[1] - len(reader)
        least = max(count, len(rows))
        width = next((each for each in WIDTHS if each >= least), _span(least))
        span = _span(start + width)
        if self._tenant() is not reader or span > self._cache.shape[3]:
            self._move_in(reader, span)
        # One array, so one copy to the GPU: the tokens, then a line that starts with the rows.
        inputs = np.zeros((5, span), np.int64)
        inputs[2:4] = PADDING
        inputs[:4, :start], inputs[:4, span - width :][:, :count] = tokens[:, :start], tokens[:, start:]
        inputs[4, : len(rows)] = rows
        network = self._for_one_token(reader.network) if width == 1 else reader.network
        if width in WIDTHS:
            job = partial(self._read, network, width, width)
            logits = self._graphs.run((width, span), job, torch.from_numpy(inputs), self._cache.device)
        else:
            logits = self._read(network, width, len(rows), torch.from_numpy(inputs).to(self._cache.device))
        new = self._cache[..., span - width : span - width + count, :]
        self._cache[..., start : start + count, :] = new.clone()  # they may overlap
        return logits[: len(rows)].clone()

    def _for_one_token(self, network: Network) -> Network:
        """Nearly all steps of a stream are of one token, and only a large model repays compiling them."""
        if self._fused is None:
            self._fused = is_large(network) and fused(network)
        return self._fused or network

    def _read(self, network: Network, width: int, outputs: int, inputs: Tensor) -> Tensor:
        layers = self._cache[..., : inputs.shape[1], :].unflatten(0, (-1, 2))
        cache = Cache(layers=[StaticLayer(*layer) for layer in layers])
        return next_logits(network, inputs[:4], width, inputs[4, :outputs], cache, self._pointer_keys)

    def _move_in(self, reader: StaticReader, span: int) -> None:
        if (tenant := self._tenant()) is not None:
            tenant.set_aside = self._cache[..., len(tenant.prefix) : len(tenant), :].clone()
        self._tenant = lambda: None
        prefix = reader.prefix
        tensors = [each for layer in prefix.layers for each in layer]
        if span > self._cache.shape[3]:
            self._graphs, self._cache = Graphs(), torch.empty(0, 0, 0, 0, 0)  # free the old one first
            self._cache = tensors[0].new_empty(len(tensors), *tensors[0].shape[:2], span, tensors[0].shape[3])
            self._pointer_keys = None if prefix.pointer_keys is None else prefix.pointer_keys.clone()
        self._cache[..., len(reader) :, :] = 0  # a mask does not hide another sequence's NaN
        for place, tensor in zip(self._cache[..., : len(prefix), :], tensors, strict=True):
            place.copy_(tensor)
        if reader.set_aside is not None:
            kept = reader.set_aside[..., : len(reader) - len(prefix), :]  # it may have been rewound since
            self._cache[..., len(prefix) : len(reader), :] = kept
        if self._pointer_keys is not None and prefix.pointer_keys is not None:
            self._pointer_keys.copy_(prefix.pointer_keys)
        self._tenant, reader.set_aside = weakref.ref(reader), None


_workspaces: weakref.WeakKeyDictionary[Network, Workspace] = weakref.WeakKeyDictionary()


def _span(tokens: int) -> int:
    """Round up to 256, 512, 768, 1024, 1536, 2048, 3072, ...: few graphs, and little padding to attend to."""
    step = max(SHORTEST_SPAN, 1 << tokens.bit_length() >> 2)
    return -(-tokens // step) * step
