"""Splitting polygons into triangles, and meshes whose corners have values of their own."""

from dataclasses import replace

import numpy as np

from plotllm.files.materials import uv_from_bottom
from plotllm.files.pieces import Piece, check_corners
from plotllm.files.source import check_limits

_BLOCK = 2**13  # polygons looked at together, so that the work stays in cache
_ROUNDING = 1e-5  # the share of a polygon's area by which corners on one line may seem to fold back


def triangulate(
    vertices: np.ndarray,
    corners: np.ndarray,
    sizes: np.ndarray,
    starts: np.ndarray | None = None,
    *,
    in_order: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the triangles of polygons as places (F, 3) in `corners`, and each triangle's polygon (F,).

    `corners` holds vertex numbers, and the polygons lie end to end in it unless `starts` says where. One of
    n corners always gives n - 2 triangles. Unless they are `in_order`, their order is trimesh's, so that
    masks line up with its faces: triangles, the first halves of quads, their second halves, then the rest.
    """
    sizes = sizes.astype(np.int64)
    check_limits(faces=int(np.maximum(sizes - 2, 0).sum()))
    starts = (np.cumsum(sizes) - sizes if starts is None else starts)[:, None]
    triangles, quads, larger = (np.flatnonzero(kind) for kind in (sizes == 3, sizes == 4, sizes > 4))
    places = [
        starts[triangles] + [0, 1, 2],
        *_halves(vertices, corners, starts[quads]),
        _cut(vertices, corners, starts[larger], sizes[larger]),
    ]
    polygon = np.concatenate([triangles, quads, quads, np.repeat(larger, sizes[larger] - 2)])
    order = np.argsort(polygon, kind="stable") if in_order else slice(None)
    return np.concatenate(places)[order], polygon[order]


def _normals(vertices: np.ndarray, corners: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return each triangle's normal, twice as long as its area."""
    normals = np.empty((len(places), 3))
    for start in range(0, len(places), _BLOCK):
        faces = corners[places[start : start + _BLOCK]].astype(np.int64, copy=False)
        check_corners(faces, len(vertices))
        a, b, c = vertices.take(faces.T, axis=0)
        normals[start : start + _BLOCK] = np.cross(b - a, c - a)
    return normals


def _fold_back(normals: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Tell which triangles face against their polygon: they lie outside it."""
    return _dot(normals, whole) < -_ROUNDING * _dot(whole, whole)


def _halves(vertices: np.ndarray, corners: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
    """Split quads along their first diagonal, or along the other where the first lies outside."""
    halves = [np.hstack([starts + step for step in half]) for half in ((0, 1, 2), (2, 3, 0))]
    bent = _bent(vertices, corners, starts)
    first, second = (_normals(vertices, corners, half[bent]) for half in halves)
    whole = first + second
    concave = bent[_fold_back(first, whole) | _fold_back(second, whole)]
    for half, other in zip(halves, ([1, 2, 3], [3, 0, 1]), strict=True):
        half[concave] = starts[concave] + other
    return halves


def _bent(vertices: np.ndarray, corners: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the few quads whose halves face apart, which is quicker to tell than how they fold."""
    is_bent = np.empty(len(starts), dtype=bool)
    for start in range(0, len(starts), _BLOCK):
        block = slice(start, start + _BLOCK)
        quads = corners[starts[block].T + np.arange(4)[:, None]].astype(np.int64, copy=False)
        check_corners(quads, len(vertices))
        points = np.ascontiguousarray(vertices.take(quads, axis=0).swapaxes(1, 2))
        before, diagonal, after = (points[1:] - points[0]).swapaxes(1, 2)
        # The product of the two normals, by Lagrange's identity.
        is_bent[block] = _dot(before, diagonal) * _dot(diagonal, after) < _dot(before, after) * _dot(
            diagonal, diagonal
        )
    return np.flatnonzero(is_bent)


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", left, right)


def _cut(vertices: np.ndarray, corners: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Make a fan of each polygon, unless that would cover more than the polygon does."""
    firsts = np.cumsum(sizes - 2) - (sizes - 2)
    polygon = np.repeat(np.arange(len(sizes)), sizes - 2)
    turn = np.arange(len(polygon)) - firsts[polygon]
    places = starts[polygon] + np.column_stack([0 * turn, turn + 1, turn + 2])
    if not len(places):
        return places
    normals = _normals(vertices, corners, places)
    wholes = np.add.reduceat(normals, firsts)
    for number in np.unique(polygon[_fold_back(normals, wholes[polygon])]):
        start, size = starts[number, 0], sizes[number]
        outline = vertices[corners[start : start + size].astype(np.int64)]
        ears = clip_ears(outline, [size], wholes[number])[: size - 2]
        rows = places[firsts[number] :][: size - 2]
        rows[:] = start  # corners on one line give fewer ears, and leave triangles without area
        rows[: len(ears)] += ears
    return places


def clip_ears(points: np.ndarray, ends: list[int], normal: np.ndarray | None = None) -> np.ndarray:
    """Return the triangles (F, 3) of an outline and the holes that follow it, given where each `ends`."""
    import mapbox_earcut

    points = np.asarray(points, dtype=np.float64) - points[0]
    if normal is None:
        normal = np.cross(points[: ends[0] - 1], points[1 : ends[0]]).sum(axis=0)
    flat = np.ascontiguousarray(np.delete(points, np.abs(normal).argmax(), axis=1))
    ears = mapbox_earcut.triangulate_float64(flat, np.array(ends, np.uint32)).reshape(-1, 3).astype(np.int64)
    a, b, c = points[ears.T]
    return ears if np.cross(b - a, c - a).sum(axis=0) @ normal >= 0 else ears[:, ::-1]


def by_corner(
    mesh: Piece,
    uv: np.ndarray | None = None,
    normals: np.ndarray | None = None,
    rgb: np.ndarray | None = None,
) -> Piece:
    """Give each corner a vertex of its own, with these values (3F, ...). `uv` starts at the bottom left."""
    assert mesh.faces is not None
    attributes = uv_from_bottom(uv) | ({} if normals is None else {"NORMAL": normals[:, :3]})
    return replace(
        mesh,
        vertices=mesh.vertices.take(mesh.faces.ravel(), axis=0),
        faces=np.arange(mesh.faces.size).reshape(-1, 3),
        vertex_rgb=rgb,
        attributes={name: values.astype(np.float32) for name, values in attributes.items()},
    )
