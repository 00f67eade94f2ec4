"""The list of an object's parts, and what can be done with those selected."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
from anyio import to_thread
from nicegui import background_tasks, events, ui

from plotllm import Editor, Selection
from plotllm.inference.editor import LONGEST_NAME, Entry
from plotllm.web.page.desk import Desk
from plotllm.web.page.stage import css_colour
from plotllm.web.page.workbench import Workbench
from plotllm.web.schemas import Body

NO_PARTS = "The model names no parts of this object. Find one by its name, or click one on the object."


class RowAction(Body):
    action: Literal["select", "toggle", "rename", "delete", "hide", "show"]
    number: int
    name: str = ""


class Rows(ui.element, component="static/part_list.js", default_classes="rows"):
    """Emits `act`, with a `RowAction`."""


class PartList:
    def __init__(self, desk: Desk) -> None:
        self.desk, self._naming = desk, False
        self._measured: Selection | None = None
        with ui.element().classes("actions heading"):
            self.all = ui.checkbox("Parts").props('dense aria-label="Select all"')
            self.all.on("update:model-value", self._select_all)
            ui.space()
            self.name_all = ui.button("Name all parts", on_click=self.fill)
            self.name_all.set_visibility(desk.service.model.config.part_tokens)
            self.new = ui.button("New", on_click=partial(self.run, Editor.new)).props(
                'title="A new part (N)"'
            )
        self.rows = Rows().on("act", self._act)
        self.rows.props.update(rows=[], longest=LONGEST_NAME)
        with ui.element().classes("actions cited") as self.cited:
            self.cited_name = ui.label()
            ui.button("Add to the list", on_click=lambda: desk.edit(Workbench.keep))
        with ui.element().classes("selection") as self.selection:
            with ui.element().classes("actions"):
                similar = ui.button("Similar", on_click=self.select_similar)
                similar.props('aria-label="Select similar" title="Select similar (S)"')
                self._add_action("Split", "Split into separate pieces", Editor.split)
                self.merge = self._add_action("Merge", "Merge into one part", Editor.merge)
                self.alone = self._add_action(
                    "Alone", "Show alone", lambda each: each.show_alone(not each.alone)
                )
                self._add_action("Delete", "Take off the list", Editor.delete)
            self.measures = ui.label().classes("measures").props('title="In the units of the file"')
        desk.watchers.append(self.refresh)

    async def run(self, change: Callable[[Editor], object]) -> None:
        def on_list(bench: Workbench) -> None:
            bench.to_list()
            change(bench.editor)

        await self.desk.edit(on_list)

    async def select_similar(self) -> None:
        await self.desk.edit(Workbench.select_similar)

    async def fill(self) -> bool:
        """List the model's parts, around those that are there. Return whether it named any."""
        if (bench := self.desk.bench) is None or self._naming:
            return False
        self._naming = True
        self.refresh()
        try:
            with self.desk.reporting():
                parts = await self.desk.service.think(bench.object.parts)
                if bench is not self.desk.bench:
                    return False
                if any(each.slots for each in parts):
                    self.desk.report("")
                    await self.desk.act(partial(_add_all, parts))
                    return True
                self.desk.report(NO_PARTS)
        finally:
            self._naming = False
            self.desk.refresh()
        return False

    def refresh(self) -> None:
        bench = self.desk.bench
        entries, selected = (bench.editor.entries, set(bench.editor.selected)) if bench else ([], set())
        shares = bench.editor.shares() if bench else {}
        self.rows.props["rows"] = [
            _row(each, shares[each.number], each.number in selected) for each in entries
        ]
        self.all.set_value(len(selected) == len(entries) or None if selected else False)
        self.all.set_enabled(bool(entries))
        self.new.set_enabled(bool(bench))
        self.name_all.set_enabled(bool(bench)).props["loading"] = self._naming
        self.selection.set_visibility(bool(selected))
        self.merge.set_enabled(len(selected) > 1)
        self.alone.props["aria-pressed"] = bool(bench and bench.editor.alone)
        self.cited.set_visibility(bool(bench and bench.cited))
        self.cited_name.set_text(", ".join(each.name for each in bench.cited) if bench else "")
        if bench and selected and (self._measured is not bench.current or self._measured is None):
            self._measured = bench.current
            background_tasks.create(self._measure(bench.current))

    async def _measure(self, part: Selection | None) -> None:
        """Afterwards, so that it never holds up a click."""
        text = await to_thread.run_sync(_measures, part)
        if part is self._measured:
            self.measures.set_text(text)

    def _add_action(self, label: str, title: str, change: Callable[[Editor], object]) -> ui.button:
        button = ui.button(label, on_click=partial(self.run, change))
        button.props["title"] = title
        return button

    async def _select_all(self) -> None:
        def select(editor: Editor) -> None:
            everything = [each.number for each in editor.entries]
            editor.select([] if editor.selected else everything)

        await self.run(select)

    async def _act(self, event: events.GenericEventArguments) -> None:
        row = RowAction.model_validate(event.args)
        changes: dict[str, Callable[[Editor], None]] = {
            "select": lambda editor: editor.select([row.number]),
            "toggle": lambda editor: editor.select({*editor.selected} ^ {row.number}),
            "rename": lambda editor: editor.rename(row.number, row.name),
            "delete": lambda editor: editor.delete([row.number]),
            "hide": lambda editor: editor.hide([row.number]),
            "show": lambda editor: editor.hide([row.number], hidden=False),
        }
        await self.run(changes[row.action])


def _add_all(parts: list[Selection], bench: Workbench) -> None:
    bench.to_list()
    bench.editor.add(parts, only_free=True)
    bench.editor.select(each.number for each in bench.editor.entries)


def _measures(part: Selection | None) -> str:
    if part is None or part.size is None:
        return "Click or brush the object to fill this part."
    *lengths, area = (
        np.format_float_positional(each, 3, fractional=False, trim="-") for each in (*part.size, part.area)
    )
    return f"Size {' × '.join(lengths)}, area {area}"


def _row(entry: Entry, share: float, selected: bool) -> dict[str, Any]:
    if entry.confidence is None:
        confidence, origin = "", ""
    elif entry.edited:
        confidence, origin = "edited", f"Corrected by hand. The model's confidence was {entry.confidence:.2f}"
    else:
        confidence, origin = f"{entry.confidence:.2f}", "The model's confidence, from 0 to 1"
    return {
        "number": entry.number,
        "name": entry.name,
        "colour": css_colour(entry.number),
        "confidence": confidence,
        "origin": origin,
        "share": "<1%" if 0 < share < 0.01 else f"{share:.0%}",
        "hidden": entry.hidden,
        "selected": selected,
    }
