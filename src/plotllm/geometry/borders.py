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
from plotllm.geometry.welding import Welded, distinct, triangle_areas

LONGEST_EDGE = 4.0  # along a border; a model's own points lie about this far apart
# Voters, and the scale of all lengths. A wide vote smooths best, but outvotes thin strips: where a label then
# misses its area by this share, and by more than the samples' own noise, a finer one is tried.
GRAINS = (24, 1.0), (7, 0.5)
MOST_MISSED, NOISE = 0.025, 12.0
SNAP, MOST_SNAP = 0.4, 0.2  # a cut this near a vertex goes through it, if that is also this share of its edge


class Samples(NamedTuple):
    xyz: np.ndarray
    faces: np.ndarray
    labels: np.ndarray


class Traced(NamedTuple):
    labels: np.ndarray  # (F,), which mean nothing for the faces that the shards replace
    shards: Shards  # in the order of their faces
    shard_labels: np.ndarray


class _Survey(NamedTuple):
    """What the samples say of each face."""

    labels: np.ndarray  # one of its samples'
    counts: np.ndarray
    is_mixed: np.ndarray
    is_pinned: np.ndarray  # whether they all have one pin
    given: np.ndarray  # and the area of each label


def trace_borders(mesh: Welded, labels: np.ndarray, samples: Samples, pins: np.ndarray) -> Traced:
    """Cut the mesh, given a label for each face and some samples on them.

    `pins` sorts the labels into classes whose borders are already right: a face that lies wholly in one
    class stays wholly in it.
    """
    survey = _Survey(*_surveyed(labels, samples.faces, samples.labels, mesh.areas, pins))
    spacing, tries = float(np.sqrt(mesh.areas.sum() / len(samples.faces))), []
    allowed = np.maximum(MOST_MISSED * survey.given, NOISE * spacing**2)
    for voters, scale in GRAINS:
        traced, areas = _traced(mesh, samples, survey, pins, voters, spacing, scale * spacing)
        tries.append((np.max(np.abs(areas - survey.given) / allowed), traced))
        if tries[-1][0] <= 1:
            break
    return min(tries, key=lambda each: each[0])[1]


def _traced(
    mesh: Welded,
    samples: Samples,
    survey: _Survey,
    pins: np.ndarray,
    voters: int,
    spacing: float,
    grain: float,
) -> tuple[Traced, np.ndarray]:
    """Cut with details as fine as `grain`. Also return the area that each label then has."""
    own = survey.labels
    spot_labels, contested = _contested(mesh.spots, len(mesh.twins), own, survey.is_mixed)
    near = _touching(mesh.spots, contested)
    poll = _Poll(mesh, survey, samples, _widened(mesh, _widened(mesh, near)), spacing, voters)

    faces = np.flatnonzero(near)
    voting, at = np.unique(mesh.spots[faces], return_index=True)
    voting, at = voting[contested[voting]], at[contested[voting]]
    spot_labels[voting] = poll.winners(mesh.xyz[mesh.corners[faces].ravel()[at]], mesh.facets[faces[at // 3]])

    band, halvings = _refined(mesh, samples, near, spot_labels, poll, LONGEST_EDGE * grain)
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

    crossings = _crossings(band, island_labels[band.labels], xyz, poll, grain)
    cut, face_islands = band.split(crossings), islands[mesh.spots[:, 0]]
    uncut_areas = np.bincount(face_islands, np.where(near, 0, mesh.areas), len(island_labels))
    found = Islands.of(mesh, cut, island_labels, uncut_areas)
    tidied = found.tidied(band.labels, islands[mesh.across_creases()], survey.given, pins, spacing)
    shard_labels, whole = tidied[cut.own_labels()], tidied[face_islands]
    strayed = np.flatnonzero(survey.is_pinned[cut.faces] & (pins[shard_labels] != pins[own[cut.faces]]))
    areas, returned = np.bincount(tidied, found.areas, len(pins)), triangle_areas(cut.take(strayed).xyz(mesh))
    areas -= np.bincount(shard_labels[strayed], returned, len(pins))
    shard_labels[strayed] = own[cut.faces[strayed]]
    areas += np.bincount(shard_labels[strayed], returned, len(pins))
    whole[cut.faces] = shard_labels
    return _rejoined(mesh, whole, cut, shard_labels, Splits.joined([halvings, crossings])), areas


class _Poll:
    """Asks the samples around a place for their labels. A face without samples votes from its centre."""

    def __init__(
        self, mesh: Welded, survey: _Survey, samples: Samples, polled: np.ndarray, spacing: float, voters: int
    ) -> None:
        own, counts, self.voters = survey.labels, survey.counts, voters
        rows, faces = np.flatnonzero(polled.take(samples.faces)), np.flatnonzero(polled)
        bare, corners = faces[counts[faces] == 0], mesh.xyz[mesh.corners[faces]]
        xyz = np.vstack([samples.xyz.take(rows, axis=0), corners[counts[faces] == 0].mean(axis=1)])
        self.faces = np.append(samples.faces.take(rows), bare)
        self.labels = np.append(samples.labels.take(rows), own[bare])
        self.mesh, self.counts, self.origin = mesh, counts, samples.xyz[0]
        self.size, self.least = np.abs(corners - self.origin).max(initial=spacing), 1e-9 * spacing**2
        # Each facet is moved to a place of its own in a grid, so that one search serves them all.
        present = np.bincount(mesh.facets[faces], minlength=1) > 0
        side = int(np.cbrt(present.sum())) + 1
        self.homes = 8.0 * np.column_stack(np.unravel_index((np.cumsum(present) - 1).clip(0), (side,) * 3))
        self.index = PointIndex(self._moved(xyz, mesh.facets.take(self.faces))) if len(faces) else None
        self.kinds = self.labels.max(initial=0) + 1

    def winners(self, xyz: np.ndarray, facets: np.ndarray) -> np.ndarray:
        return _heaviest(*self._votes(xyz, facets), self.kinds)

    def margins(self, xyz: np.ndarray, facets: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Return the lead of one label over another, from -1 to 1."""
        return _leads(*self._votes(xyz, facets), one, other)

    def _votes(self, xyz: np.ndarray, facets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.index is None:
            return np.zeros((0, 1), self.labels.dtype), np.zeros((0, 1), np.float32)
        rows, squares = self.index.nearest(self._moved(xyz, facets), self.voters)
        _weigh(
            squares, self.faces.take(rows), facets, self.mesh.facets, self.mesh.areas, self.counts, self.least
        )
        return self.labels.take(rows), squares

    def _moved(self, xyz: np.ndarray, facets: np.ndarray) -> np.ndarray:
        return _shifted(np.ascontiguousarray(xyz), self.origin, 1 / self.size, self.homes, facets)


def _refined(
    mesh: Welded, samples: Samples, near: np.ndarray, spot_labels: np.ndarray, poll: _Poll, longest: float
) -> tuple[Shards, Splits]:
    """Halve the faces near borders until their corners can tell where those run."""
    rows = np.flatnonzero(near.take(samples.faces))
    points, labels = samples.xyz.take(rows, axis=0), samples.labels.take(rows)
    todo = Shards.whole(mesh, np.flatnonzero(near))
    places = np.empty(len(near), np.int64)
    places[todo.faces] = np.arange(len(todo.faces))
    owners = places.take(samples.faces.take(rows))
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
        kept = _deal(points, labels, owners, np.where(is_open, np.cumsum(is_open) - 1, -1), turned[is_open])
        points, labels, owners = points[:kept], labels[:kept], owners[:kept]
        middles = poll.winners(turned[is_open, :2].mean(axis=1), mesh.facets[todo.faces])
        todo = todo.halved(edge)
        halved.append(todo.vertices[todo.labels < 0])
        todo.labels[todo.labels < 0] = np.tile(middles, 2)
    edges = np.unique(np.concatenate(halved))
    halvings = Splits(edges, np.full(len(edges), 0.5))
    return Shards.joined(done).split(halvings), halvings


def _band_spots(mesh: Welded, band: Shards) -> tuple[np.ndarray, np.ndarray]:
    """Number the shards' corners as the mesh's spots, and count on for new ones. Return a corner of each."""
    spots = mesh.spots[band.faces[:, None], band.weights.argmax(axis=2)]
    is_new = ~((band.weights == 1) @ np.ones(3, bool))
    names = pair_names(band.vertices, mesh.facets[band.faces, None].astype(np.int64))
    first, numbers = distinct(names[is_new])
    spots[is_new] = len(mesh.twins) + numbers
    return spots, np.flatnonzero(is_new)[first]


def _crossings(band: Shards, labels: np.ndarray, xyz: np.ndarray, poll: _Poll, spacing: float) -> Splits:
    """Find where the vote turns along each edge between two labels."""
    (rows, start), facets = np.nonzero(labels != labels[:, NEXT]), poll.mesh.facets[band.faces]
    edges = band.edges()[rows, start]
    once = distinct(pair_names(edges, facets[rows].astype(np.int64)))[0]
    rows, start, edges = rows[once], start[once], edges[once]
    end = (start + 1) % 3
    ends = np.where(band.vertices[rows, start] < band.vertices[rows, end], [start, end], [end, start])
    (first, last), (one, other) = xyz[rows, ends], labels[rows, ends]
    lengths = np.linalg.norm(along := last - first, axis=1)

    def margins(chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
        points = first.take(chosen, axis=0) + along.take(chosen, axis=0) * shares[:, None]
        return poll.margins(points, facets[rows[chosen]], one[chosen], other[chosen])

    low, high = places = np.array([[0.0], [1.0]]).repeat(len(rows), axis=1)
    leads = np.full(places.shape, np.nan)
    # The vote changes evenly only over a short way.
    while len(wide := np.flatnonzero((high - low) * lengths > LONGEST_EDGE / 2 * spacing)):
        middle = (low[wide] + high[wide]) / 2
        found = margins(wide, middle)
        sides = (found <= 0).astype(int), wide
        places[sides], leads[sides] = middle, found
    unknown = np.nonzero(np.isnan(leads))
    leads[unknown] = margins(unknown[1], places[unknown])
    lead, lag = leads[0].clip(1e-9), (-leads[1]).clip(1e-9)
    splits = Splits.joined([Splits(edges, low + (high - low) * lead / (lead + lag))])
    snap = np.zeros(len(splits.edges))
    snap[splits.among(edges)] = (SNAP * spacing / lengths.clip(1e-300)).clip(max=MOST_SNAP)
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
    is_used = np.zeros(len(splits.edges) + 1, bool)
    is_used[splits.among(cut.vertices)] = True
    splits = Splits(*(each[is_used[:-1]] for each in splits))
    touched = np.zeros(len(mesh.xyz), bool)
    touched[mesh.corners[cut.faces]] = True
    beside = Shards.whole(mesh, np.flatnonzero(_touching(mesh.corners, touched) & ~is_cut))
    beside = beside.take(splits.among(beside.edges()).max(axis=1) >= 0).split(splits)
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
    """Deal samples to the halves of triangles (n, 3, 3) whose first edge is split, in `halved`'s order.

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
def _leads(labels: np.ndarray, weights: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    leads = np.empty(len(labels))
    for row in range(len(labels)):
        lead, total = 0.0, 1e-30
        for voter in range(labels.shape[1]):
            side = int(labels[row, voter] == one[row]) - int(labels[row, voter] == other[row])
            lead, total = lead + side * weights[row, voter], total + weights[row, voter]
        leads[row] = lead / total
    return leads


@kernel
def _weigh(
    squares: np.ndarray,
    faces: np.ndarray,
    asked: np.ndarray,
    facets: np.ndarray,
    areas: np.ndarray,
    counts: np.ndarray,
    least: float,
) -> None:
    """Replace voters' squared distances with weights, which only those on the asked facet have."""
    for row in range(len(faces)):
        local = faces.shape[1]
        while local and facets[faces[row, local - 1]] != asked[row]:  # other facets are further away
            local -= 1
        reach = 1.1 * squares[row, max(local - 1, 0)] + 1e-20
        for voter, face in enumerate(faces[row]):
            share = areas[face] / (least * max(counts[face], 1)) + 1
            squares[row, voter] = (1 - squares[row, voter] / reach) * share if voter < local else 0


@kernel
def _shifted(
    xyz: np.ndarray, origin: np.ndarray, scale: float, homes: np.ndarray, facets: np.ndarray
) -> np.ndarray:
    moved = np.empty(xyz.shape, np.float32)
    for row in range(len(xyz)):
        for axis in range(3):
            moved[row, axis] = (xyz[row, axis] - origin[axis]) * scale + homes[facets[row], axis]
    return moved


@kernel
def _surveyed(
    labels: np.ndarray, faces: np.ndarray, sample_labels: np.ndarray, areas: np.ndarray, pins: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    own, counts, given = labels.copy(), np.zeros(len(labels), np.int32), np.zeros(len(pins))
    mixed, is_pinned = np.zeros(len(labels), np.bool_), np.ones(len(labels), np.bool_)
    for sample, face in enumerate(faces):
        own[face], counts[face] = sample_labels[sample], counts[face] + 1
    for sample, face in enumerate(faces):
        label = sample_labels[sample]
        given[label] += areas[face] / counts[face]
        if label != own[face]:
            mixed[face], is_pinned[face] = True, is_pinned[face] and pins[label] == pins[own[face]]
    for face in range(len(areas)):
        given[own[face]] += 0 if counts[face] else areas[face]
    return own, counts, mixed, is_pinned, given
