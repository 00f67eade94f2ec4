"""A fingerprint of geometry that ignores pose, scale and meshing, and the near-duplicates that it reveals."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from plotllm.library.store import PAGE, Store

WAVES = 32
# Stored fingerprints depend on these numbers, and only the old generator promises never to change them.
_FREQUENCIES = np.random.RandomState(0).normal(size=(4, WAVES)) * np.geomspace(3, 16, WAVES)
SAME_FORM = 0.04  # the distance between fingerprints
SAME_LOOK = 0.88  # the cosine between summaries


def form_of(xyz: np.ndarray) -> np.ndarray:
    """Describe how an even sample of a surface is distributed over four measures that no turn changes.

    The measures use the covariance itself, as its axes are arbitrary for a round or square object.
    """
    centred = xyz - xyz.mean(axis=0)
    centred /= np.sqrt(np.square(centred).sum(axis=1).mean())
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    along = centred @ axes
    squares, thinness = np.square(along), 1 / (variances + 0.01)
    radii = squares.sum(axis=1)
    lean = radii @ along / len(along)  # towards the lighter end; zero if there is none
    measures = [
        np.sqrt(radii),
        np.sqrt(squares @ variances.clip(0)),
        np.sqrt(squares @ thinness / 3),
        along @ lean / (np.linalg.norm(lean) + 0.3),
    ]
    phases = np.column_stack(measures).astype(np.float32) @ _FREQUENCIES.astype(np.float32)
    return np.concatenate([np.cos(phases).mean(axis=0), np.sin(phases).mean(axis=0)]) / WAVES**0.5


def alike_groups(store: Store) -> Iterator[list[int]]:
    """Yield the groups of assets that have one form and look alike, and each asset with several files."""
    ids, forms = store.forms()
    pairs = KDTree(forms, balanced_tree=False).query_pairs(SAME_FORM, output_type="ndarray")
    sameness = np.zeros(len(pairs))
    for start in range(0, len(pairs), PAGE):
        some = ids[pairs[start : start + PAGE]]
        wholes = store.wholes(np.unique(some))
        summaries = wholes.summaries[np.searchsorted(wholes.ids, some).clip(max=len(wholes.ids) - 1)]
        sameness[start : start + PAGE] = (summaries[:, 0] * summaries[:, 1]).sum(axis=1)
    pairs = pairs[sameness > SAME_LOOK]
    _, groups = connected_components(
        coo_array((np.ones(len(pairs)), pairs.T), (len(ids),) * 2), directed=False
    )
    members = defaultdict(list)
    for row in np.union1d(pairs, np.flatnonzero(np.isin(ids, store.shared()))):
        members[groups[row]].append(int(ids[row]))
    yield from members.values()
