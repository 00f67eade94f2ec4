"""PLY points, meshes and Gaussian splats."""

from dataclasses import replace

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats.columns import named_colour, named_points
from plotllm.files.formats.counts import check_last_face, check_last_number
from plotllm.files.formats.ply_elements import Element, read_elements
from plotllm.files.formats.polygons import by_corner, triangulate
from plotllm.files.formats.splats import unpack_chunks
from plotllm.files.materials import Material, texture_file
from plotllm.files.pieces import Piece, check_corners
from plotllm.files.source import Source

_UV_NAMES = (("texture_u", "texture_v"), ("u", "v"), ("s", "t"))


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
            check_last_number(source.path)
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
