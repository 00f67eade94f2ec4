"""Telling points from ids, times and totals in a table whose header, if any, does not name x, y and z."""

import re

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats.columns import are_normals, colour_starts, probe_rows, table_points
from plotllm.files.pieces import Piece
from plotllm.files.source import Source

_COUNTER = re.compile(
    r"(?i)(.*[\W_])?(id|idx|index|no|nr|num|number|row|pid|fid|objectid|pointid|p|pt|point|frame|"
    r"t|time|timestamp|gpstime|stamp|secs?|seconds)|(time|timestamp|t)_\w+|unnamed: 0.*|#"
)
_EPOCH = 1e8  # more than any map coordinate, and less than any count of seconds since 1970 or 1980


def ambiguous(what: str, readings: list[str], example: str) -> ShapeError:
    return ShapeError(
        f"{what} could be in columns {' or in '.join(readings)}; choose with --columns {example} "
        "(columns= in read_cloud), or head them x, y, z and r, g, b"
    )


def without_total(table: np.ndarray) -> np.ndarray:
    """Drop a last row that is the sum of the others, under whatever label."""
    if len(table) < 16:
        return table
    others, last = table[:-1], table[-1]
    sample = probe_rows(others)
    if not len(sample) or not (np.abs(last) > 2 * np.abs(sample).max(axis=0)).any():
        return table
    return others if np.isclose(last, np.nansum(others, axis=0), rtol=1e-3, atol=0.01).sum() >= 3 else table


def guessed_points(table: np.ndarray, columns: list[int], labels: list[str], source: Source) -> Piece:
    """Read a table whose columns have these places in the file, and these headings or ""."""

    def numbers(start: int) -> str:
        return ",".join(str(column + 1) for column in columns[start : start + 3])

    def reading(start: int) -> str:
        named = ", ".join(labels[start : start + 3])
        return numbers(start) + (f" ({named})" if all(labels[start : start + 3]) else "")

    first = 0
    while table.shape[1] - first > 3 and len(table) > 2:
        is_counter = _is_named_counter(labels[first], table[:, first]) or _counts_rows(table[:, first:])
        if is_counter is None:
            raise ambiguous("its points", [reading(first), reading(first + 1)], numbers(first + 1))
        if not is_counter:
            break
        first += 1
    if len(table) > 2 and _is_named_counter(labels[first], table[:, first]):
        raise ShapeError(f"has only two columns of numbers after {labels[first]}; x, y and z are needed")
    starts = colour_starts(table[:, first:], source.notices)
    if source.suffix == ".pts" and 4 in starts:  # its fourth column is intensity
        starts = [4]
    if len(starts) > 1:
        example = f"{numbers(first)},{numbers(first + starts[0])}"
        raise ambiguous("its colour", [reading(first + start) for start in starts], example)
    return table_points(table[:, first:], starts[0] if starts else None)


def _is_named_counter(label: str, values: np.ndarray) -> bool:
    """The values must agree, since a title such as "Point cloud of hall" looks like a header too."""
    if not _COUNTER.fullmatch(label):
        return False
    values = values[np.isfinite(values)]
    return bool(
        (values == values.round()).all() or np.mean(np.diff(values) >= 0) > 0.9 or values.min() > _EPOCH
    )


def _counts_rows(table: np.ndarray) -> bool | None:
    """Tell whether the first of four or more columns is an id or a time, and not x. None if unclear."""
    probe = probe_rows(table)
    if len(probe) < 3:
        return False
    first, steps = probe[:, 0], np.diff(probe[:, 0])
    if np.mean(np.diff(table[:1000, 0]) == 1) == 1 and (steps > 0).all():
        return True
    whole = (probe == probe.round()).all(axis=0)
    is_distinct = len(np.unique(first)) > 0.99 * len(first)
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    if is_sorted and first.min() > _EPOCH > np.abs(probe[:, 1:4]).max():
        return True
    if whole[0] and not whole[1:4].any():  # three coordinates follow it
        return True if is_distinct else None if np.ptp(first) else False
    is_ordered = is_sorted and len(np.unique(first)) > 0.5 * len(first)  # a grid repeats its x far more
    if not is_ordered and not (whole[0] and is_distinct and not whole[1]):
        return False
    # A cloud sorted along x looks the same, unless its fourth column is plainly not a coordinate.
    if whole[3] and not whole[2]:
        return False
    width = probe.shape[1]
    if width >= 6 and are_normals(probe[:, 3:6], probe[:, :3]):
        return False
    if whole[0] and not whole[1]:
        return True
    return False if width in (6, 9) and colour_starts(probe, [])[:1] == [3] else None
