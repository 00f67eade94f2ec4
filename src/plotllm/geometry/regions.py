"""Regions, with the statistics and adjacency that marker refinement reads (§3.1)."""

import hashlib
from dataclasses import dataclass

import numpy as np

from plotllm.geometry.graph import Graph, set_means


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
