"""The patch graph (Appendix A, S0), and graphs over sets of patches."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plotllm.geometry.jit import kernel
from plotllm.geometry.search import PointIndex

NEIGHBOURS = 12
GATE_QUANTILE = 0.75


@dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph. Every edge is listed in both directions, in lexicographic order."""

    size: int
    tails: np.ndarray  # int64 (E,)
    heads: np.ndarray  # int64 (E,)

    @classmethod
    def from_edges(cls, size: int, tails: np.ndarray, heads: np.ndarray) -> "Graph":
        """Loops and repeats are dropped."""
        joined = np.zeros((size, size), bool)
        joined[tails, heads] = joined[heads, tails] = True
        np.fill_diagonal(joined, False)
        return cls(size, *np.divmod(np.flatnonzero(joined), size))

    @cached_property
    def starts(self) -> np.ndarray:
        """The edges of node i are `starts[i]:starts[i + 1]`."""
        return np.searchsorted(self.tails, np.arange(self.size + 1))

    def matrix(self) -> np.ndarray:
        joined = np.zeros((self.size, self.size), np.float32)
        joined[self.tails, self.heads] = 1
        return joined

    def contract(self, labels: np.ndarray) -> "Graph":
        """Return the graph of the sets that `labels` names: adjacent where any edge joins them."""
        return Graph.from_edges(int(labels.max()) + 1, labels[self.tails], labels[self.heads])

    def pieces(self, labels: np.ndarray) -> np.ndarray:
        """Split each label into its connected components, numbered by (label, lowest node)."""
        return _pieces(self.starts, self.heads, labels, np.argsort(labels, kind="stable"))


def edge_lengths(centers: np.ndarray, tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Return lengths in the centres' precision, rounded as in the release: that decides the gate."""
    squares = np.square(centers[tails] - centers[heads])
    return np.sqrt((squares.astype(np.float64) @ np.ones(3)).astype(centers.dtype))


def patch_graph(centers: np.ndarray) -> tuple[Graph, float]:
    """Join each centre (P, 3) to its 12 nearest, without edges longer than the gate. Return both."""
    size = len(centers)
    # A few spare candidates let float64 settle what float32 ranks as a near tie.
    candidates, _ = PointIndex(centers).nearest(centers, NEIGHBOURS + 4)
    wide = centers.astype(np.float64)
    distances = np.sqrt(np.square(wide.take(candidates, axis=0) - wide[:, None]) @ np.ones(3))
    distances[candidates == np.arange(size)[:, None]] = np.inf
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : min(NEIGHBOURS, size - 1)]
    tails = np.repeat(np.arange(size), nearest.shape[1])
    heads, distances = candidates[tails, nearest.ravel()], distances[tails, nearest.ravel()]
    gate = float(np.quantile(distances, GATE_QUANTILE)) if size > 1 else 0.0
    keep = (distances > 0) & (edge_lengths(centers, tails, heads).astype(np.float64) <= gate)
    return Graph.from_edges(size, tails[keep], heads[keep]), gate


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-6)[:, None]


def mixed_costs(graph: Graph, centers: np.ndarray, units: np.ndarray, spatial: float) -> np.ndarray:
    """Return each edge's cost: `spatial` of its length, and the rest of its cosine distance."""
    lengths = edge_lengths(centers, graph.tails, graph.heads)
    costs = spatial * lengths + (1 - spatial) * (1 - _cosines(graph.tails, graph.heads, units))
    return costs.astype(np.float64)


@kernel
def set_means(values: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the float32 mean of the rows of `values` under each label."""
    means = np.zeros((len(sizes), values.shape[1]), np.float32)
    for i in range(len(labels)):
        label = labels[i]
        for d in range(values.shape[1]):
            means[label, d] += values[i, d]
    for label in range(len(sizes)):
        for d in range(values.shape[1]):
            means[label, d] /= np.float32(max(sizes[label], 1))
    return means


@kernel
def stays_connected(starts: np.ndarray, heads: np.ndarray, labels: np.ndarray, node: int) -> bool:
    """Whether the other nodes under `node`'s label exist and are connected without it."""
    waiting = np.empty(len(labels), np.bool_)
    queue = np.empty(len(labels), np.int64)
    others = 0
    for other in range(len(labels)):
        waiting[other] = labels[other] == labels[node] and other != node
        if waiting[other]:
            queue[0], others = other, others + 1
    if others == 0:
        return False
    waiting[queue[0]] = False
    done, queued = 0, 1
    while done < queued < others:
        for edge in range(starts[queue[done]], starts[queue[done] + 1]):
            if waiting[heads[edge]]:
                waiting[heads[edge]], queue[queued] = False, heads[edge]
                queued += 1
        done += 1
    return queued == others


@kernel
def _cosines(tails: np.ndarray, heads: np.ndarray, units: np.ndarray) -> np.ndarray:
    cosines = np.empty(len(tails), units.dtype)
    lanes = np.empty(32, units.dtype)  # separate running sums vectorise, in an order fixed on every CPU
    whole = units.shape[1] // 32
    for edge in range(len(tails)):
        a, b = units[tails[edge]], units[heads[edge]]
        for lane in range(32):
            lanes[lane] = 0
        for chunk in range(whole):
            for lane in range(32):
                d = np.uint64(chunk * 32 + lane)
                lanes[lane] += a[d] * b[d]
        total = 0.0
        for lane in range(32):
            total += lanes[lane]
        for rest in range(whole * 32, units.shape[1]):
            total += a[rest] * b[rest]
        cosines[edge] = min(total, 1.0)
    return cosines


@kernel
def _pieces(starts: np.ndarray, heads: np.ndarray, labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    pieces = np.full(len(labels), -1)
    stack = np.empty(len(labels), np.int64)
    count = 0
    for root in order:
        if pieces[root] >= 0:
            continue
        pieces[root], stack[0], depth = count, root, 1
        while depth:
            depth -= 1
            node = stack[depth]
            for edge in range(starts[node], starts[node + 1]):
                other = heads[edge]
                if pieces[other] < 0 and labels[other] == labels[root]:
                    pieces[other], stack[depth] = count, other
                    depth += 1
        count += 1
    return pieces
