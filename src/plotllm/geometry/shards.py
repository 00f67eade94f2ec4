"""Faces divided into smaller triangles, so that neighbours agree on every new vertex and no crack opens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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
        return blend(self.weights, mesh.xyz[mesh.corners[self.faces]])

    def edges(self) -> np.ndarray:
        ends = self.vertices[:, NEXT]
        return pair_names(np.minimum(self.vertices, ends), np.maximum(self.vertices, ends))

    def bisected(self, edge: np.ndarray, place: np.ndarray) -> "Shards":
        """Split one edge of each. Return the halves at its start, and then those at its end."""
        rows, end = np.arange(len(edge)), (edge + 1) % 3
        rises = self.vertices[rows, edge] < self.vertices[rows, end]
        low, high = np.where(rises, edge, end), np.where(rises, end, edge)
        first, last = self.vertices[rows, low], self.vertices[rows, high]
        vertex = np.where(place == 0, first, np.where(place == 1, last, pair_names(first, last)))
        weights = self.weights[rows, low] * (1 - place[:, None]) + self.weights[rows, high] * place[:, None]
        halves = Shards.joined([self, self])
        for moved in (rows, end), (rows + len(rows), edge):
            halves.vertices[moved], halves.weights[moved], halves.labels[moved] = vertex, weights, -1
        bare = np.flatnonzero((halves.labels < 0) @ np.ones(3, int) == 3)
        halves.labels[bare, 0] = self.labels[bare % len(rows)].max(axis=1)
        return halves

    def split(self, splits: Splits) -> "Shards":
        """Divide the shards until none has one of these edges."""
        done, todo = [], self
        while len(todo.faces) and len(splits.edges):
            edges = todo.edges()
            at = np.searchsorted(splits.edges, edges).clip(max=len(splits.edges) - 1)
            ends, places = todo.labels[:, NEXT], splits.places[at]
            divides = (todo.labels != ends) & (np.minimum(todo.labels, ends) >= 0)
            # A split at an edge's very end only takes the label from that corner.
            listed = (splits.edges[at] == edges) & (divides | ((places > 0) & (places < 1)))
            wanted = listed[:, 0] | listed[:, 1] | listed[:, 2]
            done.append(todo.take(~wanted))
            # An edge between two labels goes first, so that the border runs straight across the shard.
            edge = (listed * (1 + divides))[wanted].argmax(axis=1)
            todo = todo.take(wanted).bisected(edge, places[wanted, edge])
            a, b, c = todo.vertices.T
            todo = todo.take((a != b) & (b != c) & (c != a))
        return Shards.joined([*done, todo])


def pair_names(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Hash ordered pairs of int64."""
    mixed = (first * 0x1E3779B97F4A7C15 + 0x2545F4914F6CDD1D) ^ (first >> 29)
    mixed = ((mixed ^ (mixed >> 31)) + second) * 0x3F58476D1CE4E5B9
    return mixed ^ (mixed >> 27)


def blend(weights: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Mix values at the corners (n, 3, C) by weights (n, m, 3).

    Written out, as a matrix product may round a point on an edge differently for the faces on its two sides.
    """
    a, b, c = (weights[:, :, corner, None] * corners[:, None, corner] for corner in range(3))
    return a + b + c
