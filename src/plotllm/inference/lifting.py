"""Carrying scores from the model's points to the user's own points and faces."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from plotllm.files import Shape
from plotllm.files.pieces import finite_rows, spans
from plotllm.geometry.cloud import Frame
from plotllm.geometry.search import PointIndex

BLENDED = 3  # model points behind each score
MOST_BLENDED = 1_000_000  # beyond this many points, each takes its nearest alone
# Modellers build parts from separate shells, so a shell that is nearly all in or out is wholly so.
SHELL_IN, SHELL_OUT = 0.75, 0.2


class Lifted(NamedTuple):
    anchors: np.ndarray  # of each face or input point
    cloud: np.ndarray  # of each point of the shape's cloud


class Blend(NamedTuple):
    rows: np.ndarray  # (M, BLENDED or 1) nearest first
    weights: np.ndarray

    def of(self, scores: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", scores.astype(np.float32)[self.rows], self.weights)


@dataclass(frozen=True, eq=False)
class Lifting:
    shape: Shape
    xyz: np.ndarray  # the model's points
    frame: Frame

    def scores(self, scores: np.ndarray) -> Lifted:
        cloud = self._cloud.of(scores)
        if self.shape.cloud.xyz is self.shape.anchors:
            return Lifted(cloud, cloud)
        anchors, faces = self._anchors.of(scores), self.shape.sample_faces
        if len(faces):
            samples, counts = cloud[: len(faces)], np.bincount(faces, minlength=len(anchors))
            # A large face is judged by all of its area, not by its middle.
            anchors = ((anchors + np.bincount(faces, samples, len(anchors))) / (counts + 1)).astype(
                np.float32
            )
            low, high = self._shell_limits(samples > 0.5)
            anchors[: len(low)] = anchors[: len(low)].clip(low, high)
            cloud[: len(faces)] = samples.clip(low[faces], high[faces])
        return Lifted(anchors, cloud)

    def labels(self, labels: np.ndarray) -> Lifted:
        """Give everything the label of its nearest model point."""
        cloud = labels[self._cloud.rows[:, 0]]
        return Lifted(
            cloud if self.shape.cloud.xyz is self.shape.anchors else labels[self._anchors.rows[:, 0]], cloud
        )

    def _shell_limits(self, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest score of each face, from the samples that are `inside`."""
        shells, count = self._shells[self.shape.sample_faces], self._shells.max() + 1
        sizes, hits = np.bincount(shells, minlength=count), np.bincount(shells, inside, count)
        shares, known = hits / sizes.clip(1), sizes >= 8
        # A small part of one large shell, such as a statue's nose, is no stray edge.
        stray = known & (shares < SHELL_OUT) & (hits < 0.25 * inside.sum())
        stray &= hits[stray].sum() < 0.5 * inside.sum()
        low, high = np.where(known & (shares > SHELL_IN), 0.51, 0), np.where(stray, 0.49, 1)
        return low[self._shells], high[self._shells]

    @cached_property
    def _shells(self) -> np.ndarray:
        """Number the faces by connected component."""
        shells = []
        for piece, span in spans([piece for piece in self.shape.pieces if piece.faces is not None]):
            corners, size = piece.corners(), len(piece.vertices)
            edges = np.ones(corners[:, 1:].size, bool), (corners[:, 0].repeat(2), corners[:, 1:].ravel())
            components = connected_components(coo_array(edges, (size, size)), directed=False)[1]
            shells.append(span.start + np.unique(components[corners[:, 0]], return_inverse=True)[1])
        return np.concatenate(shells)

    @cached_property
    def _cloud(self) -> Blend:
        return self._blend(self.shape.cloud.xyz)

    @cached_property
    def _anchors(self) -> Blend:
        return self._blend(self.shape.anchors)

    def _blend(self, xyz: np.ndarray) -> Blend:
        index, step = PointIndex(self.xyz), 1 << 18
        size = len(xyz), BLENDED if len(xyz) <= MOST_BLENDED else 1
        blend = Blend(np.zeros(size, np.min_scalar_type(len(self.xyz))), np.zeros(size, np.float32))
        for start in range(0, len(xyz), step):
            some = xyz[start : start + step]
            finite = np.flatnonzero(finite_rows(some))
            rows, distances = index.nearest(self.frame.apply(some[finite]), size[1])
            nearness = 1 / (distances + np.float32(1e-9))
            blend.rows[start + finite] = rows
            blend.weights[start + finite] = nearness / nearness.sum(axis=1, keepdims=True)
        return blend
