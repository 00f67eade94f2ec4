"""Exact farthest-point sampling and nearest neighbours, over one spatial index.

Points are cut into blocks along a Morton curve, and a block whose bounding box is too far away to
matter is skipped. A candidate is one int64, its float32 squared distance above its row number, so
comparing two candidates also breaks ties by row.
"""

import numpy as np

from plotllm.geometry.jit import kernel

BLOCK = 32
ROW = 0xFFFFFFFF
NOTHING = np.iinfo(np.int64).max


class PointIndex:
    """Answers in rows of `xyz` (N, 3), by float32 squared distances; ties go to the lowest row."""

    def __init__(self, xyz: np.ndarray) -> None:
        self.xyz = np.ascontiguousarray(xyz, dtype=np.float32)
        columns = np.ascontiguousarray(self.xyz.T)
        order = np.argsort(_morton_codes(columns, columns.min(axis=1), columns.max(axis=1)))
        self._rows = np.pad(order, (0, -len(order) % BLOCK), mode="edge")
        self._columns = columns.take(self._rows, axis=1)
        self._boxes = _boxes(self._columns)

    def farthest_points(self, count: int, first: int = 0) -> np.ndarray:
        """Return `count` rows, each the farthest from those before it; fewer if positions run out."""
        return _farthest_points(self.xyz, self._columns, self._rows, self._boxes, count, first)

    def nearest(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows (Q, count) nearest each query, nearest first, and their squared distances."""
        queries = np.ascontiguousarray(queries, dtype=np.float32)
        size = len(self.xyz)
        found = _nearest(queries, self._columns, self._rows[:size], self._boxes, min(count, size))
        return found & ROW, (found >> 32).astype(np.int32).view(np.float32)


@kernel
def squared_distance(columns: np.ndarray, i: int | np.uint64, x: float, y: float, z: float) -> np.float32:
    dx, dy, dz = columns[0, i] - x, columns[1, i] - y, columns[2, i] - z
    return (dx * dx + dy * dy) + dz * dz


@kernel
def _rank(distance: np.float32) -> np.int64:
    # Non-negative floats order like their bit patterns.
    return np.int64(np.float32(distance).view(np.int32)) << 32


@kernel
def _morton_codes(columns: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    scale = 1023 / max(high[0] - low[0], high[1] - low[1], high[2] - low[2], 1e-30)
    codes = np.zeros(columns.shape[1], np.int32)
    for axis in range(3):
        for i in range(len(codes)):
            bits = int((columns[axis, i] - low[axis]) * scale)
            bits = (bits | bits << 16) & 0x030000FF
            bits = (bits | bits << 8) & 0x0300F00F
            bits = (bits | bits << 4) & 0x030C30C3
            codes[i] |= ((bits | bits << 2) & 0x09249249) << axis
    return codes


@kernel
def _boxes(columns: np.ndarray) -> np.ndarray:
    boxes = np.empty((6, columns.shape[1] // BLOCK), np.float32)
    for axis in range(3):
        for block in range(boxes.shape[1]):
            low = high = columns[axis, block * BLOCK]
            for i in range(block * BLOCK, (block + 1) * BLOCK):
                low, high = min(low, columns[axis, i]), max(high, columns[axis, i])
            boxes[axis, block], boxes[axis + 3, block] = low, high
    return boxes


@kernel
def _rank_boxes(boxes: np.ndarray, x: float, y: float, z: float, ranks: np.ndarray) -> None:
    """Rounding is monotonic, so no point of a box ranks below the box."""
    zero = np.float32(0)
    for b in range(len(ranks)):
        dx = max(boxes[0, b] - x, x - boxes[3, b], zero)
        dy = max(boxes[1, b] - y, y - boxes[4, b], zero)
        dz = max(boxes[2, b] - z, z - boxes[5, b], zero)
        ranks[b] = _rank((dx * dx + dy * dy) + dz * dz)


@kernel
def _farthest_points(
    xyz: np.ndarray, columns: np.ndarray, rows: np.ndarray, boxes: np.ndarray, count: int, first: int
) -> np.ndarray:
    picks = np.empty(count, np.int64)
    gaps = np.full(len(rows), NOTHING)  # to the nearest pick; rows are flipped so the lowest wins a maximum
    widest = np.full(boxes.shape[1], NOTHING)
    ranks = np.empty(boxes.shape[1], np.int64)
    pick = first
    for step in range(count):
        picks[step] = pick
        x, y, z = xyz[pick, 0], xyz[pick, 1], xyz[pick, 2]
        _rank_boxes(boxes, x, y, z, ranks)
        for block in range(len(ranks)):
            if ranks[block] <= widest[block]:
                top = 0
                for offset in range(BLOCK):
                    i = np.uint64(block * BLOCK + offset)  # unsigned, or the wrap-around check stops SIMD
                    gap = min(gaps[i], _rank(squared_distance(columns, i, x, y, z)) | (ROW - rows[i]))
                    gaps[i] = gap
                    top = max(top, gap)
                widest[block] = top
        top = 0
        for block in range(len(widest)):
            top = max(top, widest[block])
        if top <= ROW:
            return picks[: step + 1]
        pick = ROW - (top & ROW)
    return picks


@kernel
def _nearest(
    queries: np.ndarray, columns: np.ndarray, rows: np.ndarray, boxes: np.ndarray, count: int
) -> np.ndarray:
    found = np.full((len(queries), count), NOTHING)
    ranks = np.empty(boxes.shape[1], np.int64)
    for q in range(len(queries)):
        x, y, z = queries[q, 0], queries[q, 1], queries[q, 2]
        _rank_boxes(boxes, x, y, z, ranks)
        best = found[q]
        while True:
            closest = NOTHING
            for block in range(len(ranks)):
                closest = min(closest, ranks[block] | block)
            block = closest & ROW
            if closest == NOTHING or ranks[block] > best[count - 1]:
                break
            ranks[block] = NOTHING
            for i in range(block * BLOCK, min((block + 1) * BLOCK, len(rows))):
                candidate = _rank(squared_distance(columns, i, x, y, z)) | rows[i]
                if candidate < best[count - 1]:
                    place = count - 1
                    while place > 0 and best[place - 1] > candidate:
                        best[place] = best[place - 1]
                        place -= 1
                    best[place] = candidate
    return found
