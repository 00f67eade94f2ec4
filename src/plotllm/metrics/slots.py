"""Scores of a predicted set of slots against the true one."""

import re
from collections.abc import Hashable, Iterable

_TOKEN = re.compile(r"<part_\d+>", re.ASCII)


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
