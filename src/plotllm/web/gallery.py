"""A library in the server: the search routes, and the page's gallery.

Clients name an asset by its path within the library, which is looked up in the index and never on the disk.
"""

import io
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response
from nicegui import run, ui
from pydantic import BaseModel, ConfigDict, Field

from plotllm import Library, PlotLLMError
from plotllm.files.source import legible
from plotllm.library.searching import MOST_PARTS, Asset, Hit

SHOWN, MOST_HITS = 60, 500  # thumbnails that the gallery adds at a time, and hits of one search
OpenFile = Callable[[Path, list[str]], Awaitable[None]]

STYLE = """
.gallery { display: flex; flex-direction: column; align-items: stretch; gap: 0; padding: 0; }
.gallery .asking { display: flex; flex-wrap: wrap; align-items: center; gap: 8px; padding: 12px 16px; }
.gallery .asking .q-field { flex: 1 1 130px; }
.gallery .asking .whole { flex: 3 1 260px; }
.gallery input::placeholder { opacity: 0.35; }
.gallery .outcome { padding: 0 18px 8px; color: #5f6b7c; font-size: 13px; }
.gallery .shelf { flex: 1; min-height: 0; padding: 4px 16px 16px; overflow-y: auto; text-align: center; }
.gallery .assets { display: grid; grid-template-columns: repeat(auto-fill, minmax(164px, 1fr)); gap: 12px; }
.gallery .asset { position: relative; min-width: 0; }
.gallery .opener {
  width: 100%; padding: 10px; border: 1px solid #e1e5eb; border-radius: 10px; background: #fff;
  font: inherit; text-align: left; cursor: pointer;
}
.gallery .opener:hover, .gallery .opener:focus-visible { border-color: #0072b2; }
.gallery .opener img { display: block; width: 100%; margin-bottom: 6px; aspect-ratio: 1; }
.gallery .opener div { overflow: hidden; font-size: 13px; text-overflow: ellipsis; white-space: nowrap; }
.gallery .opener .caption { color: #5f6b7c; font-size: 12px; }
.gallery .similar { position: absolute; top: 6px; right: 6px; background: #f2f4f7; font-size: 12px; }
@media (hover: hover) { .gallery .asset:not(:hover, :focus-within) .similar { opacity: 0; } }
"""


class Searching(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str | None = Field(default=None, examples=["a red truck"])
    has: list[str] = Field(default=[], description="Parts that it must have.", examples=[["wheel"]])
    without: list[str] = Field(default=[], description="Parts that it must lack.", examples=[[]])
    like: str | None = Field(default=None, description="The `name` of an indexed asset.", examples=[None])
    part: str | None = Field(default=None, description="Compare only this part of `like`.", examples=[None])
    top: int = Field(default=10, ge=1, le=MOST_HITS)

    def hits(self, library: Library) -> list[Hit]:
        like = None if self.like is None else library[self.like].file
        return library.search(
            self.text, has=self.has, without=self.without, like=like, part=self.part, top=self.top
        )


class LibraryHit(BaseModel):
    name: str = Field(description="The file's path within the library's folder.")
    score: float
    matched: dict[str, float] = Field(description="The chance of each part that was asked for.")
    kind: str
    caption: str
    parts: list[str]
    size: list[float] = Field(description="Along the file's x, y and z, in its units.")
    thumbnail: str = Field(description="The address of a picture with the matched parts lit.")


def search_routes(library: Library) -> APIRouter:
    api = APIRouter(prefix="/library", tags=["library"])

    @api.post("/search")
    def search(searching: Searching) -> list[LibraryHit]:
        """Find the indexed assets that best fit all that is given."""
        return [
            LibraryHit.model_validate(
                vars(hit) | {"name": legible(hit.name), "thumbnail": _thumbnail(hit, list(hit.matched))}
            )
            for hit in searching.hits(library)
        ]

    @api.get("/thumbnails/{key}", response_class=Response)
    def thumbnail(
        key: Annotated[str, Field(pattern="^([0-9a-f]{2})+$")],
        lit: Annotated[list[str] | None, Query(max_length=MOST_PARTS + 1)] = None,
    ) -> Response:
        """A picture of an asset, with some parts lit. `key` is its name in hexadecimal."""
        name = bytes.fromhex(key).decode(errors="surrogateescape")
        library.picture(name, lit or []).save(picture := io.BytesIO(), "JPEG", quality=90, subsampling=0)
        return Response(picture.getvalue(), media_type="image/jpeg")

    return api


class Gallery:
    """A button, and the dialog that it opens. `open_file` shows a file in the page, and finds some parts."""

    def __init__(self, library: Library, open_file: OpenFile) -> None:
        self._library, self._open_file = library, open_file
        self._like: str | None = None
        self._shown: list[Asset] = []
        self._turn = 0  # only the latest search may fill the shelf
        ui.add_css(STYLE)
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
                ui.element("img").props.update(src=_thumbnail(asset, parts), alt="", loading="lazy")
                ui.label(legible(asset.file.name))
                ui.label(asset.caption).classes("caption")
            similar = ui.button("Similar", on_click=partial(self._ask, like=asset.name))
            similar.props("flat dense no-caps").classes("similar")

    async def _choose(self, asset: Asset, parts: list[str]) -> None:
        self._dialog.close()
        with self._dialog.parent_slot or self._dialog:  # the card may be cleared away while the file opens
            await self._open_file(asset.file, parts)


def _thumbnail(asset: Asset, parts: Sequence[str]) -> str:
    """In hexadecimal, as a name that is not UTF-8 would not survive in an address."""
    query = f"?{urlencode({'lit': parts}, doseq=True)}" if parts else ""
    return f"/api/library/thumbnails/{asset.name.encode(errors='surrogateescape').hex()}{query}"
