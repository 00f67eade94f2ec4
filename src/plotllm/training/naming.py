"""The segmenter's loss, whether it trains with its encoder or on a frozen one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plotllm.data.labelled import UNNAMED
from plotllm.data.naming import Naming
from plotllm.model.segmenter import ProbeBatch, Segmenter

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
