"""A library's assets as thumbnails, to search and to open."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from nicegui import run, ui

from plotllm import Library, PlotLLMError
from plotllm.files.source import legible
from plotllm.library.searching import Asset, Hit
from plotllm.web.library_api import MOST_HITS, Searching, thumbnail_address

SHOWN = 60  # thumbnails that are added at a time
OpenFile = Callable[[Path, list[str]], Awaitable[None]]


class Gallery:
    """A button, and the dialog that it opens. `open_file` shows a file in the page, and finds some parts."""

    def __init__(self, library: Library, open_file: OpenFile) -> None:
        self._library, self._open_file = library, open_file
        self._like: str | None = None
        self._shown: list[Asset] = []
        self._turn = 0  # only the latest search may fill the shelf
        with ui.dialog().props("maximized") as self._dialog, ui.card().classes("gallery"):
            with ui.element().classes("asking"):
                self._text = self._box("Search", "a red truck").classes("whole").props("autofocus")
                self._has, self._without = self._box("Has", "ladder, wheel"), self._box("Without", "trailer")
                ui.button("Search", on_click=self._ask).props("unelevated no-caps")
                ui.button("Close", on_click=self._dialog.close).props("flat no-caps")
            self._outcome = ui.label().classes("outcome").props("role=status")
            with ui.element().classes("shelf"):
                self._assets = ui.element().classes("assets")
                self._more = ui.button("Show more", on_click=self._extend).props("flat no-caps")
        ui.button("Library", on_click=self.open).props("flat no-caps")

    async def open(self) -> None:
        self._dialog.open()
        if not self._shown:
            await self._fill([])

    def _box(self, label: str, example: str) -> ui.input:
        box = ui.input(label, placeholder=example).props("dense outlined stack-label")
        return box.on("keydown.enter", self._ask)

    async def _ask(self, *, like: str | None = None) -> None:
        self._like = like
        if like is not None:
            self._text.value = ""
        await self._fill([])

    async def _extend(self) -> None:
        await self._fill(self._shown)

    async def _fill(self, kept: list[Asset]) -> None:
        turn = self._turn = self._turn + 1
        self._outcome.text = "Searching…"
        try:
            found = await run.io_bound(self._next, kept)
        except PlotLLMError as error:
            found = [], legible(error)
        if turn != self._turn or found is None:  # None as the server stops
            return
        new, self._outcome.text = found
        self._shown = [*kept, *new]
        self._more.visible = len(new) >= SHOWN
        if not kept:
            self._assets.clear()
        with self._assets:
            for asset in new:
                self._card(asset)

    def _next(self, kept: list[Asset]) -> tuple[Sequence[Asset], str]:
        """Return the assets that follow those shown, and a line that says what they are."""
        has, without = (
            [*filter(None, map(str.strip, box.value.split(",")))] for box in (self._has, self._without)
        )
        text, total = self._text.value.strip(), f"{len(self._library):,} assets"
        if not (text or has or without or self._like):
            return self._library.assets(kept[-1].name if kept else "", SHOWN), total
        part = has[0] if self._like and has else None
        top, shown = min(len(kept) + SHOWN, MOST_HITS), {each.name for each in kept}
        asked = Searching.model_construct(
            text=text, has=has, without=without, like=self._like, part=part, top=top
        )
        hits = asked.hits(self._library)
        alike = f", like {f'the {part} of ' if part else ''}{legible(self._like)}" if self._like else ""
        outcome = f"The best of {total}{alike}" if hits else "Nothing matches."
        return [hit for hit in hits if hit.name not in shown], outcome

    def _card(self, asset: Asset) -> None:
        parts = list(asset.matched) if isinstance(asset, Hit) else []
        with ui.element().classes("asset"):
            with (
                ui.element("button")
                .classes("opener")
                .on("click", partial(self._choose, asset, parts)) as opener
            ):
                opener.props["title"] = f"{legible(asset.name)}\n{asset.caption}"
                ui.element("img").props.update(src=thumbnail_address(asset, parts), alt="", loading="lazy")
                ui.label(legible(asset.file.name))
                ui.label(asset.caption).classes("caption")
            similar = ui.button("Similar", on_click=partial(self._ask, like=asset.name))
            similar.props("flat dense no-caps").classes("similar")

    async def _choose(self, asset: Asset, parts: list[str]) -> None:
        self._dialog.close()
        with self._dialog.parent_slot or self._dialog:  # the card may be cleared away while the file opens
            await self._open_file(asset.file, parts)
