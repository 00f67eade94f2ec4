"""Scores of a predicted set of slots against the true one."""

from collections.abc import Iterable


def jaccard(predicted: Iterable[int], gold: Iterable[int]) -> float:
    """Return intersection over union; 0 if either set is empty."""
    predicted, gold = set(predicted), set(gold)
    return len(predicted & gold) / max(len(predicted | gold), 1)


def exact_match(predicted: Iterable[int], gold: Iterable[int]) -> bool:
    gold = set(gold)
    return bool(gold) and set(predicted) == gold
