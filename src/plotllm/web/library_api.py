"""The routes that search a library.

Clients name an asset by its path within the library, which is looked up in the index and never on the disk.
"""

import io
from collections.abc import Sequence
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from plotllm import Library
from plotllm.files.source import legible
from plotllm.library.searching import MOST_PARTS, Asset, Hit

MOST_HITS = 500  # of one search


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
                vars(hit)
                | {"name": legible(hit.name), "thumbnail": thumbnail_address(hit, list(hit.matched))}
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


def thumbnail_address(asset: Asset, parts: Sequence[str]) -> str:
    """In hexadecimal, as a name that is not UTF-8 would not survive in an address."""
    query = f"?{urlencode({'lit': parts}, doseq=True)}" if parts else ""
    return f"/api/library/thumbnails/{asset.name.encode(errors='surrogateescape').hex()}{query}"
