"""Whether a file holds what its counts say. A count of rows shows neither more data nor a cut in the last."""

import re
from pathlib import Path

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.pieces import check_corners

_TAIL_BYTES = 2**16
_ENOUGH_ROWS = 20


def understated(counts: str) -> ShapeError:
    return ShapeError(f"is damaged: it holds more data than the {counts} that its header states")


def check_last_number(path: Path, separator: str | None = None) -> None:
    """Refuse a table of points whose last number is shorter than every one above it, and ends the file."""
    *above, last = [line.split(separator) for line in _unfinished_lines(path)] or [[]]
    column = [row[-1] for row in above if row and len(row) == len(last)]
    if len(column) >= _ENOUGH_ROWS and _length(last[-1]) < min(map(_length, column)):
        raise _cut_short(last[-1])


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
