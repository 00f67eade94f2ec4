"""The reader's loss: which names, place and colour each `find` prompt of a pass means."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plotllm.data.corpus import Meaning
from plotllm.geometry.colours import COLOURS
from plotllm.geometry.surface import PLACES
from plotllm.model.masks import MaskHead, Readings
from plotllm.model.sharing import Packed


class ReadingBatch(NamedTuple):
    spans: Tensor  # (B, dialogues, T) the prompts that have a meaning
    targets: Readings

    @classmethod
    def of(
        cls, packed: Packed, rows: Sequence[Sequence[Meaning | None]], names: Sequence[str]
    ) -> "ReadingBatch":
        branches = torch.full((len(rows), max(map(len, rows))), -2)
        for b, row in enumerate(rows):
            branches[b, : len(row)] = torch.tensor(
                [-2 if each is None else i + 1 for i, each in enumerate(row)]
            )
        spans = (packed.layout.branches[:, None] == branches[..., None]) & ~packed.labelled[:, None]
        seen = spans.any(dim=2).tolist()
        meanings = [each for b, row in enumerate(rows) for i, each in enumerate(row) if each and seen[b][i]]
        numbers, meant = (
            {name: i for i, name in enumerate(names)},
            np.zeros((len(meanings), len(names)), np.float32),
        )
        for i, meaning in enumerate(meanings):
            meant[i, [numbers[name] for name in meaning.names if name in numbers]] = 1
        return cls(
            spans,
            Readings(
                torch.from_numpy(meant),
                torch.tensor([[each.anything, each.wanted.half] for each in meanings]).float().view(-1, 2),
                torch.tensor([(None, *PLACES).index(each.wanted.place) for each in meanings]).long(),
                torch.tensor([(None, *COLOURS).index(each.wanted.colour) for each in meanings]).long(),
            ),
        )

    def loss(self, head: MaskHead, hidden: Tensor) -> Tensor:
        """Return the sum over the prompts."""
        read = head.read(hidden, self.spans.to(hidden.device))
        names, flags, places, colours = (each.to(hidden.device) for each in self.targets)
        return (
            F.binary_cross_entropy_with_logits(read.names, names, reduction="sum") / 2
            + F.binary_cross_entropy_with_logits(read.flags, flags, reduction="sum")
            + F.cross_entropy(read.places, places, reduction="sum")
            + F.cross_entropy(read.colours, colours, reduction="sum")
        )
