"""The partition that the released checkpoints were trained on: superpoints, 64 fine regions, then K."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plotllm.geometry.graph import Graph, mixed_costs, stays_connected
from plotllm.geometry.growth import SPATIAL_SHARE, Level, farthest_seeds, random_stream, superpoints
from plotllm.geometry.jit import kernel

FINE_REGIONS = 64
FINE_CAPACITY = 1.25  # times the mean load: 10 of 512 patches
COARSE_CAPACITY = 1.5  # times the mean load: 48 at K = 16
SMOOTHING_PASSES = 4


@dataclass(frozen=True, eq=False)
class FineLevel:
    """Each patch's label after each stage."""

    superpoints: np.ndarray
    grown: np.ndarray
    labels: np.ndarray  # more than 64 if the graph has more components


def fine_level(graph: Graph, centers: np.ndarray, units: np.ndarray, count: int = FINE_REGIONS) -> FineLevel:
    rng = random_stream(centers)
    costs = mixed_costs(graph, centers, units, SPATIAL_SHARE)
    members = superpoints(graph, centers, costs, rng.randint(graph.size), least=count)
    level = Level.of(members, graph, centers, units, spatial=0.5)
    load = graph.size / count
    capacity = FINE_CAPACITY * load
    grown = level.cover(farthest_seeds(level.geodesics(), count), np.full(count, capacity), load)

    labels, edges = grown.copy(), level.graph
    affinities = np.exp(-level.costs / (level.costs.mean() if level.costs.any() else 1))
    for _ in range(SMOOTHING_PASSES):
        order = rng.permutation(edges.size)
        if not _smooth(edges.starts, edges.heads, affinities, level.weights, labels, order, count, capacity):
            break
    return FineLevel(members, grown[members], graph.pieces(labels[members]))


def released_labels(graph: Graph, centers: np.ndarray, units: np.ndarray, k: int) -> np.ndarray:
    fine = fine_level(graph, centers, units, min(max(FINE_REGIONS, k), graph.size)).labels
    return coarse_levels(graph, centers, fine, [k])[0][fine]


def coarse_levels(graph: Graph, centers: np.ndarray, fine: np.ndarray, ks: Sequence[int]) -> list[np.ndarray]:
    """Return the slot of each fine region at each K. Only distances count here, and levels do not nest."""
    level = Level.of(fine, graph, centers, np.zeros((graph.size, 1), np.float32), spatial=1.0)
    seeds = farthest_seeds(level.geodesics(), max(ks))
    return [level.cover(seeds[:k], np.full(k, COARSE_CAPACITY * graph.size / k)) for k in ks]


@kernel
def _smooth(
    starts: np.ndarray,
    heads: np.ndarray,
    affinities: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    count: int,
    capacity: float,
) -> bool:
    """Move each node to the region that pulls it hardest. Return whether any moved."""
    loads = np.zeros(count, np.int64)
    for node in range(len(labels)):
        loads[labels[node]] += weights[node]
    moved = False
    for node in order:
        pull = np.zeros(count)
        for edge in range(starts[node], starts[node + 1]):
            pull[labels[heads[edge]]] += affinities[edge]
        home = best = labels[node]
        for region in range(count):
            if pull[region] > pull[best] and loads[region] + weights[node] <= capacity:
                best = region
        if best != home and stays_connected(starts, heads, labels, node):
            loads[home] -= weights[node]
            loads[best] += weights[node]
            labels[node], moved = best, True
    return moved
