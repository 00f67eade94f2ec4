"""What the browser draws: an object's surface, and a grid that gives the region at each spot on it.

Looking regions up per pixel shows their true borders, even across a face as large as a table top.
"""

import base64
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from plotllm import Object, Selection
from plotllm.files import point_shape, save_parts
from plotllm.files.shape import part_labels
from plotllm.geometry.cloud import z_up_rotation

MAX_DRAWN = 1_000_000  # faces or points; beyond that, a sample of points is drawn
_CELLS, _MAX_CELLS_ALONG = 1_500_000, 250
_MARGIN = 2  # cells labelled on each side of the surface
_NO_REGION = 255


class RegionGrid(BaseModel):
    """Lengths are in the file's units."""

    low: list[float]  # the centre of the first cell
    step: float
    size: list[int]  # cells along x, y and z
    slots: str  # base64 of one byte per cell, with x varying fastest
    radius: float  # of the object, about the grid's centre
    spacing: float  # between neighbouring points
    rotation: list[list[float]]  # to +Z up


def save_surface(whole: Object, path: Path) -> None:
    shape = whole.shape
    if len(shape.anchors) > MAX_DRAWN:
        rows, cloud = _drawn_rows(whole), shape.cloud
        shape = point_shape(cloud.xyz[rows], None if cloud.rgb is None else cloud.rgb[rows], name=shape.name)
    save_parts(shape, [], path, up=whole.up)


def region_grid(whole: Object, marked: Sequence[Selection]) -> RegionGrid:
    """Within the mask of `marked[i]`, a cell holds 254 - i in place of its slot."""
    rows = _drawn_rows(whole)
    marks = part_labels([each.as_part().cloud_mask[rows] for each in marked], len(rows))
    xyz = whole.shape.cloud.xyz[rows]
    labels = np.where(marks < 0, whole.cloud_labels[rows], _NO_REGION - 1 - marks)
    extent = np.ptp(xyz, axis=0)
    step = extent.max() * max(np.cbrt(np.prod(extent / extent.max()) / _CELLS), 1 / _MAX_CELLS_ALONG)
    low = xyz.min(axis=0) - _MARGIN * step
    points = (xyz - low) / step
    size = np.ceil(extent / step).astype(int) + 2 * _MARGIN + 1

    occupied = np.zeros(size, bool)
    occupied[tuple(points.round().astype(int).T)] = True
    near, tree = maximum_filter(occupied, 2 * _MARGIN + 1), KDTree(points, balanced_tree=False)
    slots = np.full(size, _NO_REGION, np.uint8)
    slots[near] = labels[tree.query(np.argwhere(near), eps=0.2)[1]]
    # Several neighbours, because scans repeat points and random samples clump.
    spacing = np.median(tree.query(points[:: len(points) // 1000 + 1], k=[7])[0])
    return RegionGrid(
        low=low.tolist(),
        step=step,
        size=size.tolist(),
        slots=base64.b64encode(slots.tobytes(order="F")).decode(),
        radius=np.linalg.norm(points - (size - 1) / 2, axis=1).max() * step,
        spacing=spacing * step,
        rotation=z_up_rotation(whole.up).tolist(),
    )


def _drawn_rows(whole: Object) -> np.ndarray:
    count = len(whole.shape.cloud.xyz)
    return np.random.default_rng(0).choice(count, min(count, MAX_DRAWN), replace=False)
