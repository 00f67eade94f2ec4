"""What the panels of one page share: the workbench, the stage and the banner."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import anyio
from anyio import to_thread
from nicegui import ui

from plotllm.web.page.stage import Stage
from plotllm.web.page.workbench import Workbench
from plotllm.web.refusals import MISTAKES, in_plain_words
from plotllm.web.service import Service

Result = TypeVar("Result")

FRAME_SECONDS = 0.02


class Desk:
    def __init__(self, service: Service) -> None:
        self.service, self.stage = service, Stage(service.limits.upload_mb)
        self.bench: Workbench | None = None  # None too while another object is being opened
        self.watchers: list[Callable[[], None]] = []
        self._turns = anyio.Lock()  # edits happen in the order given
        self._is_changing = False
        with ui.element().classes("banner").props("role=alert") as self.banner:
            self._message = ui.label()
            ui.button(icon="close", on_click=lambda: self.report("")).props("dense aria-label=Dismiss")
            self.columns = ui.input("Columns of x, y and z, and perhaps r, g and b").props("dense")
        self.report("")

    def report(self, message: str) -> None:
        self._message.set_text(message)
        self.columns.set_visibility(False)
        self.banner.set_visibility(bool(message))

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except MISTAKES as error:
            self.report(in_plain_words(error))

    async def take(self, bench: Workbench | None) -> None:
        self.bench = bench
        await self.act(Workbench.resume)
        self.refresh()

    async def act(self, change: Callable[[Workbench], Result], *, by_hand: bool = False) -> Result | None:
        """Change the workbench in a thread, and show the outcome or the mistake."""
        bench, result = self.bench, None
        async with self._turns:
            if bench is None or bench is not self.bench:
                return None
            with anyio.CancelScope(shield=True), self._changing():  # or the stage would miss a cut
                borders, entries = bench.editor.borders, bench.editor.entries
                with self.reporting():
                    result = await to_thread.run_sync(change, bench)
                if by_hand and (bench.editor.borders is not borders or bench.editor.entries != entries):
                    bench.unsaved = True
                lighting = await to_thread.run_sync(bench.lighting)
                if bench is self.bench:
                    self.stage.light(lighting)
                    await anyio.sleep(FRAME_SECONDS)  # the panels would hold up the object
        return result

    async def edit(self, change: Callable[[Workbench], object]) -> None:
        """Act for the user's own hand, which also clears the banner."""
        if self.bench:
            self.report("")
        await self.act(change, by_hand=True)

    def refresh(self) -> None:
        if not (self._is_changing or self.stage.is_deleted):
            for watcher in self.watchers:
                watcher()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Keep the panels from reading the workbench while a thread changes it."""
        self._is_changing = True
        try:
            yield
        finally:
            self._is_changing = False
            self.refresh()
