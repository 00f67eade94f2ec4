"""Text from bytes: lines, XML and lists of numbers, and whether a file holds what its counts say."""

import json
import re
from pathlib import Path
from typing import TextIO
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.pieces import check_corners
from plotllm.files.source import Source

_TAIL_BYTES = 2**16
_ENOUGH_ROWS, _MOST = 20, 0.75


def open_text(path: Path) -> TextIO:
    """Open UTF-8 or UTF-16. Other encodings' letters, as in a comment, stay apart but are not understood."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    return path.open(encoding=encoding, errors="surrogateescape")


def statements(path: Path) -> list[str]:
    """Return the lines of an OBJ or MTL file: continuations joined, unindented, with spaces for tabs."""
    with open_text(path) as file:
        text = file.read().replace("\t", " ")
    if "\\" in text and "\\\n" in text:  # one character is far quicker to look for than two
        text = _joined(text)
    return list(map(str.strip, text.split("\n")))


def _joined(text: str) -> str:
    """A comment or a name may end in a backslash, as a Windows folder does, without going on."""
    *parts, last = text.split("\\\n")
    joined = []
    for part in parts:
        line = part.rpartition("\n")[2]
        goes_on = "#" not in line and (line.endswith(" ") or re.fullmatch(r" *[a-z]{0,2}[-+.\deE/ ]*", line))
        joined += [part, " " if goes_on and line.strip() not in ("g", "o") else "\\\n"]
    return "".join([*joined, last])


def xml_tree(data: bytes) -> Element:
    """Parse XML in the encoding that it declares. Tags stay as spelt, as prefixes often go undeclared."""
    declared = re.match(rb"\s*<\?xml[^>]*encoding=[\"']((?!(?i:utf))[\w-]+)", data)
    text = data.decode(declared[1].decode() if declared else json.detect_encoding(data), errors="replace")
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    # People put "--" in comments, and comments before the declaration, though XML allows neither.
    parser.Parse(re.sub(r"(?s)<!--.*?-->", "", text).strip("\0 \t\r\n"), True)
    return builder.close()


def numbers(text: str | None, dtype: type = np.float64) -> np.ndarray:
    """Read numbers between white space. Exporters write the decimal commas and the NaNs of their system."""
    text = (text or "").strip().replace(",", ".")
    if "#" in text or "(" in text:
        text = re.sub(r"\S*[#(]\S*", "nan", text)
    return np.fromstring(text, dtype, sep=" ")


def understated(counts: str) -> ShapeError:
    return ShapeError(f"is damaged: it holds more data than the {counts} that its header states")


def check_last_number(source: Source, separator: str | None = None) -> None:
    """Refuse points that end, with no line end, in a number shorter than all above it. Note a rare length."""
    *above, last = [line.split(separator) for line in _unfinished_lines(source.path)] or [[]]
    are_longer = [_length(row[-1]) > _length(last[-1]) for row in above if row and len(row) == len(last)]
    if len(are_longer) < _ENOUGH_ROWS:
        return
    if all(are_longer):
        raise _cut_short(last[-1])
    if np.mean(are_longer) > _MOST:
        source.notices.append(f"its last number, {last[-1].strip()}, may be cut short: no line end follows")


def check_last_face(path: Path, vertices: np.ndarray, corners: np.ndarray) -> None:
    """Refuse a mesh whose last polygon ends the file with a far vertex, where more digits give a near one."""
    lines, numbers = _unfinished_lines(path), corners.astype(np.int64)
    if not lines or len(numbers) < 3 or lines[-1].split()[len(numbers) :] != [str(numbers[-1])]:
        return
    check_corners(numbers, len(vertices))
    first, before_last, last = vertices[numbers[[0, -2, -1]]]
    side = np.linalg.norm(before_last - first)
    if numbers[-1] and np.linalg.norm(last - first) > 4 * side:
        near = np.flatnonzero(np.linalg.norm(vertices - first, axis=1) < 2 * side)
        if any(str(number).startswith(str(numbers[-1])) for number in np.setdiff1d(near, numbers)):
            raise _cut_short(str(numbers[-1]))


def _unfinished_lines(path: Path) -> list[str]:
    """Return a text file's last rows, or none if it ends with a line end and so is surely whole."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        tail = file.read().replace(b"\0", b"").decode("ascii", errors="replace")
    if not re.fullmatch(r"[\d.]", tail[-1:]):
        return []
    return [line for line in tail.splitlines()[1:] if not line[:1].isalpha()]  # without any header


def _length(number: str) -> tuple[bool, int]:
    """Order numbers by their decimals, and those without any by their digits."""
    whole, mark, decimals = number.strip(' "+-').replace(",", ".").partition(".")
    return bool(mark), len(decimals if mark else whole)


def _cut_short(number: str) -> ShapeError:
    return ShapeError(
        f"is truncated: its last number, {number.strip()}, seems cut short; if it is whole, add a line end"
    )
