"""Reading tokens behind an object's prefix, a few at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache

from plotllm.inference.prefix import Prefix
from plotllm.model.backbone import hidden_states
from plotllm.model.network import Network
from plotllm.model.sharing import PREFIX, Layout

FIRST_BRANCH = 1
Token = tuple[int, int, int, int]  # its id, then its position, branch and parent as in `Layout`


def next_logits(
    network: Network, tokens: Tensor, count: int, rows: Tensor, cache: Cache, pointer_keys: Tensor | None
) -> Tensor:
    """Read the last `count` of `tokens` (4, T) into `cache`, and return what follows those at `rows`."""
    ids, *layout = tokens[:, None]
    embeddings = network.embed_text(ids[:, -count:], pointer_keys)
    return network.logits(
        hidden_states(network.llm, embeddings, Layout(*layout), cache)[0, rows], pointer_keys
    )


class Reader:
    """One sequence, in a cache that grows with it. One thread at a time may use it."""

    def __init__(self, network: Network, prefix: Prefix) -> None:
        self.network, self.prefix = network, prefix
        self.tokens = np.full((4, len(prefix)), PREFIX, np.int64)  # the prefix's ids are never needed
        self.tokens[1] = np.arange(len(prefix))
        self._cache: Any = prefix.fork()

    def __len__(self) -> int:
        return self.tokens.shape[1]

    def read(self, new: Sequence[Token], rows: Sequence[int]) -> Tensor:
        """Append tokens, and return the logits (len(rows), V) that follow those at `rows`."""
        tokens = np.hstack([self.tokens, np.transpose(new)])
        logits = self._logits(tokens, rows)
        self.tokens = tokens
        return logits

    def rewind(self, prompt: Sequence[int]) -> int:
        """Keep as much of a single dialogue as `prompt` starts with, short of all of it. Return how much."""
        start = len(self.prefix)
        known = self.tokens[0, start:][: len(prompt) - 1]
        kept = int(np.cumprod(known == prompt[: len(known)]).sum())
        self.tokens = self.tokens[:, : start + kept]
        self.tokens[2:, start:] = FIRST_BRANCH  # the last answer is now part of the prompt
        return kept

    def _logits(self, tokens: np.ndarray, rows: Sequence[int]) -> Tensor:
        for layer in self._cache.layers:
            layer.keep(len(self))
        on_device, chosen = (torch.as_tensor(each, device=self.network.device) for each in (tokens, rows))
        count = tokens.shape[1] - len(self)
        return next_logits(self.network, on_device, count, chosen, self._cache, self.prefix.pointer_keys)
