"""PLY points, meshes and Gaussian splats, read with NumPy.

trimesh refuses binary files that mix triangles and quads, accepts truncated text, and keeps an array
per line of it, which ten million points do not survive.
"""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats.columns import named_colour, named_points
from plotllm.files.formats.plain_text import check_last_face, check_last_number, understated
from plotllm.files.formats.polygons import by_corner, triangulate
from plotllm.files.formats.splats import unpack_chunks
from plotllm.files.materials import Material, texture_file
from plotllm.files.pieces import Piece, check_corners
from plotllm.files.source import Source, check_limits

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_HEADER_BYTES = 2**20
_SMALLEST_ROW = 6  # bytes
_TYPES = {
    **{"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I"},
    **{"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"},
    **{"int64": "q", "uint64": "Q", "float": "f", "float32": "f", "double": "d", "float64": "d"},
}
_UV_NAMES = (("texture_u", "texture_v"), ("u", "v"), ("s", "t"))


@dataclass
class Element:
    count: int
    types: dict[str, str] = field(default_factory=dict)
    size_types: dict[str, str] = field(default_factory=dict)  # of the properties that are lists
    values: dict[str, np.ndarray] = field(default_factory=dict)  # a list property's rows are joined
    sizes: dict[str, np.ndarray] = field(default_factory=dict)


def read_elements(path: Path) -> tuple[dict[str, Element], list[str], bool]:
    """Return the file's elements, its comments, and whether it is text."""
    with path.open("rb") as file:
        head = file.read(_HEADER_BYTES)
        ends_in_cr = bool(re.match(rb"[^\r\n]*\r(?!\n)", head))  # as Rhino's lines do
        end = re.search(rb"[\r\n]\s*end_header[ \t]*" + (rb"\r" if ends_in_cr else rb"\r*\n"), head)
        order, elements, comments = _header(head[: end.end()] if end else head)
        if end is None:
            raise ShapeError("is truncated: its header does not end")
        file.seek(end.end())
        if ends_in_cr and not order:
            _read_all(io.BytesIO(file.read().replace(b"\r", b"\n")), elements, order)
        elif ends_in_cr and file.read(1) == b"\n" and _fits(file, elements, order):
            pass  # that was the rest of the line's end, and not the first byte of data
        else:
            file.seek(end.end())
            _read_all(file, elements, order)
    return elements, comments, not order


def _fits(file: BinaryIO, elements: dict[str, Element], order: str) -> bool:
    try:
        _read_all(file, elements, order)
    except ShapeError:
        return False
    return True


def _read_all(file: BinaryIO, elements: dict[str, Element], order: str) -> None:
    wanted = {name for name in ("vertex", "face") if name in elements}
    for name, element in elements.items():
        check_limits(**{"faces" if name == "face" else "points": element.count})
        try:
            if element.count and element.types:
                _read_body(file, element, order)
            elif element.count and name in wanted:
                raise EOFError
        except (EOFError, struct.error, ValueError) as error:
            if not wanted:  # a camera or edges, which are read only to find where the data ends
                return
            if isinstance(error, ValueError):
                raise
            raise ShapeError(f"is truncated: it lacks some of its {element.count:,} {name} rows") from None
        wanted.discard(name)
    rest = file.read(2**12)
    is_data = len(rest.strip(b"\0 \r\n\x1a")) >= _SMALLEST_ROW if order else re.match(rb"\s*[-+.]*\d", rest)
    if is_data:
        raise understated(" and ".join(f"{each.count:,} {name} rows" for name, each in elements.items()))


def _header(head: bytes) -> tuple[str, dict[str, Element], list[str]]:
    lines = (line.decode("utf-8-sig", errors="surrogateescape").strip() for line in head.splitlines())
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
    return order, elements, comments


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
    for name, kind in element.types.items():
        # The type tells the range of a colour. Exporters also write fractions where they state bytes.
        if (order or kind == "B") and np.array_equal(
            typed := element.values[name].astype(kind), joined[name], True
        ):
            element.values[name] = typed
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


def read(source: Source) -> list[Piece]:
    elements, comments, is_text = read_elements(source.path)
    vertex, face = (elements.get(name, Element(0)) for name in ("vertex", "face"))
    if not vertex.count:
        return []
    if "packed_position" in vertex.types:
        return [unpack_chunks(elements["chunk"].values, vertex.values)]
    points = named_points(vertex.values)
    if not face.count:
        if is_text:
            check_last_number(source)
        return [points]

    corner_list = next((name for name in face.sizes if name.startswith("vertex_ind")), None)
    if corner_list is None:
        raise ShapeError("has faces without a vertex_indices list")
    corners, sizes = face.values[corner_list], face.sizes[corner_list]
    if is_text:
        check_last_face(source.path, points.vertices, corners[len(corners) - int(sizes[-1]) :])
    places, polygon = triangulate(points.vertices, corners, sizes)
    rgb = named_colour(face.values)
    faces = corners[places].astype(np.int64)
    check_corners(faces, len(points))
    mesh = replace(points, faces=faces, opacity=None, face_rgb=None if rgb is None else rgb[polygon])

    names = [comment[11:].strip() for comment in comments if comment.lower().startswith("texturefile")]
    materials = [Material.plain(name, None, texture_file(source, name)) for name in names]
    uv = _texture_coordinates(vertex, face, faces, places)
    if uv is None or not any(materials):
        return [mesh]
    numbers = face.values.get("texnumber", np.zeros(face.count))[polygon].astype(np.int64)
    numbers = np.where((numbers >= 0) & (numbers < len(materials)), numbers, len(materials))
    # The texture replaces other colours.
    textured = Piece(points.vertices, faces, materials=[*materials, None], face_material=numbers)
    return [by_corner(textured, uv.reshape(-1, 2))]


def _texture_coordinates(
    vertex: Element, face: Element, faces: np.ndarray, places: np.ndarray
) -> np.ndarray | None:
    """Return (F, 3, 2), from the faces or else from the vertices."""
    if "texcoord" in face.sizes:
        return face.values["texcoord"].reshape(-1, 2)[places]
    for u, v in _UV_NAMES:
        if u in vertex.values and v in vertex.values:
            return np.column_stack([vertex.values[u], vertex.values[v]])[faces]
    return None
