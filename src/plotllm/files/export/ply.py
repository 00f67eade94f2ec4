"""Parts as a labelled binary PLY, whose points or faces keep the input's order."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from plotllm.files.colour import to_bytes
from plotllm.files.pieces import concatenate, spans
from plotllm.files.sampling import face_colours
from plotllm.files.shape import Part, Shape, part_labels

Table = dict[str, np.ndarray]

_TYPES = {"float64": "double", "uint8": "uchar", "int32": "int", "bool": "uchar"}


def write_ply(path: Path, shape: Shape, parts: Sequence[Part], rest: bool) -> None:
    """Write every row with its label or, without `rest`, only the rows of the parts."""
    labels = part_labels([part.mask for part in parts], len(shape.anchors))
    marks = {"label": labels}
    if sum(np.count_nonzero(part.mask) for part in parts) > np.count_nonzero(labels >= 0):
        marks |= {f"in_part_{number}": part.mask for number, part in enumerate(parts)}  # they overlap
    vertices, faces = _tables(shape, marks, (labels >= 0) | rest)

    # Names are JSON strings in ASCII, so no name can end its line, or be taken for a keyword by a reader.
    header = ["ply", "format binary_little_endian 1.0", "comment label -1 is no part"]
    for number, part in enumerate(parts):
        name = json.dumps(part.name).replace("end_header", "end\\u005fheader")
        name = re.sub("(?i)(?<=texture)f", lambda letter: f"\\u{ord(letter[0]):04x}", name)
        header.append(f"comment label {number} {name} slots {json.dumps(list(map(int, part.slots)))}")
    bodies = [_element("vertex", vertices, header)] + ([_element("face", faces, header)] if faces else [])
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header", ""]).encode())
        for body in bodies:
            body.tofile(file)


def _tables(shape: Shape, marks: Table, keep: np.ndarray) -> tuple[Table, Table]:
    """Return the vertex and face columns. A mesh's vertex takes the marks of one of its faces."""
    meshes = [piece for piece in shape.pieces if piece.faces is not None]
    by_face = any(piece.face_rgb is not None or any(piece.materials) for piece in meshes)
    by_vertex = any(piece.vertex_rgb is not None for piece in shape.pieces)
    vertices, faces, start = [], [], 0
    for piece, span in spans(shape.pieces):
        rows = np.flatnonzero(keep[span])
        used, corners = piece.subset(rows)
        owner = np.empty(len(used), dtype=np.int64)
        owner[corners] = rows[:, None]
        table = dict(zip("xyz", piece.positions(used).T, strict=True))
        if by_vertex:
            table |= _channels(
                np.ones((len(used), 3)) if piece.vertex_rgb is None else piece.vertex_rgb[used]
            )
        vertices.append(table | {name: values[span][owner] for name, values in marks.items()})
        if piece.faces is not None:
            faces.append((corners + start).astype(np.int32))
        start += len(used)
    vertex_table = {name: concatenate([table[name] for table in vertices]) for name in vertices[0]}
    if not meshes:
        return vertex_table, {}
    rows = np.flatnonzero(keep[: sum(map(len, meshes))])
    rgb = face_colours(meshes) if by_face else None
    face_table = {"vertex_indices": concatenate(faces)} | ({} if rgb is None else _channels(rgb[rows]))
    return vertex_table, face_table | {name: values[rows] for name, values in marks.items()}


def _channels(rgb: np.ndarray) -> Table:
    return dict(zip(("red", "green", "blue"), to_bytes(rgb).T, strict=True))


def _element(element: str, table: Table, header: list[str]) -> np.ndarray:
    """Describe the table in `header`, and return its rows as they are stored."""
    count = len(table["label"])
    header.append(f"element {element} {count}")
    columns: Table = {}
    for name, values in table.items():
        if values.ndim == 2:
            columns["corners"] = np.full(count, 3, dtype=np.uint8)
        columns[name] = values
        header.append(f"property {'list uchar ' * (values.ndim == 2)}{_TYPES[values.dtype.name]} {name}")
    layout = [(name, values.dtype.newbyteorder("<"), values.shape[1:]) for name, values in columns.items()]
    records = np.empty(count, dtype=layout)
    for name, values in columns.items():
        records[name] = values
    return records
