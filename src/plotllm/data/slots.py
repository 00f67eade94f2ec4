"""Which slots stand for which part: PartVerse-QA's rule (Appendix E)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

LEAST_SLOT_IOU = 0.02
LEAST_POINTS = 32
LEAST_UNION_IOU = 0.5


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
