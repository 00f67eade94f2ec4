"""The geometric region partition, with the statistics and adjacency that marker refinement reads (§3.1)."""

import hashlib
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from plotllm.errors import SettingError, ShapeError
from plotllm.geometry.graph import Graph, patch_graph, set_means, unit_rows
from plotllm.geometry.paper_partition import paper_labels
from plotllm.geometry.released_partition import released_labels

RECIPES = {"released": released_labels, "paper": paper_labels}
MAX_PATCHES = 4096  # shortest paths take cubic time


@dataclass(frozen=True, eq=False)
class Regions:
    labels: np.ndarray  # int64 (P,) the slot of each patch
    stats: np.ndarray  # float32 (K, 7) mean centre, share of the patches, extent per axis
    adjacency: np.ndarray  # float32 (K, K) 1 where a patch edge joins two different regions

    @classmethod
    def of(cls, labels: np.ndarray, centers: np.ndarray, graph: Graph) -> "Regions":
        """Every slot from 0 to the highest label must have a patch."""
        sizes = np.bincount(labels)
        by_slot, starts = centers[np.argsort(labels)], np.cumsum(sizes) - sizes
        extents = np.maximum.reduceat(by_slot, starts) - np.minimum.reduceat(by_slot, starts)
        stats = np.column_stack([set_means(centers, labels, sizes), sizes / len(labels), extents])
        return cls(labels, stats.astype(np.float32), graph.contract(labels).matrix())

    @property
    def fingerprint(self) -> str:
        """Names this partition, so that slots written down for it are never read against another."""
        return hashlib.sha256(self.labels.astype("<u2").tobytes()).hexdigest()[:16]

    def renumbered(self, new_slot: np.ndarray) -> "Regions":
        """Return the same regions with slot k called `new_slot[k]`."""
        old_slot = np.argsort(new_slot)
        return Regions(
            new_slot[self.labels], self.stats[old_slot], self.adjacency[np.ix_(old_slot, old_slot)]
        )


def partition(centers: ArrayLike, features: ArrayLike, k: int = 16, recipe: str = "released") -> Regions:
    """Group patches into `k` non-empty regions, from their centres (P, 3) and features (P, D).

    "released" is what the released checkpoints were trained on; "paper" is Appendix A.
    """
    if recipe not in RECIPES:
        raise SettingError(f"recipe must be one of {', '.join(RECIPES)}, not {recipe!r}")
    centers = np.ascontiguousarray(centers, dtype=np.float32)
    features = np.ascontiguousarray(features, dtype=np.float32)
    if centers.shape[1:] != (3,) or features.ndim != 2 or len(features) != len(centers):
        raise ShapeError(
            f"expected centers (P, 3) and features (P, D), got {centers.shape} and {features.shape}"
        )
    if len(centers) > MAX_PATCHES:
        raise ShapeError(f"{len(centers)} patches are more than the limit of {MAX_PATCHES}")
    if not (np.isfinite(centers).all() and np.isfinite(features).all()):
        raise ShapeError("centers and features must be finite")
    if not isinstance(k, Integral) or not 1 <= k <= len(centers):
        raise SettingError(f"k must be a whole number from 1 to the {len(centers)} patches, not {k!r}")
    graph, _ = patch_graph(centers)
    return Regions.of(RECIPES[recipe](graph, centers, unit_rows(features), int(k)), centers, graph)
