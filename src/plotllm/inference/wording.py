"""The little English grammar that facts need."""

import re
from collections.abc import Sequence

from plotllm.parts.vocabulary import singular

_IRREGULAR = {"foot": "feet", "tooth": "teeth", "leaf": "leaves", "hoof": "hooves", "shelf": "shelves"}
_IRREGULAR |= {"knife": "knives", "half": "halves", "calf": "calves", "antenna": "antennae"}
UNCOUNTABLE = ("hair", "glass", "cheese", "salad", "liquid", "trim", "bamboo", "foliage", "soil", "fur")


def is_plural(noun: str) -> bool:
    return singular(noun) != noun


def plural(noun: str) -> str:
    start, space, word = noun.rpartition(" ")
    if is_plural(noun):
        return noun
    if word in _IRREGULAR:
        return start + space + _IRREGULAR[word]
    if re.search("[^aeiou]y$", word):
        return noun[:-1] + "ies"
    return noun + ("es" if word.endswith(("s", "x", "sh", "ch")) else "s")


def with_article(noun: str) -> str:
    if is_plural(noun) or noun in UNCOUNTABLE:
        return noun
    return f"{'an' if noun[0] in 'aeio' or noun.startswith(('um', 'up', 'ur')) else 'a'} {noun}"


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
