"""The tables in a PLY file, read with NumPy.

trimesh refuses binary files that mix triangles and quads, accepts truncated text, and keeps an array
per line of it, which ten million points do not survive.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.limits import check_limits

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    **{"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I"},
    **{"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"},
    **{"int64": "q", "uint64": "Q", "float": "f", "float32": "f", "double": "d", "float64": "d"},
}


@dataclass
class Element:
    count: int
    types: dict[str, str] = field(default_factory=dict)
    size_types: dict[str, str] = field(default_factory=dict)  # of the properties that are lists
    values: dict[str, np.ndarray] = field(default_factory=dict)  # a list property's rows are joined
    sizes: dict[str, np.ndarray] = field(default_factory=dict)


def read_elements(path: Path) -> tuple[dict[str, Element], list[str]]:
    """Return the file's elements, as far as its vertices and faces, and its comments."""
    with path.open("rb") as file:
        order, elements, comments = _header(file)
        wanted = {name for name in ("vertex", "face") if name in elements}
        for name, element in elements.items():
            if wanted and element.count:
                check_limits(**{"faces" if name == "face" else "points": element.count})
                try:
                    _read_body(file, element, order)
                except (EOFError, struct.error):
                    raise ShapeError(
                        f"is truncated: it lacks some of its {element.count:,} {name} rows"
                    ) from None
            wanted.discard(name)
    return elements, comments


def _header(file: BinaryIO) -> tuple[str, dict[str, Element], list[str]]:
    lines = (line.decode("utf-8-sig", errors="replace").strip() for line in file)
    if next(lines).lower() != "ply":
        raise ShapeError("is not a PLY file: it does not start with 'ply'")
    order, elements, comments, element = "", {}, [], Element(0)
    for line in lines:
        match line.split():
            case ["format", encoding, *_]:
                order = _BYTE_ORDERS[encoding]
            case ["comment", *_]:
                comments.append(line.removeprefix("comment").strip())
            case ["element", name, count]:
                element = elements[name] = Element(int(count))
            case ["property", "list", size_type, kind, name]:
                element.types[name], element.size_types[name] = _TYPES[kind], _TYPES[size_type]
            case ["property", kind, name]:
                element.types[name] = _TYPES[kind]
            case ["end_header"]:
                return order, elements, comments
    raise ShapeError("is truncated: its header does not end")


def _read_body(file: BinaryIO, element: Element, order: str) -> None:
    """Read all rows at once if their lists are as long as the first row's, and else one by one."""
    start = file.tell()
    first = next(_rows(file, element, order))
    file.seek(start)
    records = _uniform_rows(file, element, order, first)
    if records is not None:
        element.values = {name: records[name].reshape(-1) for name in element.types}
        element.sizes = {name: records[f"{name} size"] for name in element.size_types}
        return
    file.seek(start)
    joined: dict[str, list[float]] = {name: [] for name in element.types}
    sizes: dict[str, list[int]] = {name: [] for name in element.size_types}
    rows = _rows(file, element, order)
    for _ in range(element.count):
        for name, values in next(rows).items():
            joined[name] += values
            if name in sizes:
                sizes[name].append(len(values))
    element.values = {name: np.array(values) for name, values in joined.items()}
    element.sizes = {name: np.array(values) for name, values in sizes.items()}


def _uniform_rows(file: BinaryIO, element: Element, order: str, first: dict[str, tuple]) -> np.ndarray | None:
    layout: list[tuple] = []
    for name, kind in element.types.items():
        # Text keeps all its digits, whatever width the header claims: map coordinates need them.
        stored = order + kind if order else "d" if kind in "fd" else kind
        if name in element.size_types:
            layout += [
                (f"{name} size", order + element.size_types[name]),
                (name, stored, (len(first[name]),)),
            ]
        else:
            layout.append((name, stored))
    if order:
        records = np.fromfile(file, dtype=layout, count=element.count)
    else:
        try:
            records = np.loadtxt(islice(filter(bytes.strip, file), element.count), dtype=layout, ndmin=1)
        except ValueError:
            return None
    if len(records) < element.count and not element.size_types:
        raise EOFError
    uniform = all((records[f"{name} size"] == len(first[name])).all() for name in element.size_types)
    return records if uniform and len(records) == element.count else None


def _rows(file: BinaryIO, element: Element, order: str) -> Iterator[dict[str, tuple]]:
    """Yield rows for as long as asked; running out of data is an error."""
    words: Iterator[bytes] = iter(())

    def take(kind: str, count: int) -> tuple:
        if order:
            layout = f"{order}{count}{kind}"
            return struct.unpack(layout, file.read(struct.calcsize(layout)))
        values = tuple(map(float, islice(words, count)))
        if len(values) < count:
            raise EOFError
        return values

    while True:
        if not order:
            words = iter(next(filter(bytes.strip, file), b"").split())
        yield {
            name: take(kind, int(take(element.size_types[name], 1)[0]) if name in element.size_types else 1)
            for name, kind in element.types.items()
        }
