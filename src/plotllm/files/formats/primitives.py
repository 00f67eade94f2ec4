"""The boxes, balls and rods that scenes and robots describe by their sizes. Each is centred, along z."""

import numpy as np
from numpy.typing import ArrayLike
from trimesh import Trimesh, creation

from plotllm.files.pieces import Piece

_SECTIONS = 32


def box(extents: ArrayLike) -> Piece:
    return _piece(creation.box(), extents)


def ellipsoid(radii: ArrayLike) -> Piece:
    return _piece(creation.icosphere(3), radii)


def cylinder(radius: float, length: float) -> Piece:
    return _piece(creation.cylinder(1, 1, _SECTIONS), [radius, radius, length])


def cone(radius: float, length: float) -> Piece:
    return _piece(creation.cone(1, 1, _SECTIONS).apply_translation([0, 0, -0.5]), [radius, radius, length])


def capsule(radius: float, length: float) -> Piece:
    """`length` is that between the centres of the two ends."""
    angles = np.linspace(0, np.pi / 2, _SECTIONS // 4 + 1)
    top = np.column_stack([radius * np.cos(angles).round(12), length / 2 + radius * np.sin(angles)])
    whole = radius + length  # trimesh merges vertices by their distance, which suits a size near 1
    return _piece(creation.revolve(np.vstack([top[::-1] * [1, -1], top]) / whole, sections=_SECTIONS), whole)


def _piece(mesh: Trimesh, scale: ArrayLike) -> Piece:
    return Piece(np.array(mesh.vertices) * np.asarray(scale), np.array(mesh.faces))
