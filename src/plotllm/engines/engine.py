"""What every engine offers: an object's prefix, and readers of the tokens that follow it."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from plotllm.model.featuriser import Encoding
from plotllm.model.sharing import PREFIX
from plotllm.records import digest

if TYPE_CHECKING:
    from plotllm.model.network import Network  # which imports transformers

FIRST_BRANCH = 1
Token = tuple[int, int, int, int]  # its id, then its position, branch and parent as in `Layout`


def branches_of(prompts: Sequence[Sequence[int]], start: int) -> list[Token]:
    """Lay out prompts that each follow the prefix alone, from position `start`."""
    return [
        (token, position, branch, branch)
        for branch, prompt in enumerate(prompts, FIRST_BRANCH)
        for position, token in enumerate(prompt, start)
    ]


class Prefix(Protocol):
    """An object's key/value cache. It never changes, so any number of threads may read behind it."""

    def __len__(self) -> int: ...

    @property
    def nbytes(self) -> int: ...


OwnPrefix = TypeVar("OwnPrefix", bound=Prefix)


class Reader(ABC, Generic[OwnPrefix]):
    """One sequence behind a prefix, read a few tokens at a time. One thread at a time may use it."""

    def __init__(self, network: "Network", prefix: OwnPrefix) -> None:
        self.network, self.prefix = network, prefix
        self.tokens = np.full((4, len(prefix)), PREFIX, np.int64)  # the prefix's ids are never needed
        self.tokens[1] = np.arange(len(prefix))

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

    @abstractmethod
    def _logits(self, tokens: np.ndarray, rows: Sequence[int]) -> Tensor:
        """`tokens` (4, T) are those read so far, then the new ones, which `rows` count from."""


class Engine(ABC, Generic[OwnPrefix]):
    """Runs the language model of `network`. The encoder and the other small modules always run in torch."""

    name: str

    def __init__(self, network: "Network") -> None:
        self.network = network

    @property
    @abstractmethod
    def device(self) -> str: ...

    @property
    @abstractmethod
    def dtype(self) -> str: ...

    @property
    @abstractmethod
    def quantize(self) -> str | None:
        """How the linear layers are stored, if not in `dtype`."""

    @property
    def summary(self) -> str:
        """Where and how it computes, for a note to the user."""
        return f"{self.device}, {self.quantize or self.dtype}"

    def fingerprint(self) -> str:
        """Names the settings and weights as loaded, so that stored answers are never taken for another's."""
        tensors = (
            each.cpu().contiguous().view(-1).view(torch.uint8) for each in self.network.state_dict().values()
        )
        return digest([self.network.config.model_dump(), [zlib.crc32(each.numpy()) for each in tensors]])

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the model in plotllm's own format, or say why it cannot be."""

    @abstractmethod
    def prefix(self, encoding: Encoding) -> OwnPrefix: ...

    @abstractmethod
    def reader(self, prefix: OwnPrefix) -> Reader[OwnPrefix]: ...

    @abstractmethod
    def hidden_states(self, prefix: OwnPrefix, prompts: Sequence[Sequence[int]]) -> Tensor:
        """Read each prompt alone behind the prefix. Return all their final states (T, H), end to end."""
