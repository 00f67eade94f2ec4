"""Faces divided into smaller triangles, so that neighbours agree on every new vertex and no crack opens."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plotllm.geometry.jit import inlined, kernel
from plotllm.geometry.welding import Welded

NEXT = [1, 2, 0]  # edge e runs from corner e to corner NEXT[e]


class Splits(NamedTuple):
    """Where edges are divided."""

    edges: np.ndarray  # their names, ascending
    places: np.ndarray  # from 0 at the vertex with the lower name to 1 at the other

    @classmethod
    def joined(cls, each: Sequence["Splits"]) -> "Splits":
        """An edge that is listed several times is split at the mean of its places."""
        edges, rows = np.unique(np.concatenate([splits.edges for splits in each]), return_inverse=True)
        places = np.concatenate([splits.places for splits in each])
        return cls(edges, np.bincount(rows, places) / np.bincount(rows))

    def among(self, names: np.ndarray) -> np.ndarray:
        """Return the place of each name in `edges`, or -1."""
        return _places(self.edges, names.ravel()).reshape(names.shape)


class Shards(NamedTuple):
    """Triangles that lie within a mesh's faces.

    A new vertex takes the name of the edge that it splits, which is a hash of the names of that edge's ends.
    So the faces on both sides name it alike without a word between them.
    """

    faces: np.ndarray  # (n,)
    vertices: np.ndarray  # int64 (n, 3): names
    weights: np.ndarray  # (n, 3, 3): each corner as a blend of its face's corners
    labels: np.ndarray  # (n, 3) of the corners, or -1

    @classmethod
    def none(cls) -> "Shards":
        return cls(np.zeros(0, int), np.zeros((0, 3), np.int64), np.zeros((0, 3, 3)), np.zeros((0, 3), int))

    @classmethod
    def whole(cls, mesh: Welded, faces: np.ndarray) -> "Shards":
        weights, labels = np.tile(np.eye(3), (len(faces), 1, 1)), np.full((len(faces), 3), -1)
        return cls(faces, mesh.corners[faces].astype(np.int64), weights, labels)

    @classmethod
    def joined(cls, each: Sequence["Shards"]) -> "Shards":
        return cls(*map(np.concatenate, zip(*each, strict=True)))

    def take(self, rows: np.ndarray) -> "Shards":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Shards(*(each.take(rows, axis=0) for each in self))

    def xyz(self, mesh: Welded) -> np.ndarray:
        return _positions(self.faces, self.weights, mesh.corners, mesh.xyz)

    def own_labels(self) -> np.ndarray:
        """Return the label of each, once no border crosses it."""
        return np.maximum(np.maximum(self.labels[:, 0], self.labels[:, 1]), self.labels[:, 2])

    def edges(self) -> np.ndarray:
        ends = self.vertices[:, NEXT]
        return pair_names(np.minimum(self.vertices, ends), np.maximum(self.vertices, ends))

    def halved(self, edge: np.ndarray) -> "Shards":
        """Split one edge of each in the middle. Return the halves at its start, and then those at its end."""
        halves = Shards.joined([self, self])
        _halve(*halves[1:], edge)
        return halves

    def split(self, splits: Splits) -> "Shards":
        """Divide the shards until none has one of these edges."""
        room = 4 * len(self.faces) + 2 * len(splits.edges)
        while True:
            shards = Shards(*(np.empty((room + 1, *each.shape[1:]), each.dtype) for each in self))
            if (count := _split(tuple(self), *splits, tuple(shards))) >= 0:
                return Shards(*(each[:count] for each in shards))
            room *= 4


def pair_names(first: Any, second: Any) -> Any:
    """Hash ordered pairs of int64."""
    mixed = (first * 0x1E3779B97F4A7C15 + 0x2545F4914F6CDD1D) ^ (first >> 29)
    mixed = ((mixed ^ (mixed >> 31)) + second) * 0x3F58476D1CE4E5B9
    return mixed ^ (mixed >> 27)


_pair_name = inlined(pair_names)


def blend(weights: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Mix values at the corners (n, 3, C) by weights (n, m, 3).

    Written out, as a matrix product may round a point on an edge differently for the faces on its two sides.
    """
    a, b, c = (weights[:, :, corner, None] * corners[:, None, corner] for corner in range(3))
    return a + b + c


@kernel
def _positions(faces: np.ndarray, weights: np.ndarray, corners: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    positions = np.empty((len(faces), 3, 3))
    for row, face in enumerate(faces):
        a, b, c = corners[face, 0], corners[face, 1], corners[face, 2]
        for at in range(3):
            u, v, w = weights[row, at, 0], weights[row, at, 1], weights[row, at, 2]
            for axis in range(3):
                positions[row, at, axis] = u * xyz[a, axis] + v * xyz[b, axis] + w * xyz[c, axis]
    return positions


@inlined
def _table(edges: np.ndarray) -> np.ndarray:
    """Names are hashes already, so their low bits say where to look."""
    size = 2
    while size < 4 * len(edges):
        size *= 2
    table = np.full(size, -1, np.int32)
    for row, name in enumerate(edges):
        table[_slot(table, edges, name)] = row
    return table


@inlined
def _slot(table: np.ndarray, edges: np.ndarray, name: int) -> int:
    slot = name & (len(table) - 1)
    while table[slot] >= 0 and edges[table[slot]] != name:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _places(edges: np.ndarray, names: np.ndarray) -> np.ndarray:
    table, places = _table(edges), np.empty(len(names), np.int32)
    for row, name in enumerate(names):
        places[row] = table[_slot(table, edges, name)]
    return places


@inlined
def _shorten(
    vertices: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    row: int,
    kept: int,
    moved: int,
    place: float,
) -> None:
    """Move one end of a shard's edge to the place where that is split."""
    low, high = (kept, moved) if vertices[row, kept] < vertices[row, moved] else (moved, kept)
    first, last = vertices[row, low], vertices[row, high]
    vertices[row, moved] = first if place == 0 else last if place == 1 else _pair_name(first, last)
    for at in range(3):
        weights[row, moved, at] = weights[row, low, at] * (1 - place) + weights[row, high, at] * place
    label, labels[row, moved] = labels[row, moved], -1
    if max(labels[row, 0], labels[row, 1], labels[row, 2]) < 0:
        labels[row, 0] = label


@kernel
def _halve(vertices: np.ndarray, weights: np.ndarray, labels: np.ndarray, edges: np.ndarray) -> None:
    for row, edge in enumerate(edges):
        _shorten(vertices, weights, labels, row, edge, (edge + 1) % 3, 0.5)
        _shorten(vertices, weights, labels, row + len(edges), (edge + 1) % 3, edge, 0.5)


@inlined
def _copy(source: tuple, row: int, target: tuple, place: int) -> None:
    target[0][place] = source[0][row]
    for at in range(3):
        target[1][place, at], target[3][place, at] = source[1][row, at], source[3][row, at]
        for corner in range(3):
            target[2][place, at, corner] = source[2][row, at, corner]


@kernel
def _split(given: tuple, edges: np.ndarray, places: np.ndarray, shards: tuple) -> int:
    """Fill `shards`, and return their number, or -1 if they do not fit."""
    _, vertices, weights, labels = shards
    table, row, count = _table(edges), 0, 0
    for number in range(len(given[0])):
        _copy(given, number, shards, count)
        count += 1
        while row < count:
            if count + 1 >= len(vertices):
                return -1
            chosen, urgency, place = 0, 0, 0.0
            for edge in range(3):
                start, end = vertices[row, edge], vertices[row, (edge + 1) % 3]
                one, other = labels[row, edge], labels[row, (edge + 1) % 3]
                if start == end:
                    urgency = -1
                    break
                at = table[_slot(table, edges, _pair_name(min(start, end), max(start, end)))]
                # An edge between two labels goes first, so that the border runs straight across the shard.
                # A split at an edge's very end only takes the label from that corner.
                need = (
                    0 if at < 0 else 2 if one != other and min(one, other) >= 0 else int(0 < places[at] < 1)
                )
                if need > urgency:
                    chosen, urgency, place = edge, need, places[at]
            if urgency < 0:
                count -= 1
                _copy(shards, count, shards, row)
            elif urgency:
                _copy(shards, row, shards, count)
                _shorten(vertices, weights, labels, row, chosen, (chosen + 1) % 3, place)
                _shorten(vertices, weights, labels, count, (chosen + 1) % 3, chosen, place)
                count += 1
            else:
                row += 1
    return count
