"""Exact farthest-point sampling and nearest neighbours, over one spatial index.

Points are cut into blocks along a Morton curve, and blocks into clusters. A cluster or block whose
bounding box is too far away to matter is skipped. A candidate is one int64, its float32 squared
distance above its row number, so comparing two candidates also breaks ties by row.

Each kernel walks the tree itself. A shared walk would have to list the blocks first, and a search for
neighbours could not then narrow as it goes, which makes it several times slower.

Indices in the inner loops are unsigned, or Numba's wrap-around check would stop SIMD.
"""

import numpy as np

from plotllm.geometry.jit import inlined, kernel, lowest_bit

FAN = 32  # points in a block, and blocks in a cluster
ROW = 0xFFFFFFFF
NOTHING = np.iinfo(np.int64).max

# The sorted points (3, ·), their rows, and the boxes (6, ·) of the blocks and of the clusters.
Tree = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class PointIndex:
    """Answers in rows of `xyz` (N, 3), by float32 squared distances; ties go to the lowest row."""

    def __init__(self, xyz: np.ndarray) -> None:
        self.xyz = np.ascontiguousarray(xyz, dtype=np.float32)
        columns, row_mask = np.ascontiguousarray(self.xyz.T), (1 << len(xyz).bit_length()) - 1
        keys = _morton_keys(columns, columns.min(axis=1), columns.max(axis=1), row_mask)
        keys.sort()
        self._tree = _tree(columns, keys, row_mask)

    def farthest_points(self, count: int, first: int = 0) -> np.ndarray:
        """Return `count` rows, each the farthest from those before it; fewer if positions run out."""
        picks = np.empty(count, np.int64)
        return picks[: _farthest_points(self.xyz, self._tree, first, picks)]

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows (Q, count) nearest each query, nearest first, and their squared distances."""
        queries = np.ascontiguousarray(queries, dtype=np.float32)
        shape = len(queries), min(count, len(self.xyz))
        rows, distances = np.empty(shape, np.int64), np.empty(shape, np.float32)
        if rows.size:
            _nearest(queries, self._tree, len(self.xyz), rows, distances)
        return rows, distances


@inlined
def squared_distance(columns: np.ndarray, i: int | np.uint64, x: float, y: float, z: float) -> np.float32:
    dx, dy, dz = columns[0, i] - x, columns[1, i] - y, columns[2, i] - z
    return (dx * dx + dy * dy) + dz * dz


@inlined
def _rank(distance: np.float32) -> np.int64:
    # Non-negative floats order like their bit patterns.
    return np.int64(np.float32(distance).view(np.int32)) << 32


@inlined
def _distance(candidate: int) -> np.float32:
    return np.int32(candidate >> 32).view(np.float32)


@kernel
def _morton_keys(columns: np.ndarray, low: np.ndarray, high: np.ndarray, row_mask: int) -> np.ndarray:
    """Each point's place on the curve, with its row in the lowest bits: sorting beats `argsort`."""
    scale = (2**21 - 2) / max(high[0] - low[0], high[1] - low[1], high[2] - low[2], 1e-30)
    keys = np.empty(columns.shape[1], np.int64)
    for i in range(len(keys)):
        code = 0
        for axis in range(3):
            bits = int((columns[axis, i] - low[axis]) * scale)
            bits = (bits | bits << 32) & 0x001F00000000FFFF
            bits = (bits | bits << 16) & 0x001F0000FF0000FF
            bits = (bits | bits << 8) & 0x100F00F00F00F00F
            bits = (bits | bits << 4) & 0x10C30C30C30C30C3
            code |= ((bits | bits << 2) & 0x1249249249249249) << axis
        keys[i] = code & ~row_mask | i
    return keys


@kernel
def _tree(unsorted: np.ndarray, keys: np.ndarray, row_mask: int) -> Tree:
    size = -(-len(keys) // FAN) * FAN
    columns, rows = np.empty((3, size), np.float32), np.empty(size, np.int64)
    for i in range(size):
        rows[i] = keys[min(i, len(keys) - 1)] & row_mask  # the last point fills its block
        for axis in range(3):
            columns[axis, i] = unsorted[axis, rows[i]]
    blocks = _boxes(columns)
    return columns, rows, blocks, _boxes(blocks)


@inlined
def _boxes(members: np.ndarray) -> np.ndarray:
    """Bound every FAN points (3, ·) or boxes (6, ·). Boxes of NaN, which are near nothing, fill up."""
    count = members.shape[1] // FAN
    boxes = np.empty((6, -(-count // FAN) * FAN), np.float32)
    for axis in range(3):
        lows, highs = members[axis], members[len(members) - 3 + axis]
        for box in range(boxes.shape[1]):
            low = high = np.float32(np.nan)
            if box < count:
                low, high = lows[box * FAN], highs[box * FAN]
                for i in range(box * FAN, (box + 1) * FAN):
                    low, high = lows[i] if lows[i] < low else low, highs[i] if highs[i] > high else high
            boxes[axis, box], boxes[axis + 3, box] = low, high
    return boxes


@inlined
def _boxes_within(boxes: np.ndarray, group: int, x: float, y: float, z: float, limit: np.float32) -> np.int64:
    """Return a bit for each box of a group. Rounding is monotonic, so no point is nearer than its box."""
    near = np.uint32(0)
    for offset in range(FAN):
        i = np.uint64(group * FAN + offset)
        dx = _outside(boxes[0, i], boxes[3, i], x)
        dy = _outside(boxes[1, i], boxes[4, i], y)
        dz = _outside(boxes[2, i], boxes[5, i], z)
        near = np.uint32(near | np.uint32((dx * dx + dy * dy) + dz * dz <= limit) << np.uint32(offset))
    return np.int64(near)


@inlined
def _outside(low: float, high: float, value: float) -> float:
    raised = value if value > low else low
    return (high if high < raised else raised) - value


@inlined
def _points_within(
    columns: np.ndarray, block: int, x: float, y: float, z: float, limit: np.float32
) -> np.int64:
    near = np.uint32(0)
    for offset in range(FAN):
        distance = squared_distance(columns, np.uint64(block * FAN + offset), x, y, z)
        near = np.uint32(near | np.uint32(distance <= limit) << np.uint32(offset))
    return np.int64(near)


@inlined
def _highest(values: np.ndarray, start: int, count: int) -> int:
    top = 0
    for offset in range(count):
        top = max(top, values[np.uint64(start + offset)])
    return top


@kernel
def _farthest_points(xyz: np.ndarray, tree: Tree, first: int, picks: np.ndarray) -> int:
    columns, rows, blocks, clusters = tree
    # Gaps to the nearest pick, and the widest of each block and cluster. Rows are flipped, so that
    # the lowest wins a maximum.
    gaps = np.full(len(rows), NOTHING)
    block_gaps, cluster_gaps = np.full(blocks.shape[1], 0), np.full(clusters.shape[1], 0)
    pick, limit = first, np.float32(np.inf)
    for step in range(len(picks)):
        picks[step] = pick
        x, y, z = xyz[pick, 0], xyz[pick, 1], xyz[pick, 2]
        for group in range(clusters.shape[1] // FAN):
            near_clusters = _boxes_within(clusters, group, x, y, z, limit)
            while near_clusters:
                cluster = group * FAN + lowest_bit(near_clusters)
                near_clusters &= near_clusters - 1
                near_blocks = _boxes_within(blocks, cluster, x, y, z, limit)
                while near_blocks:
                    block = cluster * FAN + lowest_bit(near_blocks)
                    near_blocks &= near_blocks - 1
                    widest = 0
                    for offset in range(FAN):
                        i = np.uint64(block * FAN + offset)
                        gap = min(gaps[i], _rank(squared_distance(columns, i, x, y, z)) | (ROW - rows[i]))
                        gaps[i], widest = gap, max(widest, gap)
                    block_gaps[block] = widest
                cluster_gaps[cluster] = _highest(block_gaps, cluster * FAN, FAN)
        widest = _highest(cluster_gaps, 0, len(cluster_gaps))
        if widest <= ROW:
            return step + 1
        pick, limit = ROW - (widest & ROW), _distance(widest)
    return len(picks)


@kernel
def _nearest(queries: np.ndarray, tree: Tree, size: int, found: np.ndarray, distances: np.ndarray) -> None:
    """Search the ball that earlier queries suggest, and ever larger ones while it holds too few points.

    A good first radius spares most of the insertions, and any order of visits will do.
    """
    columns, rows, blocks, clusters = tree
    count = found.shape[1]
    best = np.empty(count, np.int64)
    usual, margin = 1.0, 1 + 2.5 / np.sqrt(count)
    for q in range(len(queries)):
        x, y, z = queries[q, 0], queries[q, 1], queries[q, 2]
        reach, growth = usual * margin, 2.0
        while True:
            limit = np.float32(reach)
            vacant = _rank(limit) | ROW
            for place in range(count):
                best[place] = vacant
            for group in range(clusters.shape[1] // FAN):
                near_clusters = _boxes_within(clusters, group, x, y, z, limit)
                while near_clusters:
                    cluster = group * FAN + lowest_bit(near_clusters)
                    near_clusters &= near_clusters - 1
                    near_blocks = _boxes_within(blocks, cluster, x, y, z, limit)
                    while near_blocks:
                        block = cluster * FAN + lowest_bit(near_blocks)
                        near_blocks &= near_blocks - 1
                        near = _points_within(columns, block, x, y, z, limit)
                        near &= (1 << min(size - block * FAN, FAN)) - 1
                        while near:
                            i = np.uint64(block * FAN + lowest_bit(near))
                            near &= near - 1
                            _insert(best, _rank(squared_distance(columns, i, x, y, z)) | rows[i])
                        limit = _distance(best[count - 1])
            if best[count - 1] != vacant or limit == np.inf:
                break
            reach, growth = reach * growth, growth * 1.5
        if 0 < limit < np.inf:
            usual = np.sqrt(usual * limit)
        for place in range(count):
            found[q, place] = min(best[place] & ROW, size - 1)  # only a query of NaN leaves vacancies
            distances[q, place] = _distance(best[place])


@inlined
def _insert(best: np.ndarray, candidate: np.int64) -> None:
    """Keep `best` sorted, without a branch to mispredict."""
    before = 0
    for place in range(len(best)):
        here = best[place]
        best[place] = min(here, max(before, candidate))
        before = here
