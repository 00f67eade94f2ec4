"""The work on one object in one page: its list of parts, its chat, and which of all that is lit."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import count

import numpy as np

from plotllm import Editor, Object, PlotLLMError, Selection, Selections
from plotllm.files import part_colour
from plotllm.web.display import Json, frame, packed_cut
from plotllm.web.page.stage import Pick, Stroke

LIT, FAINT, FADE = 1.0, 0.2, 0.75  # the strength of tints, and how pale all else turns
NOTHING_SELECTED = "Nothing is selected yet: find a part, or click one on the object."
SPREAD = 1.2  # how far the exploded view moves a part, in its distances from the centre


class Workbench:
    """What is lit is either the list's selection or `cited`, which changes the list only once it is kept.

    Its methods may be slow, and only one thread at a time may call them.
    """

    def __init__(self, object_id: str, whole: Object, earlier: "Workbench | None" = None) -> None:
        """It goes on with the `earlier` list, if that fits."""
        self.id, self.object, self.chat = object_id, whole, whole.chat()
        if earlier and not (earlier.editor.entries and earlier.editor.fits(whole)):
            earlier = None
        self.editor: Editor = earlier.editor if earlier else whole.edit()
        self.unsaved: bool = earlier.unsaved if earlier else False  # work by hand since the last download
        whole.pieces.prepare()
        whole.select([0]).cut()  # so that the first stroke need not wait for what every cut shares
        self.cited: Sequence[Selection] = []  # by an answer, or regions that were clicked
        self.peeked: Selection | None = None  # while the pointer is on its chip
        self.regions = False
        self.explosion = 0.0
        self._drawn: object = None
        self._current: tuple[object, object, Selection | None] = None, None, None

    @property
    def current(self) -> Selection | None:
        """All that is lit. It is the same object until that changes, so the chat knows when it does."""
        editor = self.editor
        source, choice = (self.cited, None) if self.cited else (editor.borders, self._selected_names())
        if self._current[0] is not source or self._current[1] != choice:
            self._current = source, choice, self._joined()
        return self._current[2]

    def lit_parts(self) -> Selections:
        return Selections(self.object, self.cited) if self.cited else self.editor.parts(self.editor.selected)

    def colours(self, cited: Sequence[Selection]) -> list[int]:
        """A listed name or a single region has its own colour. The others take those that are free."""
        taken = {each.number for each in self.editor.entries}
        free = (number for number in count() if number not in taken)

        def colour(part: Selection) -> int:
            if (number := self._listed(part)) is not None:
                return number
            return part.slots[0] if part.found is None and len(part.slots) == 1 else next(free)

        return list(map(colour, cited))

    def cite(self, parts: Sequence[Selection]) -> None:
        """Light what an answer speaks of, as the list has it where it does."""
        parts, filled = [each for each in parts if each.slots], self.editor.filled()
        listed = [number for each in parts if (number := self._listed(each)) in filled]
        in_list = len(listed) == len(parts)
        self.editor.select(listed if in_list else [])
        self.cited, self.peeked = [] if in_list else parts, None
        self.regions &= all(each.found is None for each in parts)

    def keep(self) -> None:
        """Put what is cited on the list."""
        if self.cited:
            self.editor.add(self.cited, only_free=len(self.cited) > 1)
        self.to_list()

    def to_list(self) -> None:
        self.cited, self.peeked, self.regions = [], None, False

    def peek(self, part: Selection | None) -> None:
        self.peeked = part

    def explode(self, amount: float) -> None:
        self.to_list()
        self.explosion = amount

    def toggle_regions(self) -> None:
        self.regions = not self.regions

    def toggle_region(self, slot: int) -> None:
        slots = {slot} ^ {slot for each in self.cited if each.found is None for slot in each.slots}
        self.editor.select([])
        self.cited = (
            [self.object.select(slots, f"regions {' '.join(map(str, sorted(slots)))}")] if slots else []
        )

    def pick(self, pick: Pick) -> None:
        if self.regions:
            if pick.part >= 0:
                self.toggle_region(pick.part)
            return
        self.keep()
        self.editor.click(pick.position, face=pick.face)

    def brush(self, stroke: Stroke) -> None:
        self.keep()
        self.editor.brush(stroke.positions, stroke.radius, erase=stroke.erase)

    def select_similar(self) -> None:
        self.keep()
        borders = self.editor.borders
        self.editor.select_similar()
        if self.editor.borders is borders:
            raise PlotLLMError("Nothing else is like the selection." if self.current else NOTHING_SELECTED)

    def resume(self) -> None:
        """Take the stage, which has none of this yet, and the list, which another up axis may have had."""
        self.editor.move_to(self.object)
        self._drawn = None

    def lighting(self) -> Json:
        """Return what stage.js needs. The cut is left out if it has it already."""
        source, styles, cut = self._view()
        is_drawn, self._drawn = source is self._drawn, source
        return {
            "id": self.id,
            "cut": None if is_drawn else cut(),
            "styles": styles,
            "fade": FADE if any(style.get("strength") for style in styles.values()) else 0,
            "explosion": self.explosion if source is self.editor.borders else 0,
        }

    def _view(self) -> tuple[object, dict[int, Json], Callable[[], Json]]:
        """Return what the borders depend on, each part's style, and how to get the borders."""
        if self.regions and not self.peeked:
            return self.object, self._region_styles(), lambda: self._regions_cut
        if cited := Selections(self.object, [self.peeked] if self.peeked else self.cited):
            pairs = enumerate(zip(cited, self.colours(cited), strict=True))
            styles = {row: _style(each.name, colour, LIT) for row, (each, colour) in pairs}
            return self.peeked or self.cited, styles, lambda: packed_cut(cited.cut(), range(len(cited)))
        editor = self.editor
        return editor.borders, self._list_styles(), lambda: packed_cut(editor.parts().cut(), editor.filled())

    def _region_styles(self) -> dict[int, Json]:
        slots = self.current.slots if self.current else range(self.object.k)
        return {
            slot: _style(f"<part_{slot}>", slot, LIT if slot in slots else FAINT)
            for slot in range(self.object.k)
        }

    def _list_styles(self) -> dict[int, Json]:
        editor, selected = self.editor, set(self.editor.selected)
        styles: dict[int, Json] = {-1: {"hidden": editor.alone}}
        for each in editor.entries:
            is_selected = each.number in selected
            strength = LIT if is_selected else FAINT if selected else 0
            hidden = not is_selected if editor.alone else each.hidden
            styles[each.number] = _style(each.name, each.number, strength) | {"hidden": hidden}
        if self.explosion:
            centre, radius = self._frame
            for number, middle in editor.centres().items():
                styles[number]["offset"] = (SPREAD * (middle - centre) / radius).tolist()
        return styles

    @cached_property
    def _regions_cut(self) -> Json:
        return packed_cut(self.object.cut(), range(self.object.k))

    @cached_property
    def _frame(self) -> tuple[np.ndarray, float]:
        return frame(self.object.shape)

    def _listed(self, part: Selection) -> int | None:
        return self.editor.named(part.meaning or part.name)

    def _selected_names(self) -> dict[int, str]:
        selected = set(self.editor.selected)
        return {each.number: each.name for each in self.editor.entries if each.number in selected}

    def _joined(self) -> Selection | None:
        if len(self.cited) > 1:
            return self.object.select(slot for each in self.cited for slot in each.slots)
        if self.cited:
            return self.cited[0]
        numbers = self.editor.filled(self.editor.selected)
        return self.editor.part(*numbers) if numbers else None


def _style(name: str, colour: int, strength: float) -> Json:
    return {"name": name, "colour": part_colour(colour), "strength": strength}
