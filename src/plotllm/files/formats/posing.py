"""Placing things: transforms from their usual descriptions, and skins bound to their joints."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from plotllm.files.pieces import Node, Piece

Influences = tuple[np.ndarray, np.ndarray, np.ndarray]  # a vertex, a joint and a weight each

_EYE = np.eye(3)
_CROSS = np.cross(_EYE[:, None], -_EYE).reshape(3, 9)  # takes a vector to its cross-product matrix


def transform(
    translation: ArrayLike = (0, 0, 0), rotation: ArrayLike | None = None, scale: ArrayLike = (1, 1, 1)
) -> np.ndarray:
    """Return the matrix (..., 4, 4) that scales, then applies a rotation (..., 3, 3), then moves."""
    linear = (_EYE if rotation is None else np.asarray(rotation)) * np.asarray(scale)[..., None, :]
    matrix = np.zeros((*(linear.shape[:-2] or np.shape(translation)[:-1]), 4, 4))
    matrix[..., :3, :3], matrix[..., :3, 3], matrix[..., 3, 3] = linear, translation, 1
    return matrix


def quaternion_rotation(xyzw: ArrayLike) -> np.ndarray:
    xyzw = np.asarray(xyzw, dtype=np.float64)
    unit = xyzw / np.sqrt(np.square(xyzw).sum(axis=-1, keepdims=True)).clip(1e-300)
    cross = (unit[..., :3] @ _CROSS).reshape(*unit.shape[:-1], 3, 3)
    return _EYE + 2 * unit[..., 3, None, None] * cross + 2 * cross @ cross


def axis_rotation(axis: np.ndarray, radians: np.ndarray) -> np.ndarray:
    """Return the rotations about axes (..., 3) by angles (..., 1)."""
    unit = axis / np.sqrt(np.square(axis).sum(axis=-1, keepdims=True)).clip(1e-300)
    return quaternion_rotation(np.concatenate([unit * np.sin(radians / 2), np.cos(radians / 2)], axis=-1))


def euler_rotation(radians: Sequence[float] | np.ndarray, order: str = "xyz") -> np.ndarray:
    """Return the rotation by the angles (..., 3) about the fixed x, y and z axes, applied in `order`."""
    turns = axis_rotation(_EYE, np.asarray(radians)[..., None])
    first, second, third = (turns[..., "xyz".index(axis), :, :] for axis in order)
    return third @ (second @ first)


def skinned(
    mesh: Piece,
    influences: Influences,
    matrices: np.ndarray,
    bones: Sequence[Node],
    origins: np.ndarray | None = None,
) -> Piece:
    """Return the mesh as its joints hold it, with the bone that has most weight on each face.

    `matrices` (J, 4, 4) take the mesh into the file's coordinates. A vertex that no joint holds stays where
    the mesh's own transform puts it.
    Where the mesh's vertices are copies of those that `influences` counts, `origins` (V,) says of which.
    """
    from scipy.sparse import csr_array

    vertex, joint, weight = (each[influences[2] > 0] for each in influences)
    if not len(weight):
        return mesh
    totals = np.bincount(vertex, weight, len(mesh.vertices) if origins is None else origins.max() + 1)
    shares = csr_array((weight / totals[vertex], (vertex, joint)), shape=(len(totals), len(matrices)))
    if origins is not None:
        shares, totals = shares[origins], totals[origins]
    blended = (shares @ matrices[:, :3].reshape(-1, 12)).reshape(-1, 3, 4)
    blended[totals == 0] = (np.eye(4) if mesh.transform is None else mesh.transform)[:3]
    vertices = np.einsum("vij,vj->vi", blended[:, :, :3], mesh.vertices) + blended[:, :, 3]
    attributes = dict(mesh.attributes)
    if "NORMAL" in attributes:
        attributes["NORMAL"] = np.einsum("vij,vj->vi", blended[:, :, :3], attributes["NORMAL"])
    posed = replace(mesh, vertices=vertices, transform=None, attributes=attributes)

    first, *others = (shares[corner] for corner in posed.corners().T)
    by_face = sum(others, first).tocoo()
    strongest_last = np.argsort(by_face.data, kind="stable")
    face_bone = np.full(len(posed), -1)
    face_bone[by_face.row[strongest_last]] = by_face.col[strongest_last]
    return replace(posed, bones=bones, face_bone=face_bone)


def influence_list(joints: np.ndarray, weights: np.ndarray) -> Influences:
    """Return the influences of tables (V, K) that have K of them for each vertex."""
    return np.repeat(np.arange(len(joints)), joints.shape[1]), joints.ravel(), weights.ravel()
