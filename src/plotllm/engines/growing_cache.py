"""torch's key/value caches: an object's, which is computed once, and those that grow behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, DynamicLayer

from plotllm.engines.engine import Reader
from plotllm.model.backbone import hidden_states
from plotllm.model.featuriser import Encoding
from plotllm.model.network import Network
from plotllm.model.sharing import Layout

SPARE_TOKENS = 256


class GrowingLayer(DynamicLayer):
    """Appends into spare room, where its base class copies the whole cache for each token.

    It starts without room, so it never writes into the tensors that it was given.
    """

    def __init__(self, keys: Tensor | None = None, values: Tensor | None = None) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, keys is not None
        self._room: list[Tensor] = []

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if self.keys is None or self.values is None:
            self.keys, self.values, self.is_initialized = (
                key_states.contiguous(),
                value_states.contiguous(),
                True,
            )
            return self.keys, self.values
        start = self.keys.shape[2]
        end = start + key_states.shape[2]
        if not self._room or self._room[0].shape[2] < end:
            old = self.keys, self.values
            self._room = [each.new_empty(*each.shape[:2], end + SPARE_TOKENS, each.shape[3]) for each in old]
            self._room[0][:, :, :start], self._room[1][:, :, :start] = old
        self._room[0][:, :, start:end], self._room[1][:, :, start:end] = key_states, value_states
        self.keys, self.values = self._room[0][:, :, :end], self._room[1][:, :, :end]
        return self.keys, self.values

    def keep(self, count: int) -> None:
        """Forget all but the first `count` tokens."""
        if self.keys is not None and self.values is not None and count < self.keys.shape[2]:
            self.keys, self.values = self.keys[:, :, :count], self.values[:, :, :count]


@dataclass(frozen=True, eq=False)
class TorchPrefix:
    layout: Layout
    layers: list[tuple[Tensor, Tensor]]
    pointer_keys: Tensor | None

    @classmethod
    @torch.no_grad()
    def compute(cls, network: Network, encoding: Encoding) -> "TorchPrefix":
        embeddings, pointer_keys = network.embed_prefix(encoding)
        layout = Layout.of(embeddings.shape[1], [[]], network.device)
        cache: Any = Cache(layer_class_to_replicate=GrowingLayer)
        hidden_states(network.llm, embeddings, layout, cache)
        return cls(layout, [(layer.keys, layer.values) for layer in cache.layers], pointer_keys)

    def __len__(self) -> int:
        return self.layout.positions.shape[1]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for layer in self.layers for tensor in layer)

    def fork(self) -> Cache:
        return Cache(layers=[GrowingLayer(*layer) for layer in self.layers])


def next_logits(
    network: Network, tokens: Tensor, count: int, rows: Tensor, cache: Cache, pointer_keys: Tensor | None
) -> Tensor:
    """Read the last `count` of `tokens` (4, T) into `cache`, and return what follows those at `rows`."""
    ids, *layout = tokens[:, None]
    embeddings = network.embed_text(ids[:, -count:], pointer_keys)
    return network.logits(
        hidden_states(network.llm, embeddings, Layout(*layout), cache)[0, rows], pointer_keys
    )


class GrowingReader(Reader[TorchPrefix]):
    def __init__(self, network: Network, prefix: TorchPrefix) -> None:
        super().__init__(network, prefix)
        self._cache: Any = prefix.fork()

    def _logits(self, tokens: np.ndarray, rows: Sequence[int]) -> Tensor:
        for layer in self._cache.layers:
            layer.keep(len(self))
        on_device, chosen = (torch.as_tensor(each, device=self.network.device) for each in (tokens, rows))
        count = tokens.shape[1] - len(self)
        return next_logits(self.network, on_device, count, chosen, self._cache, self.prefix.pointer_keys)
