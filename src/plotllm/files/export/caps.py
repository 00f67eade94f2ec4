"""Lids for the openings that cutting leaves, so that a part of a closed mesh is closed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import dist
from typing import NamedTuple

import mapbox_earcut
import numpy as np

from plotllm.files.cutting import DIVIDED, Cut
from plotllm.geometry.shards import NEXT, Shards, Splits, pair_names

OPPOSITE = -0.7  # the cosine below which a loop may be a hole in another, as in the wall of a pipe


class Caps(NamedTuple):
    """Triangles. Each corner borrows the skin of a place on the rim."""

    xyz: np.ndarray  # (n, 3, 3)
    faces: np.ndarray  # (n, 3): that place's face
    weights: np.ndarray  # (n, 3, 3): and where on it

    def within(self, span: slice) -> "Caps | None":
        """Return the triangles that go with one piece, borrowing only from its faces."""
        inside = (self.faces >= span.start) & (self.faces < span.stop)
        rows = np.flatnonzero(inside[:, 0])
        lenders = rows[:, None], np.where(inside[rows], np.arange(3), 0)
        return (
            Caps(self.xyz[rows], self.faces[lenders] - span.start, self.weights[lenders])
            if len(rows)
            else None
        )


class _Loop(NamedTuple):
    corners: np.ndarray  # places among the part's corners, in the direction that the cap needs
    centre: np.ndarray
    normal: np.ndarray
    area: float

    @classmethod
    def of(cls, corners: np.ndarray, xyz: np.ndarray) -> "_Loop":
        centre = xyz[corners].mean(axis=0)
        around = xyz[corners] - centre
        across = np.cross(around, np.roll(around, -1, axis=0)).sum(axis=0) / 2
        area = float(np.linalg.norm(across))
        return cls(corners, centre, across / area if area else np.array([0.0, 0.0, 1.0]), area)

    def flattened(self, xyz: np.ndarray) -> np.ndarray:
        right = np.cross(self.normal, np.eye(3)[np.abs(self.normal).argmin()])
        return (xyz - self.centre) @ np.column_stack([right, np.cross(self.normal, right)])

    def surrounds(self, other: "_Loop", xyz: np.ndarray) -> bool:
        wall = np.sqrt(self.area / np.pi) - np.sqrt(other.area / np.pi)
        if (
            self.normal @ other.normal > OPPOSITE
            or abs((other.centre - self.centre) @ self.normal) >= 2 * wall
        ):
            return False
        around = (self.flattened(xyz[self.corners]) - self.flattened(xyz[other.corners[:1]])) @ [1, 1j]
        return abs(np.angle(np.roll(around, -1) * around.conj()).sum()) > np.pi


def caps_of(cut: Cut, chosen: np.ndarray) -> Caps:
    """Close the part that has the chosen labels. Openings that the mesh had before stay open."""
    part, others = _near_border(cut, chosen)
    starts, ends = part.vertices.ravel(), part.vertices[:, NEXT].ravel()
    back = pair_names(ends, starts)
    is_rim = ~np.isin(back, pair_names(starts, ends)) & np.isin(
        back, pair_names(others.vertices, others.vertices[:, NEXT])
    )
    xyz, lids = part.xyz(cut.shape.welded).reshape(-1, 3), [Shards.none()]
    loops = sorted(
        (_Loop.of(each, xyz) for each in _cycles(starts, ends, is_rim)), key=lambda loop: -loop.area
    )
    while loops:
        outer, holes, rest = loops[0], list[_Loop](), list[_Loop]()
        for loop in loops[1:]:
            (holes if outer.surrounds(loop, xyz) else rest).append(loop)
        lids += _lids([outer, *holes], xyz, starts)
        loops = rest
    # A lid's inner edge may join two vertices that the part or another lid joins already, so it is split.
    lid = Shards.joined(lids)
    edges, counts = np.unique(np.append(lid.edges(), part.edges()), return_counts=True)
    rim = part.edges().ravel()[is_rim]
    doubled = np.setdiff1d(np.intersect1d(edges[counts > 2], lid.edges()), rim)
    lid = lid.split(Splits(doubled, np.full(len(doubled), 0.5)))
    lenders = np.where(lid.labels < 0, lid.faces[:, None], lid.labels)
    return Caps(lid.weights, part.faces[lenders // 3], part.weights.reshape(-1, 3)[lenders])


def _near_border(cut: Cut, chosen: np.ndarray) -> tuple[Shards, Shards]:
    """Return the part's triangles that may lie along its border, and those of everything else."""
    mesh, labels = cut.shape.welded, cut.labels[: cut.shape.face_count]
    inside, is_whole, shard_inside = (
        chosen[labels],
        cut.owner_of[labels] != DIVIDED,
        chosen[cut.labels[len(cut.given) :]],
    )
    touched = np.zeros((2, len(mesh.xyz)), bool)
    touched[0, mesh.corners[inside | ~is_whole]], touched[1, mesh.corners[~inside]] = True, True
    near = is_whole & (touched[0] & touched[1])[mesh.corners].any(axis=1)
    part, others = (
        Shards.joined([Shards.whole(mesh, np.flatnonzero(near & faces)), cut.shards.take(shards)])
        for faces, shards in ((inside, shard_inside), (~inside, ~shard_inside))
    )
    return part.take((part.vertices != part.vertices[:, NEXT]).all(axis=1)), others


def _cycles(starts: np.ndarray, ends: np.ndarray, is_rim: np.ndarray) -> Iterator[np.ndarray]:
    """Follow the rim's edges backwards. Yield each loop that closes, passing through no vertex twice."""
    arriving = defaultdict(list)
    for corner in np.flatnonzero(is_rim).tolist():
        arriving[int(ends[corner])].append(corner)
    for vertex in list(arriving):
        path, steps = list[int](), {vertex: 0}
        while arriving[vertex]:
            path.append(arriving[vertex].pop())
            vertex = int(starts[path[-1]])
            if vertex in steps:
                path, loop = path[: steps[vertex]], path[steps[vertex] :]
                yield np.array(loop)
                for corner in loop[:-1]:
                    del steps[int(starts[corner])]
            else:
                steps[vertex] = len(path)


def _lids(loops: Sequence[_Loop], xyz: np.ndarray, names: np.ndarray) -> list[Shards]:
    """Fill a loop around its holes. If it is too twisted for that, fan each loop from its centre.

    The lids are shards so that they can be split, with positions for weights and lenders for labels.
    """
    corners, ends = (
        np.concatenate([loop.corners for loop in loops]),
        np.cumsum([len(loop.corners) for loop in loops]),
    )
    flat = loops[0].flattened(xyz[corners])
    flat += np.random.default_rng(0).normal(
        0, 1e-9 * np.ptp(flat), flat.shape
    )  # earcut skips points in a line
    ears = mapbox_earcut.triangulate_float64(flat, ends.astype(np.uint32)).reshape(-1, 3)
    lid = corners[_relaxed(ears.tolist(), (flat @ [1, 1j]).tolist(), xyz[corners].tolist())]
    rim = np.concatenate([pair_names(loop.corners, np.roll(loop.corners, -1)) for loop in loops])
    edges, reverses = pair_names(lid, lid[:, NEXT]).ravel(), pair_names(lid[:, NEXT], lid).ravel()
    if np.array_equal(np.sort(edges[~np.isin(edges, reverses)]), np.sort(rim)) and len(
        np.unique(edges)
    ) == len(edges):
        return [Shards(lid[:, 0], names[lid], xyz[lid], lid)]
    fans = []
    for loop in loops:
        fan = np.column_stack(
            [loop.corners, np.roll(loop.corners, -1), loop.corners[:1].repeat(len(loop.corners))]
        )
        fans.append(Shards(fan[:, 0], names[fan], xyz[fan], fan))
        fans[-1].vertices[:, 2], fans[-1].weights[:, 2] = -1 - loop.corners[0], loop.centre
    return fans


def _relaxed(triangles: list[list[int]], flat: list[complex], xyz: list[list[float]]) -> np.ndarray:
    """Flip inner edges while that shortens them. Earcut's slivers would pleat a lid whose rim is bent."""
    apex = {(each[at], each[at - 2]): each[at - 1] for each in triangles for at in range(3)}
    todo = list(apex)

    def turns_left(a: int, b: int, c: int) -> bool:
        return ((flat[b] - flat[a]).conjugate() * (flat[c] - flat[a])).imag > 0

    while todo:
        a, b = todo.pop()
        c, d = apex.get((a, b)), apex.get((b, a))
        if c is None or d is None or (c, d) in apex or dist(xyz[c], xyz[d]) >= dist(xyz[a], xyz[b]):
            continue
        if turns_left(a, d, c) and turns_left(b, c, d):
            del apex[a, b], apex[b, a]
            apex |= {(a, d): c, (d, c): a, (c, a): d, (b, c): d, (c, d): b, (d, b): c}
            todo += [(a, d), (d, b), (b, c), (c, a)]
    return np.array([(a, b, c) for (a, b), c in apex.items() if a < min(b, c)], int).reshape(-1, 3)
