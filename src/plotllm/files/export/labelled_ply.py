"""Parts as a labelled binary PLY, whose points or faces keep the input's order."""

import json
import re
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from plotllm.files.colour import to_bytes
from plotllm.files.cutting import Cut, parts_among
from plotllm.files.pieces import concatenate, spans
from plotllm.files.sampling import face_colours
from plotllm.files.shape import Shape

_TYPES = {"float64": "double", "float32": "float", "uint8": "uchar", "int32": "int", "bool": "uchar"}
_BLOCK = 2**15  # rows that are written at a time


class Lookup(NamedTuple):
    """A column for each part, kept as a small table until it is written."""

    values: np.ndarray  # (kinds, parts)
    kinds: np.ndarray  # of each row


Table = dict[str, np.ndarray]
Lookups = dict[str, Lookup]


def write_ply(path: Path, cut: Cut, rest: bool) -> None:
    """Write every row with its label or, without `rest`, only the rows of the parts."""
    labels, is_mesh = _labels(cut), cut.shape.kind == "mesh"
    vertices, faces, (vertex_rows, face_rows) = _tables(cut.shape, (labels >= 0) | rest)
    overlap = (cut.members[np.bincount(cut.given, minlength=len(cut.members)) > 0].sum(axis=1) > 1).any()

    def marks(rows: np.ndarray) -> Lookups:
        return {"in_part": Lookup(cut.members, cut.given[rows])} if overlap else {}

    elements = [("vertex", vertices | {"label": labels[vertex_rows]}, marks(vertex_rows))]
    if is_mesh:
        coverage = Lookup(cut.coverage.shares.astype(np.float32), cut.coverage.kinds[face_rows])
        elements.append(
            ("face", faces | {"label": labels[face_rows]}, marks(face_rows) | {"coverage": coverage})
        )

    # Names are JSON strings in ASCII, so no name can end its line, or be taken for a keyword by a reader.
    header = ["ply", "format binary_little_endian 1.0", "comment label -1 is no part"]
    for number, part in enumerate(cut.headings):
        name = json.dumps(part.name).replace("end_header", "end\\u005fheader")
        name = re.sub("(?i)(?<=texture)f", lambda letter: f"\\u{ord(letter[0]):04x}", name)
        header.append(f"comment label {number} {name} slots {json.dumps(list(map(int, part.slots)))}")
    for name, table, lookups in elements:
        header += [f"element {name} {len(table['label'])}", *_properties(table, lookups)]
    with path.open("wb") as file:
        file.write("\n".join([*header, "end_header", ""]).encode())
        for _, table, lookups in elements:
            _write_rows(file, table, lookups)


def _labels(cut: Cut) -> np.ndarray:
    """A part that is the most of no face still labels the one that it has most of."""
    labels = cut.owner_of[cut.given]
    for part in np.flatnonzero(cut.found & ~parts_among(cut.members, cut.given)).tolist():
        is_spare = (labels < 0) | (np.bincount(labels + 1)[labels + 1] > 1)
        if (shares := cut.coverage.of(part) * is_spare).any():
            labels[shares.argmax()] = part
    return labels


def _tables(shape: Shape, keep: np.ndarray) -> tuple[Table, Table, tuple[np.ndarray, np.ndarray]]:
    """Return the vertex and face columns, and the anchors of their rows. A vertex has one of its faces'."""
    meshes = [piece for piece in shape.pieces if piece.faces is not None]
    by_face = any(piece.face_rgb is not None or any(piece.materials) for piece in meshes)
    by_vertex = any(piece.vertex_rgb is not None for piece in shape.pieces)
    vertices, owners, faces, start = [], [], [], 0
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
        vertices.append(table)
        owners.append(owner + span.start)
        if piece.faces is not None:
            faces.append((corners + start).astype(np.int32))
        start += len(used)
    vertex_table = {name: concatenate([table[name] for table in vertices]) for name in vertices[0]}
    rows = np.flatnonzero(keep[: shape.face_count])
    face_table = {"vertex_indices": concatenate(faces)} if meshes else {}
    if by_face and (rgb := face_colours(meshes)) is not None:
        face_table |= _channels(rgb[rows])
    return vertex_table, face_table, (concatenate(owners), rows)


def _channels(rgb: np.ndarray) -> Table:
    return dict(zip(("red", "green", "blue"), to_bytes(rgb).T, strict=True))


def _properties(table: Table, lookups: Lookups) -> list[str]:
    lines = [
        f"property {'list uchar ' if values.ndim == 2 else ''}{_TYPES[values.dtype.name]} {name}"
        for name, values in table.items()
    ]
    for name, (values, _) in lookups.items():
        lines += [f"property {_TYPES[values.dtype.name]} {name}_{part}" for part in range(values.shape[1])]
    return lines


def _write_rows(file: BinaryIO, table: Table, lookups: Lookups) -> None:
    for start in range(0, len(table["label"]), _BLOCK):
        block, columns = slice(start, start + _BLOCK), {}
        for name, values in table.items():
            if values.ndim == 2:
                columns["corners"] = np.full(len(values[block]), 3, dtype=np.uint8)
            columns[name] = values[block]
        columns |= {name: values.take(kinds[block], axis=0) for name, (values, kinds) in lookups.items()}
        layout = [
            (name, values.dtype.newbyteorder("<"), values.shape[1:]) for name, values in columns.items()
        ]
        records = np.empty(len(columns["label"]), dtype=layout)
        for name, values in columns.items():
            records[name] = values
        file.write(records.tobytes())
