"""The tools that give every fact about an object: to the built-in chat, to an endpoint and over MCP.

Each is built on `find`, `parts` and `instances`, so it cannot disagree with them.
"""

import inspect
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plotllm.errors import ModelError, PromptError
from plotllm.geometry.cloud import z_up_rotation
from plotllm.geometry.colours import COLOURS
from plotllm.geometry.search import PointIndex
from plotllm.inference.placement import Divided
from plotllm.inference.results import Selection, Selections
from plotllm.inference.wording import listed, plural
from plotllm.model.prompting import cited_slots, only_slots
from plotllm.model.tokenizer import part_token
from plotllm.parts.phrases import WHOLE, bare, is_noun, take_apart, tidy
from plotllm.parts.selecting import TOUCHING
from plotllm.parts.view_finder import ViewFinder
from plotllm.parts.vocabulary import singular

NAMES = ("parts", "find", "name", "count", "measure", "colour", "relate")
SELECTION = re.compile(r"(?:current )?selection|selected parts?")
PART_HELP = (
    'A phrase, such as "the front wheel", "everything but the lid", "the part you hold" or "<part_3>". '
    '"the object" is all of it.'
)

SURE, SURELY_ABSENT = 0.8, 0.85  # the confidence below which a part, or its absence, is doubted
AGREED = 0.6  # the IoU below which a part that is asked for alone is not the listed one of its name
SURE_KIND, RIVAL, MOST_KINDS = 0.8, 0.04, 3  # the chance at which a kind is stated, and another mentioned
ALIKE = 0.5  # the smallest of several instances is at least this much of the largest, if they are copies
OF_SELECTION, OF_PART = 0.15, 0.5  # a selection covers a part that is this much of it, or it of the part
ALL_ONE, MOSTLY, SECOND_COLOUR = 0.8, 0.6, 0.2  # shares of a part's surface
HIGHER = 0.8  # a part is above another if this share of pairs of their points say so
PLACES = {"at the bottom": (0, 0.3), "in the middle": (0.3, 0.7), "at the top": (0.7, 1)}  # of the height
SPANS = 0.7  # a part that reaches over this much of the height has no one place


class Findable(Divided, ABC):
    """What the tools need of an `Object`."""

    @abstractmethod
    def find(self, text: str) -> Selection: ...

    @abstractmethod
    def parts(self) -> Selections: ...

    @abstractmethod
    def select(self, slots: Iterable[int], name: str | None = None) -> Selection: ...

    @abstractmethod
    def mark(self, mask: ArrayLike, name: str = "selection") -> Selection: ...


@dataclass(frozen=True)
class ToolUse:
    """One call of a tool, with what it found."""

    name: str
    arguments: dict[str, str]
    result: dict[str, Any]
    parts: list[Selection] = field(default_factory=list, repr=False, compare=False)  # that the result cites

    def __str__(self) -> str:
        arguments = (json.dumps(each, ensure_ascii=False) for each in self.arguments.values())
        return f"{self.name}({', '.join(arguments)})"

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "arguments": self.arguments, "result": self.result}


class Tools:
    """Each public method in `NAMES` is a tool, and its docstring is what a model is told of it."""

    def __init__(self, whole: Findable, selection: Selection | None = None) -> None:
        if whole.selector is None or not isinstance(whole.selector.finder, ViewFinder):
            raise ModelError(f"the tools need the general model's finder, which {whole.model_name} lacks")
        self.whole, self.selection = whole, selection
        self._seen, self._surface = whole.selector.finder.seen, whole.layout.surface
        self._lexicon = self._seen.eyes.knowledge.lexicon
        self.kind = next(iter(self._seen.expected.kinds))
        self.uses: list[ToolUse] = []

    def parts(self) -> ToolUse:
        """Say what kind of object this is, and list all its parts, largest first."""
        chances, parts = self._seen.expected.kinds, list(self.whole.parts())
        is_sure = chances[self.kind] >= SURE_KIND
        rivals = [kind for kind, chance in chances.items() if chance >= RIVAL][1:MOST_KINDS]
        facts = {
            "kind": self.kind,
            "sure": is_sure,
            "or_else": [] if is_sure else rivals,
            "colour": self._colour(np.ones(len(self._seen.areas), bool)),
            "parts": [{"part": each.name, "tokens": tokens(each)} for each in parts],
        }
        return self._used("parts", {}, facts, parts)

    def find(self, part: str | Selection) -> ToolUse:
        """Say whether a part is there, and where. Cite it with its tokens."""
        found = self.resolve(part)
        facts = self._about(found)
        if found.slots:
            heights = self._surface.xyz[:, 2]
            low, middle, high = np.quantile(heights[self._points(found)] - heights.min(), [0.05, 0.5, 0.95])
            if high - low < SPANS * np.ptp(heights):
                facts["place"] = next(
                    place for place, (_, top) in PLACES.items() if middle <= top * np.ptp(heights)
                )
        return self._used("find", {"part": part}, facts, [found])

    def name(self, part: str | Selection) -> ToolUse:
        """Say what a region, such as "<part_3>", or a part is called, and what such a part is usually for."""
        found = self.resolve(part)
        facts = self._about(found)
        if found.slots:
            facts["is"] = self._covered(found) if _is_unnamed(found) else [facts["part"]]
            facts["usually"] = self._purpose(found.meaning if not _is_unnamed(found) else facts["is"][0])
        return self._used("name", {"part": part}, facts, [found])

    def count(self, part: str | Selection) -> ToolUse:
        """Count the separate instances of a part. Instances that touch may count as one."""
        found = self.resolve(part)
        sizes = [self._seen.areas @ self._points(each) for each in found.instances]
        facts = self._about(found) | {"count": len(sizes)}
        facts["alike"] = bool(not sizes or min(sizes) >= ALIKE * max(sizes))
        return self._used("count", {"part": part}, facts, [found])

    def measure(self, part: str | Selection) -> ToolUse:
        """Measure a part in the file's units: its area, its share of the surface, and its box, longest side
        first. Of several instances, `size` and `height` are the largest one's."""
        found = self.resolve(part)
        facts = self._about(found)
        if found.slots:
            several = not self.is_whole(found) and len(found.instances) > 1
            one = max(found.instances, key=lambda each: each.area) if several else found
            heights = self.whole.shape.cloud.xyz[one.as_part().cloud_mask] @ z_up_rotation(self.whole.up)[2]
            facts |= {
                "instances": len(found.instances) if several else 1,
                "area": _rounded(found.area),
                "share": _rounded(found.share),
                "size": _rounded(one.size),
                "height": _rounded(np.ptp(heights) if len(heights) else 0),
                "centre": _rounded(found.centre),
            }
        return self._used("measure", {"part": part}, facts, [found])

    def colour(self, part: str | Selection) -> ToolUse:
        """Name a part's colour. It is null if the file has no colours."""
        found = self.resolve(part)
        facts = self._about(found) | ({"colour": self._colour(self._points(found))} if found.slots else {})
        return self._used("colour", {"part": part}, facts, [found])

    def relate(self, part: str | Selection, other: str | Selection = "") -> ToolUse:
        """Say how a part lies to each other part, or to `other` alone: whether it is above, below or level
        with it, and whether they are joined."""
        found = self.resolve(part)
        facts, others = self._about(found), []
        if found.slots:
            points = self._points(found)
            rest = [each for each in self.whole.parts() if points[self._points(each)].mean() < OF_PART]
            others = [self.resolve(other)] if other else rest
            facts["others"] = [self._about(each) | self._relation(points, each) for each in others]
        return self._used("relate", {"part": part, "other": other}, facts, [found, *others])

    def call(self, name: str, arguments: object) -> ToolUse:
        """Run a call that another model has written, which may be wrong in any way."""
        if name not in NAMES:
            raise PromptError(f"there is no tool {name!r}; the tools are {', '.join(NAMES)}")
        if not (isinstance(arguments, dict) and all(isinstance(each, str) for each in arguments.values())):
            raise PromptError(f"the arguments of {name} must be a JSON object of texts")
        try:
            inspect.signature(getattr(self, name)).bind(**arguments)
        except TypeError as error:
            raise PromptError(f"{name}: {error}") from None
        return getattr(self, name)(**arguments)

    def resolve(self, part: str | Selection) -> Selection:
        """Return what `find` does, except for the object's own name and for "the selection"."""
        if not isinstance(part, str):
            return part
        noun = bare(tidy(part))
        if self.selection is not None and SELECTION.fullmatch(noun):
            return self.selection
        if only_slots(re.sub(r"\band\b", "", part)):
            return self.whole.select(cited_slots(part))
        if WHOLE.fullmatch(tidy(part)) or self._names_the_object(noun):
            return replace(self.whole.find("everything"), name="object")
        return self.whole.find(part)

    def is_whole(self, part: Selection) -> bool:
        return part.meaning == "everything"

    def title(self, part: Selection) -> str:
        """Return what an answer calls a part: "legs" if there are several, and the asker's word if none."""
        asked = bare(tidy(part.name))
        if self.is_whole(part):
            return self.kind if self._seen.expected.kinds[self.kind] >= SURE_KIND else "object"
        if not part.slots:
            return asked if is_noun(asked) else part.meaning or "such part"
        if _is_unnamed(part):
            names = self._covered(part)
            is_several = len(names) == 1 and len(part.instances) > 1
            return plural(names[0]) if is_several else listed(names).replace(" and ", " and the ")
        meaning = part.meaning or asked
        end, of, whole = meaning.partition(" of the ")
        if of and len(part.instances) > 1:
            return plural(end) + of + plural(whole)
        if not is_noun(meaning) or "everything" in meaning or " except " in meaning:
            return meaning
        return plural(meaning) if len(part.instances) > 1 else meaning

    def _names_the_object(self, noun: str) -> bool:
        """A bottle has a part called "bottle", and a slide that might be a ladder may have one."""
        expected, synonyms = self._seen.expected, self._lexicon.kind_synonyms
        if singular(noun) in map(singular, [*self.whole.layout.names, *expected.parts]):
            return False
        for kind, chance in expected.kinds.items():
            if any(noun in (each, each.split()[-1]) for each in (kind, *synonyms.get(kind, ()))):
                return kind == self.kind or (chance >= RIVAL and not self.whole.find(noun).slots)
        return False

    def _about(self, part: Selection) -> dict[str, Any]:
        if part.meaning == "":
            return {"part": part.name, "understood": False}
        confidence = 1 if part.confidence is None else part.confidence
        if part.slots and _is_unnamed(part):
            confidence = self._covering(part)[0].confidence or 0
        facts: dict[str, Any] = {
            "part": self.title(part),
            "present": bool(part.slots),
            "tokens": tokens(part),
        }
        facts["sure"] = self.is_whole(part) or confidence >= (SURE if part.slots else SURELY_ABSENT)
        facts["sure"] &= not self._differs_from_listed(part)
        if word := self._renamed_word(part):
            facts["taken_from"] = word
            facts["sure"] &= singular(part.meaning or "") in self._lexicon.same_as(word)
        return facts

    def _differs_from_listed(self, part: Selection) -> bool:
        """The head judges each part twice, alone and against the others. If they differ, one is wrong."""
        layout, areas, name = self.whole.layout, self._seen.areas, part.meaning or ""
        if part.among or name not in layout.names or _is_unnamed(part):
            return False
        listed = layout.named([name])
        return bool(areas @ (listed & part.points) < AGREED * areas @ (listed | part.points))

    def _renamed_word(self, part: Selection) -> str:
        """Return the noun that was asked for, if the finder took it to mean a part of another name."""
        noun, meaning = take_apart(part.name).noun, part.meaning or ""
        if (
            not (part.slots and is_noun(noun) and is_noun(meaning))
            or _is_unnamed(part)
            or self.is_whole(part)
        ):
            return ""
        return (
            noun
            if set(map(singular, noun.split())).isdisjoint(map(singular, meaning.split())) and not part.among
            else ""
        )

    def _used(
        self, name: str, arguments: dict[str, str | Selection], facts: dict[str, Any], parts: list[Selection]
    ) -> ToolUse:
        written = {
            key: each if isinstance(each, str) else each.name for key, each in arguments.items() if each
        }
        self.uses.append(ToolUse(name, written, facts, parts))
        return self.uses[-1]

    def _points(self, part: Selection) -> np.ndarray:
        """Return which of the model's points a part has. It has some, unless it is absent."""
        points = part.points
        return points if points.any() else np.isin(self.whole.layout.slots, part.slots)

    def _covering(self, region: Selection) -> list[Selection]:
        """Return the listed parts that a region substantially covers, most covered first."""
        areas = self._seen.areas * self._points(region)
        shared = [(areas @ self._points(each), each) for each in self.whole.parts()]
        shared.sort(key=lambda pair: -pair[0])
        return [
            each
            for rank, (area, each) in enumerate(shared)
            if not rank
            or area >= min(OF_SELECTION * areas.sum(), OF_PART * self._seen.areas @ self._points(each))
        ]

    def _covered(self, region: Selection) -> list[str]:
        return [each.name for each in self._covering(region)]

    def _purpose(self, name: str | None) -> str | None:
        """A word has several senses. Take the one nearest to how it is described on this kind of object."""
        words = singular(name or "").split()
        names = [" ".join(words[start:]) for start in range(len(words))]  # "left wheel", then "wheel"
        for each in names if is_noun(name or "") else []:
            local = self._lexicon.ways.get(self.kind, {}).get(each, [])[-1:]
            if purposes := self._lexicon.purposes.get(each):
                meanings = (
                    self._seen.eyes.towers.minilm.read([*(local or [self.kind]), *purposes]).cpu().numpy()
                )
                # The lexicon lists the commonest first.
                return purposes[(meanings[1:] @ meanings[0] - 0.05 * np.arange(len(purposes))).argmax()]
            if local and local[0].startswith("the "):
                return local[0]
        return None

    def _colour(self, points: np.ndarray) -> str | None:
        if self._surface.colours is None:
            return None
        shares = np.bincount(self._surface.colours[points], self._seen.areas[points], len(COLOURS))
        shares, (first, second, *_) = shares / shares.sum(), np.argsort(-shares)
        if shares[first] >= ALL_ONE:
            return COLOURS[first]
        if shares[first] < MOSTLY and shares[second] >= SECOND_COLOUR:
            return f"{COLOURS[first]} and {COLOURS[second]}"
        return f"mostly {COLOURS[first]}"

    def _relation(self, points: np.ndarray, other: Selection) -> dict[str, Any]:
        if not other.slots:
            return {}
        own, theirs = self._surface.xyz[points], self._surface.xyz[self._points(other)]
        higher = np.searchsorted(np.sort(theirs[:, 2]), own[:, 2]).mean() / len(theirs)
        level = "above" if higher >= HIGHER else "below" if higher <= 1 - HIGHER else "level with"
        gap = PointIndex(own).nearest(theirs, 1)[1].min() ** 0.5
        return {"the_part_is": level, "joined": bool(gap < TOUCHING)}


def schemas() -> list[dict[str, Any]]:
    """Describe the tools as JSON Schema."""
    described = []
    for name in NAMES:
        _, *parameters = inspect.signature(getattr(Tools, name)).parameters.values()
        schema = {
            "type": "object",
            "properties": {each.name: {"type": "string", "description": PART_HELP} for each in parameters},
            "required": [each.name for each in parameters if each.default is each.empty],
        }
        described.append(
            {"name": name, "description": inspect.getdoc(getattr(Tools, name)), "parameters": schema}
        )
    return described


def tokens(part: Selection) -> str:
    return " ".join(map(part_token, part.slots))


def _is_unnamed(part: Selection) -> bool:
    """Whether it was chosen by hand or by its place, so that only what it covers can say what it is."""
    return (
        not part.text
        or part.meaning is None
        or part.meaning.endswith(("est part", "top part", "bottom part"))
    )


def _rounded(values: float | Sequence[float] | np.ndarray | None) -> Any:
    return np.vectorize(lambda value: float(f"{value:.3g}"))(values).tolist()
