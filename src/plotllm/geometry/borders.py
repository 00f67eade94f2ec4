"""Cutting a mesh along the borders between labels that are known only at samples.

Faces near a border are divided until they are small or simple. Their vertices take the vote of the samples
around them on their own facet, so borders are smooth and stop at creases. Every edge between two labels is
split where the vote turns, and specks then join their surroundings.

Lengths are in spacings: the side of the square of surface that one sample stands for.
"""

from typing import NamedTuple

import numpy as np

from plotllm.geometry.graph import triangle_components
from plotllm.geometry.islands import Islands
from plotllm.geometry.jit import kernel
from plotllm.geometry.search import PointIndex
from plotllm.geometry.shards import NEXT, Shards, Splits, pair_names
from plotllm.geometry.welding import Welded, triangle_areas

LONGEST_EDGE = 4.0  # along a border; a model's own points lie about this far apart
VOTERS = 24
SNAP, MOST_SNAP = 0.4, 0.2  # a cut this near a vertex goes through it, if that is also this share of its edge


class Samples(NamedTuple):
    xyz: np.ndarray
    faces: np.ndarray
    labels: np.ndarray


class Traced(NamedTuple):
    labels: np.ndarray  # (F,), which mean nothing for the faces that the shards replace
    shards: Shards  # in the order of their faces
    shard_labels: np.ndarray


def trace_borders(mesh: Welded, labels: np.ndarray, samples: Samples, pins: np.ndarray) -> Traced:
    """Cut the mesh, given a label for each face and some samples on them.

    `pins` sorts the labels into classes whose borders are already right: a face that lies wholly in one
    class stays wholly in it.
    """
    spacing = float(np.sqrt(mesh.areas.sum() / len(samples.faces)))
    own, mixed = labels.copy(), np.zeros(len(labels), bool)
    own[samples.faces] = samples.labels
    mixed[samples.faces[own[samples.faces] != samples.labels]] = True
    spot_labels, contested = _contested(mesh.spots, len(mesh.twins), own, mixed)
    near = _touching(mesh.spots, contested)
    poll = _Poll(mesh, own, samples, _widened(mesh, _widened(mesh, near)), spacing)

    faces = np.flatnonzero(near)
    voting, at = np.unique(mesh.spots[faces], return_index=True)
    voting, at = voting[contested[voting]], at[contested[voting]]
    spot_labels[voting] = poll.winners(mesh.xyz[mesh.corners[faces].ravel()[at]], mesh.facets[faces[at // 3]])

    band, halvings = _refined(mesh, samples, near, spot_labels, poll, LONGEST_EDGE * spacing)
    xyz, (spots, new) = band.xyz(mesh), _band_spots(mesh, band)
    spot_labels = np.append(
        spot_labels, poll.winners(xyz.reshape(-1, 3)[new], mesh.facets[band.faces[new // 3]])
    )

    # From here a corner has the number of its island: a connected stretch of one label within a facet.
    triangles = np.vstack([mesh.spots, spots])
    triangles[band.faces] = spots  # a divided face must not join its corners
    islands = triangle_components(triangles, spot_labels)
    island_labels = np.zeros(islands.max() + 1, spot_labels.dtype)
    island_labels[islands] = spot_labels
    band = band._replace(labels=islands[spots])

    crossings = _crossings(band, island_labels[band.labels], xyz, poll, spacing)
    cut, face_islands = band.split(crossings), islands[mesh.spots[:, 0]]
    uncut_areas, given = _areas(
        mesh.areas, own, near, face_islands, samples.faces, samples.labels, len(island_labels), len(pins)
    )
    found = Islands.of(mesh, cut, island_labels, uncut_areas)
    tidied = found.tidied(band.labels, islands[mesh.across_creases()], given, pins, spacing)
    shard_labels, whole = tidied[cut.labels.max(axis=1)], tidied[face_islands]
    is_pinned = np.ones(len(labels), bool)
    is_pinned[samples.faces[pins[own[samples.faces]] != pins[samples.labels]]] = False
    strayed = is_pinned[cut.faces] & (pins[shard_labels] != pins[own[cut.faces]])
    shard_labels[strayed] = own[cut.faces[strayed]]
    whole[cut.faces] = shard_labels
    return _rejoined(mesh, whole, cut, shard_labels, Splits.joined([halvings, crossings]))


class _Poll:
    """Asks the samples around a place for their labels. A face without samples votes from its centre."""

    def __init__(
        self, mesh: Welded, own: np.ndarray, samples: Samples, polled: np.ndarray, spacing: float
    ) -> None:
        rows = np.flatnonzero(polled[samples.faces])
        is_bare = polled.copy()
        is_bare[samples.faces[rows]] = False
        bare = np.flatnonzero(is_bare)
        faces = np.append(samples.faces[rows], bare)
        xyz = np.vstack([samples.xyz[rows], mesh.xyz[mesh.corners[bare]].mean(axis=1)])
        self.labels = np.append(samples.labels[rows], own[bare])
        self.areas = mesh.areas[faces] / np.bincount(faces)[faces] / spacing**2 + 1e-9
        self.origin, self.size = (
            samples.xyz[0],
            np.abs(xyz - samples.xyz[0]).max(initial=spacing),
        )
        # Each facet is moved to a place of its own in a grid, so that one search serves them all.
        present = np.bincount(mesh.facets[faces], minlength=1) > 0
        side = int(np.cbrt(present.sum())) + 1
        self.homes = 8.0 * np.column_stack(np.unravel_index((np.cumsum(present) - 1).clip(0), (side,) * 3))
        self.mesh, self.facets = mesh, mesh.facets[faces]
        self.index = PointIndex(self._moved(xyz, self.facets)) if len(faces) else None

    def winners(self, xyz: np.ndarray, facets: np.ndarray) -> np.ndarray:
        return _heaviest(*self._votes(xyz, facets), self.labels.max(initial=0) + 1)

    def margins(self, xyz: np.ndarray, facets: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Return the lead of one label over another, from -1 to 1."""
        labels, weights = self._votes(xyz, facets)
        sides = (labels == one[:, None]).astype(float) - (labels == other[:, None])
        return np.einsum("ij,ij->i", sides, weights) / weights.sum(axis=1).clip(1e-30)

    def _votes(self, xyz: np.ndarray, facets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.index is None:
            return np.zeros((0, 1), self.labels.dtype), np.zeros((0, 1))
        rows, squares = self.index.nearest(self._moved(xyz, facets), VOTERS)
        is_local = self.facets[rows] == facets[:, None]
        reach = 1.1 * (squares * is_local).max(axis=1, keepdims=True) + 1e-20
        return self.labels[rows], (1 - squares / reach).clip(0) * is_local * self.areas[rows]

    def _moved(self, xyz: np.ndarray, facets: np.ndarray) -> np.ndarray:
        return (xyz - self.origin) / self.size + self.homes[facets]


def _refined(
    mesh: Welded, samples: Samples, near: np.ndarray, spot_labels: np.ndarray, poll: _Poll, longest: float
) -> tuple[Shards, Splits]:
    """Halve the faces near borders until their corners can tell where those run."""
    rows = np.flatnonzero(near[samples.faces])
    points, labels = samples.xyz.take(rows, axis=0), samples.labels[rows]
    todo = Shards.whole(mesh, np.flatnonzero(near))
    owners = np.searchsorted(todo.faces, samples.faces[rows])
    todo.labels[:] = spot_labels[mesh.spots[todo.faces]]
    done, halved = [Shards.none()], [np.zeros(0, np.int64)]
    while len(todo.faces):
        xyz = todo.xyz(mesh)
        edge = np.square(xyz[:, NEXT] - xyz).sum(axis=2).argmax(axis=1)
        turn = np.arange(len(edge))[:, None], (edge[:, None] + np.arange(3)) % 3
        turned = xyz[turn]
        is_open = _unsettled(points, labels, owners, turned, todo.labels[turn], triangle_areas(xyz), longest)
        done.append(todo.take(~is_open))
        edge, todo = edge[is_open], todo.take(is_open)
        halved.append(todo.edges()[np.arange(len(edge)), edge])
        kept = _deal(points, labels, owners, np.where(is_open, np.cumsum(is_open) - 1, -1), turned[is_open])
        points, labels, owners = points[:kept], labels[:kept], owners[:kept]
        middles = poll.winners(turned[is_open, :2].mean(axis=1), mesh.facets[todo.faces])
        todo = todo.bisected(edge, np.full(len(edge), 0.5))
        todo.labels[todo.labels < 0] = np.tile(middles, 2)
    edges = np.unique(np.concatenate(halved))
    halvings = Splits(edges, np.full(len(edges), 0.5))
    return Shards.joined(done).split(halvings), halvings


def _band_spots(mesh: Welded, band: Shards) -> tuple[np.ndarray, np.ndarray]:
    """Number the shards' corners as the mesh's spots, and count on for new ones. Return a corner of each."""
    spots = mesh.spots[band.faces[:, None], band.weights.argmax(axis=2)]
    is_new = band.weights.max(axis=2) < 1
    names = pair_names(band.vertices, mesh.facets[band.faces, None].astype(np.int64))
    _, first, numbers = np.unique(names[is_new], return_index=True, return_inverse=True)
    spots[is_new] = len(mesh.twins) + numbers
    return spots, np.flatnonzero(is_new)[first]


def _crossings(band: Shards, labels: np.ndarray, xyz: np.ndarray, poll: _Poll, spacing: float) -> Splits:
    """Find where the vote turns along each edge between two labels."""
    (rows, start), facets = np.nonzero(labels != labels[:, NEXT]), poll.mesh.facets[band.faces]
    edges = band.edges()[rows, start]
    once = np.unique(pair_names(edges, facets[rows].astype(np.int64)), return_index=True)[1]
    rows, start, edges = rows[once], start[once], edges[once]
    end = (start + 1) % 3
    ends = np.where(band.vertices[rows, start] < band.vertices[rows, end], [start, end], [end, start])
    (first, last), (one, other) = xyz[rows, ends], labels[rows, ends]
    lengths = np.linalg.norm(last - first, axis=1)

    def margins(chosen: np.ndarray, places: np.ndarray) -> np.ndarray:
        points = first[chosen] + (last - first)[chosen] * places[:, None]
        return poll.margins(points, facets[rows[chosen]], one[chosen], other[chosen])

    everything, (low, high) = np.arange(len(rows)), np.array([[0.0], [1.0]]).repeat(len(rows), axis=1)
    # The vote changes evenly only over a short way.
    while len(wide := np.flatnonzero((high - low) * lengths > LONGEST_EDGE / 2 * spacing)):
        middle = (low[wide] + high[wide]) / 2
        leads = margins(wide, middle) > 0
        low[wide[leads]], high[wide[~leads]] = middle[leads], middle[~leads]
    lead, lag = margins(everything, low).clip(1e-9), (-margins(everything, high)).clip(1e-9)
    splits = Splits.joined([Splits(edges, low + (high - low) * lead / (lead + lag))])
    snap = np.zeros(len(splits.edges))
    snap[np.searchsorted(splits.edges, edges)] = (SNAP * spacing / lengths.clip(1e-300)).clip(max=MOST_SNAP)
    snapped = np.minimum(splits.places, 1 - splits.places) < snap
    return splits._replace(places=np.where(snapped, splits.places.round(), splits.places))


def _rejoined(
    mesh: Welded, labels: np.ndarray, cut: Shards, cut_labels: np.ndarray, splits: Splits
) -> Traced:
    """Keep the shards of faces that have several labels. Divide other faces only to meet those."""
    is_cut = np.zeros(len(labels), bool)
    is_cut[cut.faces[cut_labels != labels[cut.faces]]] = True
    kept = is_cut[cut.faces]
    cut, cut_labels = cut.take(kept), cut_labels[kept]
    splits = Splits(*(each[np.isin(splits.edges, cut.vertices)] for each in splits))
    touched = np.zeros(len(mesh.xyz), bool)
    touched[mesh.corners[cut.faces]] = True
    beside = Shards.whole(mesh, np.flatnonzero(_touching(mesh.corners, touched) & ~is_cut))
    beside = beside.take(np.flatnonzero(np.isin(beside.edges(), splits.edges).any(axis=1))).split(splits)
    shards, shard_labels = Shards.joined([cut, beside]), np.append(cut_labels, labels[beside.faces])
    order = np.argsort(shards.faces, kind="stable")
    return Traced(labels, shards.take(order), shard_labels[order])


def _widened(mesh: Welded, faces: np.ndarray) -> np.ndarray:
    reached = np.zeros(len(mesh.twins), bool)
    reached[mesh.spots[np.flatnonzero(faces)]] = True
    return _touching(mesh.spots, reached)


@kernel
def _touching(corners: np.ndarray, marked: np.ndarray) -> np.ndarray:
    touching = np.empty(len(corners), np.bool_)
    for face in range(len(corners)):
        touching[face] = marked[corners[face, 0]] | marked[corners[face, 1]] | marked[corners[face, 2]]
    return touching


@kernel
def _contested(
    spots: np.ndarray, count: int, own: np.ndarray, mixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a label for each spot, and whether its faces have others."""
    labels, contested = np.full(count, -1, np.int32), np.zeros(count, np.bool_)
    for face in range(len(spots)):
        for corner in range(3):
            spot = spots[face, corner]
            contested[spot] |= mixed[face] or (labels[spot] >= 0 and labels[spot] != own[face])
            labels[spot] = own[face]
    return labels, contested


@kernel
def _unsettled(
    points: np.ndarray,
    labels: np.ndarray,
    owners: np.ndarray,
    corners: np.ndarray,
    corner_labels: np.ndarray,
    areas: np.ndarray,
    longest: float,
) -> np.ndarray:
    """Tell which triangles (n, 3, 3), whose first edge is their longest, are too coarse for their labels."""
    count = len(corners)
    # The first two labels of each, and any others, with how far they reach along that edge.
    kinds, found = np.zeros(count, np.int64), np.empty((count, 3), np.int64)
    low, high = np.full((count, 3), np.inf), np.full((count, 3), -np.inf)

    def note(row: int, label: int, x: float, y: float, z: float) -> None:
        along = (x - corners[row, 0, 0]) * (corners[row, 1, 0] - corners[row, 0, 0])
        along += (y - corners[row, 0, 1]) * (corners[row, 1, 1] - corners[row, 0, 1])
        along += (z - corners[row, 0, 2]) * (corners[row, 1, 2] - corners[row, 0, 2])
        kind = 0
        while kind < min(kinds[row], 2) and found[row, kind] != label:
            kind += 1
        found[row, kind], kinds[row] = label, max(kinds[row], kind + 1)
        low[row, kind], high[row, kind] = min(low[row, kind], along), max(high[row, kind], along)

    for sample in range(len(points)):
        note(owners[sample], labels[sample], points[sample, 0], points[sample, 1], points[sample, 2])
    unsettled = np.zeros(count, np.bool_)
    for row in range(count):
        square, is_plain, agrees = 0.0, kinds[row] == 1 and areas[row] > longest**2, False
        for at in range(3):
            note(row, corner_labels[row, at], corners[row, at, 0], corners[row, at, 1], corners[row, at, 2])
            square += (corners[row, 1, at] - corners[row, 0, at]) ** 2
            agrees |= corner_labels[row, at] == found[row, 0]
        # A sliver that one border crosses is cut well as it is, and halving would only make thinner ones.
        # So is a triangle whose samples agree, where a border only touches a corner or follows an edge.
        overlap = max(min(high[row, 0], high[row, 1]) - max(low[row, 0], low[row, 1]), 0)
        is_crossed = max(2 * areas[row], overlap) < longest * np.sqrt(square)
        is_simple = kinds[row] == 1 or (kinds[row] == 2 and (is_crossed or (is_plain and agrees)))
        unsettled[row] = square > longest**2 and not is_simple
    return unsettled


@kernel
def _deal(
    points: np.ndarray, labels: np.ndarray, owners: np.ndarray, places: np.ndarray, corners: np.ndarray
) -> int:
    """Deal samples to the halves of triangles (n, 3, 3) whose first edge is split, in `bisected`'s order.

    `places` says which triangle each owner is, or -1. The samples that remain move to the front, and
    their number is returned.
    """
    count = len(corners)
    normals, middles = np.empty((count, 3)), np.empty((count, 3))
    for row in range(count):
        dot = square = 0.0
        for axis in range(3):
            middles[row, axis] = (corners[row, 0, axis] + corners[row, 1, axis]) / 2
            median = corners[row, 2, axis] - middles[row, axis]
            dot += median * (corners[row, 1, axis] - corners[row, 0, axis])
            square += median * median
        for axis in range(3):
            median = corners[row, 2, axis] - middles[row, axis]
            normals[row, axis] = (corners[row, 1, axis] - corners[row, 0, axis]) * square - median * dot
    kept = 0
    for sample in range(len(points)):
        row, side = places[owners[sample]], 0.0
        if row < 0:
            continue
        for axis in range(3):
            side += (points[sample, axis] - middles[row, axis]) * normals[row, axis]
            points[kept, axis] = points[sample, axis]
        labels[kept], owners[kept] = labels[sample], row + count if side > 0 else row
        kept += 1
    return kept


@kernel
def _heaviest(labels: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    winners, totals = np.empty(len(labels), np.int32), np.zeros(count)
    for row in range(len(labels)):
        winners[row] = labels[row, 0]
        for voter in range(labels.shape[1]):
            totals[labels[row, voter]] += weights[row, voter]
            if totals[labels[row, voter]] > totals[winners[row]]:
                winners[row] = labels[row, voter]
        for voter in range(labels.shape[1]):
            totals[labels[row, voter]] = 0
    return winners


@kernel
def _areas(
    areas: np.ndarray,
    own: np.ndarray,
    near: np.ndarray,
    islands: np.ndarray,
    sample_faces: np.ndarray,
    sample_labels: np.ndarray,
    island_count: int,
    label_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each island's area away from borders, and each label's area as the samples have it."""
    uncut, given, counts = np.zeros(island_count), np.zeros(label_count), np.zeros(len(areas), np.int32)
    for face in sample_faces:
        counts[face] += 1
    for sample, face in enumerate(sample_faces):
        given[sample_labels[sample]] += areas[face] / counts[face]
    for face in range(len(areas)):
        uncut[islands[face]] += 0 if near[face] else areas[face]
        given[own[face]] += 0 if counts[face] else areas[face]
    return uncut, given
