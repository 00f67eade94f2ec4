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


def level_turn(number: int) -> Tensor:
    """Return one of the eight (3, 3) ways to turn and mirror a square about +Z. The first changes nothing."""
    x, y = [(1, 1), (-1, -1), (-1, 1), (1, -1)][number // 2]
    turn = torch.diag(torch.tensor([x, y, 1.0]))
    return turn[[1, 0, 2]] if number % 2 else turn


def turned(rows: Tensor, turn: Tensor) -> Tensor:
    """Turn the first three columns of `rows`."""
    return torch.cat([rows[..., :3] @ turn.T, rows[..., 3:]], dim=-1)


class ProbeBatch(NamedTuple):
    traits: Tensor  # (B, N, TRAITS)
    patches: Tensor  # (B, N, M)
    links: Tensor  # (B, N, M, LINK_TRAITS)

    @classmethod
    def of(cls, probes: Sequence[Probes]) -> "ProbeBatch":
        return cls(*(torch.from_numpy(np.stack(column)) for column in zip(*probes, strict=True)))

    def turned(self, turn: Tensor) -> "ProbeBatch":
        """Return the probes of the same objects after the rotation or reflection `turn` (3, 3)."""
        place, colour, moments, shift, spacing = self.traits.split([3, 3, 6, 3, 1], dim=2)
        square = turn @ moments[..., [0, 1, 2, 1, 3, 4, 2, 4, 5]].unflatten(2, (3, 3)) @ turn.T
        moments = square.flatten(2)[..., [0, 1, 2, 4, 5, 8]]
        traits = torch.cat([place @ turn.T, colour, moments, shift @ turn.T, spacing], dim=2)
        return ProbeBatch(traits, self.patches, turned(self.links, turn))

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
