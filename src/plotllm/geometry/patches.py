"""From a cloud to the encoder's input: evenly spaced points, patch centres and their groups."""

from dataclasses import dataclass

import numpy as np

from plotllm.errors import SettingError, ShapeError
from plotllm.geometry.cloud import Cloud, Frame, Up, normalise_as_released, z_up_rotation
from plotllm.geometry.jit import kernel
from plotllm.geometry.search import PointIndex, squared_distance

POINTS = 8192
PATCHES = 512
GROUP_SIZE = 32
# Thinning chooses among this many times the points it keeps; more makes the spacing hardly more even.
CANDIDATES_PER_POINT = 8


@dataclass(frozen=True, eq=False)
class Patches:
    """A cloud as the model sees it: +Z up, mean zero, radius one."""

    xyz: np.ndarray  # float32 (N, 3)
    rgb: np.ndarray  # float32 (N, 3), black where the source has no colour
    source_rows: np.ndarray  # (N,) the row of each point in the source cloud
    frame: Frame  # from the source's coordinates to these
    center_rows: np.ndarray  # (P,) in pick order
    group_rows: np.ndarray  # (P, G) nearest first
    reach: np.ndarray  # float32 (P,) squared distance to each group's farthest point
    candidate_rows: np.ndarray  # the denser set of source rows that the points were thinned from

    @property
    def centers(self) -> np.ndarray:
        return self.xyz[self.center_rows]

    def groups(self) -> np.ndarray:
        """Return float32 (P, G, 6): xyz minus the centre, then colour."""
        return _groups(self.xyz, self.rgb, self.center_rows, self.group_rows)

    def own_patches(self) -> np.ndarray:
        """Return the patch of each of these points."""
        return _claimants(np.ascontiguousarray(self.xyz.T), self.centers, self.reach).astype(np.int16)

    def patch_of(self, xyz: np.ndarray) -> np.ndarray:
        """Return the patch of each point (M, 3), given in the source's coordinates; -1 if not finite.

        A patch claims what lies within its group's reach. A point goes to its nearest claimant or,
        if it has none, to the nearest centre.
        """
        patches = np.empty(len(xyz), np.int16)
        centers, step = self.centers, 1 << 16  # chunks keep the temporaries in cache
        for start in range(0, len(xyz), step):
            with np.errstate(invalid="ignore"):
                columns = np.ascontiguousarray(self.frame.apply(xyz[start : start + step]).T)
            patches[start : start + step] = _claimants(columns, centers, self.reach)
        return patches


def make_patches(
    cloud: Cloud,
    *,
    up: Up = "z",
    first_center: int | None = None,
    kept: np.ndarray | None = None,
    points: int = POINTS,
    patches: int = PATCHES,
    group_size: int = GROUP_SIZE,
) -> Patches:
    """Thin `cloud` to at most `points`, normalise it, and cut it into patches.

    The result does not depend on the order of the rows, unless `first_center` names the row that
    sampling starts at, as the release does. A cloud with fewer distinct points than `patches` gets
    one patch per point. Rows that are not `kept` play no part.
    """
    if first_center is not None and not 0 <= first_center < len(cloud.xyz):
        raise SettingError(f"first_center must be a row from 0 to {len(cloud.xyz) - 1}, not {first_center}")
    if kept is not None:
        rest = Cloud(cloud.xyz[kept], None if cloud.rgb is None else cloud.rgb[kept])
        rows, first = np.flatnonzero(kept)[_canonical_rows(rest, up, points * CANDIDATES_PER_POINT)], 0
    elif first_center is None:
        rows, first = _canonical_rows(cloud, up, points * CANDIDATES_PER_POINT), 0
    else:
        rows, first = np.arange(len(cloud.xyz)), int(first_center)
    source = cloud.xyz.take(rows, axis=0)
    frame = Frame.fit(source, up)
    if not 0 < frame.radius < np.inf:
        raise ShapeError("the points all lie in one spot, or too far apart to measure")
    candidates = rows
    if len(rows) > points:
        spaced = PointIndex(frame.apply(source)).farthest_points(points, first)
        rows, source = rows[spaced], source[spaced]
        frame, first = Frame.fit(source, up), 0

    as_released = first_center is not None and np.array_equal(source, source.astype(np.float32))
    xyz = normalise_as_released(source @ frame.rotation.T) if as_released else frame.apply(source)
    rgb = np.zeros_like(xyz) if cloud.rgb is None else cloud.rgb.take(rows, axis=0).astype(np.float32)
    index = PointIndex(xyz)
    center_rows = index.farthest_points(patches, first)
    group_rows, _ = index.nearest(xyz[center_rows], group_size)
    # Measured in the frame that `patch_of` uses, so that a group's last point is exactly within reach.
    offsets = frame.apply(source[group_rows[:, -1]]) - xyz[center_rows]
    reach = np.square(offsets).sum(axis=1)
    return Patches(xyz, rgb, rows, frame, center_rows, group_rows, reach, candidates)


def claiming_patches(xyz: np.ndarray, centers: np.ndarray, group_size: int = GROUP_SIZE) -> np.ndarray:
    """As `Patches.patch_of`, for a normalised float32 cloud and centres that were stored, as in a pack."""
    _, distances = PointIndex(xyz).nearest(centers, group_size)
    if distances[:, 0].max() > 1e-6:
        raise ShapeError("its stored patch centres are not points of its cloud")
    return _claimants(np.ascontiguousarray(xyz.T), centers, distances[:, -1].copy())


def _canonical_rows(cloud: Cloud, up: Up, limit: int) -> np.ndarray:
    """Return at most about `limit` rows, chosen and ordered by their values alone."""
    rows, xyz = np.arange(len(cloud.xyz)), cloud.xyz
    if len(rows) > limit:
        hashes = position_hashes(xyz)
        rows = lowest_distinct(hashes, limit)
        xyz = xyz.take(rows, axis=0)
    # Sorting in the model's axes gives an object the same slots whichever way up it was saved.
    rotation = z_up_rotation(up)
    across = xyz @ rotation[0]
    order = np.argsort(across)
    tied = np.diff(across[order]) == 0
    if tied.any():
        places = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
        ties = order[places]
        colours = [] if cloud.rgb is None else list(cloud.rgb.take(rows[ties], axis=0).T)
        order[places] = ties[np.lexsort([*rotation @ xyz.take(ties, axis=0).T, *colours][::-1])]
    return rows[order]


def position_hashes(xyz: np.ndarray) -> np.ndarray:
    """Return a uint64 for each point (N, 3), which is the same for equal points and else all but random."""
    return _position_hashes(np.ascontiguousarray(xyz, dtype=np.float64).view(np.uint64))


def lowest_distinct(hashes: np.ndarray, limit: int) -> np.ndarray:
    """Return the rows with the lowest hashes: a random sample that does not depend on row order."""
    rows = np.flatnonzero(hashes <= np.partition(hashes, limit)[limit])
    distinct = 1 + np.count_nonzero(np.diff(np.sort(hashes[rows])))  # far quicker than np.unique
    if distinct < limit // 2:
        # Piles of one point, such as a depth camera's zeros, must not crowd out the object.
        rows = np.flatnonzero(hashes <= np.unique(hashes)[:limit][-1])
    return rows


@kernel
def _groups(xyz: np.ndarray, rgb: np.ndarray, center_rows: np.ndarray, group_rows: np.ndarray) -> np.ndarray:
    patches, size = group_rows.shape
    groups = np.empty((patches, size, 6), np.float32)
    for patch in range(patches):
        for member in range(size):
            row, center = np.uint64(group_rows[patch, member]), np.uint64(center_rows[patch])
            for axis in range(3):
                groups[patch, member, axis] = xyz[row, axis] - xyz[center, axis]
                groups[patch, member, axis + 3] = rgb[row, axis]
    return groups


@kernel
def _position_hashes(bits: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(bits), np.uint64)
    for i in range(len(bits)):
        state = np.uint64(0x9E3779B97F4A7C15)
        for axis in range(3):
            state ^= bits[i, axis]
            state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
            state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        hashes[i] = state
    return hashes


@kernel
def _claimants(columns: np.ndarray, centers: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Each distance is ranked by its bit pattern, with the top bit set where the patch has no claim."""
    size = columns.shape[1]
    patches = np.full(size, -1, np.int32)
    best = np.full(size, 0xFF800000, np.uint32)  # infinity, unclaimed: NaN and infinity never beat it
    for start in range(0, size, 1024):
        for patch in range(len(centers)):
            x, y, z, limit = centers[patch, 0], centers[patch, 1], centers[patch, 2], reach[patch]
            for offset in range(min(1024, size - start)):
                i = np.uint64(start + offset)
                distance = squared_distance(columns, i, x, y, z)
                bits = np.float32(distance).view(np.uint32)
                rank = bits if distance <= limit else np.uint32(bits | 0x80000000)
                patches[i] = np.int32(patch) if rank < best[i] else patches[i]
                best[i] = min(best[i], rank)
    return patches
