"""The boxes, balls and rods that scenes and robots describe by their sizes. Each is centred, along z."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plotllm.files.pieces import Piece

_SECTIONS = 32


def box(extents: ArrayLike) -> Piece:
    return _piece(_creation().box(), extents)


def ellipsoid(radii: ArrayLike) -> Piece:
    return _piece(_creation().icosphere(3), radii)


def cylinder(radius: float, length: float) -> Piece:
    return _piece(_creation().cylinder(1, 1, _SECTIONS), [radius, radius, length])


def cone(radius: float, length: float) -> Piece:
    return _piece(_creation().cone(1, 1, _SECTIONS).apply_translation([0, 0, -0.5]), [radius, radius, length])


def capsule(radius: float, length: float) -> Piece:
    """`length` is that between the centres of the two ends."""
    angles = np.linspace(0, np.pi / 2, _SECTIONS // 4 + 1)
    top = np.column_stack([radius * np.cos(angles).round(12), length / 2 + radius * np.sin(angles)])
    whole = radius + length  # trimesh merges vertices by their distance, which suits a size near 1
    return _piece(
        _creation().revolve(np.vstack([top[::-1] * [1, -1], top]) / whole, sections=_SECTIONS), whole
    )


def _creation() -> Any:
    from trimesh import creation  # which takes longer to import than most files take to read

    return creation


def _piece(mesh: Any, scale: ArrayLike) -> Piece:
    return Piece(np.array(mesh.vertices) * np.asarray(scale), np.array(mesh.faces))
