"""PLY points, meshes and Gaussian splats."""

from dataclasses import replace

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats.columns import named_colour, named_points
from plotllm.files.formats.ply_elements import Element, read_elements
from plotllm.files.formats.polygons import triangulate
from plotllm.files.materials import Material, texture_file, uv_from_bottom
from plotllm.files.pieces import Piece, check_corners
from plotllm.files.source import Source

_UV_NAMES = (("texture_u", "texture_v"), ("u", "v"), ("s", "t"))


def read(source: Source) -> list[Piece]:
    elements, comments = read_elements(source.path)
    vertex, face = (elements.get(name, Element(0)) for name in ("vertex", "face"))
    if not vertex.count:
        return []
    if "packed_position" in vertex.types:
        raise ShapeError("holds compressed Gaussian splats; export them as an uncompressed PLY")
    points = named_points(vertex.values)
    if not face.count:
        return [points]

    corner_list = next((name for name in face.sizes if name.startswith("vertex_ind")), None)
    if corner_list is None:
        raise ShapeError("has faces without a vertex_indices list")
    places, polygon = triangulate(face.sizes[corner_list])
    rgb = named_colour(face.values)
    faces = face.values[corner_list][places].astype(np.int64)
    check_corners(faces, len(points))
    mesh = replace(points, faces=faces, face_rgb=None if rgb is None else rgb[polygon])

    names = [comment[11:].strip() for comment in comments if comment.lower().startswith("texturefile")]
    materials = [Material.plain(name, None, texture_file(source, name)) for name in names]
    uv = _texture_coordinates(vertex, face, faces, places)
    if uv is None or not any(materials):
        return [mesh]
    numbers = face.values.get("texnumber", np.zeros(face.count))[polygon].astype(np.int64)
    # Each corner has its own coordinates, so it becomes a vertex. The texture replaces other colours.
    return [
        Piece(
            points.positions(faces.ravel()),
            np.arange(faces.size).reshape(-1, 3),
            attributes=uv_from_bottom(uv.reshape(-1, 2)),
            materials=[*materials, None],
            face_material=np.where((numbers >= 0) & (numbers < len(materials)), numbers, len(materials)),
        )
    ]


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
