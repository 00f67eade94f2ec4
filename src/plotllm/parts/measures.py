"""How large a part is, and where: its area, and an oriented box that stray points do not inflate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from plotllm.files import Shape
from plotllm.files.cutting import Cut
from plotllm.files.pieces import bounds, finite_rows
from plotllm.geometry.graph import components
from plotllm.geometry.search import PointIndex
from plotllm.geometry.surface import Surface

AREA_POINTS, AREA_QUERIES, AREA_NEIGHBOURS = 32_768, 1024, 16
GROUPED_POINTS, NEIGHBOURS = 2048, 8
GAP = 3.0  # points are apart at this many times the usual distance to their neighbours
CRUMB, MOST_STRAY = 0.1, 0.1  # of the largest group; of the part
TAIL = 0.005  # the share of a scan's points that noise may carry past each side of its box
TIDIER = 0.97  # a box must be this much smaller to be turned from the file's own axes
APART = 0.2  # of the instances' own size or spread, whichever is more: less than this is level
LEVELS = {
    "top": ("top", "middle", "bottom"),
    "front": ("front", "middle", "back"),
    "left": ("left", "middle", "right"),
}

_steps = np.arange(96) + 0.5
_DIRECTIONS = np.column_stack(
    [np.cos(2.4 * _steps), np.sin(2.4 * _steps), _steps / np.sqrt(96**2 - _steps**2)]
)


class Measures(NamedTuple):
    """In the file's units and axes. An empty part has no box."""

    area: float = 0.0
    share: float = 0.0  # of the object's surface
    centre: np.ndarray | None = None  # (3,)
    size: np.ndarray | None = None  # (3,), longest first
    axes: np.ndarray | None = None  # (3, 3): a unit row for each length

    def to_dict(self) -> dict[str, Any]:
        return {
            key: None if value is None else np.asarray(value).tolist()
            for key, value in self._asdict().items()
        }


@dataclass(frozen=True, eq=False)
class Ruler:
    """Measures the parts of one shape."""

    shape: Shape
    aside: np.ndarray | None  # bool: the anchors that are no part of the object

    def measure(self, cut: Cut, part: int) -> Measures:
        rows, shape = cut.rows(part), self.shape
        if not len(xyz := cut.corners(rows)):
            return Measures()
        if shape.kind == "points":
            area, sample = self._cloud_area(xyz), xyz
        else:
            area, sample = cut.area(rows), shape.cloud.xyz[np.flatnonzero(cut.members[:, part][cut.samples])]
        box = oriented_box(_without_strays(xyz, sample), is_noisy=shape.kind == "points")
        return Measures(area, min(area / max(self._whole_area, 1e-300), 1.0), *box)

    @cached_property
    def _whole_area(self) -> float:
        if self.shape.kind == "points":
            return self._cloud_area(self.shape.anchors[self._kept])
        areas = self.shape.welded.areas.copy()
        areas[self.shape.unseen_faces] = 0
        return float(areas.sum() if self.aside is None else areas[~self.aside[: len(areas)]].sum())

    @property
    def _kept(self) -> np.ndarray:
        finite = finite_rows(self.shape.anchors)
        return finite if self.aside is None else finite & ~self.aside

    @cached_property
    def _sparse_cloud(self) -> tuple[PointIndex, float]:
        """Some of the points, too far apart for noise to matter, and how many each stands for."""
        rows = np.flatnonzero(self._kept)
        some = self.shape.anchors[_some(rows, AREA_POINTS)] - self.shape.cloud.xyz[0]
        return PointIndex(some), len(rows) / len(some)

    def _cloud_area(self, xyz: np.ndarray) -> float:
        """Each point has its share of the disc that its neighbours fill."""
        index, thinning = self._sparse_cloud
        if not len(xyz):
            return 0.0
        around = index.xyz[
            index.nearest(_some(xyz, AREA_QUERIES) - self.shape.cloud.xyz[0], AREA_NEIGHBOURS)[0]
        ]
        around = (around - around.mean(axis=1, keepdims=True)).astype(np.float64)
        spreads = np.linalg.eigvalsh(around.swapaxes(1, 2) @ around / (AREA_NEIGHBOURS - 1)).clip(0)
        discs = 4 * np.pi * np.sqrt(spreads[:, 1] * spreads[:, 2])
        discs = discs.clip(max=4 * np.quantile(discs, 0.9))  # a stray point's would be vast
        return float(discs.mean() / AREA_NEIGHBOURS * len(xyz) / thinning)


def _some(rows: np.ndarray, count: int) -> np.ndarray:
    return (
        rows if len(rows) <= count else rows[np.random.default_rng(0).choice(len(rows), count, replace=False)]
    )


def _without_strays(xyz: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Drop the points that are far from the part's bulk, as an even `sample` of it shows that."""
    if len(sample) < 4 * NEIGHBOURS:
        return xyz
    origin = sample[0]
    index = PointIndex(_some(sample, GROUPED_POINTS) - origin)
    near, squares = index.nearest(index.xyz, NEIGHBOURS)
    reach = GAP**2 * np.median(squares[:, -1])
    starts, columns = np.nonzero(squares <= reach)
    groups = components(starts, near[starts, columns], len(near))
    sizes = np.bincount(groups)
    order = np.argsort(sizes, kind="stable")
    is_stray = np.zeros(len(sizes), bool)
    is_stray[order] = (sizes[order] < CRUMB * sizes.max()) & (
        np.cumsum(sizes[order]) <= MOST_STRAY * len(near)
    )
    if not reach:
        return xyz
    # Only what lies outside the bulk's box can matter, which spares a search for every point.
    bulk = index.xyz[~is_stray[groups]]
    axes = np.linalg.eigh(np.cov(bulk.T))[1]
    (low, high), along = bounds(bulk @ axes), (xyz - origin) @ axes
    outer = np.flatnonzero(((along < low) | (along > high)) @ np.ones(3, bool))
    kept = np.ones(len(xyz), bool)
    kept[outer] = PointIndex(bulk).nearest(xyz[outer] - origin, 1)[1][:, 0] <= reach
    return xyz[kept] if kept.any() else xyz


def oriented_box(xyz: np.ndarray, is_noisy: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the centre, lengths and axes of a small box round some points."""
    origin = xyz[0]
    xyz = xyz - origin
    some = _some(xyz, 4 * GROUPED_POINTS)
    principal = np.linalg.eigh(np.cov(some.T, bias=True))[1].T
    # The farthest points in many directions stand for the hull. Thin parts are made round first.
    rounded = some @ principal.T
    along = _DIRECTIONS @ (rounded / (np.ptp(rounded, axis=0) + 1e-300)).T
    hull = some[np.unique([along.argmin(axis=1), along.argmax(axis=1)])]
    margin = 0.01 * np.ptp(rounded, axis=0).max()  # so that a flat part has a volume to compare

    def volume(axes: np.ndarray) -> float:
        return float(np.prod(np.ptp(hull @ axes.T, axis=0) + margin))

    axes = min((_settled(hull, start, margin) for start in (np.eye(3), principal)), key=volume)
    if volume(axes) >= TIDIER * volume(np.eye(3)):
        axes = np.eye(3)
    along = xyz @ axes.T
    low, high = np.quantile(along, [TAIL, 1 - TAIL], axis=0, method="nearest") if is_noisy else bounds(along)
    centre, order = origin + (low + high) / 2 @ axes, np.argsort(low - high, kind="stable")
    axes = axes[order] * np.sign(axes[order, np.abs(axes[order]).argmax(axis=1)])[:, None]
    axes[2] = np.cross(axes[0], axes[1])
    return centre, (high - low)[order], axes + 0.0


def _settled(hull: np.ndarray, axes: np.ndarray, margin: float) -> np.ndarray:
    """Turn a box about each of its axes in turn to where it is smallest, in ever finer steps."""
    axes = axes.copy()
    for degrees in (45, 45, 4, 0.4):
        angles = np.radians(np.append(0, np.linspace(-degrees, degrees, 30)))
        cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
        for pair in ([0, 1], [1, 2], [2, 0]):
            first, second = axes[pair]
            turned = np.stack([cos * first + sin * second, cos * second - sin * first])
            axes[pair] = turned[:, (np.ptp(turned @ hull.T, axis=2) + margin).prod(axis=0).argmin()]
    return axes


def place_names(surface: Surface, pieces: np.ndarray) -> list[str]:
    """Say where each of a part's pieces is among the others, such as "front left"."""
    mask, count = pieces >= 0, pieces.max() + 1
    members, words = pieces[mask], [list[str]() for _ in range(count)]
    sizes = np.bincount(members).clip(1)
    along = surface.xyz[mask] @ np.array([surface.direction(place) for place in LEVELS]).T
    middles = np.array([np.bincount(members, each) / sizes for each in along.T])
    widths = np.sqrt(
        [np.mean(np.square(each - middle[members])) for each, middle in zip(along.T, middles, strict=True)]
    )
    for names, middle, width in zip(LEVELS.values(), middles, widths, strict=True):
        if np.ptp(middle) > max(width, APART * np.ptp(middles, axis=1).max()):
            thirds = ((middle.max() - middle) / np.ptp(middle) * 3).astype(int).clip(max=2)
            for said, third in zip(words, thirds, strict=True):
                said.append(names[third])
    return [" ".join(dict.fromkeys(said)) for said in words]
