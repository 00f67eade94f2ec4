"""Text clouds as people save them: any usual separator, with titles, headers, counts and comments.

Where no header names x, y and z, the points are told from ids, times and totals by their values.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import TextIO

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats.columns import (
    are_normals,
    colour_fields,
    colour_starts,
    named_colour,
    position_choices,
    probe_rows,
    table_points,
)
from plotllm.files.formats.plain_text import check_last_number, open_text
from plotllm.files.pieces import Piece
from plotllm.files.source import Source, check_limits

_SEPARATORS = (";", "\t", "|", ",", None)  # None is any run of white space
_SHEET_ERROR = r"#(?:N/A|[A-Z/0]+[!?])"
_MISSING = re.compile(rf"|n/?a|null|none|-?nan(?:\(ind\))?|-?1\.#\w+|{_SHEET_ERROR}", re.IGNORECASE)
_COMMENT = re.compile(rf'(?:^"?\s*|(?<=\d)\s+|\s(?=# ))(?:(?!{_SHEET_ERROR})#|//|%|```).*')
_DIGITS = re.compile(r"[-+−]?[\d.,]+(?:e[-+]?\d+)?|[-+]?inf(?:inity)?", re.IGNORECASE)
# A row that a spreadsheet adds about the others.
_SUMMARY = re.compile(
    r'[\s,;|"]*(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|mean|average|avg|median|'
    r'min(?:imum)?|max(?:imum)?|count|std|stdev):?"?\s*(?:[\s,;|]|$)',
    re.IGNORECASE,
)
_WORDS = re.compile(r"[^\W\d]\D*")
_SUMMARY_ROWS, _SUMMARISED_ROWS = 4, 16  # the most that are known by their values, and the fewest above them
_SNIFF_LINES, _BLOCK_CHARACTERS = 1000, 2**20
_COUNTER = re.compile(
    r"(?i)(.*[\W_])?(id|idx|index|no|nr|num|number|row|pid|fid|objectid|pointid|p|pt|point|frame|"
    r"t|time|timestamp|gpstime|stamp|secs?|seconds)|(time|timestamp|t)_\w+|unnamed: 0.*|#"
)
_EPOCH = 1e8  # more than any map coordinate, and less than any count of seconds since 1970 or 1980


@dataclass(frozen=True)
class _Layout:
    separator: str | None
    decimal_comma: bool
    start: int  # the first line of points
    width: int  # cells in a row
    columns: list[int]  # the ones to read
    is_named: bool  # whether those are known to be x, y, z and perhaps colour
    header: list[str] | None  # a name for each cell
    title: list[str] | None  # the row above the points, as it stands


def read(source: Source) -> list[Piece]:
    with open_text(source.path) as file:
        head = list(islice(file, _SNIFF_LINES))
        layout = _sniff(head, source.columns)
        table, is_counted, last_lines = _read_rows(file, head, layout)
    if is_counted:
        check_last_number(source, layout.separator)
    last_rows = [cells for line in last_lines if (cells := _point_cells(line, layout))]
    table = _without_summaries(table, last_rows[-_SUMMARY_ROWS:])
    labels = [layout.header[column] if layout.header else "" for column in layout.columns]
    if not layout.is_named:
        return [_guessed_points(table, layout.columns, labels, source)]
    channels = [name for name in layout.header or [] if name.lower() in ("red", "green", "blue")]
    empty = np.isnan(table[:_SNIFF_LINES, 3:]).all(axis=0)
    if (channels and not empty.size and not source.columns) or 0 < empty.sum() < empty.size:
        source.notices.append("its colour is incomplete: a red, green or blue column is missing or empty")
    fields = ["r", "g", "b"] if len(source.columns or ()) == 6 else labels[3:]
    rgb = named_colour(dict(zip(fields, table.T[3:], strict=True)))
    return [replace(table_points(table, None), vertex_rgb=rgb)]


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


def _sniff(lines: list[str], chosen: tuple[str, ...] | None) -> _Layout:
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
    if _is_frame_header(rows[start]):
        start += 1
    body = [row for row in rows[start:] if len(row) == width]
    values = "".join(row[column] for row in body for column in numeric)
    decimal_comma = "," in values and "." not in values
    header = _header(lines[:start], separator, body, width)
    columns = _chosen(chosen, header, width) if chosen else _named(header)
    if header and len(columns) == 3:
        colours = [header.index(name) for name in colour_fields(header)]
        columns += colours if len(colours) == 3 or set(colours) <= set(numeric) else []
    title = rows[start - 1] if start else None
    return _Layout(
        separator, decimal_comma, start, width, columns or list(numeric), bool(columns), header, title
    )


def _is_frame_header(row: list[str]) -> bool:
    """pandas numbers the columns of an unnamed table, and gives each index before them a blank or a word."""
    numbered = list(dropwhile(lambda cell: _number(cell) is None, row))
    return len(numbered) >= 3 and numbered == [str(column) for column in range(len(numbered))]


def _named(header: list[str] | None) -> list[int]:
    choices = position_choices(header or [])
    if header is None or not choices:
        return []
    if len(choices) > 1:
        raise _ambiguous("its points", [", ".join(each) for each in choices], ",".join(choices[0]))
    return [header.index(name) for name in choices[0]]


def _chosen(chosen: tuple[str, ...], header: list[str] | None, width: int) -> list[int]:
    """Return the columns that the user named or numbered."""
    names = header or []
    known = {_bare(name).lower(): column for column, name in reversed(list(enumerate(names)))}
    known |= {name: column for column, name in reversed(list(enumerate(names)))}
    known |= {str(column + 1): column for column in range(width)}
    columns = [known.get(each, known.get(_bare(each).lower(), -1)) for each in chosen]
    if -1 in columns:
        present = f"1 to {width}" + (f", named {', '.join(names)}" if names else "")
        raise ShapeError(f"has no column {chosen[columns.index(-1)]}; its columns are {present}")
    return columns


def _is_point(row: list[str], width: int, numeric: tuple[int, ...]) -> bool:
    """Tell points from titles. Broken points count too: they must be reported, not skipped."""
    cells = [row[column] for column in numeric if column < len(row)]
    valid = [bool(cell and (_DIGITS.fullmatch(cell) or _MISSING.fullmatch(cell))) for cell in cells]
    if len(row) != width:
        return sum(valid) == len(row) >= 3
    return sum(valid) >= 2 and (valid[0] or not cells[0].isalpha())


def _bare(text: str) -> str:
    return re.sub(r" *(\(.*?\)|\[(?!\d\]).*?\])", "", text)


def _header(lines: list[str], separator: str | None, body: list[list[str]], width: int) -> list[str] | None:
    """Return a name for each cell, from the last line above that names x, y and z, or else that fits."""
    candidates = []
    for line in filter(str.strip, reversed(lines)):
        for each in dict.fromkeys((separator, ",", None)):
            names = _cells(_bare(line.lstrip("#/% ")), each)
            if len(names) == width - 1 and _has_row_names(body):  # R and pandas give those no heading
                candidates.append(["", *names])
            elif len(names) == width or (each and len(names) == width - 1):
                candidates.append([*names, ""][:width])
    named = [names for names in candidates if position_choices(names)]
    return next(iter(named or candidates), None)


def _has_row_names(body: list[list[str]]) -> bool:
    firsts = [row[0] for row in body]
    are_labels = all(first.isdecimal() or _number(first) is None for first in firsts)
    return are_labels and len(set(firsts)) == len(firsts) and any(row[-1] for row in body)


def _read_rows(file: TextIO, head: list[str], layout: _Layout) -> tuple[np.ndarray, bool, list[str]]:
    """Return float64 (N, columns), whether there were count lines to check N against, and the last lines."""
    counts = [
        int(row[0]) for line in head[: layout.start] if _is_count(row := _cells(line, layout.separator))
    ]
    counts = counts[-1:]
    blocks, total, last_lines = [], 0, head[:0]
    lines, number = head[layout.start :], layout.start + 1
    while lines:
        block = _regular_block(lines, layout)
        blocks.append(_irregular_block(lines, number, layout, counts) if block is None else block)
        total, number = total + len(blocks[-1]), number + len(lines)
        check_limits(points=total)
        last_lines = [*last_lines, *lines][-_SUMMARISED_ROWS:]
        lines = file.readlines(_BLOCK_CHARACTERS)
    if total < sum(counts):
        raise ShapeError(f"is truncated: its count line says {sum(counts):,} points, but it has {total:,}")
    table = np.concatenate(blocks) if blocks else np.empty((0, len(layout.columns)))
    return table, bool(counts), last_lines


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
    initials = (records[name].view(np.uint32) for name, kind in kinds if kind == "U1")
    if any((each >= ord("A")).any() for each in initials) and any(map(_SUMMARY.match, lines)):
        return None
    return np.column_stack([records[str(column)] for column in layout.columns])


def _irregular_block(lines: list[str], first: int, layout: _Layout, counts: list[int]) -> np.ndarray:
    """Read lines one by one. Scans joined into one file repeat their header or count line."""
    rows = []
    for number, line in enumerate(lines, first):
        if not (cells := _point_cells(line, layout)):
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


def _point_cells(line: str, layout: _Layout) -> list[str]:
    """Return no cells for a repeated heading, or a row that calls itself a summary."""
    cells = _cells(line.strip("\ufeff\x1a"), layout.separator)
    is_heading = list(filter(None, map(_bare, cells))) == list(filter(None, layout.header or []))
    return [] if is_heading or cells == layout.title or _SUMMARY.match(line) else cells


def _value(cell: str, line: int, layout: _Layout) -> float:
    value = np.nan if _MISSING.fullmatch(cell) else _number(cell, layout.decimal_comma)
    if value is None:
        raise ShapeError(
            f"line {line} has {cell[:40]!r} where a number belongs; write plain numbers, with one kind of "
            "decimal mark and no thousands separators or units"
        )
    return value


def _ambiguous(what: str, readings: list[str], example: str) -> ShapeError:
    return ShapeError(
        f"{what} could be in columns {' or in '.join(readings)}; choose with --columns {example} "
        "(columns= in read_cloud), or head them x, y, z and r, g, b"
    )


def _without_summaries(table: np.ndarray, last_rows: list[list[str]]) -> np.ndarray:
    """Drop the rows from one near the end that holds the sums or means of those above, in any language."""
    if len(table) < _SUMMARISED_ROWS:
        return table
    sample = probe_rows(table[:-_SUMMARY_ROWS])
    for back, cells in zip(range(len(last_rows), 0, -1), last_rows, strict=True):
        above, row = table[:-back], table[-back]
        is_labelled = any(_WORDS.fullmatch(cell) for cell in cells)
        if not len(sample) or not (is_labelled or (np.abs(row) > 2 * np.abs(sample).max(axis=0)).any()):
            continue
        close, sums = 0.01 * sample.std(axis=0), np.nansum(above, axis=0)
        is_sum = np.abs(row - sums) <= close + 1e-3 * np.abs(sums)
        is_mean = np.abs(row - sums / np.isfinite(above).sum(axis=0)) <= close
        if is_sum[:4].sum() >= 3 or (is_labelled and is_mean[:4].sum() >= 3):
            return above
    return table


def _guessed_points(table: np.ndarray, columns: list[int], labels: list[str], source: Source) -> Piece:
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
            raise _ambiguous("its points", [reading(first), reading(first + 1)], numbers(first + 1))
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
        raise _ambiguous("its colour", [reading(first + start) for start in starts], example)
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
    kinds = len(np.unique(first))
    is_distinct = kinds > 0.99 * len(first)
    is_sorted = (steps >= 0).all() or (steps <= 0).all()
    if is_sorted and first.min() > _EPOCH > np.abs(probe[:, 1:4]).max():
        return True
    if whole[0] and not whole[1:4].any():  # three coordinates follow it
        is_flat = kinds == 1 and probe.shape[1] in (6, 9)  # with colour or normals
        return True if is_distinct else False if is_flat else None
    if whole[:4].all() and kinds == len(first) > 0.5 * np.ptp(first):  # so many would repeat a coordinate
        return None
    # A grid repeats its x far more than that, and its y about as much.
    is_ordered = is_sorted and (kinds > 0.5 * len(first) or len(np.unique(probe[:, 1])) > 0.9 * len(first))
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
