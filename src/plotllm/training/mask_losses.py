"""The mask head's losses: the segmenter's for naming points, and the reader's for reading `find` prompts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plotllm.data.corpus import Meaning, Naming
from plotllm.data.labelled import UNNAMED
from plotllm.geometry.colours import COLOURS
from plotllm.geometry.surface import PLACES
from plotllm.model.mask_head import MaskHead, ProbeBatch, Readings, Segmenter
from plotllm.model.sharing import Packed

SMOOTHING = 0.05
CATEGORY_WEIGHT = 0.3
FACING_WEIGHT = 0.3


class NamingBatch(NamedTuple):
    probes: ProbeBatch
    names: Tensor
    areas: Tensor
    categories: Tensor
    facing: Tensor

    @classmethod
    def of(cls, namings: Sequence[Naming]) -> "NamingBatch":
        probes, *rest = zip(*namings, strict=True)
        return cls(ProbeBatch.of(probes), *(torch.from_numpy(np.stack(column)) for column in rest))

    def to(self, device: torch.device) -> "NamingBatch":
        return NamingBatch(self.probes.to(device), *(each.to(device) for each in self[1:]))

    def loss(self, segmenter: Segmenter, features: Tensor) -> Tensor:
        probes, names, areas, categories, facing = self.to(features.device)
        logits = segmenter(features, probes).float()
        areas = areas * (names != UNNAMED)
        # Each part counts the same in mIoU, however small, so it does here too.
        truth = (names[..., None] == torch.arange(logits.shape[2], device=names.device)) * areas[..., None]
        chances = logits.softmax(dim=2)
        sizes, shared = truth.sum(dim=1), (truth * chances).sum(dim=1)
        overlaps = shared / (sizes + (chances * areas[..., None]).sum(dim=1) - shared + 1e-6)
        return (
            name_loss(logits, names, areas**0.5)
            + 1
            - overlaps.sum() / (sizes > 0).sum().clamp(min=1)
            + CATEGORY_WEIGHT * category_loss(segmenter.categories(features[:, 0]), categories)
            + FACING_WEIGHT * (segmenter.directions(features) - facing).square().sum(dim=2).mean()
        )


def name_loss(logits: Tensor, names: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted cross-entropy of logits (B, N, names). UNNAMED points must weigh nothing."""
    errors = F.cross_entropy(
        logits.flatten(0, 1),
        names.flatten(),
        ignore_index=UNNAMED,
        reduction="none",
        label_smoothing=SMOOTHING,
    )
    return (errors * weights.flatten()).sum() / weights.sum().clamp(min=1e-6)


def category_loss(logits: Tensor, categories: Tensor) -> Tensor:
    return F.cross_entropy(logits, categories, label_smoothing=SMOOTHING)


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
