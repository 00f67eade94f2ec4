"""Wavefront OBJ, read with NumPy.

trimesh misplaces relative indices, skips indented or tabbed lines, and reads one material file only.
"""

from dataclasses import replace

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.colour import unit_colour
from plotllm.files.formats.mtl import read_materials
from plotllm.files.formats.plain_text import statements
from plotllm.files.formats.polygons import triangulate
from plotllm.files.materials import Material, uv_from_bottom
from plotllm.files.pieces import Node, Piece, check_corners
from plotllm.files.source import Source, check_limits, legible

_BLOCK = 2**14
_TABLES = ("v", "vt", "vn")  # what the three numbers of a corner refer to


class _Lines:
    def __init__(self, lines: list[str]) -> None:
        self.lines = np.array(lines, dtype=object)
        self.starts = np.array(lines, dtype="U7")
        self._initials = self.starts.view(np.uint32)[::7].copy()

    def rows(self, keyword: str) -> np.ndarray:
        rows = np.flatnonzero(self._initials == ord(keyword[0]))
        return rows[np.strings.startswith(self.starts[rows], f"{keyword} ")]

    def arguments(self, keyword: str) -> list[str]:
        return [line[len(keyword) :].strip() for line in self.lines[self.rows(keyword)]]

    def table(self, keyword: str, *widths: int) -> np.ndarray:
        """Return the keyword's numbers, with the first of `widths` that every line has."""
        lines = self.lines[self.rows(keyword)].tolist()
        if not lines:
            return np.zeros((0, widths[-1]))
        if "," in "".join(lines[:100]):  # the decimal mark of the exporter's system
            lines = [line.replace(",", ".") for line in lines]
        for width in widths:
            try:
                return np.loadtxt(lines, usecols=range(1, width + 1), ndmin=2).reshape(-1, width)
            except ValueError:
                continue
        raise ShapeError(f"is truncated or damaged: a '{keyword}' line does not hold {widths[-1]} numbers")


def read(source: Source) -> list[Piece]:
    lines = _Lines(statements(source.path))
    face_rows = lines.rows("f")
    check_limits(faces=len(face_rows))
    table = lines.table("v", 6, 3)
    if not len(table):
        raise ShapeError("has no vertices: it is empty or not an OBJ file")
    points = Piece(np.ascontiguousarray(table[:, :3]), vertex_rgb=unit_colour(table[:, 3:]))
    if not len(face_rows):
        if len(lines.rows("vt")) or (len(lines.rows("mtllib")) and lines.lines[-1]):
            raise ShapeError("is truncated: it ends before its faces")
        return [points]
    return _meshes(source, lines, points, face_rows)


def _meshes(source: Source, lines: _Lines, points: Piece, face_rows: np.ndarray) -> list[Piece]:
    """Return a mesh for each material."""
    sizes, corners = _corners(lines, face_rows)
    if sizes[-1] < 3 and face_rows[-1] == len(lines.lines) - 1:  # loose edges are whole lines
        raise ShapeError("is truncated: its last face is incomplete")
    uv = lines.table("vt", 2, 1)
    attributes = [uv_from_bottom(np.pad(uv, ((0, 0), (0, 1)))), {"NORMAL": lines.table("vn", 3)}]
    names = ["", *lines.arguments("usemtl")]
    numbers = {name: number for number, name in enumerate(names)}
    material = np.array([numbers[name] for name in names])[np.searchsorted(lines.rows("usemtl"), face_rows)]
    library = read_materials(source, lines.arguments("mtllib"), [names[each] for each in np.unique(material)])
    groups, nodes, group = _named_groups(lines, face_rows)

    pieces, starts = [], np.cumsum(sizes) - sizes
    widths = np.add.reduceat((corners >= 0).ravel(), 3 * starts, dtype=np.int32)  # numbers on each line
    for polygons in _by_material(material):
        differ = bool(np.ptp(widths[polygons]))  # where an OBJ's lines do, trimesh keeps a polygon in one run
        places, polygon = triangulate(
            points.vertices, corners[:, 0], sizes[polygons], starts[polygons], in_order=differ
        )
        name = names[material[polygons[0]]]
        if len(places):
            mesh = _painted(_mesh(points, attributes, corners[places.ravel()]), library.get(name))
            named = replace(mesh, material_name=name, nodes=nodes, groups=groups)
            pieces.append(replace(named, face_node=group[polygons][polygon]))
    return pieces


def _named_groups(
    lines: _Lines, face_rows: np.ndarray
) -> tuple[list[tuple[str, ...]], list[Node], np.ndarray]:
    """Return the names and the node that hold after each `o` or `g` line, and which each face follows.

    A `g` line that repeats a name goes on with that group, unless new vertices have come since: then it
    is another part of the same name.
    """
    rows = np.union1d(lines.rows("o"), lines.rows("g"))
    first_faces = np.append(face_rows, len(lines.lines))[np.searchsorted(face_rows, rows)]
    vertex_counts = np.searchsorted(lines.rows("v"), first_faces)
    groups: list[tuple[str, ...]] = [()]
    whole, whole_name = Node(), ""
    nodes = [whole]
    known: dict[tuple[Node, str, int], Node] = {}
    for line, vertices in zip(lines.lines[rows], vertex_counts, strict=True):
        name = line[2:]
        if line[0] == "o":
            whole, whole_name = Node().child(name.strip()), name
        key = (whole, name, vertices)
        nodes.append(known.setdefault(key, whole.child(name.strip())))
        groups.append((legible(name), legible(whole_name)))
    return groups, nodes, np.searchsorted(rows, face_rows)


def _corners(lines: _Lines, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each face's size, and every corner's vertex, texture and normal number (C, 3), or -1."""
    blocks = [
        _block(lines.lines[rows[start : start + _BLOCK]].tolist()) for start in range(0, len(rows), _BLOCK)
    ]
    sizes, corners = map(np.concatenate, zip(*blocks, strict=True))
    for column, keyword in zip(corners.T, _TABLES, strict=True):
        relative = np.flatnonzero(column < 0)
        if len(relative):  # these count back from their own line
            column[relative] += np.searchsorted(lines.rows(keyword), np.repeat(rows, sizes)[relative]) + 1
    return sizes, corners - 1


def _block(faces: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Read corners written "7", "7/8", "7//9" or "7/8/9" as three numbers, with 0 for those left out."""
    text = "\n".join([face[2:] for face in faces]).replace("//", "/0/")
    try:
        numbers = np.loadtxt(text.replace("/", " ").split("\n"), dtype=np.int32, ndmin=2)
        sizes = np.full(len(faces), len(faces[0].split()) - 1)
        numbers = numbers.reshape(sizes.sum(), -1)
        if text.count("/") == numbers.size - len(numbers):
            return sizes, np.pad(numbers, ((0, 0), (0, 3 - numbers.shape[1])))
    except ValueError:
        pass  # the faces differ in size or form
    words = [line.partition("#")[0].split() for line in text.split("\n")]
    padded = [word.rstrip("/") + "/0/0" for face in words for word in face]
    numbers = np.loadtxt(padded, dtype=np.int32, delimiter="/", usecols=(0, 1, 2), ndmin=2)
    return np.array([len(face) for face in words]), numbers


def _by_material(material: np.ndarray) -> list[np.ndarray]:
    """Return each material's polygons. Like trimesh, start with the material that appears last."""
    order = np.argsort(material, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(material[order])) + 1)
    return sorted(groups, key=lambda polygons: -polygons[0])


def _mesh(points: Piece, tables: list[dict[str, np.ndarray]], corners: np.ndarray) -> Piece:
    """Make a vertex for each distinct combination of position, texture coordinates and normal."""
    check_corners(corners[:, 0], len(points))
    faces = corners[:, 0].astype(np.int64) - corners[:, 0].min()
    if faces.max() < 16 * len(faces):  # a table beats sorting, unless these are few of many vertices
        faces = (np.cumsum(np.bincount(faces) > 0) - 1)[faces]
    else:
        faces = np.unique(faces, return_inverse=True)[1]
    for column in corners.T[1:]:
        if np.ptp(column) and not np.array_equal(column, corners[:, 0]):
            faces = np.unique(faces * (int(column.max()) + 2) + column, return_inverse=True)[1]
    distinct = np.empty((faces.max() + 1, 3), dtype=corners.dtype)
    distinct[faces] = corners
    vertex, *others = distinct.T
    attributes = {
        name: values[rows].astype(np.float32)
        for table, rows in zip(tables, others, strict=True)
        for name, values in table.items()
        # A corner without texture coordinates takes the last; without a normal, the mesh goes without any.
        if 0 <= rows.max() < len(values) and (name != "NORMAL" or rows.min() >= 0)
    }
    rgb = None if points.vertex_rgb is None else points.vertex_rgb[vertex]
    return Piece(points.vertices[vertex], faces.reshape(-1, 3), rgb, attributes=attributes)


def _painted(mesh: Piece, material: Material | None) -> Piece:
    """A texture wins over vertex colours, and those over a plain material: exporters write placeholders."""
    if mesh.vertex_rgb is None or (material and material.texture and "TEXCOORD_0" in mesh.attributes):
        return replace(mesh, vertex_rgb=None, materials=[material])
    return mesh
