"""The point side of the mask head, which the paper does not have.

It names each point's part from the features of the patches around it. It also says what kind of
object it sees, which tells how familiar that is, and which way the object faces.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plotllm.geometry.probes import LINK_TRAITS, TRAITS, Probes
from plotllm.model.config import MaskConfig

HEADS = 4


class ProbeBatch(NamedTuple):
    traits: Tensor  # (B, N, TRAITS)
    patches: Tensor  # (B, N, M)
    links: Tensor  # (B, N, M, LINK_TRAITS)

    @classmethod
    def of(cls, probes: Sequence[Probes]) -> "ProbeBatch":
        return cls(*(torch.from_numpy(np.stack(column)) for column in zip(*probes, strict=True)))

    def to(self, device: torch.device) -> "ProbeBatch":
        return ProbeBatch(*(each.to(device, non_blocking=True) for each in self))


class Segmenter(nn.Module):
    def __init__(self, point_width: int, config: MaskConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.patch = nn.Linear(point_width, 2 * width)
        self.point = nn.Sequential(nn.Linear(TRAITS, width), nn.GELU(), nn.Linear(width, width))
        self.link = nn.Linear(LINK_TRAITS, width)
        self.mix = nn.Linear(width, width)
        self.attention = nn.Linear(width, HEADS)
        self.finish = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.names = nn.Linear(width, len(config.names))
        self.categories = nn.Linear(point_width, len(config.categories) + 1)  # the last is "none of them"
        self.facing = nn.Linear(point_width, 4)

    def forward(self, features: Tensor, probes: ProbeBatch) -> Tensor:
        """Return logits (B, N, names) for the probed points of objects with `features` (B, 1 + P, D)."""
        table = self.patch(features[:, 1:])
        starts = torch.arange(len(table), device=table.device)[:, None, None] * table.shape[1]
        keys, values = F.embedding(probes.patches + starts, table.flatten(0, 1)).chunk(2, dim=3)
        own = self.point(probes.traits)
        pairs = F.gelu(self.mix(F.gelu(keys + self.link(probes.links) + own[:, :, None])))
        weights = self.attention(pairs).softmax(dim=2).to(pairs.dtype)
        state = ((values + pairs).unflatten(3, (HEADS, -1)) * weights[..., None]).sum(dim=2).flatten(2) + own
        return self.names(state + self.finish(state))

    def directions(self, features: Tensor) -> Tensor:
        """Return (B, 2, 2): the level directions of front and left. They are short where it cannot tell."""
        return self.facing(features[:, 0]).unflatten(1, (2, 2))
