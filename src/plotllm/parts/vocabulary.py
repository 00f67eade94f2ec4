"""The lexicon: kinds of object with their usual parts, and part names with their synonyms and purposes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

FOLDER = Path(__file__).with_name("lexicon")
OPTIONAL = "?"
# Someone who asks for the first means these too, though they have names of their own.
INCLUDES = {
    "wheel": ("tire", "rim", "spoke", "hub", "hubcap"),
    "handlebar": ("grip",),
    "head": ("face", "eye", "nose", "mouth"),
    "hand": ("finger", "thumb", "palm"),
    "hilt": ("grip", "guard", "crossguard", "pommel"),
}
_IRREGULAR = {"feet": "foot", "teeth": "tooth", "leaves": "leaf", "hooves": "hoof", "shelves": "shelf"}
_IRREGULAR |= {"knives": "knife", "halves": "half", "calves": "calf", "antennae": "antenna", "men": "man"}
_NOT_PLURAL = re.compile(r".*(ss|us|is)|lens|canvas|gas|.{1,2}")


@dataclass(frozen=True)
class Lexicon:
    kinds: Mapping[str, Sequence[str]]  # their parts, largest first; "?" ends one that many lack
    kind_synonyms: Mapping[str, Sequence[str]]
    synonyms: Mapping[str, Sequence[str]]
    purposes: Mapping[str, Sequence[str]]
    ways: Mapping[str, Mapping[str, Sequence[str]]]  # for each kind, how people speak of each of its parts

    @classmethod
    def built_in(cls) -> "Lexicon":
        kinds, parts = list(_entries("kinds.txt", ",")), list(_entries("parts.txt", ";"))
        return cls(
            {name: items for name, _, items in kinds},
            {name: others for name, others, _ in kinds},
            {name: others for name, others, _ in parts},
            {name: items for name, _, items in parts},
            {name: dict(map(_ways, items)) for name, _, items in _entries("ways.txt", "|")},
        )

    def part_names(self) -> list[str]:
        usual = {part.removesuffix(OPTIONAL) for parts in self.kinds.values() for part in parts}
        return sorted(usual | self.synonyms.keys())

    @cached_property
    def wordings(self) -> list[tuple[str, str]]:
        """Each way of saying a part without its name, with that name."""
        return [(way, name) for name in self.synonyms for way in (*self.synonyms[name], *self.purposes[name])]

    def same_as(self, name: str) -> set[str]:
        """Return the other names that the same part may have, in the singular."""
        return self._synonyms.get(singular(name), set())

    def related(self, name: str) -> set[str]:
        """Return its synonyms and, for "side handle", "handle" too."""
        return self.same_as(name) | {singular(name).rpartition(" ")[2]}

    @cached_property
    def _synonyms(self) -> dict[str, set[str]]:
        both_ways = defaultdict(set)
        for name, others in self.synonyms.items():
            for other in others:
                both_ways[singular(name)].add(singular(other))
                both_ways[singular(other)].add(singular(name))
        return dict(both_ways)


@cache
def common_part_names() -> set[str]:
    return {singular(each) for name, others, _ in _entries("parts.txt", ";") for each in (name, *others)}


def singular(name: str) -> str:
    """Return "ear cup" for "ear cups". Names are compared in this form, so it need only be consistent."""
    start, space, word = name.rpartition(" ")
    if word in _IRREGULAR:
        word = _IRREGULAR[word]
    elif word.endswith("ies") and len(word) > 4:
        word = word[:-3] + "y"
    elif re.search(r"(ss|ch|sh|x|lens|ato)es$", word):
        word = word[:-2]
    elif not _NOT_PLURAL.fullmatch(word):
        word = word.removesuffix("s")
    return start + space + word


def _ways(entry: str) -> tuple[str, list[str]]:
    part, *ways = (each.strip() for each in re.split("[=,;]", entry))
    return part, ways


def _entries(file: str, separator: str) -> Iterator[tuple[str, list[str], list[str]]]:
    for line in (FOLDER / file).read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            names, items = line.split(":")
            name, *others = (each.strip() for each in names.split("|"))
            yield name, others, [each.strip() for each in items.split(separator)]
