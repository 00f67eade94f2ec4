"""One browser tab: its layout, and the object that it shows."""

from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from typing import get_args

import anyio
from nicegui import events, ui

from plotllm.geometry.cloud import Up
from plotllm.web import schemas
from plotllm.web.page.panel import Panel
from plotllm.web.page.selection import Selection
from plotllm.web.page.stage import Stage
from plotllm.web.problems import MISTAKES, explain
from plotllm.web.service import Service

STATIC = Path(__file__).with_name("static")
AXES = {axis: f"{'−' if '-' in axis else '+'}{axis[-1].upper()} up" for axis in get_args(schemas.Up)}

ui.button.default_props("flat no-caps :ripple=false")


class Viewer:
    def __init__(self, service: Service) -> None:
        self.service, self.client = service, ui.context.client
        self.info: schemas.ObjectInfo | None = None
        self._opening = anyio.Lock()  # one at a time, so the page shows what the server holds
        ui.colors(primary="#1f2937")
        header = ui.element("header")
        with ui.element().classes("workspace"):
            with ui.element("section").classes("stage"):
                self._add_stage()
            with ui.element("aside"):
                self.panel = Panel(service, self.selection)
        with header:
            self._add_header()
        self.client.on_disconnect(self.panel.chat.stop)
        self.client.on_delete(self._forget)

    async def start(self, file: Path | None, up: Up | None) -> None:
        if file:
            self.welcome.set_visibility(False)
            await self.client.connected()
            await self._open(self.service.open(file, up))

    def _add_header(self) -> None:
        status = self.service.status()
        ui.label("plotllm").classes("brand")
        ui.label(f"{status.model} model · {status.device} · {status.dtype}").classes("model")
        ui.space()
        self._add_file_button("Open")
        with ui.button("Examples").props("icon-right=expand_more"), ui.menu().props("auto-close"):
            for name in self.service.examples:
                ui.menu_item(name.capitalize(), partial(self._open_example, name))
        ui.link("API", "/docs", new_tab=True)

    def _add_stage(self) -> None:
        k = self.service.model.config.k
        self.stage = Stage(k, self.service.limits.upload_mb)
        self.stage.on("pick", self._pick)
        self.stage.on("uploaded", lambda event: self._open(self.service.info(str(event.args))))
        self.stage.on("failed", lambda event: self._report(str(event.args)))
        with ui.element().classes("welcome") as self.welcome:
            self._add_welcome()
        with ui.element().classes("overlay") as self.tools:
            with ui.element().classes("toolbar"):
                self._add_tools()
            with ui.element().classes("strip").props("role=group aria-label=Regions"):
                self.selection = Selection(self.stage, k)
        self.tools.set_visibility(False)
        self.progress = ui.label("Encoding the object…").classes("progress").props("role=status")
        self.progress.set_visibility(False)
        with ui.element().classes("banner").props("role=alert") as self.banner:
            self.problem = ui.label()
            ui.button(icon="close", on_click=lambda: self._report("")).props("dense aria-label=Dismiss")
        self._report("")

    def _add_welcome(self) -> None:
        ui.icon("view_in_ar")
        ui.label("Drop a 3D file here").classes("title")
        ui.label("GLB, FBX, USDZ, OBJ, PLY, STL, zip and more. Drop textures and other side files with it.")
        self._add_file_button("Choose files").classes("strong")
        with ui.element().classes("actions"):
            ui.label("or try")
            for name in self.service.examples:
                ui.button(name, on_click=partial(self._open_example, name))

    def _add_tools(self) -> None:
        self.file_name = ui.label().classes("file")
        modes = ui.toggle({False: "Colours", True: "Regions"}, value=False)
        modes.props("unelevated no-caps :ripple=false")
        modes.on_value_change(lambda event: self.stage.show_regions(bool(event.value)))
        with ui.button().props("icon-right=expand_more") as self.up, ui.menu().props("auto-close"):
            for axis, label in AXES.items():
                ui.menu_item(label, partial(self._turn, axis))
        with (
            ui.button("Download").props("icon-right=expand_more"),
            ui.menu().props('auto-close anchor="bottom right" self="top right"').classes("downloads"),
        ):
            for label, everything in (("Selection", False), ("All named parts", True)):
                with ui.element().classes("actions"):
                    ui.label(label)
                    for kind in get_args(schemas.Format):
                        button = ui.button(kind.upper(), on_click=partial(self._download, kind, everything))
                        button.props["aria-label"] = f"{label} as {kind.upper()}"

    def _add_file_button(self, label: str) -> ui.button:
        # Browsers open a file dialog only straight from a click.
        return ui.button(label).on("click", js_handler=self.stage.in_browser("chooseFiles()"))

    def _pick(self, event: events.GenericEventArguments) -> None:
        if event.args in range(self.service.model.config.k):
            self.selection.toggle(int(event.args))
        else:
            self.selection.clear()

    async def _open_example(self, name: str) -> None:
        await self._open(self.service.open(self.service.examples[name]))

    async def _turn(self, up: str) -> None:
        if self.info and up != self.info.up:
            await self._open(self.service.turn(self.info.id, up))

    async def _open(self, opening: Awaitable[schemas.ObjectInfo]) -> None:
        async with self._opening:
            self.progress.set_visibility(True)
            try:
                self._show(await opening)
            except MISTAKES as error:
                self._report(explain(error))
            finally:
                self.progress.set_visibility(False)

    def _show(self, info: schemas.ObjectInfo) -> None:
        if self.info and self.info.id != info.id:
            self.service.delete(self.info.id)
        self.info, self.panel.chat.object_id = info, info.id
        self.panel.chat.restart()  # slots mean something else now
        self.stage.show(info)
        self.file_name.set_text(info.file)
        self.up.set_text(AXES[info.up])
        self.welcome.set_visibility(False)
        self.tools.set_visibility(True)
        self._report("\n".join(info.notices))

    async def _download(self, kind: schemas.Format, everything: bool) -> None:
        if not self.info or not (everything or self.selection.slots):
            return self._report("Nothing is selected yet: click a region, or find a part.")
        stem = Path(self.info.file).stem
        if parts := await self.panel.chat.name_parts() if everything else [self.selection.part]:
            name = f"{stem}-{'parts' if everything else parts[0].name[:60]}.{kind}"
            self.stage.download(schemas.Exporting(format=kind, parts=parts), name)

    def _report(self, message: str) -> None:
        self.problem.set_text(message)
        self.banner.set_visibility(bool(message))

    async def _forget(self) -> None:
        async with self._opening:
            if self.info:
                self.service.delete(self.info.id)
