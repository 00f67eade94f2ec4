"""The patch graph (Appendix A, S0), graphs over sets of patches, and connected components."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from plotllm.geometry.jit import inlined, kernel, lowest_bit
from plotllm.geometry.search import PointIndex

NEIGHBOURS = 12
GATE_QUANTILE = 0.75


@dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph. Every edge is listed in both directions, in lexicographic order."""

    size: int
    tails: np.ndarray  # int64 (E,)
    heads: np.ndarray  # int64 (E,)
    starts: np.ndarray  # int64 (size + 1,) the edges of node i are `starts[i]:starts[i + 1]`

    @classmethod
    def from_edges(cls, size: int, tails: np.ndarray, heads: np.ndarray) -> "Graph":
        """Loops and repeats are dropped."""
        tails, heads = np.ascontiguousarray(tails, np.int64), np.ascontiguousarray(heads, np.int64)
        return cls(size, *_sorted_edges(size, tails, heads))

    def matrix(self) -> np.ndarray:
        joined = np.zeros((self.size, self.size), np.float32)
        joined[self.tails, self.heads] = 1
        return joined

    def contract(self, labels: np.ndarray) -> "Graph":
        """Return the graph of the sets that `labels` names: adjacent where any edge joins them."""
        return Graph.from_edges(int(labels.max()) + 1, labels[self.tails], labels[self.heads])

    def pieces(self, labels: np.ndarray) -> np.ndarray:
        """Split each label into its connected components, numbered by (label, lowest node)."""
        return _pieces(self.tails, self.heads, labels, np.argsort(labels, kind="stable"))


def components(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    """Number `count` nodes by the connected component of these edges."""
    return _components(np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(ends, np.int64), count)


@kernel
def edge_lengths(centers: np.ndarray, tails: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Return lengths in the centres' precision, rounded as in the release: that decides the gate."""
    lengths = np.empty(len(tails), centers.dtype)
    for edge in range(len(tails)):
        total = 0.0
        for axis in range(3):
            offset = centers[tails[edge], axis] - centers[heads[edge], axis]
            total += offset * offset
        lengths[edge] = total
        lengths[edge] = np.sqrt(lengths[edge])
    return lengths


def patch_graph(centers: np.ndarray) -> tuple[Graph, float]:
    """Join each centre (P, 3) to its 12 nearest, without edges longer than the gate. Return both."""
    # A few spare candidates let float64 settle what float32 ranks as a near tie.
    candidates, _ = PointIndex(centers).nearest(centers, NEIGHBOURS + 4)
    tails, heads, distances = _nearest_others(centers, candidates)
    gate = _quantile(distances, GATE_QUANTILE) if len(distances) else 0.0
    keep = (distances > 0) & (edge_lengths(centers, tails, heads) <= np.float64(gate))
    return Graph.from_edges(len(centers), tails[keep], heads[keep]), gate


def _quantile(values: np.ndarray, share: float) -> float:
    """As `np.quantile`, which takes five times as long."""
    below, fraction = divmod(share * (len(values) - 1), 1)
    low, high = np.sort(values)[int(below) : int(below) + 2]
    return float(low + (high - low) * fraction)


def mixed_costs(graph: Graph, centers: np.ndarray, features: np.ndarray, spatial: float) -> np.ndarray:
    """Return each edge's cost: `spatial` of its length, and the rest of its cosine distance."""
    lengths = edge_lengths(centers, graph.tails, graph.heads)
    cosines = _cosines(graph.starts, graph.heads, features).astype(lengths.dtype)
    return (spatial * lengths + (1 - spatial) * (1 - cosines)).astype(np.float64)


@kernel
def unit_rows(vectors: np.ndarray) -> np.ndarray:
    units = np.empty(vectors.shape, np.float32)
    for i in range(len(vectors)):
        norm = np.float32(_norm(vectors, i))
        for d in range(vectors.shape[1]):
            units[i, d] = vectors[i, d] / norm
    return units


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
def _sorted_edges(size: int, tails: np.ndarray, heads: np.ndarray) -> tuple[np.ndarray, ...]:
    joined = np.zeros((size, (size + 63) // 64), np.int64)  # a bit for each pair
    for edge in range(len(tails)):
        a, b = tails[edge], heads[edge]
        if not (0 <= a < size and 0 <= b < size):
            raise IndexError("an edge names a node that does not exist")
        joined[a, b >> 6] |= (a != b) << (b & 63)
        joined[b, a >> 6] |= (a != b) << (a & 63)
    edges, starts, count = np.empty((2, 2 * len(tails)), np.int64), np.empty(size + 1, np.int64), 0
    for node in range(size):
        starts[node] = count
        for word in range(joined.shape[1]):
            bits = joined[node, word]
            while bits:
                edges[0, count], edges[1, count] = node, word * 64 + lowest_bit(bits)
                bits, count = bits & (bits - 1), count + 1
    starts[size] = count
    return edges[0, :count], edges[1, :count], starts


@kernel
def _nearest_others(centers: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the tails, heads and float64 lengths of the edges to each centre's nearest candidates."""
    count = min(NEIGHBOURS, len(centers) - 1)
    size, spare = len(centers) * count, candidates.shape[1]  # a centre's rejects spill into the next's
    tails, heads = np.empty(size, np.int64), np.empty(size + spare, np.int64)
    distances = np.empty(size + spare)
    for tail in range(len(centers)):
        start = end = tail * count
        for head in candidates[tail]:
            if head == tail:
                continue
            total = 0.0
            for axis in range(3):
                total += (np.float64(centers[head, axis]) - centers[tail, axis]) ** 2
            distance, place, end = np.sqrt(total), end, end + 1
            while place > start and distances[place - 1] > distance:
                heads[place], distances[place] = heads[place - 1], distances[place - 1]
                place -= 1
            heads[place], distances[place] = head, distance
        for place in range(start, start + count):
            tails[place] = tail
    return tails, heads[:size], distances[:size]


@partial(inlined, any_order=True)
def _dot(vectors: np.ndarray, a: int, b: int) -> float:
    """In float64, where the order of the sum, which depends on the CPU, matters far less than float32."""
    total = 0.0
    for d in range(vectors.shape[1]):
        total += np.float64(vectors[a, d]) * np.float64(vectors[b, d])
    return total


@inlined
def _norm(vectors: np.ndarray, row: int) -> float:
    return max(np.sqrt(_dot(vectors, row, row)), 1e-6)


@kernel
def _cosines(starts: np.ndarray, heads: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    cosines, norms = np.empty(len(heads)), np.empty(len(vectors))
    upward = np.empty(len(vectors), np.int64)  # each node's next edge to a higher one
    for tail in range(len(vectors)):
        norms[tail], edge = _norm(vectors, tail), starts[tail]
        while edge < starts[tail + 1] and heads[edge] < tail:
            head = heads[edge]
            cosine = min(_dot(vectors, tail, head) / (norms[tail] * norms[head]), 1.0)
            cosines[edge] = cosines[upward[head]] = cosine
            upward[head] += 1
            edge += 1
        upward[tail] = edge
    return cosines


@kernel
def _components(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    parents = np.arange(count)
    for edge in range(len(starts)):
        _join(parents, starts[edge], ends[edge])
    return _numbered_roots(parents)


@kernel
def triangle_components(triangles: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Number the nodes that have `labels` by component, where triangles (n, 3) join those of one label."""
    parents = np.arange(len(labels))
    for row in range(len(triangles)):
        a, b, c = triangles[row, 0], triangles[row, 1], triangles[row, 2]
        if labels[a] == labels[b]:
            _join(parents, a, b)
        if labels[c] == labels[a] or labels[c] == labels[b]:
            _join(parents, a if labels[c] == labels[a] else b, c)
    return _numbered_roots(parents)


@inlined
def _join(parents: np.ndarray, one: int, other: int) -> None:
    """Union-find, which is many times faster than building SciPy's graph. Parents have lower numbers."""
    while parents[one] != parents[other]:
        if parents[one] < parents[other]:
            one, other = other, one
        above, parents[one] = parents[one], parents[other]
        one = above


@inlined
def _numbered_roots(parents: np.ndarray) -> np.ndarray:
    numbers, found = np.empty(len(parents), np.int64), 0
    for node in range(len(parents)):
        numbers[node] = found if parents[node] == node else numbers[parents[node]]
        found += parents[node] == node
    return numbers


@kernel
def _pieces(tails: np.ndarray, heads: np.ndarray, labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    ends = heads.copy()
    for edge in range(len(tails)):
        if labels[tails[edge]] != labels[heads[edge]]:
            ends[edge] = tails[edge]  # a loop joins nothing
    pieces, numbers, count = _components(tails, ends, len(labels)), np.full(len(labels), -1), 0
    for node in order:
        if numbers[pieces[node]] < 0:
            numbers[pieces[node]], count = count, count + 1
        pieces[node] = numbers[pieces[node]]
    return pieces
