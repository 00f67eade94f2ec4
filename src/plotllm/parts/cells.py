"""An object as a few hundred cells, each with what its shape and the image models say about it.

Cells keep within shells, creases and colours where they can, so a part's border seldom cuts through one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.spatial.distance import cdist

from plotllm.files import Shape
from plotllm.geometry.jit import inlined, kernel
from plotllm.geometry.patches import Patches
from plotllm.geometry.search import PointIndex
from plotllm.parts.shells import Shells, numbered

CELLS = 384
BLENDED = 3  # cells behind each point's score
AREA_SAMPLES = 24_000
# What it costs to cross each border, as a squared distance on an object of radius one.
BORDERS = {"shell": 0.004, "copies": 0.03, "material": 0.015, "lump": 0.003, "facet": 0.0005}
_COSTS = tuple(map(np.float32, BORDERS.values()))
COLOUR_COST = np.float32(0.12)
COLOUR_CAP = np.float32(0.2)  # the squared difference past which colours are just different
SAME_COLOUR = 0.01
JUMP = 4.0  # a path through the air counts as this many times its length
Values = tuple[Any, Any, Any, Any, Any, Any]
Groups = tuple[Any, Any, Any, Any, Any]


class Marks(NamedTuple):
    """What tells apart spots that lie close together."""

    xyz: np.ndarray  # float32 (N, 3), in the model's frame
    rgb: np.ndarray  # float32 (N, 3)
    groups: np.ndarray  # int32 (N, 5), in the order of BORDERS; all zero on a cloud

    @classmethod
    def of(cls, shape: Shape, shells: Shells | None, patches: Patches) -> "Marks":
        return cls(patches.xyz, patches.rgb, groups_at(shells, shape.cloud_rows()[patches.source_rows]))

    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        return np.hstack([self.xyz, self.rgb], dtype=np.float32).T.copy(), self.groups.T.copy()

    def nearest(self, others: "Marks", rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Choose the nearest of some `rows` (N, ·) of others. The squared distances include any borders."""
        places, apart = _lowest(_apart_from(*self.columns(), *others.columns(), rows).T.copy(), count)
        return np.take_along_axis(rows, places, axis=1), apart


def groups_at(shells: Shells | None, anchors: np.ndarray) -> np.ndarray:
    """Return the groups (·, 5) of some anchors. Loose points beside a mesh form a group of their own."""
    if shells is None:
        return np.zeros((len(anchors), len(BORDERS)), np.int32)
    faces = anchors.clip(max=len(shells.shell) - 1)
    groups = np.column_stack([getattr(shells, name)[faces] + 1 for name in BORDERS])
    return (groups * (anchors == faces)[:, None]).astype(np.int32)


def point_areas(shape: Shape, patches: Patches) -> np.ndarray:
    """Return the share of the surface that each point stands for. Evenly spaced, they favour thin parts."""
    rows = patches.candidate_rows[:: max(len(patches.candidate_rows) // AREA_SAMPLES, 1)]
    nearest = PointIndex(patches.xyz).nearest(patches.frame.apply(shape.cloud.xyz[rows]), 1)[0][:, 0]
    counts = np.bincount(nearest, minlength=len(patches.xyz)) + 0.3
    return (counts / counts.sum()).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Cells:
    of_point: np.ndarray  # (N,)
    members: csr_array  # (C, N) averages over each cell's points
    blend: csr_array  # (N, C) carries the cells' scores back to the points
    marks: Marks  # of each cell
    areas: np.ndarray  # (C,)
    normals: np.ndarray  # (C, 3)
    paths: np.ndarray  # (C, C) distances along the surface
    measures: np.ndarray  # float32 (C, MEASURES)

    @classmethod
    def of(
        cls, points: Marks, areas: np.ndarray, normals: np.ndarray, seen: np.ndarray, most: int = CELLS
    ) -> "Cells":
        """`seen` (V, N) says how well each view shows each point."""
        seeds, all_apart = _spread_seeds(*points.columns(), min(most, len(areas)))
        rows, apart = _lowest(all_apart, BLENDED)
        rows[seeds, 0] = np.arange(len(seeds))
        own, count, size = rows[:, 0], len(seeds), len(areas)
        cell_areas = np.bincount(own, areas).astype(np.float32)
        members = csr_array((areas / cell_areas[own], (own, np.arange(size))), (count, size))
        nearness = (apart + np.float32(3e-4)) ** -2
        nearness /= nearness.sum(axis=1, keepdims=True)
        blend = csr_array(
            (nearness.ravel(), (np.arange(size).repeat(rows.shape[1]), rows.ravel())), (size, count)
        )

        marks = Marks(members @ points.xyz, members @ points.rgb, points.groups[seeds])
        paths = _paths(points.xyz, own, marks.xyz)
        outer = (points.xyz[:, :, None] * points.xyz[:, None]).reshape(-1, 9)
        moments = np.column_stack([marks.xyz, members @ outer])
        tilt = members @ np.abs(normals[:, 2:])
        agreement = members @ np.abs(np.einsum("ij,ij->i", normals, normals[seeds][own]))
        shown = members @ np.column_stack([seen.mean(axis=0), seen.any(axis=0)])
        columns = [tilt, agreement, shown, *_places(marks, cell_areas, paths)]
        columns += _surroundings(marks, cell_areas, moments)
        measures = np.nan_to_num(np.column_stack(columns)).astype(np.float32)
        return cls(own, members, blend, marks, cell_areas, normals[seeds], paths, measures)


def _places(cells: Marks, areas: np.ndarray, paths: np.ndarray) -> list[np.ndarray]:
    """Where each cell lies in the object. None of this changes if the object turns about its up axis."""
    centred = cells.xyz - areas @ cells.xyz
    variances, axes = np.linalg.eigh(centred.T @ (centred * areas[:, None]))
    along = centred @ axes
    along *= np.where(areas @ along**3 < 0, -1, 1)  # towards the lighter end
    reach = np.abs(along).max(axis=0) + 1e-3
    heights, remoteness = cells.xyz[:, 2], paths @ areas
    whole = [*np.sqrt(variances.clip(0)) * 3, abs(axes[2, 2]), abs(axes[2, 0]), np.ptp(heights) / 2]
    whole += [cells.rgb.any(), cells.groups.any(), np.ptp(cells.groups[:, 0]) > 0]
    return [
        centred[:, 2],
        (heights - heights.min()) / (np.ptp(heights) + 1e-3) * 2 - 1,
        np.linalg.norm(centred[:, :2], axis=1),
        np.linalg.norm(centred, axis=1),
        np.abs(along) / reach,
        along[:, 2] / reach[2],
        (remoteness - areas @ remoteness) / (remoteness.std() + 1e-3) / 2,
        cells.rgb,
        np.ptp(cells.rgb, axis=1),
        np.linalg.norm(cells.rgb - areas @ cells.rgb, axis=1) * 2,
        np.log(areas * len(areas)) / 2,
        np.tile(whole, (len(areas), 1)),
    ]


def _surroundings(cells: Marks, areas: np.ndarray, moments: np.ndarray) -> list[np.ndarray]:
    """The size, form and place of several sets around each cell: balls, its shell, its lump, its colour."""
    apart, hues = (cdist(each, each, "sqeuclidean").astype(np.float32) for each in (cells.xyz, cells.rgb))
    shell, copies, material, lump, _ = (each[:, None] == each for each in cells.groups.T)
    coloured = hues < SAME_COLOUR
    columns = []
    for within in (np.exp(-apart / 0.01), np.exp(-apart / 0.08), shell, lump & coloured, coloured & material):
        weights = within * areas
        share = weights.sum(axis=1)
        means = weights @ moments / share[:, None]
        centre = means[:, :3]
        spread = means[:, 3:].reshape(-1, 3, 3) - centre[:, :, None] * centre[:, None]
        lengths = np.sqrt(np.linalg.eigvalsh(spread).clip(1e-6))
        upright = np.sqrt(spread[:, 2, 2].clip(0)) / lengths[:, 2]
        columns += [np.log(share) / 3 + 1, lengths[:, :2] / lengths[:, 2:], 3 * lengths[:, 2], upright]
        columns += [centre[:, 2], np.linalg.norm(centre[:, :2], axis=1)]
    shells = numbered(cells.groups[:, 0])
    return [*columns, np.log(copies @ (1 / np.bincount(shells)[shells])) / 2, copies @ areas]


def _paths(xyz: np.ndarray, own: np.ndarray, centres: np.ndarray) -> np.ndarray:
    near = own[PointIndex(xyz).nearest(xyz, 6)[0]]
    edges = np.ones(near.size, bool), (own.repeat(near.shape[1]), near.ravel())
    touching = coo_array(edges, (len(centres),) * 2).toarray()
    apart = cdist(centres, centres)
    return _shortest(np.where(touching | touching.T, apart, JUMP * apart).astype(np.float32))


@kernel
def _shortest(lengths: np.ndarray) -> np.ndarray:
    """Floyd and Warshall's. Lengths that are not negative compare as their bits do, which suits SIMD."""
    count, bits = len(lengths), lengths.view(np.int32)
    for via in range(count):
        onward = lengths[via].copy()
        for start in range(count):
            first = lengths[start, via]
            for end in range(count):
                bits[start, end] = min(bits[start, end], np.float32(first + onward[end]).view(np.int32))
    return lengths


@inlined
def _apart(values: np.ndarray, groups: np.ndarray, i: int, value: Values, group: Groups) -> np.float32:
    """The squared distance from column `i` to one spot, plus the cost of the borders between them."""
    dx, dy, dz = values[0, i] - value[0], values[1, i] - value[1], values[2, i] - value[2]
    red, green, blue = values[3, i] - value[3], values[4, i] - value[4], values[5, i] - value[5]
    hue = red * red + green * green + blue * blue
    distance = dx * dx + dy * dy + dz * dz + COLOUR_COST * (hue if hue < COLOUR_CAP else COLOUR_CAP)
    for level in range(len(_COSTS)):
        distance += _COSTS[level] if groups[level, i] != group[level] else np.float32(0)
    return distance


@inlined
def _spot(values: np.ndarray, groups: np.ndarray, i: int) -> tuple[Values, Groups]:
    value = values[0, i], values[1, i], values[2, i], values[3, i], values[4, i], values[5, i]
    return value, (groups[0, i], groups[1, i], groups[2, i], groups[3, i], groups[4, i])


@kernel
def _spread_seeds(values: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return seeds, each the farthest from those before it, and their distances (count, N) to every point."""
    size = values.shape[1]
    seeds, apart = np.zeros(count, np.int64), np.empty((count, size), np.float32)
    gaps, bits = np.full(size, np.inf, np.float32).view(np.int32), apart.view(np.int32)
    for number in range(count):
        seeds[number] = gaps.argmax()
        value, group = _spot(values, groups, seeds[number])
        for i in range(size):
            apart[number, i] = _apart(values, groups, i, value, group)
        for i in range(size):
            gaps[i] = min(gaps[i], bits[number, i])
        gaps[seeds[number]] = -1
    return seeds, apart


@kernel
def _lowest(apart: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows (N, count) of each column's lowest values, and those values."""
    rows, lowest = (
        np.zeros((apart.shape[1], count), np.int64),
        np.full((apart.shape[1], count), np.inf, np.float32),
    )
    for row in range(len(apart)):
        for i in range(apart.shape[1]):
            place = count - 1
            while place >= 0 and apart[row, i] < lowest[i, place]:
                if place < count - 1:
                    rows[i, place + 1], lowest[i, place + 1] = rows[i, place], lowest[i, place]
                rows[i, place], lowest[i, place] = row, apart[row, i]
                place -= 1
    return rows, lowest


@kernel
def _apart_from(
    values: np.ndarray,
    groups: np.ndarray,
    other_values: np.ndarray,
    other_groups: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    apart = np.empty(rows.shape, np.float32)
    for i in range(len(rows)):
        value, group = _spot(values, groups, i)
        for j in range(rows.shape[1]):
            apart[i, j] = _apart(other_values, other_groups, rows[i, j], value, group)
    return apart
