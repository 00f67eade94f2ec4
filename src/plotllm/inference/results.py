"""What questions return: answers and selections, which can be drawn and saved."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from plotllm.files import Part, draw, save_parts
from plotllm.inference.placement import Divided
from plotllm.parts.finder import INSIDE, Found, Lifted
from plotllm.parts.phrases import bare, tidy
from plotllm.parts.selecting import pieces_of
from plotllm.parts.similar import similar
from plotllm.parts.vocabulary import singular

if TYPE_CHECKING:
    from PIL.Image import Image


class Showable(ABC):
    """Something that marks parts of an object."""

    @abstractmethod
    def _showing(self) -> tuple[Divided, Sequence["Selection"], str]:
        """Return the object, the parts to mark, and a title."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain values, with the name of the model that gave it."""

    def save(self, path: str | os.PathLike[str], *, separate: bool = False) -> list[Path]:
        """Write .glb, .ply, .json or .png; with `separate`, one file for each part. Return the files."""
        whole, parts, title = self._marked()
        return save_parts(
            whole.shape, parts, path, up=whole.up, title=title, info=self.to_dict(), separate=separate
        )

    def picture(self) -> "Image":
        whole, parts, title = self._marked()
        return draw(whole.shape, parts, up=whole.up, title=title)

    def _marked(self) -> tuple[Divided, list[Part], str]:
        whole, selections, title = self._showing()
        if self is not whole and whole.doubt not in title:
            title = f"{title}\n{whole.doubt}".strip()
        return whole, [selection.as_part() for selection in selections], title

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.picture().save(png, format="PNG")
        return png.getvalue()


@dataclass(frozen=True)
class Selection(Showable):
    """A part of an object. Without slots, the model found no such part."""

    name: str
    slots: list[int]
    object: Divided = field(repr=False, compare=False)
    text: str = ""  # the model's answer, if a question led here
    # A finder's scores, over the model's own points. Without them, the mask is the union of the slots.
    found: Found | None = field(default=None, repr=False, compare=False)
    territory: np.ndarray | None = field(default=None, repr=False, compare=False)  # of an instance

    @classmethod
    def of_spots(
        cls, whole: Divided, spots: np.ndarray, name: str, confidence: float | None = None
    ) -> "Selection":
        """Make a selection by hand, from a mask over the spots of `whole.pieces`."""
        pieces = whole.pieces
        found = Found(
            pieces.points_of(spots).astype(np.float32),
            name,
            1.0 if confidence is None else confidence,
            lift=lambda: pieces.lifted(spots.astype(np.float32)),
        )
        # A few small faces may hold none of the model's points.
        slots = (
            whole.layout.slots_of(found.mask) or np.unique(whole.layout.slots[pieces.nearest[spots]]).tolist()
        )
        return cls(name, slots, whole, "", found)

    @property
    def spots(self) -> np.ndarray:
        return self.object.pieces.joined(self._lifted) > INSIDE

    def similar(self) -> "Selection":
        """Extend it to the pieces that are like it, as from one wheel to all four."""
        whole = self.object
        looks = None if whole.selector is None else whole.selector.finder.looks
        return self.of_spots(whole, similar(whole.pieces, self.spots, looks), self.name)

    @property
    def unsure(self) -> bool:
        return self.object.unsure

    @property
    def meaning(self) -> str | None:
        """What the phrase was taken to mean: empty if it was not understood, None without a finder."""
        return None if self.found is None else self.found.title

    @property
    def confidence(self) -> float | None:
        """From 0 to 1: that the mask is right or, if it is empty, that there is no such part."""
        return None if self.found is None else round(self.found.confidence, 2)

    @property
    def scores(self) -> np.ndarray:
        """Float32 from 0 to 1, lined up with the object's `labels`."""
        return self._lifted.anchors

    @cached_property
    def mask(self) -> np.ndarray:
        return self.scores > INSIDE

    @property
    def points(self) -> np.ndarray:
        """Which of the model's own points it has."""
        points = np.isin(self.object.layout.slots, self.slots) if self.found is None else self.found.mask
        return points if self.territory is None else points & self.territory

    @cached_property
    def instances(self) -> "Selections":
        """Its separate pieces, such as each leg. They share out its mask."""
        layout, found = self.object.layout, []
        part = self.found or Found(np.isin(layout.slots, self.slots).astype(np.float32), self.name)
        pieces = pieces_of(part, layout, self.territory)
        owners = layout.surface.spread(pieces, np.arange(len(pieces))) if self.slots else pieces
        owners = owners if self.territory is None else np.where(self.territory, owners, -1)
        for number in range(pieces.max() + 1):
            piece = pieces == number
            slots = np.unique(layout.slots[piece]).tolist() if self.found is None else layout.slots_of(piece)
            found.append(
                replace(self, name=f"{self.name} {number + 1}", slots=slots, territory=owners == number)
            )
        return Selections(self.object, found, self.name)

    def summary(self) -> dict[str, Any]:
        said = {"query": self.name, "slots": self.slots, "text": self.text}
        return {**said, "meaning": self.meaning, "confidence": self.confidence}

    def to_dict(self) -> dict[str, Any]:
        return {**self.object.provenance(), **self.summary()}

    def as_part(self) -> Part:
        return Part(self.name, tuple(self.slots), self.mask, self._lifted.cloud > INSIDE)

    @cached_property
    def _lifted(self) -> Lifted:
        whole = self.object
        if self.found is None:
            chosen = np.zeros(whole.k + 1, np.float32)  # the spare entry is for label -1
            chosen[self.slots] = 1
            anchors = chosen[whole.labels]
            lifted = Lifted(
                anchors, anchors if whole.cloud_labels is whole.labels else chosen[whole.cloud_labels]
            )
        else:
            lifted = whole.lifting.of(self.found)
        return lifted if self.territory is None else whole.lifting.within(lifted, self.territory)

    def _showing(self) -> tuple[Divided, Sequence["Selection"], str]:
        outcome = "not understood" if self.meaning == "" else "not found"
        return self.object, [self], self.name if self.slots else f"{self.name}: {outcome}"


class Selections(Showable, list[Selection]):
    """Several parts of one object, drawn and saved together."""

    def __init__(self, whole: Divided, selections: Sequence[Selection], title: str = "") -> None:
        super().__init__(selections)
        self.object, self.title = whole, title

    @property
    def unsure(self) -> bool:
        return self.object.unsure

    @property
    def instances(self) -> "Selections":
        """The separate pieces of every part. One that was not found stays as it is."""
        return Selections(
            self.object, [piece for each in self for piece in each.instances or [each]], self.title
        )

    def to_dict(self) -> dict[str, Any]:
        results = [each.summary() for each in self]
        return {**self.object.provenance(), "results": results}

    def _showing(self) -> tuple[Divided, Sequence[Selection], str]:
        return self.object, self, self.title


def reading_note(phrase: str, meaning: str | None, confidence: float | None) -> str:
    """Say how sure a selection is and, unless that is obvious, what its phrase was taken to mean."""
    if not meaning or confidence is None:
        return ""
    obvious = singular(bare(tidy(phrase))) == singular(meaning)
    return f"confidence {confidence:.2f}" if obvious else f'taken as "{meaning}", confidence {confidence:.2f}'
