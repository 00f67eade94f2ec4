"""Growing superpoints and regions on a graph: the primitives that both partition recipes share."""

from dataclasses import dataclass

import numpy as np

from plotllm.geometry.graph import Graph, mixed_costs, set_means
from plotllm.geometry.jit import kernel
from plotllm.geometry.search import squared_distance

SPATIAL_SHARE = 0.8  # λ in Appendix A
SUPERPOINT_SIZE = 3


@dataclass(frozen=True, eq=False)
class Level:
    """Sets of patches, seen as the weighted nodes of a graph."""

    graph: Graph
    weights: np.ndarray  # (S,) patches in each set
    centers: np.ndarray  # float64 (S, 3)
    costs: np.ndarray  # (E,)

    @classmethod
    def of(
        cls, labels: np.ndarray, graph: Graph, centers: np.ndarray, units: np.ndarray, spatial: float
    ) -> "Level":
        weights = np.bincount(labels)
        graph, centers = graph.contract(labels), set_means(centers, labels, weights).astype(np.float64)
        features = set_means(units, labels, weights)
        return cls(graph, weights, centers, mixed_costs(graph, centers, features, spatial))

    def geodesics(self) -> np.ndarray:
        """Return all shortest-path lengths, infinite between components."""
        paths = np.full((self.graph.size, self.graph.size), np.inf)
        paths[self.graph.tails, self.graph.heads] = np.where(self.costs > 1e-8, self.costs, np.inf)
        np.fill_diagonal(paths, 0)
        return _close_paths(paths)

    def cover(self, seeds: np.ndarray, capacity: np.ndarray, usual_load: float = np.inf) -> np.ndarray:
        """Grow one region from each seed, cheapest offer first, and return every node's region.

        A region stops at its `capacity` (K,), and its prices rise by 1 + (load / `usual_load`)².
        What is left joins its cheapest neighbour or, in a component without a seed, the nearest seed.
        """
        graph = self.graph
        labels = _grow(graph.starts, graph.heads, self.costs, self.weights, seeds, capacity, usual_load)
        _attach_leftovers(graph.starts, graph.heads, self.costs, labels)
        unreached = labels < 0
        offsets = self.centers[unreached, None] - self.centers[seeds]
        labels[unreached] = np.square(offsets).sum(axis=2).argmin(axis=1)
        return labels


def random_stream(centers: np.ndarray) -> np.random.RandomState:
    """Return the generator that the centres themselves seed, with the release's float32 rounding."""
    return np.random.RandomState(int(abs(centers.sum() * np.float32(100000))) % 2**32)


def superpoints(graph: Graph, centers: np.ndarray, costs: np.ndarray, first: int, least: int) -> np.ndarray:
    """Group patches in threes (S1), or not at all if that would leave fewer than `least` sets."""
    labels = _superpoints(graph.starts, graph.heads, costs, np.ascontiguousarray(centers.T), first)
    return labels if labels.max() + 1 >= least else np.arange(graph.size)


def farthest_seeds(paths: np.ndarray, count: int) -> np.ndarray:
    """Start at the most remote node, then keep taking the node farthest from every seed."""
    return _spread(paths, int(paths.sum(axis=1).argmax()), count)


@kernel
def _spread(paths: np.ndarray, first: int, count: int) -> np.ndarray:
    seeds = np.empty(count, np.int64)
    gaps = np.full(len(paths), np.inf)
    seed = first
    for k in range(count):
        seeds[k], gaps[seed] = seed, -1.0
        for node in range(len(gaps)):
            gaps[node] = min(gaps[node], paths[seed, node])
        for node in range(len(gaps)):
            if gaps[node] > gaps[seed]:
                seed = node
    return seeds


@kernel
def _close_paths(paths: np.ndarray) -> np.ndarray:
    """Turn symmetric edge costs into path lengths by eliminating nodes: on a surface, few edges arise.

    Going down, each node is replaced by shortcuts between its lower neighbours. Going up, its paths to
    all lower nodes start with one of those neighbours, whose own paths are known by then.
    """
    size = len(paths)
    row = np.empty(size)
    for node in range(size - 1, 0, -1):
        for b in range(node):
            row[b] = paths[node, b]
        for a in range(node):
            if row[a] < np.inf:
                for b in range(a):
                    through = row[a] + row[b]
                    paths[a, b] = through if through < paths[a, b] else paths[a, b]
    for node in range(size):
        for b in range(node):
            row[b] = np.inf
        for a in range(node):
            first_leg = paths[node, a]
            if first_leg < np.inf:
                for b in range(node):
                    through = first_leg + paths[a, b]
                    row[b] = through if through < row[b] else row[b]
        for b in range(node):
            paths[node, b] = paths[b, node] = row[b]
    return paths


@kernel
def _superpoints(
    starts: np.ndarray, heads: np.ndarray, costs: np.ndarray, columns: np.ndarray, first: int
) -> np.ndarray:
    size = columns.shape[1]
    labels = np.full(size, -1)
    gaps = np.full(size, np.inf, np.float32)  # to the nearest taken patch
    members = np.empty(SUPERPOINT_SIZE, np.int64)
    patch, label = first, 0
    while patch >= 0:
        for count in range(SUPERPOINT_SIZE):
            labels[patch], members[count], gaps[patch] = label, patch, -1
            x, y, z = columns[0, patch], columns[1, patch], columns[2, patch]
            for i in range(size):
                gap = np.sqrt(squared_distance(columns, i, x, y, z))
                gaps[i] = gap if gap < gaps[i] else gaps[i]
            patch, cheapest = -1, np.inf
            for m in range(count + 1):
                for edge in range(starts[members[m]], starts[members[m] + 1]):
                    other, cost = heads[edge], costs[edge]
                    if labels[other] < 0 and (cost < cheapest or (cost == cheapest and other < patch)):
                        patch, cheapest = other, cost
            if patch < 0:
                break
        patch, widest, label = -1, np.float32(-1), label + 1
        for i in range(size):
            if gaps[i] > widest:
                patch, widest = i, gaps[i]
    return labels


@kernel
def _grow(
    starts: np.ndarray,
    heads: np.ndarray,
    costs: np.ndarray,
    weights: np.ndarray,
    seeds: np.ndarray,
    capacity: np.ndarray,
    usual_load: float,
) -> np.ndarray:
    count = len(seeds)
    labels = np.full(len(weights), -1)
    loads = np.zeros(count, np.int64)
    # An offer is a price, a node and a region; each directed edge makes at most one.
    prices, nodes, regions = np.empty(len(heads)), np.empty_like(heads), np.empty_like(heads)
    offers = 0
    for step in range(len(weights)):
        if step < count:
            node, region = seeds[step], step
        else:
            node, region, price, live = -1, -1, np.inf, 0
            for o in range(offers):
                p, n, r = prices[o], nodes[o], regions[o]
                if labels[n] >= 0 or loads[r] + weights[n] > capacity[r]:
                    continue  # loads only rise, so it can never be taken
                prices[live], nodes[live], regions[live] = p, n, r
                live += 1
                if p < price or (p == price and n * count + r < node * count + region):
                    price, node, region = p, n, r
            offers = live
            if node < 0:
                break
        labels[node] = region
        loads[region] += weights[node]
        factor = 1.0 if step < count else 1 + (loads[region] / usual_load) ** 2
        for edge in range(starts[node], starts[node + 1]):
            if labels[heads[edge]] < 0:
                prices[offers], nodes[offers], regions[offers] = costs[edge] * factor, heads[edge], region
                offers += 1
    return labels


@kernel
def _attach_leftovers(starts: np.ndarray, heads: np.ndarray, costs: np.ndarray, labels: np.ndarray) -> None:
    changed = True
    while changed:
        changed = False
        for node in range(len(labels)):
            if labels[node] < 0:
                cheapest = np.inf
                for edge in range(starts[node], starts[node + 1]):
                    if labels[heads[edge]] >= 0 and costs[edge] < cheapest:
                        labels[node], cheapest, changed = labels[heads[edge]], costs[edge], True
