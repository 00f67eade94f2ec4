"""What questions return: answers and selections, which can be drawn and saved."""

import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from plotllm.files import Part, draw, save_parts
from plotllm.model.text import PART, cited_slots

if TYPE_CHECKING:
    from PIL.Image import Image

    from plotllm.inference.object import Object

# Part tokens that follow one another, with the "name:" before them if there is one.
CITATION = re.compile(
    r"(?:(?<![\w-])(?P<name>\w[\w -]{0,40}):\s*)?"
    rf"(?P<run>{PART.pattern}(?:[\s,]*(?:and\s*)?{PART.pattern})*)"
)


class Showable(ABC):
    """Something that marks parts of an object."""

    @abstractmethod
    def _showing(self) -> tuple["Object", Sequence["Selection"], str]:
        """Return the object, the parts to mark, and a title."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values, with the name of the model that gave it."""

    def save(self, path: str | os.PathLike[str], *, separate: bool = False) -> list[Path]:
        """Write .glb, .ply, .json or .png; with `separate`, one file for each part. Return the files."""
        whole, selections, title = self._showing()
        parts = [selection._part() for selection in selections]
        return save_parts(
            whole.shape, parts, path, up=whole.up, title=title, info=self.to_dict(), separate=separate
        )

    def picture(self) -> "Image":
        whole, selections, title = self._showing()
        return draw(whole.shape, [selection._part() for selection in selections], up=whole.up, title=title)

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.picture().save(png, format="PNG")
        return png.getvalue()


@dataclass(frozen=True)
class Selection(Showable):
    """Some slots of an object. With none, the model found no such part."""

    name: str
    slots: list[int]
    object: "Object" = field(repr=False, compare=False)
    text: str = ""  # the model's answer, if a question led here

    @cached_property
    def mask(self) -> np.ndarray:
        """Bool, lined up with the object's `labels`."""
        return self._within(self.object.labels)

    @property
    def scores(self) -> np.ndarray:
        """Float32, lined up with `mask`. Models choose whole regions, so it is 1 inside and 0 outside."""
        return self.mask.astype(np.float32)

    def to_dict(self) -> dict[str, Any]:
        return {**self.object.provenance(), "query": self.name, "slots": self.slots, "text": self.text}

    def _within(self, labels: np.ndarray) -> np.ndarray:
        chosen = np.zeros(self.object.k + 1, bool)  # the spare entry is for label -1
        chosen[self.slots] = True
        return chosen[labels]

    def _part(self) -> Part:
        cloud_labels = self.object.cloud_labels
        in_cloud = self.mask if cloud_labels is self.object.labels else self._within(cloud_labels)
        return Part(self.name, tuple(self.slots), self.mask, in_cloud)

    def _showing(self) -> tuple["Object", Sequence["Selection"], str]:
        return self.object, [self], self.name if self.slots else f"{self.name}: not found"


class Selections(Showable, list[Selection]):
    """Several parts of one object, drawn and saved together."""

    def __init__(self, whole: "Object", selections: Sequence[Selection], title: str = "") -> None:
        super().__init__(selections)
        self.object, self.title = whole, title

    def to_dict(self) -> dict[str, Any]:
        results = [{"query": each.name, "slots": each.slots, "text": each.text} for each in self]
        return {**self.object.provenance(), "results": results}

    def _showing(self) -> tuple["Object", Sequence[Selection], str]:
        return self.object, self, self.title


@dataclass(frozen=True)
class Answer(Showable):
    text: str
    slots: list[int]  # those that the text cites, sorted
    token_ids: list[int]  # new tokens only; the last is the stop token unless a limit came first
    question: str
    object: "Object" = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    @property
    def parts(self) -> Selections:
        """Each run of part tokens in the answer, under the name before it if it reads "name: <part_k>"."""
        return Selections(self.object, list(self._citations(self.text)), self.question)

    def to_dict(self) -> dict[str, Any]:
        return {**self.object.provenance(), "question": self.question, "text": self.text, "slots": self.slots}

    def _citations(self, text: str) -> Iterator[Selection]:
        for found in CITATION.finditer(text):
            if slots := self.object.known_slots(cited_slots(found["run"])):
                yield self.object.select(slots, found["name"])

    def _showing(self) -> tuple["Object", Sequence[Selection], str]:
        parts = self.parts or list(self._citations(self.question))
        return self.object, parts, f"{self.question}\n{self.text}"
