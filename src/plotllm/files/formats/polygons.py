"""Splitting polygons into triangles."""

import numpy as np

from plotllm.files.limits import check_limits


def triangulate(sizes: np.ndarray, starts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the triangles of polygons with `sizes` corners, as places (F, 3) in a list of corners, and
    each triangle's polygon (F,). Polygons lie end to end in that list, unless `starts` says where.

    The order is trimesh's, so that masks line up with its faces: triangles, the first halves of quads,
    their second halves, then fans.
    """
    sizes = sizes.astype(np.int64)
    check_limits(faces=int(np.maximum(sizes - 2, 0).sum()))
    triangles, quads, larger = (np.flatnonzero(kind) for kind in (sizes == 3, sizes == 4, sizes > 4))
    fans = np.repeat(larger, sizes[larger] - 2)
    turn = np.arange(len(fans)) - np.searchsorted(fans, fans)
    starts = (np.cumsum(sizes) - sizes if starts is None else starts)[:, None]
    places = [
        starts[triangles] + [0, 1, 2],
        starts[quads] + [0, 1, 2],
        starts[quads] + [2, 3, 0],
        starts[fans] + np.column_stack([0 * turn, turn + 1, turn + 2]),
    ]
    return np.concatenate(places), np.concatenate([triangles, quads, quads, fans])
