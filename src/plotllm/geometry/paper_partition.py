"""The partition of Appendix A: exactly K balanced regions, connected wherever the graph allows.

The appendix repairs fragments at the end. Here none arise: debris is tied to its nearest neighbour
before growth, and no later move may cut a region in two.
"""

import numpy as np

from plotllm.geometry.graph import Graph, mixed_costs, stays_connected
from plotllm.geometry.growth import SPATIAL_SHARE, Level, farthest_seeds, random_stream, superpoints
from plotllm.geometry.jit import kernel

SMALLEST_FRAGMENT = 4
SMOOTHING_PASSES = 4
SLACK = 0.5  # regions aim to stay within this share of the mean size


def paper_labels(graph: Graph, centers: np.ndarray, units: np.ndarray, k: int) -> np.ndarray:
    graph, islands = _tie_debris(graph, centers, k)
    sizes = np.bincount(islands)
    shares = _apportion(sizes, k)
    costs = mixed_costs(graph, centers, units, SPATIAL_SHARE)
    members = superpoints(graph, centers, costs, random_stream(centers).randint(graph.size), least=k)
    island_of_member = islands[np.unique(members, return_index=True)[1]]
    if (np.bincount(island_of_member) < shares).any():
        members, island_of_member = np.arange(graph.size), islands

    level = Level.of(members, graph, centers, units, SPATIAL_SHARE)
    paths, seeds = level.geodesics(), []
    for island, share in enumerate(shares):
        nodes = np.flatnonzero(island_of_member == island)
        seeds.append(nodes[farthest_seeds(paths[np.ix_(nodes, nodes)], share)])
    fair = np.repeat(sizes / shares, shares)
    labels = level.cover(np.concatenate(seeds), np.ceil(fair))[members]

    loads = np.bincount(labels)
    _level_sizes(graph.starts, graph.tails, graph.heads, costs, labels, loads, fair)
    for _ in range(SMOOTHING_PASSES):
        _smooth(graph.starts, graph.heads, costs, labels, loads, fair)
    return labels


def _apportion(sizes: np.ndarray, k: int) -> np.ndarray:
    """Share `k` seeds between islands in proportion to their size, at least one each."""
    shares = np.ones_like(sizes)
    for _ in range(k - len(sizes)):
        shares[(sizes / shares).argmax()] += 1
    return shares


def _tie_debris(graph: Graph, centers: np.ndarray, k: int) -> tuple[Graph, np.ndarray]:
    """Join the smallest component to its nearest neighbour until each can have regions of its own.

    Return the graph with those ties, and its components.
    """
    islands = graph.pieces(np.zeros(graph.size, np.int64))
    fair, tails, heads = graph.size / k, [graph.tails], [graph.heads]
    while len(sizes := np.bincount(islands)) > 1:
        big_enough = len(sizes) <= k and sizes.min() >= min(SMALLEST_FRAGMENT, fair)
        if big_enough and (sizes / _apportion(sizes, k)).max() <= (1 + SLACK) * fair:
            break
        smallest = sizes.argmin()
        inside, outside = np.flatnonzero(islands == smallest), np.flatnonzero(islands != smallest)
        gaps = np.square(centers[inside, None] - centers[outside]).sum(axis=2)
        tail, head = np.unravel_index(gaps.argmin(), gaps.shape)
        tails.append(inside[[tail]])
        heads.append(outside[[head]])
        islands[inside] = islands[outside[head]]
        islands[islands > smallest] -= 1
    return Graph.from_edges(graph.size, np.concatenate(tails), np.concatenate(heads)), islands


@kernel
def _level_sizes(
    starts: np.ndarray,
    tails: np.ndarray,
    heads: np.ndarray,
    costs: np.ndarray,
    labels: np.ndarray,
    loads: np.ndarray,
    fair: np.ndarray,
) -> None:
    """While a region is far from its fair size, let patches flow down the steepest step in size.

    Growth alone leaves enclosed seeds tiny and their neighbours swollen with leftovers. Each move
    lowers the sum of squared sizes, so this ends.
    """
    stuck = np.zeros(len(labels), np.bool_)
    while True:
        uneven = False
        for region in range(len(loads)):
            uneven |= abs(loads[region] - fair[region]) > SLACK * fair[region]
        if not uneven:
            return
        best, steepest = -1, 1
        for edge in range(len(heads)):
            step = loads[labels[tails[edge]]] - loads[labels[heads[edge]]]
            better = step > steepest or (step == steepest and best >= 0 and costs[edge] < costs[best])
            if better and not stuck[tails[edge]]:
                best, steepest = edge, step
        if best < 0:
            return
        patch = tails[best]
        stuck[patch] = True
        if stays_connected(starts, heads, labels, patch):
            loads[labels[patch]] -= 1
            labels[patch] = labels[heads[best]]
            loads[labels[patch]] += 1
            stuck[patch] = False
            for edge in range(starts[patch], starts[patch + 1]):
                stuck[heads[edge]] = False


@kernel
def _smooth(
    starts: np.ndarray,
    heads: np.ndarray,
    costs: np.ndarray,
    labels: np.ndarray,
    loads: np.ndarray,
    fair: np.ndarray,
) -> None:
    """Move each boundary patch to the region whose edges to it cost least on average (S3)."""
    totals, counts = np.empty(len(loads)), np.empty(len(loads))
    for patch in range(len(labels)):
        for region in range(len(loads)):
            totals[region] = counts[region] = 0
        for edge in range(starts[patch], starts[patch + 1]):
            totals[labels[heads[edge]]] += costs[edge]
            counts[labels[heads[edge]]] += 1
        home = labels[patch]
        best, lowest = home, np.inf
        for region in range(len(loads)):
            has_room = region == home or loads[region] + 1 <= (1 + SLACK) * fair[region]
            if counts[region] and has_room and totals[region] / counts[region] < lowest:
                best, lowest = region, totals[region] / counts[region]
        can_spare = loads[home] - 1 >= (1 - SLACK) * fair[home]
        if best != home and can_spare and stays_connected(starts, heads, labels, patch):
            loads[home] -= 1
            loads[best] += 1
            labels[patch] = best
