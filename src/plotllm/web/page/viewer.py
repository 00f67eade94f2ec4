"""One browser tab: its layout, and the opening of objects."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread
from nicegui import events, ui

from plotllm import Editor, Library
from plotllm.geometry.cloud import Up, up_axis
from plotllm.web.object_store import Read
from plotllm.web.page.chat_panel import ChatPanel
from plotllm.web.page.desk import Desk
from plotllm.web.page.gallery import Gallery
from plotllm.web.page.part_list import PartList
from plotllm.web.page.stage import Pick, Stroke
from plotllm.web.page.toolbars import AXES, TOOLS, Toolbars
from plotllm.web.page.workbench import Workbench
from plotllm.web.refusals import MISTAKES, in_plain_words
from plotllm.web.service import Service

STATIC = Path(__file__).with_name("static")
PROGRESS_SECONDS = 0.5
COMMANDS: dict[str, Callable[[Editor], None]] = {
    "undo": Editor.undo,
    "redo": Editor.redo,
    "new": Editor.new,
    "deselect": lambda editor: editor.select([]),
}

ui.button.default_props("flat no-caps :ripple=false")


class Viewer:
    """The latest choice of an object wins. Until that has opened, the work on the last one is kept."""

    def __init__(self, service: Service, library: Library | None) -> None:
        self.service, self.client = service, ui.context.client
        self._bench: Workbench | None = None
        self._previous: Workbench | None = None  # one that was left with unsaved work
        self._attempted = ""  # the latest id, even of a failure, for side files and columns to complete
        self._ids: set[str] = set()
        self._opening: anyio.CancelScope | None = None
        ui.colors(primary="#1f2937")
        header = ui.element("header")
        with ui.element().classes("workspace"):
            with ui.element("section").classes("stage"):
                self.desk = Desk(service)
                self.stage = self.desk.stage
                self._add_welcome()
                self.overlay = ui.element().classes("overlay")
            with ui.element("aside"):
                finder = ui.element().classes("finder")
                with ui.element("section").classes("parts"):
                    self.parts = PartList(self.desk)
                self.chat = ChatPanel(self.desk, finder)
        with self.overlay:
            self.toolbars = Toolbars(self.desk, self.parts, self._turn)
        with header:
            self._add_header(library)
        self.desk.columns.on("keydown.enter", self._reread)
        self._listen()
        self._draw(None)
        self.desk.refresh()

    async def start(self, file: Path | None, up: Up | None) -> None:
        if file:
            self.welcome.set_visibility(False)
            await self.client.connected()
            await self._open(self.service.register(file, up), up)
        elif self.gallery:
            await self.client.connected()
            await self.gallery.open()

    async def open_file(self, path: Path, find: Sequence[str] = ()) -> None:
        """Open one of the server's own files, and find some parts of it."""
        self.stage.run_method("stopUpload")
        if await self._open(self.service.register(path)):
            for phrase in find:
                await self.chat.find(phrase)

    def _listen(self) -> None:
        desk, stage = self.desk, self.stage
        stage.on("pick", lambda event: desk.edit(lambda bench: bench.pick(Pick.model_validate(event.args))))
        stage.on(
            "stroke", lambda event: desk.edit(lambda bench: bench.brush(Stroke.model_validate(event.args)))
        )
        stage.on("command", self._command)
        stage.on("uploading", self._cancel)
        stage.on("uploaded", lambda event: self._open(str(event.args)))
        stage.on("failed", lambda event: desk.report(str(event.args)))
        stage.on("undrawn", self._undrawn)
        self.client.on_disconnect(self.chat.stop)
        self.client.on_delete(self._close)

    def _add_header(self, library: Library | None) -> None:
        status = self.service.status()
        ui.label("plotllm").classes("brand")
        ui.label(f"{status.model} model · {status.device} · {status.dtype}").classes("model")
        ui.space()
        self.back = ui.button(on_click=self._go_back).classes("back")
        self.gallery = None if library is None else Gallery(library, self.open_file)
        self._add_file_button("Open")
        with ui.button("Examples").props("icon-right=expand_more"), ui.menu().props("auto-close"):
            for name, path in self.service.examples.items():
                ui.menu_item(name.capitalize(), partial(self.open_file, path))
        ui.link("API", "/docs", new_tab=True)

    def _add_welcome(self) -> None:
        with ui.element().classes("welcome") as self.welcome:
            ui.icon("view_in_ar")
            ui.label("Drop a 3D file here").classes("title")
            ui.label(
                "GLB, FBX, USDZ, OBJ, PLY, STL, zip and more. Drop textures and other side files with it."
            )
            self._add_file_button("Choose files").classes("strong")
            with ui.element().classes("actions"):
                ui.label("or try")
                for name, path in self.service.examples.items():
                    ui.button(name, on_click=partial(self.open_file, path))

    def _add_file_button(self, label: str) -> ui.button:
        # Browsers open a file dialog only straight from a click.
        return ui.button(label).on("click", js_handler=self.stage.in_browser("chooseFiles()"))

    async def _command(self, event: events.GenericEventArguments) -> None:
        if (name := str(event.args)) in TOOLS:
            self.toolbars.choose_tool(name)
        elif name == "similar":
            await self.parts.select_similar()
        elif name in COMMANDS:
            await self.parts.run(COMMANDS[name])
        else:
            await self._cancel()

    async def _open(self, object_id: str, up: Up | None = None) -> bool:
        """Show the file as soon as it is read, while the model is still at work on it."""

        async def opening() -> Read:
            read = await self.service.read(object_id)
            await self.desk.take(None)
            self._draw(object_id, read.shape.name, read.shape.up if up is None else up_axis(up))
            return read

        self._ids.add(object_id)
        self._attempted = self.stage.props["beside"] = object_id
        return await self._replace(object_id, opening)

    async def _turn(self, up: str) -> None:
        async def turning() -> None:
            await self.desk.take(None)
            self.stage.show(object_id, up)
            self.stage.props["step"] = "Looking at the object…"
            await self.service.turn(object_id, up)

        if self._bench and up != self._bench.object.up:
            object_id = self._bench.id
            await self._replace(object_id, turning)

    async def _reread(self) -> None:
        with self.desk.reporting():
            await self._open(self.service.with_columns(self._attempted, self.desk.columns.value or ""))

    async def _replace(self, object_id: str, prepare: Callable[[], Awaitable[object]]) -> bool:
        """Put an object on the desk, or else put back the one that was there. Return whether it opened."""
        self._stop_opening()
        self.desk.report("")
        self.stage.props["step"] = "Reading the file…"
        scope = self._opening = anyio.CancelScope()
        bench = None
        try:
            with scope:
                _held = await prepare()  # or the file would be read again
                bench = await self._prepared(object_id)
        except MISTAKES as error:
            self.desk.report(in_plain_words(error))
            self.desk.columns.set_visibility("columns" in str(error))
        finally:
            if is_latest := self._opening is scope:
                self._opening = None
                await self._settle(bench or self._bench)
        return is_latest and bench is not None

    async def _prepared(self, object_id: str) -> Workbench:
        progress = asyncio.create_task(self._show_progress())
        try:
            opened = await self.service.opened(object_id)
            # Another up axis or a texture that was missing leaves the faces, and so the list, as they were.
            goes_on = self._bench and (self._bench.id == object_id or self.service.is_completed(object_id))
            bench = await to_thread.run_sync(
                Workbench, object_id, opened.object, self._bench if goes_on else None
            )
        finally:
            progress.cancel()
        self.desk.report("\n".join(opened.notices))
        return bench

    async def _show_progress(self) -> None:
        while True:
            size = self.service.downloaded_mb()
            step = (
                f"Downloading the model, once only: {size:,} MB so far…" if size else "Looking at the object…"
            )
            self.stage.props["step"] = step
            await asyncio.sleep(PROGRESS_SECONDS)

    async def _settle(self, bench: Workbench | None) -> None:
        left, self._bench = self._bench, bench
        if left and left.unsaved and not (bench and bench.editor is left.editor):
            self._previous = left
        if self._previous is bench:
            self._previous = None
        self._release({self._attempted, *(each.id for each in (bench, self._previous) if each)})
        if bench:
            self._draw(bench.id, bench.object.shape.name, bench.object.up)
        else:
            self._draw(None)
        self.stage.props["step"] = ""
        await self.desk.take(bench)

    def _draw(self, object_id: str | None, name: str = "", up: str = "z") -> None:
        self.stage.show(object_id, up)
        self.toolbars.file_name.set_text(name)
        self.toolbars.up.set_text(AXES[up])
        self.welcome.set_visibility(not object_id)
        self.overlay.set_visibility(bool(object_id))
        self.back.set_visibility(bool(self._previous))
        self.back.set_text(f"Back to {self._previous.object.shape.name}" if self._previous else "")

    def _stop_opening(self) -> None:
        if self._opening:
            self._opening.cancel()
        self._opening = None

    async def _cancel(self) -> None:
        if self._opening:
            self._stop_opening()
            await self._settle(self._bench)

    async def _go_back(self) -> None:
        self._stop_opening()
        self.stage.run_method("stopUpload")
        self.desk.report("")
        await self._settle(self._previous or self._bench)

    async def _undrawn(self, event: events.GenericEventArguments) -> None:
        name = self.toolbars.file_name.text
        self._stop_opening()
        await self._settle(None if self._bench and self._bench.id == event.args else self._bench)
        self.desk.report(f"{name} could not be drawn. Open it again, or try a smaller copy of it.")

    def _release(self, kept: set[str]) -> None:
        for object_id in self._ids - kept:
            self.service.delete(object_id)
        self._ids &= kept

    def _close(self) -> None:
        self._stop_opening()
        self._release(set())
