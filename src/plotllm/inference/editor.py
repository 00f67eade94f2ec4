"""An object's list of parts, as a person corrects it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from plotllm.errors import SettingError
from plotllm.files.cutting import DIVIDED
from plotllm.inference.placement import Divided
from plotllm.inference.results import Selection, Selections
from plotllm.parts.vocabulary import singular

NO_PART = -1
MOST_PARTS, LONGEST_NAME = 1000, 80
HISTORY_BYTES, LEAST_STEPS = 200_000_000, 10  # the oldest steps are forgotten past both


@dataclass(frozen=True)
class Entry:
    """A row of the list."""

    number: int  # stays the same through every edit, and chooses the part's colour
    name: str
    confidence: float | None = None  # the model's, for what it found
    edited: bool = False  # its border was changed by hand
    hidden: bool = False
    source: Selection | None = field(default=None, repr=False, compare=False)  # while it is just as found


@dataclass(frozen=True, eq=False)
class _State:
    entries: dict[int, Entry]
    owners: np.ndarray  # int16 (2, spots): each one's part, and the part that it was taken from
    selected: tuple[int, ...] = ()
    alone: bool = False


class Editor:
    """Made by `Object.edit`. Parts never overlap: one takes from the others, and gives back what it loses.

    Methods work on the `selected` parts unless given numbers. Each call is one step for `undo`. Positions and
    lengths are in the file's coordinates.
    """

    def __init__(self, whole: Divided, parts: Sequence[Selection] = ()) -> None:
        """`parts` are listed as they are, and cannot be undone."""
        self.object = whole
        self._state = _State({}, np.full((2, whole.pieces.count), NO_PART, np.int16))
        self._undone: list[_State] = []
        self._earlier: list[_State] = []
        with self._step():
            self._select([self._put(self._create(each.name), each, each.spots, None) for each in parts])
        self._earlier.clear()

    @property
    def entries(self) -> list[Entry]:
        return list(self._state.entries.values())

    @property
    def selected(self) -> list[int]:
        return [number for number in self._state.entries if number in self._state.selected]

    @property
    def alone(self) -> bool:
        """Whether only the selected parts are shown."""
        return self._state.alone

    @property
    def borders(self) -> object:
        """Stays the same object for as long as no part changes its surface."""
        return self._state.owners

    @property
    def can_undo(self) -> bool:
        return bool(self._earlier)

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    def shares(self) -> dict[int, float]:
        """Return how much of the surface each part has."""
        cloud = self._labels[self.object.pieces.of_cloud]
        counts = np.bincount(cloud + 1, minlength=MOST_PARTS + 1)[1:]
        return {number: float(counts[number] / len(cloud)) for number in self._state.entries}

    def centres(self) -> dict[int, np.ndarray]:
        """Return the mean position of each part that is not empty."""
        cloud = self._labels[self.object.pieces.of_cloud] + 1
        counts = np.bincount(cloud)
        sums = np.column_stack([np.bincount(cloud, axis) for axis in self.object.shape.cloud.xyz.T])
        return {int(row) - 1: sums[row] / counts[row] for row in np.flatnonzero(counts) if row}

    def part(self, *numbers: int) -> Selection:
        """Return one part, or several as one."""
        entries, chosen = self._entries(numbers), np.zeros(MOST_PARTS + 1, bool)
        chosen[list(numbers)] = True
        name = " and ".join(dict.fromkeys(each.name for each in entries))
        mask = self._labels == numbers[0] if len(numbers) == 1 else chosen[self._labels]
        return Selection.of_spots(self.object, mask, name, _least_confidence(entries))

    def parts(self, numbers: Iterable[int] | None = None) -> Selections:
        """Return the list as edited, to draw or save. Hidden parts are in it, and empty ones are not."""
        return Selections(self.object, [self.part(number) for number in self.filled(numbers)])

    def filled(self, numbers: Iterable[int] | None = None) -> list[int]:
        """Return the numbers of the parts that are not empty: of all, or of those given."""
        sizes = np.bincount(self._labels + 1, minlength=MOST_PARTS + 1)[1:]
        entries = self.entries if numbers is None else self._entries(numbers)
        return [each.number for each in entries if sizes[each.number]]

    def named(self, name: str) -> int | None:
        """Return the part of this name, in the singular or the plural."""
        key = singular(name.casefold())
        return next((each.number for each in self.entries if singular(each.name.casefold()) == key), None)

    def fits(self, whole: Divided) -> bool:
        mine, theirs = self.object.shape, whole.shape
        return mine is theirs or (
            np.array_equal(mine.anchors, theirs.anchors, equal_nan=True)
            and np.array_equal(mine.cloud.xyz, theirs.cloud.xyz)
        )

    def move_to(self, whole: Divided) -> None:
        """Go on with the same file opened again, as with another up axis."""
        if not self.fits(whole):
            raise SettingError("these parts belong to another object")
        self.object = whole

    def select(self, numbers: Iterable[int]) -> None:
        self._select([each.number for each in self._entries(numbers)])

    def undo(self) -> None:
        if self._earlier:
            self._undone.append(self._state)
            self._state = self._earlier.pop()

    def redo(self) -> None:
        if self._undone:
            self._earlier.append(self._state)
            self._state = self._undone.pop()

    def add(self, found: Selection | Iterable[Selection], *, only_free: bool = False) -> None:
        """List and select what was found. With `only_free`, the parts already listed lose nothing.

        A part that has the name of a listed one joins it.
        """
        parts = Selections(self.object, [found] if isinstance(found, Selection) else list(found))
        if strangers := [each.name for each in parts if not self.fits(each.object)]:
            raise SettingError(f"{strangers[0]!r} is a part of another object")
        with self._step():
            free, numbers = self._labels == NO_PART, []
            for each, shown in zip(parts, _as_shown(parts), strict=True):
                name, mask = each.meaning or each.name, shown & free if only_free else shown
                if (number := self.named(name)) is not None:
                    self._give(number, mask)
                    numbers.append(self._change(number, hidden=False))
                elif mask.any():
                    numbers.append(self._put(self._create(name), each, mask, each.confidence))
            self._select(numbers)

    def new(self, name: str | None = None) -> None:
        """List and select an empty part, to fill by `click` and `brush`."""
        with self._step():
            self._select([self._create(name)])

    def click(self, position: ArrayLike, *, face: int | None = None) -> None:
        """Add the natural piece at a position to the selected part, or take it out if it is in.

        Unless just one part is selected, select the part there, or else make one of the piece.
        `face` is the face or point that was hit, where several lie close together.
        """
        pieces = self.object.pieces
        spot = pieces.spot_at(position, face)
        if len(self.selected) != 1 and (owner := int(self._labels[spot])) != NO_PART:
            return self.select([owner])
        with self._step():
            number = self._target()
            self._correct(number, pieces.under(spot, self._labels), erase=self._labels[spot] == number)

    def brush(self, stroke: ArrayLike, radius: float, *, erase: bool = False) -> None:
        """Add all within `radius` of some positions (N, 3) to the selected part, or else to a new one."""
        mask = self.object.pieces.within(stroke, radius)
        if mask.any():
            with self._step():
                for number in self.selected if erase else [self._target()]:
                    self._correct(number, mask, erase)

    def select_similar(self) -> None:
        """Extend each selected part to the pieces that are like it."""
        with self._step():
            for each in self.selected:
                self._correct(each, self.part(each).similar().spots, erase=False)

    def rename(self, number: int, name: str) -> None:
        with self._step():
            self._change(self._entries([number])[0].number, name=_tidy(name))

    def merge(self, numbers: Iterable[int] | None = None) -> None:
        """Join parts into the first of them."""
        entries = self._entries(numbers)
        if len(entries) < 2:
            raise SettingError("select two or more parts to merge")
        first, others = entries[0].number, [each.number for each in entries[1:]]
        with self._step():
            owners = self._state.owners
            owners[np.isin(owners, others)] = first
            owners[1, owners[1] == owners[0]] = NO_PART
            self._forget(others)
            edited = any(each.edited or each.confidence is None for each in entries)
            name = _shared_name([each.name for each in entries])
            self._change(first, name=name, confidence=_least_confidence(entries), edited=edited, source=None)
            self._select([first])

    def split(self, numbers: Iterable[int] | None = None) -> None:
        """Replace parts by their separate pieces, such as each leg."""
        pieces = {each: self._instances(each) for each in self._entries(numbers)}
        if all(len(instances) < 2 for instances in pieces.values()):
            raise SettingError(
                "there is nothing to split, as it is all one piece; brush a new part over it instead"
            )
        with self._step():
            order, chosen = {number: [number] for number in self._state.entries}, []
            for entry, instances in pieces.items():
                for index, each in enumerate(instances if len(instances) > 1 else []):
                    name = _tidy(each.as_part().heading.title)
                    number = self._create(name) if index else entry.number
                    self._state.entries[number] = replace(entry, number=number, name=name, source=None)
                    self._labels[each.spots & (self._labels == entry.number)] = number
                    order[entry.number] += [number] if index else []
                chosen += order[entry.number]
            self.object.pieces.settle(self._labels, np.isin(self._labels, chosen))
            listed = {number: self._state.entries[number] for row in order.values() for number in row}
            self._state = replace(self._state, entries=listed, selected=tuple(chosen))

    def delete(self, numbers: Iterable[int] | None = None) -> None:
        """Take parts off the list. Their surface goes back to the parts that it was taken from."""
        gone = [each.number for each in self._entries(numbers)]
        with self._step():
            owners = self._state.owners
            owners[1, np.isin(owners[1], gone)] = NO_PART
            self._release(np.isin(self._labels, gone))
            self._forget(gone)

    def hide(self, numbers: Iterable[int] | None = None, *, hidden: bool = True) -> None:
        """A hidden part is safe from the brush and from `select_similar`. It is still saved."""
        with self._step():
            for each in self._entries(numbers):
                self._change(each.number, hidden=hidden)

    def show_alone(self, alone: bool = True) -> None:
        with self._step():
            self._state = replace(self._state, alone=alone and bool(self.selected))

    @property
    def _labels(self) -> np.ndarray:
        return self._state.owners[0]

    @contextmanager
    def _step(self) -> Iterator[None]:
        """Let the body change a copy of the state. If it fails, nothing has changed."""
        before = self._state
        self._state = replace(before, entries=dict(before.entries), owners=before.owners.copy())
        try:
            yield
        except BaseException:
            self._state = before
            raise
        if np.array_equal(self._state.owners, before.owners):
            self._state = replace(self._state, owners=before.owners)
        after = self._state
        if after.owners is not before.owners or (after.entries, after.alone) != (
            before.entries,
            before.alone,
        ):
            kept = max(HISTORY_BYTES // before.owners.nbytes, LEAST_STEPS)
            self._earlier, self._undone = [*self._earlier, before][-kept:], []

    def _entries(self, numbers: Iterable[int] | None) -> list[Entry]:
        chosen = self.selected if numbers is None else list(dict.fromkeys(numbers))
        if unknown := [number for number in chosen if number not in self._state.entries]:
            raise SettingError(f"the list has no part number {unknown[0]!r}")
        return [self._state.entries[number] for number in chosen]

    def _select(self, numbers: Iterable[int]) -> None:
        selected = tuple(numbers)
        self._state = replace(self._state, selected=selected, alone=self._state.alone and bool(selected))

    def _target(self) -> int:
        if len(self.selected) != 1:
            self._select([self._create(None)])
        return self._change(self.selected[0], hidden=False)

    def _create(self, name: str | None) -> int:
        entries = self._state.entries
        if len(entries) >= MOST_PARTS:
            raise SettingError(f"the list is full: it holds {MOST_PARTS} parts at most")
        number = next(each for each in count() if each not in entries)
        if name is None:
            name = next(f"part {each}" for each in count(1) if self.named(f"part {each}") is None)
        entries[number] = Entry(number, _tidy(name))
        return number

    def _change(self, number: int, **changes: object) -> int:
        self._state.entries[number] = replace(self._state.entries[number], **changes)  # type: ignore[arg-type]
        return number

    def _forget(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            del self._state.entries[number]
        self._select(self.selected)

    def _put(self, number: int, found: Selection, mask: np.ndarray, confidence: float | None) -> int:
        self._give(number, mask)
        return self._change(number, confidence=confidence, source=found)

    def _correct(self, number: int, mask: np.ndarray, erase: bool) -> None:
        own = self._labels == number
        hidden = np.isin(self._labels, [each.number for each in self.entries if each.hidden])
        if (changed := mask & ~hidden & (own if erase else ~own)).any():
            if erase:
                self._release(changed)
            else:
                self._give(number, changed)
            self._change(number, edited=True, source=None)

    def _give(self, number: int, mask: np.ndarray) -> None:
        labels, before = self._labels, self._labels.copy()
        labels[mask] = number
        self.object.pieces.settle(labels, mask)
        taken = labels != before
        self._state.owners[1, taken] = before[taken]

    def _release(self, mask: np.ndarray) -> None:
        (labels, former), before = self._state.owners, self._labels.copy()
        labels[mask] = former[mask]
        self.object.pieces.settle(labels, mask)
        former[labels != before] = NO_PART

    def _instances(self, entry: Entry) -> Selections:
        """What the model found may know instances that touch, such as drawers."""
        part, source = self.part(entry.number), entry.source
        if source and source.object is self.object and source.found and part.found:
            part = replace(part, found=replace(part.found, pieces=source.found.pieces))
        return part.instances


def _as_shown(parts: Selections) -> Iterator[np.ndarray]:
    """Yield each part's spots without the specks that its pictures and files leave out."""
    cut, shape = parts.cut(), parts.object.shape
    rows = np.append(np.arange(len(shape.anchors)), shape.sample_faces)
    labels = cut.labels[rows]
    divided = cut.owner_of[labels] == DIVIDED
    for number, each in enumerate(parts):
        yield np.where(divided, each.spots, cut.members[:, number][labels])


def _tidy(name: str) -> str:
    if not isinstance(name, str) or not (tidy := " ".join(name.split())) or not tidy.isprintable():
        raise SettingError(f"a part's name must be some plain text, not {name!r}")
    return tidy[:LONGEST_NAME]


def _least_confidence(entries: Sequence[Entry]) -> float | None:
    return min((each.confidence for each in entries if each.confidence is not None), default=None)


def _shared_name(names: Sequence[str]) -> str:
    """Return "leg" for "leg front left" and "leg back", or the first name if they share no word."""
    shared = [word for word in names[0].split() if all(word in name.split() for name in names)]
    return " ".join(shared) or names[0]
