"""The mask head, which the paper does not have.

Its segmenter names each point's part from the patches around it, and says what kind of object it sees
and which way that faces. Its reader says which names a phrase means. A mask is the chance that a point
bears one of those names, so all phrases share one pass over the points.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plotllm.geometry.colours import COLOURS
from plotllm.geometry.patches import Patches
from plotllm.geometry.search import PointIndex
from plotllm.geometry.surface import PLACES
from plotllm.model.config import MaskConfig

NEIGHBOURS = 12
NEAR_PATCHES = 6
TRAITS = 16
LINK_TRAITS = 6

HEADS = 4


class Probes(NamedTuple):
    traits: np.ndarray  # float32 (N, TRAITS): place, colour, and the spread of the neighbours
    patches: np.ndarray  # (N, NEAR_PATCHES) nearest first
    links: np.ndarray  # float32 (N, NEAR_PATCHES, LINK_TRAITS): place and colour, less each patch centre's

    @classmethod
    def of(cls, patches: Patches, rows: np.ndarray) -> "Probes":
        """Describe the points `rows` of `patches`."""
        points = np.concatenate([patches.xyz, patches.rgb], axis=1)
        own = points.take(rows, axis=0)
        neighbours, distances = PointIndex(patches.xyz).nearest(own[:, :3], NEIGHBOURS)
        radius = np.sqrt(distances.mean(axis=1, keepdims=True)) + 1e-4
        steps = (patches.xyz.take(neighbours, axis=0) - own[:, None, :3]) / radius[..., None]
        # Second moments give the surface's direction without the sign that a normal would need.
        moments = (steps.mT @ steps)[:, *np.triu_indices(3)] * (3 / steps.shape[1])
        traits = np.concatenate([own, moments, 2 * steps.mean(axis=1), np.log(radius) + 3], axis=1)
        near, _ = PointIndex(patches.centers).nearest(own[:, :3], NEAR_PATCHES)
        links = own[:, None] - points.take(patches.center_rows[near], axis=0)
        return cls(traits, near, links * np.array([12, 12, 12, 3, 3, 3], np.float32))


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


class Readings(NamedTuple):
    """Logits for n phrases, or their targets. Class 0 of places and colours is "none"."""

    names: Tensor  # (n, names)
    flags: Tensor  # (n, 2): it names no part, as in "the red part"; it asks for a half
    places: Tensor  # (n, 1 + PLACES)
    colours: Tensor  # (n, 1 + COLOURS)


class MaskHead(nn.Module):
    def __init__(self, point_width: int, text_width: int, config: MaskConfig) -> None:
        super().__init__()
        self.segmenter = Segmenter(point_width, config)
        self._sizes = [len(config.names), 2, 1 + len(PLACES), 1 + len(COLOURS)]
        self.norm = nn.LayerNorm(text_width, elementwise_affine=False)
        self.reader = nn.Sequential(
            nn.Linear(text_width, config.width), nn.GELU(), nn.Linear(config.width, sum(self._sizes))
        )
        # Of many names, a phrase means few.
        self.reader.get_parameter("2.bias").data[: len(config.names)] = -4

    def read(self, hidden: Tensor, spans: Tensor) -> Readings:
        """Read the prompts that the rows of `spans` (..., n, T) mark among the states (..., T, H)."""
        last = spans & (spans.cumsum(dim=-1) == spans.sum(dim=-1, keepdim=True))
        weights = last + 2 * spans / spans.sum(dim=-1, keepdim=True).clamp(min=1)
        pooled = (weights @ self.norm(hidden.float()))[spans.any(dim=-1)]
        return Readings(*self.reader(pooled).float().split(self._sizes, dim=1))
