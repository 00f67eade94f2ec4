"""Text clouds as people save them: any usual separator, with titles, headers, counts and comments."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats.columns import colour_names, named_points, position_names, unnamed_points
from plotllm.files.formats.encoding import encoding_of
from plotllm.files.limits import check_limits
from plotllm.files.pieces import Piece
from plotllm.files.source import Source

_SEPARATORS = (";", "\t", "|", ",", None)  # None is any run of white space
_SHEET_ERROR = r"#(?:N/A|[A-Z/0]+[!?])"
_MISSING = re.compile(rf"|n/?a|null|none|-?nan(?:\(ind\))?|-?1\.#\w+|{_SHEET_ERROR}", re.IGNORECASE)
_COMMENT = re.compile(rf'(?:^"?\s*|(?<=\d)\s+|\s(?=# ))(?:(?!{_SHEET_ERROR})#|//|%|```).*')
_DIGITS = re.compile(r"[-+−]?[\d.,]+(?:e[-+]?\d+)?|[-+]?inf(?:inity)?", re.IGNORECASE)
_SNIFF_LINES, _BLOCK_CHARACTERS = 1000, 2**20


@dataclass(frozen=True)
class _Layout:
    separator: str | None
    decimal_comma: bool
    start: int  # the first line of points
    width: int  # cells in a row
    columns: list[int]  # the ones to read
    names: list[str] | None  # theirs, if the header names x, y and z
    header: list[str] | None


def read(source: Source) -> list[Piece]:
    with source.path.open("rb") as raw:
        encoding = encoding_of(raw.read(2**16))
    with source.path.open(encoding=encoding, errors="replace") as file:
        head = [line.removeprefix("\ufeff") for line in islice(file, _SNIFF_LINES)]
        layout = _sniff(head)
        table = _read_rows(file, head, layout)
    if layout.names:
        channels = [name for name in layout.header or [] if name.lower() in ("red", "green", "blue")]
        empty = np.isnan(table[:_SNIFF_LINES, 3:]).all(axis=0)
        if (channels and not empty.size) or 0 < empty.sum() < 3:
            source.notices.append("its colour is incomplete: a red, green or blue column is missing or empty")
        return [named_points(dict(zip(layout.names, table.T, strict=True)))]
    if table.shape[1] > 3 and (np.diff(table[:, 0]) == 1).all():  # the rows are numbered
        table = table[:, 1:]
    return [unnamed_points(table, source.notices, intensity_first=source.path.suffix.lower() == ".pts")]


def _cells(line: str, separator: str | None) -> list[str]:
    """Split a line, without its comment. A row with nothing in it has no cells."""
    line = _COMMENT.sub("", line.rstrip("\n"))
    if separator is None:
        return line.replace('"', "").split()
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    return cells if any(cells) else []


def _number(cell: str, decimal_comma: bool = True) -> float | None:
    try:
        return float((re.sub(r",(?=\d)", ".", cell) if decimal_comma else cell).replace("−", "-"))
    except ValueError:
        return None


def _numeric(cells: list[str]) -> tuple[int, ...]:
    return tuple(column for column, cell in enumerate(cells) if _number(cell) is not None)


def _sniff(lines: list[str]) -> _Layout:
    """Work out the layout from the most common kind of line near the top."""
    probe = lines[:: max(1, len(lines) // 100)]
    separator = max(
        _SEPARATORS, key=lambda each: sum(len(_numeric(_cells(line, each))) >= 3 for line in probe)
    )
    rows = [_cells(line, separator) for line in lines]
    kinds = Counter((len(row), numeric) for row in rows if len(numeric := _numeric(row)) >= 3)
    if not kinds:
        raise ShapeError("has no points: expected one per line, with at least the three numbers x, y and z")
    width, numeric = kinds.most_common(1)[0][0]

    start = next((number for number, row in enumerate(rows) if _is_point(row, width, numeric)), 0)
    if rows[start] == [str(column) for column in range(width)]:  # the header of an unnamed pandas table
        start += 1
    values = "".join(row[column] for row in rows[start:] if len(row) == width for column in numeric)
    decimal_comma = "," in values and "." not in values
    header = _header(lines[:start], separator, width)
    names = header and [*(position_names(header) or []), *(colour_names(header) or [])]
    if header and names:
        return _Layout(
            separator, decimal_comma, start, width, [header.index(name) for name in names], names, header
        )
    return _Layout(
        separator, decimal_comma, start, width, list(numeric), None, rows[start - 1] if start else None
    )


def _is_point(row: list[str], width: int, numeric: tuple[int, ...]) -> bool:
    """Tell points from titles. Broken points count too: they must be reported, not skipped."""
    cells = [row[column] for column in numeric if column < len(row)]
    valid = [bool(cell and (_DIGITS.fullmatch(cell) or _MISSING.fullmatch(cell))) for cell in cells]
    if len(row) != width:
        return sum(valid) == len(row) >= 3
    return sum(valid) >= 2 and (valid[0] or not cells[0].isalpha())


def _header(lines: list[str], separator: str | None, width: int) -> list[str] | None:
    """Return the last line above the points that names x, y and z and has a name for each column."""
    for line in reversed(lines):
        bare = re.sub(r" *(\(.*?\)|\[.*?\])", "", line.lstrip("#/% "))
        for each in dict.fromkeys((separator, ",", None)):
            names = _cells(bare, each)
            if position_names(names) and (len(names) == width or (each and len(names) == width - 1)):
                return names
    return None


def _read_rows(file: TextIO, head: list[str], layout: _Layout) -> np.ndarray:
    """Return float64 (N, columns), having checked N against any count lines."""
    counts = [
        int(row[0]) for line in head[: layout.start] if _is_count(row := _cells(line, layout.separator))
    ]
    counts = counts[-1:]
    blocks, total = [], 0
    lines, number = head[layout.start :], layout.start + 1
    while lines:
        block = _regular_block(lines, layout)
        blocks.append(_irregular_block(lines, number, layout, counts) if block is None else block)
        total, number = total + len(blocks[-1]), number + len(lines)
        check_limits(points=total)
        lines = file.readlines(_BLOCK_CHARACTERS)
    if total < sum(counts):
        raise ShapeError(f"is truncated: its count line says {sum(counts):,} points, but it has {total:,}")
    return np.concatenate(blocks) if blocks else np.empty((0, len(layout.columns)))


def _is_count(cells: list[str]) -> bool:
    return bool(cells) and cells[0].isdecimal() and not any(cells[1:])


def _regular_block(lines: list[str], layout: _Layout) -> np.ndarray | None:
    """Read lines with NumPy, or return None if any needs a closer look."""
    if layout.decimal_comma and layout.separator != ",":
        lines = [line.replace(",", ".") for line in lines]
    wanted = set(layout.columns)
    # A field for every cell, so that NumPy refuses rows of another width.
    kinds = [(str(column), "f8" if column in wanted else "U1") for column in range(layout.width)]
    try:
        records = np.loadtxt(
            lines, dtype=kinds, delimiter=layout.separator, quotechar='"', comments=None, ndmin=1
        )
    except ValueError:
        return None
    return np.column_stack([records[str(column)] for column in layout.columns])


def _irregular_block(lines: list[str], first: int, layout: _Layout, counts: list[int]) -> np.ndarray:
    """Read lines one by one. Scans joined into one file repeat their header or count line."""
    rows = []
    for number, line in enumerate(lines, first):
        cells = _cells(line.strip("\ufeff\x1a"), layout.separator)
        if not cells or cells == layout.header:
            continue
        if counts and _is_count(cells):
            counts.append(int(cells[0]))
        elif len(cells) <= max(layout.columns) or any(cells[layout.width :]):
            raise ShapeError(
                f"is truncated or damaged: line {number} has {len(cells)} values where the others have "
                f"{layout.width}: {line.strip()[:60]!r}"
            )
        else:
            rows.append([_value(cells[column], number, layout) for column in layout.columns])
    return np.array(rows, dtype=np.float64).reshape(-1, len(layout.columns))


def _value(cell: str, line: int, layout: _Layout) -> float:
    value = np.nan if _MISSING.fullmatch(cell) else _number(cell, layout.decimal_comma)
    if value is None:
        raise ShapeError(
            f"line {line} has {cell[:40]!r} where a number belongs; write plain numbers, with one kind of "
            "decimal mark and no thousands separators or units"
        )
    return value
