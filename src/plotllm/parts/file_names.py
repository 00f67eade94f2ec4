"""The parts that a file's own nodes, bones and materials name. The finder decides whether to believe them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plotllm.files import Shape
from plotllm.files.names import plain_name
from plotllm.files.pieces import bounds
from plotllm.geometry.graph import components
from plotllm.parts.phrases import COLOUR_WORDS, PLACE_WORDS
from plotllm.parts.vocabulary import Lexicon, singular

LONGEST_NAME = 200  # characters that are read
GLUED = 4  # a word this long is also found inside another, as in "frontwheel"
NESTED = 0.5  # of the smaller box: two nodes that overlap this much are one instance, as a tyre and its rim
MOST_UNITS = 1000
_PRIMITIVE = re.compile(r"(?:Box|Tube|Line|Loft|Capsule)\d+")  # as 3ds Max names what it makes
_SENSES = PLACE_WORDS | COLOUR_WORDS  # these words name no part


class Level(NamedTuple):
    """One name in a group's chain of ancestors."""

    words: tuple[str, ...]  # in the singular
    part: str | None  # the part of the lexicon that it speaks of


class Match(NamedTuple):
    direct: np.ndarray  # bool, for each group: its own name is the one sought
    akin: np.ndarray | None  # it may belong too, as "door handle" may to the door


@dataclass(frozen=True, eq=False)
class Naming:
    chains: Sequence[Sequence[Level]]
    of_anchor: np.ndarray  # the group of each, or -1

    @classmethod
    def all_of(cls, shape: Shape, lexicon: Lexicon, known: Collection[str]) -> list["Naming"]:
        """`known` are the part names, in the singular."""
        namings = []
        for chains, rows in shape.namings():
            levels = {name: _level(name, lexicon, known) for chain in chains for name in chain}
            namings.append(cls([[levels[name] for name in chain] for chain in chains], rows))
        return namings

    @cached_property
    def parts(self) -> list[str | None]:
        """What each group is called, by the nearest of its names that is a part's."""
        return [next((level.part for level in chain if level.part), None) for chain in self.chains]

    def match(self, names: Collection[str]) -> Match:
        sought = [tuple(map(singular, name.split())) for name in names]
        direct, akin = np.zeros((2, len(self.chains)), bool)
        for number, chain in enumerate(self.chains):
            mentions = [any(_mentions(level, words) for words in sought) for level in chain]
            for at, level in enumerate(chain):
                if level.part or mentions[at]:
                    direct[number] = any(_is_about(level, words) for words in sought)
                    # Copies share a mesh's name, so "wheel_back" may well have a mesh called "wheel_front".
                    akin[number] = any(
                        mentioned and (each is level or each.part != level.part)
                        for each, mentioned in zip(chain, mentions, strict=True)
                    )
                    break
        return Match(direct, akin)

    def described(self, groups: np.ndarray, adjectives: Collection[str]) -> np.ndarray:
        """Keep the groups whose own name has all of these places and colours."""
        wanted, kept = {_SENSES.get(word, word) for word in adjectives}, groups.copy()
        for number in np.flatnonzero(groups).tolist():
            levels = self.chains[number]
            own = next((level for level in levels if level.part), levels[0])
            kept[number] = wanted <= {_SENSES.get(word, word) for word in own.words}
        return kept

    def anchors(self, groups: np.ndarray) -> np.ndarray:
        return np.append(groups, False)[self.of_anchor]


def instances(xyz: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Number the instances that some `units` (N,) of points make up, from the largest down."""
    units = np.unique(units, return_inverse=True)[1]
    if units.max() >= MOST_UNITS:
        return units
    boxes = np.array([bounds(xyz[units == unit]) for unit in range(units.max() + 1)])
    low, high = boxes[:, 0], boxes[:, 1]
    margin = 0.02 + 0.05 * (high - low).max(axis=1, keepdims=True)  # so that a flat unit has a volume
    low, high = low - margin, high + margin
    volumes = (high - low).prod(axis=1)
    shared = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(0).prod(axis=2)
    # Each joins only the larger unit that holds most of it, so that an axle cannot join two wheels.
    rank = volumes.argsort(kind="stable").argsort()
    held = shared / volumes[:, None] * (rank > rank[:, None])
    inner = np.flatnonzero(held.max(axis=1) > NESTED)
    joined = components(inner, held[inner].argmax(axis=1), len(volumes))[units]
    return (-np.bincount(joined)).argsort(kind="stable").argsort()[joined]


def _level(name: str, lexicon: Lexicon, known: Collection[str]) -> Level:
    words = tuple(map(singular, plain_name(_PRIMITIVE.sub("", name[:LONGEST_NAME])).split()))
    # The last noun says what a thing is: "door handle" is a handle, and "seat back" a backrest.
    for end in range(len(words), 0, -1):
        pair, word = " ".join(words[max(end - 2, 0) : end]), words[end - 1]
        if end > 1 and words[end - 2] not in _SENSES and (pair in known or lexicon.same_as(pair)):
            return Level(words, pair)
        if word in known and (word not in _SENSES or len(words) == 1):
            return Level(words, word)
    return Level(words, None)


def _mentions(level: Level, sought: tuple[str, ...]) -> bool:
    if any(level.words[at : at + len(sought)] == sought for at in range(len(level.words))):
        return True
    glued = "".join(sought)
    return level.part is None and len(glued) >= GLUED and any(glued in word for word in level.words)


def _is_about(level: Level, sought: tuple[str, ...]) -> bool:
    if not _mentions(level, sought):
        return False
    part = (level.part or "").split()
    return not part or part[-1] in sought
