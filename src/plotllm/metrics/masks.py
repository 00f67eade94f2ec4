"""Overlap of slot sets with true masks (Appendix F), from point counts alone.

`sizes` (K,) counts each slot's points, and `shared` (K, S) those that it shares with each part.
Slots that the object does not have cover nothing.
"""

from collections.abc import Collection

import numpy as np


def mask_iou(slots: Collection[int], part: int, shared: np.ndarray, sizes: np.ndarray) -> float:
    """Return the IoU between the points of `slots` and those of the part in column `part`."""
    chosen = _chosen(slots, sizes)
    both = shared[chosen, part].sum()
    return float(both / max(sizes[chosen].sum() + shared[:, part].sum() - both, 1))


def union_iou(predicted: Collection[int], gold: Collection[int], sizes: np.ndarray) -> float:
    """Return the IoU between the points, or the patches, of two slot sets."""
    first, second = _chosen(predicted, sizes), _chosen(gold, sizes)
    return float(sizes[first & second].sum() / max(sizes[first | second].sum(), 1))


def oracle_slots(part: int, shared: np.ndarray, sizes: np.ndarray) -> list[int]:
    """Return the slots in which this part is the commonest, and has at least half of the points."""
    return np.flatnonzero((shared.argmax(axis=1) == part) & (2 * shared[:, part] >= sizes.clip(1))).tolist()


def _chosen(slots: Collection[int], sizes: np.ndarray) -> np.ndarray:
    return np.array([slot in slots for slot in range(len(sizes))])
