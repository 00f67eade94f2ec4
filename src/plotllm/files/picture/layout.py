"""The page: a title, the views and a legend."""

import re
from bisect import bisect
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from plotllm.files.picture.palette import part_colour
from plotllm.files.shape import Heading, Part, Shape

if TYPE_CHECKING:
    from plotllm.files.cutting import Cut
    from plotllm.files.picture.views import View

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_WIDTH, _VIEW_HEIGHT, _PAD, _GAP = 1400, 400, 36, 24
_TITLE_SIZE, _TITLE_LINE, _MAX_TITLE_LINES = 25, 35, 5
_LEGEND_SIZE, _LEGEND_LINE, _SWATCH = 19, 32, 18
INK, FAINT = (32, 36, 44), (112, 118, 130)
# The first that is installed; Pillow's own font has few letters beyond English.
_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "segoeui.ttf", "Arial.ttf")


def draw(shape: Shape, parts: Iterable[Part], *, up: str, title: str = "") -> Image.Image:
    """Picture the shape from four sides: its parts highlighted or, without any, in its own colours."""
    from plotllm.files.cutting import Cut  # reading a file should not wait for numba

    return draw_cut(Cut.of(shape, parts), up=up, title=title)


def draw_cut(cut: "Cut", *, up: str, title: str = "") -> Image.Image:
    from plotllm.files.picture.views import render_views

    parts = cut.headings
    inner = _WIDTH - 2 * _PAD
    views = render_views(cut, up, inner - 3 * _GAP, _VIEW_HEIGHT)
    lines = wrap(title, typeface(_TITLE_SIZE), inner, _MAX_TITLE_LINES)
    legend = _legend(cut, inner)
    top = _PAD + (len(lines) * _TITLE_LINE + _GAP // 2 if lines else 0)
    bottom = top + max(view.image.height for view in views)
    height = bottom + (_GAP + legend.height - _PAD // 4 if parts else 0) + _PAD

    page = Image.new("RGB", (_WIDTH, height), "white")
    pen = ImageDraw.Draw(page)
    for number, line in enumerate(lines):
        pen.text((_PAD, _PAD - 6 + number * _TITLE_LINE), line, INK, typeface(_TITLE_SIZE))
    spare = (inner - sum(view.image.width for view in views)) // len(views)
    left = _PAD + spare // 2
    for view in views:
        if len(parts) > 6 and all(len(part.slots) == 1 for part in parts):
            _number_regions(view, parts)
        page.paste(view.image, (left, (top + bottom - view.image.height) // 2))
        left += view.image.width + spare
    page.paste(legend, (_PAD, bottom + _GAP))
    return page


@cache
def typeface(size: int) -> Font:
    for name in _FONTS:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)


def wrap(text: str, font: Font, width: float, max_lines: int) -> list[str]:
    """Break text at spaces, or anywhere in a long word, and end with "..." if it does not fit."""
    rest = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    lines: list[str] = []
    while rest and len(lines) < max_lines:
        room = width - font.getlength("...")
        fits = max(1, bisect(range(1, min(len(rest), 400) + 1), room, key=lambda n: font.getlength(rest[:n])))
        if fits < len(rest) and " " in rest[: fits + 1]:
            fits = rest.rindex(" ", 0, fits + 1)
        lines.append(rest[:fits])
        rest = rest[fits:].lstrip()
    return [*lines[:-1], lines[-1] + "..."] if rest else lines


def _legend(cut: "Cut", width: int) -> Image.Image:
    """Lay the entries out on one line, or else in as many equal columns as fit."""
    font, parts = typeface(_LEGEND_SIZE), cut.headings
    names = ["".join(wrap(part.title, font, width * 0.55, 1)) for part in parts]
    notes = [_note(part) if found else "not found" for part, found in zip(parts, cut.found, strict=True)]
    notes = ["".join(wrap(note, font, width * 0.38, 1)) for note in notes]
    entries = (f"{name}  {note}" for name, note in zip(names, notes, strict=True))
    lengths = [int(font.getlength(entry)) + _SWATCH + 10 + _GAP + 8 for entry in entries]
    columns = max(1, min(width // max(lengths, default=1), 8))
    image = Image.new("RGB", (width, -(-len(parts) // columns) * _LEGEND_LINE), "white")
    pen = ImageDraw.Draw(image)
    for number, (found, name, note) in enumerate(zip(cut.found, names, notes, strict=True)):
        left = number % columns * (width // columns) if len(parts) > columns else sum(lengths[:number])
        middle = number // columns * _LEGEND_LINE + _LEGEND_LINE // 2
        box = (left, middle - _SWATCH // 2, left + _SWATCH, middle + _SWATCH // 2)
        colour = part_colour(number)
        pen.rounded_rectangle(box, 4, colour if found else None, colour, 2)
        pen.text((left + _SWATCH + 10, middle), name, INK, font, "lm")
        pen.text((left + _SWATCH + 10 + font.getlength(f"{name}  "), middle), note, FAINT, font, "lm")
    return image


def _note(part: Heading) -> str:
    if not part.slots or re.findall(r"\d+", part.name) == [str(slot) for slot in part.slots]:
        return ""
    return f"slot{'s' * (len(part.slots) > 1)} {', '.join(map(str, part.slots))}"


def _number_regions(view: "View", parts: list[Heading]) -> None:
    """Write each slot's number on it, since nobody can tell sixteen colours apart at a glance."""
    pen = ImageDraw.Draw(view.image)
    for number, part in enumerate(parts):
        pixels = np.argwhere(view.labels == number)
        if len(pixels) >= 250:
            y, x = pixels[np.abs(pixels - np.median(pixels, axis=0)).sum(axis=1).argmin()].tolist()
            x, y = min(max(x, 12), view.image.width - 12), min(max(y, 9), view.image.height - 9)
            pen.text((x, y), str(part.slots[0]), INK, typeface(14), "mm", stroke_width=2, stroke_fill="white")
