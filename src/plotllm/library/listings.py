"""Assets as CSV, JSON Lines or a contact sheet."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

from PIL import Image, ImageDraw

from plotllm.atomic import atomic_path
from plotllm.errors import OutputError
from plotllm.files.picture.layout import FAINT, INK, typeface, wrap
from plotllm.files.picture.palette import part_colour
from plotllm.files.source import legible
from plotllm.library.entries import PICTURE_SIDE
from plotllm.library.searching import Hit, Library

TABLES = (".csv", ".jsonl")
CATALOGUE = [
    "file",
    "name",
    "kind",
    "caption",
    "parts",
    "size_x",
    "size_y",
    "size_z",
    "faces",
    "points",
    "up",
]
FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
MOST_PICTURES, COLUMNS, GAP, LINE = 400, 5, 24, 20


def check_listing(out: Path, suffixes: Sequence[str], library: Library) -> None:
    if out.suffix.lower() not in suffixes:
        raise OutputError(f"cannot write {out}: its name must end in {' or '.join(suffixes)}")
    if library.name_of(out) is not None:  # a cloud may be a CSV file too
        raise OutputError(f"{out} is one of the library's assets; choose another --out")


def save_rows(rows: Iterable[dict[str, Any]], out: Path, columns: Sequence[str] = CATALOGUE) -> None:
    """Write `to_dict()`s as JSON Lines, or some `columns` of them as CSV."""
    is_csv = out.suffix.lower() == ".csv"
    # Without the byte order mark, Excel takes UTF-8 for the local encoding.
    encoding = "utf-8-sig" if is_csv else "utf-8"
    with atomic_path(out) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        if is_csv:
            _write_csv(rows, file, columns)
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def save_sheet(library: Library, hits: Sequence[Hit], out: Path) -> None:
    """Draw the hits' thumbnails in rows, with the matched parts lit."""
    columns, parts = min(max(len(hits), 2), COLUMNS), list(hits[0].matched) if hits else []
    across, down, top = PICTURE_SIDE + GAP, PICTURE_SIDE + 2 * LINE + GAP, GAP + (2 * LINE if parts else 0)
    page = Image.new("RGB", (GAP + columns * across, top + max(-(-len(hits) // columns), 1) * down), "white")
    pen, left = ImageDraw.Draw(page), GAP
    for number, part in enumerate(parts):
        name = _line(part, 16)
        pen.rounded_rectangle((left, GAP, left + 16, GAP + 16), 4, part_colour(number))
        pen.text((left + 24, GAP + 8), name, INK, typeface(16), "lm")
        left += 24 + round(typeface(16).getlength(name)) + GAP
    for number, hit in enumerate(hits):
        x, y = GAP + number % columns * across, top + number // columns * down
        page.paste(library.picture(hit.name, parts), (x, y))
        pen.text((x, y + PICTURE_SIDE + 2), _line(hit.file.name, 14), INK, typeface(14))
        pen.text(
            (x, y + PICTURE_SIDE + 2 + LINE), _line(f"{hit.score:.2f}  {hit.kind}", 14), FAINT, typeface(14)
        )
    if not hits:
        pen.text((GAP, GAP), "Nothing matches.", INK, typeface(16))
    with atomic_path(out) as scratch:
        page.save(scratch, "PNG")


def _line(text: str, size: int) -> str:
    return "".join(wrap(text, typeface(size), PICTURE_SIDE, 1))


def _write_csv(rows: Iterable[dict[str, Any]], file: TextIO, columns: Sequence[str]) -> None:
    # Quoted, so that a spreadsheet that splits at semicolons does not start a cell inside a text.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    for row in rows:
        flat = row | dict(zip(("size_x", "size_y", "size_z"), row["size"], strict=True))
        flat["parts"] = ", ".join(row["parts"])
        writer.writerow(_cell(flat[column]) for column in columns)


def _cell(value: Any) -> Any:
    """A spreadsheet runs a text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    is_formula = value.lstrip().startswith(FORMULA_STARTS) or value.startswith(("\t", "\r", "\n"))
    return f"'{legible(value)}" if is_formula else legible(value)
