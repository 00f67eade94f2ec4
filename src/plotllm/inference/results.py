"""What questions return: answers and selections, which can be drawn and saved."""

import io
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from plotllm.files import Part, Shape
from plotllm.files.cutting import Cut
from plotllm.files.export.saving import check_output, save_cut
from plotllm.files.picture.layout import draw_cut
from plotllm.inference.placement import Divided, HandMade
from plotllm.parts.finder import INSIDE, Found, Lifted
from plotllm.parts.measures import Measures, place_names
from plotllm.parts.phrases import bare, tidy
from plotllm.parts.selecting import instances_of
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

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        separate: bool = False,
        rest: bool | None = None,
        upright: bool = False,
        cap: bool = False,
    ) -> list[Path]:
        """Write .glb, .obj, .stl, .ply, .json or .png, and return the files.

        `separate` also writes each part alone. `rest` says whether to keep what is in no part, as every
        format but STL does by default. `upright` turns the object to the format's up axis, and `cap` closes
        the openings that cutting leaves.
        """
        whole, selections, _ = self._showing()
        check_output(path, whole.shape)
        cut, is_json = self.cut(), Path(path).suffix.lower() == ".json"
        written = save_cut(
            cut,
            path,
            up=whole.up_vector,
            title=self._title(),
            info=self.to_dict() if is_json else None,
            facts=[each.measures() for each in selections] if is_json else (),
            separate=separate,
            rest=rest,
            upright=upright,
            cap=cap,
        )
        if not cut.found.any():
            outcome = "has no parts" if written else "was not written"
            warnings.warn(f"no part was found, so {Path(path).name} {outcome}", stacklevel=2)
        return written

    def picture(self) -> "Image":
        return draw_cut(self.cut(), up=self._showing()[0].up, title=self._title())

    def cut(self) -> Cut:
        """Return the geometry that is drawn and saved: the object, cut along the borders of the parts."""
        whole, selections, _ = self._showing()
        if len(selections) == 1:
            return selections[0].cut()
        return Cut.of(whole.shape, (each.as_part() for each in selections))

    def _title(self) -> str:
        whole, selections, title = self._showing()
        chosen = [each.by_hand or not (each.found or each.text) for each in selections]  # marked, or regions
        is_guess = self is not whole and not (
            isinstance(self, Selection | Selections) and chosen and all(chosen)
        )
        return f"{title}\n{whole.doubt}".strip() if is_guess and whole.doubt not in title else title

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.picture().save(png, format="PNG")
        return png.getvalue()


@dataclass(frozen=True, eq=False)
class Division:
    """A part's instances. They share these arrays, so that memory does not grow with their number."""

    shape: Shape
    whole: Lifted  # the part's scores
    owners: Lifted  # the instance that each anchor and cloud point is nearest to
    places: Sequence[str]
    by_hand: bool

    def masks(self, number: int) -> Lifted:
        return Lifted(
            *((owners == number) & inside for owners, inside in zip(self.owners, self._inside, strict=True))
        )

    def scores(self, number: int) -> Lifted:
        return Lifted(
            *(scores * (owners == number) for scores, owners in zip(self.whole, self.owners, strict=True))
        )

    @cached_property
    def cut(self) -> Cut:
        masks = map(self.masks, range(len(self.places)))
        return Cut.of(self.shape, (Part("", (), *each, by_hand=self.by_hand) for each in masks))

    @cached_property
    def _inside(self) -> Lifted:
        return Lifted(*(each > INSIDE for each in self.whole))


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
    among: tuple[Division, int] | None = field(default=None, repr=False, compare=False)  # and its number
    # Of one of `Object.parts`: the cut that they all share, and its number in that.
    beside: tuple[Callable[[], Cut], int] | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of_spots(
        cls, whole: Divided, spots: np.ndarray, name: str, confidence: float | None = None
    ) -> "Selection":
        """Make a selection by hand, from a mask over the spots of `whole.pieces`."""
        pieces = whole.pieces
        found = HandMade(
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

    @property
    def mask(self) -> np.ndarray:
        return self._mask if self.among is None else self.among[0].masks(self.among[1]).anchors

    @property
    def by_hand(self) -> bool:
        return isinstance(self.found, HandMade)

    @property
    def place(self) -> str:
        """Where an instance is among the others, such as "front left"."""
        return "" if self.among is None else self.among[0].places[self.among[1]]

    @property
    def area(self) -> float:
        """In the file's units. For a cloud it is an estimate."""
        return self._measures.area

    @property
    def share(self) -> float:
        """Of the object's surface, from 0 to 1."""
        return self._measures.share

    @property
    def centre(self) -> np.ndarray | None:
        """The middle of its oriented box, in the file's coordinates. An empty selection has no box."""
        return self._measures.centre

    @property
    def size(self) -> np.ndarray | None:
        """The three lengths of that box, longest first."""
        return self._measures.size

    @property
    def axes(self) -> np.ndarray | None:
        """The direction of each length, as the rows of a rotation."""
        return self._measures.axes

    @property
    def points(self) -> np.ndarray:
        """Which of the model's own points it has."""
        points = np.isin(self.object.layout.slots, self.slots) if self.found is None else self.found.mask
        return points if self.territory is None else points & self.territory

    @cached_property
    def instances(self) -> "Selections":
        """Its separate pieces, such as each leg. They share out its mask."""
        whole, layout, found = self.object, self.object.layout, []
        part = self.found or Found(np.isin(layout.slots, self.slots).astype(np.float32), self.name)
        pieces = instances_of(part, layout, self.territory)
        if (count := pieces.max() + 1) == 0:
            return Selections(whole, [], self.name)
        owners = layout.surface.spread(pieces, np.arange(len(pieces))).astype(np.int16)
        places = [self.place]
        if count > 1:
            places = place_names(
                (layout if whole.selector is None else whole.selector.finder.oriented).surface, pieces
            )
        division = Division(whole.shape, self._lifted, whole.lifting.labels(owners), places, self.by_hand)
        owners = owners if self.territory is None else np.where(self.territory, owners, -1)
        for number in range(count):
            piece, name = pieces == number, f"{self.name} {number + 1}"
            slots = np.unique(layout.slots[piece]).tolist() if self.found is None else layout.slots_of(piece)
            found.append(
                replace(self, name=name, slots=slots, territory=owners == number, among=(division, number))
            )
        return Selections(whole, found, self.name)

    def measures(self) -> dict[str, Any]:
        """Return its measurements, and an instance's place, as plain values."""
        return ({"place": self.place} if self.among else {}) | self._measures.to_dict()

    def summary(self) -> dict[str, Any]:
        said = {"query": self.name, "slots": self.slots, "text": self.text}
        return {**said, "meaning": self.meaning, "confidence": self.confidence, **self.measures()}

    def to_dict(self) -> dict[str, Any]:
        return {**self.object.provenance(), **self.summary()}

    def as_part(self) -> Part:
        if self.among is not None:
            masks = self.among[0].masks(self.among[1])
        else:
            masks = self._of_slots() if self.found is None else Lifted(self.mask, self._lifted.cloud > INSIDE)
        return Part(self.name, tuple(self.slots), *masks, self.place, self.by_hand)

    def cut(self) -> Cut:
        cut, number = self._in_cut
        return replace(cut.alone(number), headings=[self.as_part().heading])

    @cached_property
    def _in_cut(self) -> tuple[Cut, int]:
        if self.among is not None:
            return self.among[0].cut, self.among[1]
        if self.beside is not None:
            return self.beside[0](), self.beside[1]
        return Cut.of(self.object.shape, [self.as_part()]), 0

    @cached_property
    def _measures(self) -> Measures:
        return self.object.ruler.measure(*self._in_cut)

    @cached_property
    def _mask(self) -> np.ndarray:
        return self._of_slots().anchors if self.found is None else self.scores > INSIDE

    @property
    def _lifted(self) -> Lifted:
        return self._scores if self.among is None else self.among[0].scores(self.among[1])

    @cached_property
    def _scores(self) -> Lifted:
        if self.found is None:
            return Lifted(*(each.astype(np.float32) for each in self._of_slots()))
        return self.object.lifting.of(self.found)

    def _of_slots(self) -> Lifted:
        chosen = np.zeros(self.object.k + 1, bool)  # the spare entry is for label -1
        chosen[self.slots] = True
        return Lifted(chosen[self.object.labels], chosen[self.object.cloud_labels])

    def _showing(self) -> tuple[Divided, Sequence["Selection"], str]:
        outcome = "not understood" if self.meaning == "" else "not found"
        return self.object, [self], self.name if self.slots else f"{self.name}: {outcome}"


class Selections(Showable, list[Selection]):
    """Several parts of one object, drawn and saved together."""

    def __init__(self, whole: Divided, selections: Sequence[Selection], title: str = "") -> None:
        super().__init__(selections)
        self.object, self.title = whole, title

    @classmethod
    def cut_together(cls, whole: Divided, selections: Sequence[Selection], title: str = "") -> "Selections":
        """For the parts that an object is split into. One cut then serves to measure and to save them all."""
        # From passing copies, so that it keeps no part's scores.
        cut = cache(lambda: Cut.of(whole.shape, (replace(each).as_part() for each in selections)))
        return cls(whole, [replace(each, beside=(cut, at)) for at, each in enumerate(selections)], title)

    def cut(self) -> Cut:
        if self and (first := self[0].beside) is not None:
            shared = first[0]
            in_order = all(each.beside == (shared, at) and not each.among for at, each in enumerate(self))
            if in_order and len(shared().headings) == len(self):  # the list may have been changed
                return replace(shared(), headings=[each.as_part().heading for each in self])
        return super().cut()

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
