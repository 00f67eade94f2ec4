"""Prefix sharing: one sequence holds an object's prefix once, then every question about it.

Positions restart after the prefix and the attention mask hides the questions from each other, so
each gets the result that it would get alone. Training, evaluation and inference all use this.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

PREFIX, PADDING = 0, -1


class Layout(NamedTuple):
    """Where each token (B, T) stands. It sees earlier tokens of the prefix, its branch and its parent."""

    positions: Tensor
    branches: Tensor
    parents: Tensor

    @classmethod
    def of(cls, prefix: int, lengths: Sequence[Sequence[int]], device: torch.device) -> "Layout":
        """Lay out rows of a prefix and branches 1, 2, ... of the given lengths, then padding."""
        width = prefix + max(sum(row) for row in lengths)
        positions, branches = (
            np.zeros((len(lengths), width), np.int64),
            np.full((len(lengths), width), PADDING),
        )
        for b, row in enumerate(lengths):
            spans = [np.arange(prefix), *(prefix + np.arange(length) for length in row)]
            positions[b, : prefix + sum(row)] = np.concatenate(spans)
            branches[b, : prefix + sum(row)] = np.repeat(np.arange(len(spans)), [prefix, *row])
        on_device = torch.from_numpy(branches).to(device)
        return cls(torch.from_numpy(positions).to(device), on_device, on_device)

    def extended(self, positions: Sequence[int], branches: Sequence[int], parents: Sequence[int]) -> "Layout":
        """Return this single row with more tokens."""
        new = torch.tensor([positions, branches, parents], device=self.positions.device)
        return Layout(*(torch.cat([old, more[None]], dim=1) for old, more in zip(self, new, strict=True)))

    def mask(self, queries: int, dtype: torch.dtype, window: int | None = None) -> Tensor:
        """Return the additive attention mask (B, 1, queries, T) of the last `queries` tokens."""
        positions, branches, parents = (each[:, -queries:, None] for each in self)
        keys, behind = self.branches[:, None], positions - self.positions[:, None]
        sees = ((keys == PREFIX) | (keys == branches) | (keys == parents)) & (behind >= 0)
        if window is not None:
            sees &= behind < window
        mask = torch.full(sees.shape, torch.finfo(dtype).min, dtype=dtype, device=sees.device)
        return mask.masked_fill_(sees, 0)[:, None]


@dataclass(frozen=True)
class Dialogue:
    """The tokens of one branch."""

    ids: list[int]
    labelled: list[bool]  # true for the answers' tokens, which training predicts


class Packed(NamedTuple):
    ids: Tensor  # (B, T)
    labelled: Tensor  # (B, T)
    layout: Layout

    @classmethod
    def of(cls, prefix: list[int], rows: Sequence[Sequence[Dialogue]], device: torch.device) -> "Packed":
        layout = Layout.of(len(prefix), [[len(each.ids) for each in row] for row in rows], device)
        ids, labelled = np.zeros(layout.positions.shape, np.int64), np.zeros(layout.positions.shape, bool)
        for b, row in enumerate(rows):
            tokens = prefix + [token for each in row for token in each.ids]
            ids[b, : len(tokens)] = tokens
            labelled[b, len(prefix) : len(tokens)] = [flag for each in row for flag in each.labelled]
        return cls(torch.from_numpy(ids).to(device), torch.from_numpy(labelled).to(device), layout)

    @property
    def targets(self) -> Tensor:
        return self.ids[self.labelled]
