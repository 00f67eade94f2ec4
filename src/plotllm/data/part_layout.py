"""Which points and slots stand for which part, by PartVerse-QA's rule (Appendix E).

Training labels and `find` both select through a `PartLayout`, so they cannot disagree.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import gaussian_filter1d

from plotllm.geometry.surface import LEVEL, Qualifiers, Surface

LEAST_SLOT_IOU = 0.02  # for a part to win a slot
LEAST_POINTS, LEAST_UNION_IOU = 32, 0.5  # for a part to make a benchmark question

LEAST_SHARE = 0.01  # of the points, for a part to count as "the top part"
HEIGHT_STEP = 0.01  # of the histogram in which drawers' floors show as peaks
FLOOR_DENSITY = 3  # a floor has this many times the usual points at its height, and this many more
HANDLE_REACH = 0.1  # how far a drawer's handle may stand out from it


@dataclass(frozen=True)
class PartSlots:
    part: int
    slots: list[int]  # those that the part won; possibly none
    points: int
    union_points: int
    union_iou: float

    @property
    def kept(self) -> bool:
        """Whether the slots fit the part well enough to make a benchmark question."""
        return self.points >= LEAST_POINTS and self.union_iou >= LEAST_UNION_IOU


@dataclass(frozen=True, eq=False)
class Overlap:
    """How many points each slot shares with each part."""

    parts: np.ndarray  # (S,) their labels, ascending
    shared: np.ndarray  # (K, S)
    slot_sizes: np.ndarray  # (K,) unlabelled points included

    @classmethod
    def count(cls, point_slots: np.ndarray, point_parts: np.ndarray, k: int) -> "Overlap":
        """Negative parts are unlabelled."""
        named = point_parts >= 0
        parts, columns = np.unique(point_parts[named], return_inverse=True)
        shared = np.bincount(point_slots[named] * len(parts) + columns, minlength=k * len(parts))
        return cls(parts, shared.reshape(k, len(parts)), np.bincount(point_slots, minlength=k))

    @cached_property
    def part_sizes(self) -> np.ndarray:
        return self.shared.sum(axis=0)

    @cached_property
    def ious(self) -> np.ndarray:
        return self.shared / (self.slot_sizes[:, None] + self.part_sizes - self.shared)

    def assign(self) -> list[PartSlots]:
        """Give each slot to the part with which it has the highest IoU, so that answers never overlap."""
        if not len(self.parts):
            return []
        winners = np.where(self.ious.max(axis=1) >= LEAST_SLOT_IOU, self.ious.argmax(axis=1), -1)
        found = []
        for column, part in enumerate(self.parts.tolist()):
            slots, points = np.flatnonzero(winners == column), int(self.part_sizes[column])
            shared, union = int(self.shared[slots, column].sum()), int(self.slot_sizes[slots].sum())
            found.append(PartSlots(part, slots.tolist(), points, union, shared / (points + union - shared)))
        return found


@dataclass(frozen=True, eq=False)
class PartLayout:
    surface: Surface
    names: Sequence[str]
    parts: np.ndarray  # (N,) index into `names`, or -1
    slots: np.ndarray  # (N,)
    k: int

    def named(self, names: Sequence[str]) -> np.ndarray:
        return np.isin(self.parts, [number for number, name in enumerate(self.names) if name in names])

    def slots_of(self, mask: np.ndarray) -> list[int]:
        """Apply PartVerse-QA's rule, with `mask` as one part. One that wins no slot gets its main slot."""
        if not mask.any():
            return []
        overlap = Overlap.count(self.slots, np.where(mask, len(self.names), self.parts), self.k)
        return overlap.assign()[-1].slots or [int(overlap.shared[:, -1].argmax())]

    def pieces(self, mask: np.ndarray) -> np.ndarray:
        """Number the instances within `mask`; -1 elsewhere."""
        pieces = self.surface.pieces(mask)
        if not mask.any() or self.named(["drawer"])[mask].mean() < 0.5:
            return pieces
        # Stacked drawers lie closer together than the points do, so no gap shows between them.
        storeys = np.zeros_like(pieces)
        for number in range(pieces.max() + 1):
            rows = np.flatnonzero(pieces == number)
            storeys[rows] = np.searchsorted(self._drawer_borders(rows), self.surface.xyz[rows, 2])
        pieces[mask] = np.unique((pieces * (storeys.max() + 1) + storeys)[mask], return_inverse=True)[1]
        return pieces

    def narrowed(self, mask: np.ndarray | None, wanted: Qualifiers) -> np.ndarray:
        """Return the points of a part, or of any part if `mask` is None, that `wanted` means."""
        if wanted == Qualifiers():
            return np.ones(len(self.parts), bool) if mask is None else mask
        if mask is not None:
            return self.surface.narrowed(self.pieces(mask), wanted)
        # Most parts reach to both sides, so "the left part" is no one of them.
        if wanted.colour is not None or wanted.half or wanted.place in ("left", "right"):
            return self.surface.narrowed(np.zeros_like(self.parts), wanted, whole=True)
        large = np.bincount(self.parts + 1)[self.parts + 1] >= LEAST_SHARE * len(self.parts)
        return self.surface.placed(np.where(large, self.parts, -1), wanted, alone=True)

    def _drawer_borders(self, rows: np.ndarray) -> np.ndarray:
        """Return heights just under each drawer's floor or, if there are none, midway between handles."""
        xyz = self.surface.xyz
        heights = xyz[rows, 2]
        counts, edges = np.histogram(
            heights, np.arange(heights.min() - 0.03, heights.max() + 0.04, HEIGHT_STEP)
        )
        density = gaussian_filter1d(counts.astype(float), 0.7)
        floors = edges[:-1][density > FLOOR_DENSITY * np.median(density) + FLOOR_DENSITY]
        if len(floors):
            borders = floors[np.diff(floors, prepend=-np.inf) > LEVEL] - HEIGHT_STEP / 2
        else:
            low, high = xyz[rows, :2].min(axis=0) - HANDLE_REACH, xyz[rows, :2].max(axis=0) + HANDLE_REACH
            beside = (xyz[:, :2] > low) & (xyz[:, :2] < high)
            grips = np.sort(xyz[self.named(["handle", "knob"]) & beside.all(axis=1), 2])
            borders = ((grips[1:] + grips[:-1]) / 2)[np.diff(grips) > LEVEL]
        return borders[(borders > heights.min() + LEVEL) & (borders < heights.max() - LEVEL)]
