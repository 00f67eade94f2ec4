"""The controls that lie over the stage: views, downloads, and the tools."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import get_args

from nicegui import events, ui

from plotllm import Editor
from plotllm.web import schemas
from plotllm.web.page.desk import Desk
from plotllm.web.page.part_list import PartList
from plotllm.web.page.stage import BRUSH_SIZE, css_colour
from plotllm.web.page.workbench import NOTHING_SELECTED, Workbench

AXES = {axis: f"{'−' if '-' in axis else '+'}{axis[-1].upper()} up" for axis in get_args(schemas.Up)}
ERASER = "M14 3l8 8-8 8h7v2H8l-6-6zM9.4 10.4L4.8 15l4 4h2.4l3.4-3.4z"  # an SVG path; the font has none
TOOLS = {
    "click": ("near_me", "Click pieces (C)"),
    "brush": ("brush", "Brush (B)"),
    "erase": (ERASER, "Erase (E)"),
}
OPTIONS = {
    "alone": "Leave out the rest of the object",
    "upright": "Turn it upright (+Y up)",
    "cap": "Close the cut openings",
    "separate": "Add a file for each part (zip)",
}
LONGEST_STEM = 60  # characters of a name, in a file's


class Toolbars:
    def __init__(self, desk: Desk, parts: PartList, turn: Callable[[str], Awaitable[None]]) -> None:
        self.desk, self.parts, self.stage = desk, parts, desk.stage
        self._controls: list[ui.button] = []
        with ui.element().classes("toolbar"):
            self.file_name = ui.label().classes("file")
            self.regions = self._add_button("Regions", lambda: desk.edit(Workbench.toggle_regions))
            self.regions.props('title="Show the regions that answers cite"')
            self.up = self._add_button("").props("icon-right=expand_more")
            with self.up, ui.menu().props("auto-close"):
                for axis, label in AXES.items():
                    ui.menu_item(label, partial(turn, axis))
            with (
                self._add_button("Download")
                .props("icon-right=expand_more")
                .classes("strong") as self.download
            ):
                self._add_downloads()
        with ui.element().classes("bottom"):
            with ui.element().classes("strip").props("role=group aria-label=Regions") as self.strip:
                self.slots = [self._add_slot(slot) for slot in range(desk.service.model.config.k)]
            with ui.element().classes("tools").props("role=toolbar aria-label=Tools"):
                self._add_tools()
        self.choose_tool("click")
        desk.watchers.append(self.refresh)

    def choose_tool(self, tool: str) -> None:
        self.stage.props["tool"] = tool
        self.size.set_visibility(tool != "click")
        for name, button in self.tools.items():
            button.props["aria-pressed"] = name == tool

    def refresh(self) -> None:
        bench = self.desk.bench
        for each in self._controls:
            each.set_enabled(bool(bench))
        self.undo.set_enabled(bool(bench and bench.editor.can_undo))
        self.redo.set_enabled(bool(bench and bench.editor.can_redo))
        self.regions.props["aria-pressed"] = bool(bench and bench.regions)
        self.strip.set_visibility(bool(bench and bench.regions))
        if bench:
            self.stage.props["unsaved"] = bench.unsaved
            self.explode.props["aria-pressed"] = bench.explosion > 0
            self.spread.set_visibility(bench.explosion > 0)
            lit = bench.current.slots if bench.regions and bench.current else []
            for slot, button in enumerate(self.slots):
                button.props["aria-pressed"] = slot in lit

    def _add_button(self, label: str, on_click: Callable[[], object] | None = None) -> ui.button:
        self._controls.append(button := ui.button(label, on_click=on_click))
        return button

    def _add_icon(self, icon: str, title: str, on_click: Callable[[], object] | None = None) -> ui.button:
        button = self._add_button("", on_click)
        button.props.update({"icon": icon, "title": title, "aria-label": title.partition(" (")[0]})
        return button

    def _add_tools(self) -> None:
        self.tools = {name: self._add_icon(*TOOLS[name], partial(self.choose_tool, name)) for name in TOOLS}
        self.size = ui.slider(min=3, max=80, value=BRUSH_SIZE).props('dense aria-label="Brush size"')
        self.size.on_value_change(lambda event: self.stage.props.update(size=event.value))
        ui.separator().props("vertical")
        self.undo = self._add_icon("undo", "Undo (Ctrl+Z)", partial(self.parts.run, Editor.undo))
        self.redo = self._add_icon("redo", "Redo (Ctrl+Shift+Z)", partial(self.parts.run, Editor.redo))
        ui.separator().props("vertical")
        self.explode = self._add_icon("open_with", "Exploded view", self._toggle_explosion)
        self.spread = ui.slider(min=0.05, max=1, step=0.05, value=0.5).props(
            'dense aria-label="How far apart"'
        )
        self.spread.on_value_change(self._spread).set_visibility(False)
        reframe = self._add_icon("center_focus_strong", "Frame the object (F)")
        reframe.on("click", js_handler=self.stage.in_browser("reframe()"))

    def _add_slot(self, slot: int) -> ui.element:
        with ui.element("button").classes("chip").style(f"--colour: {css_colour(slot)}") as chip:
            ui.label(str(slot)).classes("slots")
        chip.props["title"] = f"<part_{slot}>"
        return chip.on("click", lambda: self.desk.edit(lambda bench: bench.toggle_region(slot)))

    def _add_downloads(self) -> None:
        with ui.menu().props('anchor="bottom right" self="top right"').classes("downloads") as self.menu:
            self.options = {name: ui.checkbox(label).props("dense") for name, label in OPTIONS.items()}
            for label, everything in (("All parts", True), ("Selection", False)):
                with ui.element().classes("actions"):
                    ui.label(label)
                    for kind in get_args(schemas.Format):
                        button = ui.button(kind.upper(), on_click=partial(self._save, kind, everything))
                        button.props["aria-label"] = f"{label} as {kind.upper()}"

    async def _toggle_explosion(self) -> None:
        bench = self.desk.bench
        if bench and (bench.explosion or bench.editor.entries or await self.parts.fill()):
            await self.desk.edit(lambda bench: bench.explode(0 if bench.explosion else self.spread.value))

    async def _spread(self, event: events.ValueChangeEventArguments) -> None:
        await self.desk.act(lambda bench: bench.explode(event.value))

    async def _save(self, kind: schemas.Format, everything: bool) -> None:
        self.menu.close()
        self.desk.report("")
        if (bench := self.desk.bench) is None:
            return
        if everything and not bench.editor.filled() and not await self.parts.fill():
            return
        parts = await self.desk.act(lambda bench: bench.editor.parts() if everything else bench.lit_parts())
        if not parts:
            return self.desk.report(NOTHING_SELECTED)
        chosen = {name: bool(box.value) for name, box in self.options.items()}
        options = schemas.ExportOptions(format=kind, rest=False if chosen.pop("alone") else None, **chosen)
        what = "parts" if everything else parts[0].name if len(parts) == 1 else "selection"
        stem = "-".join(map(_plain, [Path(bench.object.shape.name).stem.removesuffix("-parts"), what]))
        self.download.props["loading"] = True
        try:
            with self.desk.reporting():
                download = await self.desk.service.written(parts, options, stem)
                url = f"/api/downloads/{self.desk.service.offer(download)}"
                self.stage.client.download(url, f"{stem}.{download.suffix}")
                bench.unsaved &= len(parts) < len(bench.editor.filled())
        finally:
            self.download.props["loading"] = False
            self.desk.refresh()


def _plain(name: str) -> str:
    return "-".join(re.findall(r"\w+", name)).encode()[:LONGEST_STEM].decode(errors="ignore") or "object"
