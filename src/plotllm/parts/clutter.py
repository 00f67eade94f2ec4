"""What a file holds besides its object: transparent splats, stray points, and a floor or table top."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from plotllm.files import MIN_POINTS, Shape
from plotllm.files.pieces import bounds
from plotllm.geometry.graph import components
from plotllm.geometry.jit import kernel
from plotllm.geometry.patches import lowest_distinct, position_hashes
from plotllm.geometry.search import PointIndex
from plotllm.parts.finder import Lifted
from plotllm.parts.shells import Shells

FAINTEST = 0.05  # the opacity under which a splat shows nothing
SAMPLE = 8192
# Lengths are shares of the object's size.
LINK = 0.04  # points this close are of one cluster
SUBSTANTIAL = 0.03  # a cluster with this share of the points is part of the object, wherever it is
FAR = 0.5  # a lesser one this far from all of those is not
SPECK, SPECK_FAR = 3, 0.2  # nor are so few points, this far away
HOP, HOPS = 1.6, 6  # in links
LEAST_FLOOR, MOSTLY_FLOOR = 0.1, 0.9  # of the points
PLANES = 160  # that are tried as the floor
FLOOR_BAND, MOST_FLOOR_BAND = 0.004, 0.015
THICKEST_SLAB, OTHER_FACE = 0.06, 0.7  # a slab has a second face, with this share of the area of its first
# The share of a floor that may lie under the object. A sheet with two faces may be the object's own plinth.
MOST_FOOTPRINT, MOST_FOOTPRINT_ON_PLATE = 0.55, 0.3
# What lies on a floor may be low. A sheet with two faces and something low on it is more often a plate.
LEAST_HEIGHT, LEAST_HEIGHT_ON_PLATE = 0.008, 0.08
UNDERSIDE = 0.06  # how close above the floor the object must be, for the floor there to be its underside
DENSER = 0.6  # and how much less room each point must have there
LEVEL_FLOOR = np.cos(np.radians(25))


@dataclass(frozen=True, eq=False)
class Clutter:
    aside: Lifted  # bool
    counts: dict[str, int]  # of faces or points, by what they are
    floor_normal: np.ndarray | None  # towards the object


class _Sheet(NamedTuple):
    centre: np.ndarray
    normal: np.ndarray
    band: float  # half its thickness, noise included
    has_two_faces: bool


class _Floor(NamedTuple):
    normal: np.ndarray
    level: float  # along the normal, of the top of the floor


def find_clutter(shape: Shape, up: np.ndarray | None) -> Clutter | None:
    """Return None for a clean object. If `up` is known, only a level plane can be its floor."""
    xyz, is_cloud = shape.cloud.xyz, shape.kind == "points"
    kept, reasons, normal = np.ones(len(xyz), bool), list[tuple[str, np.ndarray]](), None

    def set_aside(reason: str, rows: np.ndarray) -> bool:
        rows = rows & kept
        if not rows.any() or np.count_nonzero(kept) - np.count_nonzero(rows) < 4 * MIN_POINTS:
            return False
        reasons.append((reason, rows))
        kept[rows] = False
        return True

    if shape.opacity is not None and is_cloud:
        set_aside("transparent", shape.opacity < FAINTEST)
    hashes = position_hashes(xyz)
    sample = _sample(xyz, hashes, kept)
    if set_aside("stray", _strays(xyz, sample, is_cloud)):
        sample = _sample(xyz, hashes, kept)
    if (floor := _floor(xyz, hashes, kept, sample, up)) and set_aside(
        "floor", _on_floor(shape, floor, sample)
    ):
        normal = floor.normal
        set_aside("stray", _strays(xyz, _sample(xyz, hashes, kept), is_cloud))  # at the object's own scale
    if not reasons:
        return None

    anchors, counts, rows = _anchors_aside(shape, kept), dict[str, int](), shape.cloud_rows()
    why = np.full(len(anchors), len(reasons) - 1)
    for number, (_, mask) in enumerate(reasons):
        why[rows[mask]] = number
    for (reason, _), count in zip(reasons, np.bincount(why[anchors], minlength=len(reasons)), strict=True):
        counts[reason] = counts.get(reason, 0) + int(count)
    return Clutter(Lifted(anchors, ~kept), counts, normal)


def _sample(xyz: np.ndarray, hashes: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Return some distinct points, the same for any order of the rows."""
    rows = np.flatnonzero(kept)
    if len(rows) > SAMPLE:
        rows = rows[lowest_distinct(hashes[rows], SAMPLE)]
    return xyz[rows[np.unique(hashes[rows], return_index=True)[1]]]


def _strays(xyz: np.ndarray, sample: np.ndarray, is_cloud: bool) -> np.ndarray:
    low, high = np.quantile(sample, [0.03, 0.97], axis=0)
    size, origin = (high - low).max(), (low + high) / 2
    if len(sample) < 4 * MIN_POINTS or not size > 0:
        return np.zeros(len(xyz), bool)
    points = ((sample - origin) / size).clip(-1e6, 1e6).astype(np.float32)
    near, distances = PointIndex(points).nearest(points, 9)
    link = max(LINK, 1.5 * float(np.sqrt(np.median(distances[:, -1]))))
    starts, columns = np.nonzero(distances < link**2)
    cluster = components(starts, near[starts, columns], len(points))
    sizes = np.bincount(cluster)
    main = sizes[cluster] >= SUBSTANTIAL * len(points)
    if main.mean() < 0.5:
        return np.zeros(len(xyz), bool)

    speck, joined = is_cloud & (sizes <= SPECK), main
    for _ in range(HOPS):  # a thin cord leads to its plug by a trail of small clusters
        gaps = np.full(len(sizes), np.inf)
        np.minimum.at(gaps, cluster, np.sqrt(PointIndex(points[joined]).nearest(points, 1)[1][:, 0]))
        if (joined := gaps[cluster] < HOP * link).all():
            break
    lost = gaps > np.where(speck, SPECK_FAR, FAR)
    if lost.sum() > SPECK:  # where strays are many, the specks close by are strays too
        lost |= speck & (gaps > 0)
    # The sample has missed most of a large cloud, so a grid says which points are near those kept.
    solid = points[~lost[cluster]]
    low, high = bounds(solid)
    # A mesh's small pieces are meant, even those that the sample missed, so only far ones are dropped.
    reach = max(SPECK_FAR, link) if is_cloud else FAR
    step = max(reach / 3, float((high - low).max()) / 150)
    low = low - 4 * step
    occupied = np.zeros(((high - low) / step).astype(int) + 5, bool)
    occupied[tuple(((solid - low) / step).astype(int).T)] = True
    strays = ~_in_grid(xyz, origin + low * size, step * size, maximum_filter(occupied, 7))
    if is_cloud and lost.any():
        strays |= np.isin(position_hashes(xyz), position_hashes(sample[lost[cluster]]))
    return strays


@kernel
def _in_grid(xyz: np.ndarray, low: np.ndarray, step: float, grid: np.ndarray) -> np.ndarray:
    inside = np.zeros(len(xyz), np.bool_)
    for row in range(len(xyz)):
        x, y, z = (xyz[row, 0] - low[0]) / step, (xyz[row, 1] - low[1]) / step, (xyz[row, 2] - low[2]) / step
        if 0 <= x < grid.shape[0] and 0 <= y < grid.shape[1] and 0 <= z < grid.shape[2]:
            inside[row] = grid[int(x), int(y), int(z)]
    return inside


def _floor(
    xyz: np.ndarray, hashes: np.ndarray, kept: np.ndarray, sample: np.ndarray, up: np.ndarray | None
) -> _Floor | None:
    """A floor is a sheet with everything else on one side of it, and it reaches out beyond all that."""
    origin, size = sample.mean(axis=0), np.ptp(sample, axis=0).max()
    points = rest = (sample - origin) / size
    if (sheet := _outer_sheet(points, up)) is None:
        return None
    centre, normal, band, has_two_faces = sheet
    is_in_sheet = np.abs((points - centre) @ normal) <= band
    if is_in_sheet.mean() > MOSTLY_FLOOR:  # the sample has too little of a small object
        off = np.abs(xyz @ normal - (origin + centre * size) @ normal) > band * size
        rest = (_sample(xyz, hashes, kept & off) - origin) / size
    heights = (rest - centre) @ normal
    if (heights < -band).sum() > (heights > band).sum():
        normal, heights = -normal, -heights
    rest, heights = rest[heights > band], heights[heights > band]
    if len(rest) < 4 * MIN_POINTS or (up is not None and normal @ up < 0):
        return None
    # Seen upside down, a table's top is a slab with something on it. So a slab must lie as most files' do.
    if up is None and has_two_faces and normal[1:].max() < LEVEL_FLOOR:
        return None
    lowest, highest = np.quantile(heights, [0.01, 0.97])
    least = LEAST_HEIGHT_ON_PLATE if has_two_faces else max(LEAST_HEIGHT, 2 * band)
    if highest < least or lowest > band + 0.25 * highest:
        return None
    most = MOST_FOOTPRINT_ON_PLATE if has_two_faces else MOST_FOOTPRINT
    if not _reaches_beyond(points[is_in_sheet], rest, normal, most):
        return None
    return _Floor(normal, float((origin + centre * size) @ normal + band * size))


def _outer_sheet(points: np.ndarray, up: np.ndarray | None) -> _Sheet | None:
    """Find the largest plane that has nearly nothing on one side, and the slab that it may be a face of."""
    # Planes are judged by area, as a flat tool may have been scanned more densely than the floor under it.
    areas = PointIndex(points).nearest(points, 9)[1][:, -1].astype(float)
    areas = areas.clip(1e-12, max(np.quantile(areas, 0.9), 1e-12))  # or stray points would count the most
    some, shares = points[:1500], areas[:1500] / areas[:1500].sum()
    first, second, third = some[np.random.default_rng(0).choice(len(some), (3, 8 * PLANES), p=shares)]
    normals = np.cross(second - first, third - first)
    spans = np.linalg.norm(normals, axis=1)
    widest = np.argsort(-spans)[: 4 * PLANES]  # a floor is wider than its object
    normals = normals[widest] / spans[widest, None].clip(1e-12)
    levels = np.sum(normals * first[widest], axis=1, keepdims=True)
    heights = normals.astype(np.float32) @ some.T.astype(np.float32) - levels
    above, below = (heights > MOST_FLOOR_BAND).mean(axis=1), (heights < -MOST_FLOOR_BAND).mean(axis=1)
    is_bound = (np.minimum(above, below) < 0.03) & (spans[widest] > 1e-9)
    support = (np.abs(heights) < FLOOR_BAND) @ shares * is_bound
    if up is not None:
        support *= np.abs(normals @ up) > LEVEL_FLOOR
    if support[best := support.argmax()] < LEAST_FLOOR / 2:
        return None

    normal, centre, band = normals[best], first[widest[best]], MOST_FLOOR_BAND
    for _ in range(3):
        near = np.abs((points - centre) @ normal) < band
        if near.mean() < LEAST_FLOOR:
            return None
        sheet, weights = points[near], areas[near]
        centre = np.average(sheet, axis=0, weights=weights)
        normal = np.linalg.eigh(np.cov(sheet.T, aweights=weights))[1][:, 0]
        bumps = np.abs((sheet - centre) @ normal)
        noise = 1.5 * np.quantile(bumps, 0.5, weights=weights, method="inverted_cdf")
        band = float(np.clip(3.5 * noise, FLOOR_BAND / 4, MOST_FLOOR_BAND))
    heights = (points - centre) @ normal
    if (beside := (np.abs(heights) > band) & (np.abs(heights) < THICKEST_SLAB)).any():
        other = np.median(heights[beside])
        if areas[beside & (np.abs(heights - other) < FLOOR_BAND)].sum() > OTHER_FACE * weights.sum():
            return _Sheet(centre + normal * other / 2, normal, band + abs(other) / 2, True)
    is_hollow = noise > 1e-4 and np.average(bumps < noise / 4, weights=weights) < 0.1
    return _Sheet(centre, normal, band, bool(is_hollow))


def _reaches_beyond(sheet: np.ndarray, rest: np.ndarray, normal: np.ndarray, most_footprint: float) -> bool:
    across = np.linalg.svd(normal[None])[2][1:]
    angles = np.arange(8) * np.pi / 8
    directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ across
    (low, high), (start, end) = (
        np.quantile(each @ directions.T, [0.02, 0.98], axis=0) for each in (sheet, rest)
    )
    shares = (end - start) / (high - low).clip(1e-9)
    footprint = (shares[:4] * shares[4:]).mean()
    # The sheet must be filled, too: the feet of a chair lie in one plane, and so does a wheel's rim.
    places = (sheet @ directions[[0, 4]].T - low[[0, 4]]) / (high - low)[[0, 4]].clip(1e-9)
    filled = (np.histogramdd(places, 8, [(0, 1), (0, 1)])[0] > 0).mean()
    return bool(footprint < most_footprint and (start > low).all() and (end < high).all() and filled > 0.55)


def _on_floor(shape: Shape, floor: _Floor, sample: np.ndarray) -> np.ndarray:
    low = shape.cloud.xyz @ floor.normal <= floor.level
    if shape.kind == "points":
        return low & ~_underside(shape.cloud.xyz, low, floor, sample)
    # The underside of a shell that stands on the floor is no part of it.
    shells = Shells.of(shape).shell[shape.sample_faces]
    own = low[: len(shells)]
    shares = np.bincount(shells, own) / np.bincount(shells).clip(1)
    flat = shares[shells] > 0.98
    if flat.sum() > 0.5 * own.sum():
        low[: len(shells)] = flat
    return low


def _underside(xyz: np.ndarray, low: np.ndarray, floor: _Floor, sample: np.ndarray) -> np.ndarray:
    """Return which of the `low` points are an underside that lies flat on the floor."""
    heights = sample @ floor.normal - floor.level
    above, across = sample[heights > 0], np.linalg.svd(floor.normal[None])[2][1:]
    size, origin = np.ptp(np.quantile(above, [0.01, 0.99], axis=0), axis=0).max(), above[0]

    def flattened(points: np.ndarray) -> np.ndarray:
        return np.pad((points - origin) @ across.T / size, ((0, 0), (0, 1)))

    under, sheet = np.zeros(len(xyz), bool), flattened(sample[heights <= 0])
    if len(close := flattened(sample[(heights > 0) & (heights < UNDERSIDE * size)])) >= MIN_POINTS:
        index, floor_index, rows = PointIndex(close), PointIndex(sheet), np.flatnonzero(low)
        gap = np.quantile(index.nearest(close, 4)[1][:, -1], 0.9)
        rows = rows[index.nearest(flattened(xyz[rows]), 1)[1][:, 0] < gap]
        usual = np.quantile(floor_index.nearest(sheet, 16)[1][:, -1], 0.75)
        under[rows] = floor_index.nearest(flattened(xyz[rows]), 16)[1][:, -1] < DENSER * usual
    return under


def _anchors_aside(shape: Shape, kept: np.ndarray) -> np.ndarray:
    """A face goes with most of its samples. One without any is kept if it is among those that are."""
    votes = np.bincount(shape.cloud_rows(), 2.0 * kept - 1, len(shape.anchors))
    if shape.kind == "points":
        return votes < 0
    low, high = bounds(shape.cloud.xyz[kept])
    margin = LINK * (high - low).max()
    within = ((shape.anchors >= low - margin) & (shape.anchors <= high + margin)).all(axis=1)
    return np.where(votes == 0, ~within, votes < 0)
