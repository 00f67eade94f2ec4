"""How well predicted slots overlap the true ones, as sets and by their points (Appendix F).

`sizes` (K,) counts each slot's points, and `shared` (K, S) those that it shares with each part.
Slots that the object does not have cover nothing.
"""

import re
from collections.abc import Collection, Hashable, Iterable

import numpy as np

_TOKEN = re.compile(r"<part_\d+>", re.ASCII)
LEAST_SCORED_POINTS = 50  # the paper leaves smaller parts out of mesh mIoU


def slot_tokens(text: str) -> set[str]:
    """Return the tokens that the paper's scorer compares. To it, `<part_07>` is not `<part_7>`."""
    return set(_TOKEN.findall(text.lower()))


def jaccard(predicted: Iterable[Hashable], gold: Iterable[Hashable]) -> float:
    """Return intersection over union; 0 if either set is empty."""
    predicted, gold = set(predicted), set(gold)
    return len(predicted & gold) / max(len(predicted | gold), 1)


def exact_match(predicted: Iterable[Hashable], gold: Iterable[Hashable]) -> bool:
    gold = set(gold)
    return bool(gold) and set(predicted) == gold


def point_iou(mask: np.ndarray, truth: np.ndarray) -> float:
    """Return the IoU of two boolean masks; 0 if both are empty."""
    return (mask & truth).sum() / max((mask | truth).sum(), 1)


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
