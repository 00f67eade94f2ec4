"""Carrying scores from the model's points to the user's own points and faces."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plotllm.files import Shape
from plotllm.files.pieces import finite_rows, spans
from plotllm.geometry.cloud import Frame
from plotllm.geometry.graph import components
from plotllm.geometry.search import PointIndex
from plotllm.parts.cells import Marks, groups_at
from plotllm.parts.finder import INSIDE, Found, Lifted
from plotllm.parts.shells import Shells
from plotllm.parts.threads import in_threads

BLENDED = 3  # model points behind each score
CONSIDERED = 8  # with borders to heed, the nearest by distance alone may lie across one
MOST_BLENDED = 1_000_000  # beyond this many points, each takes its nearest alone
# Modellers build parts from separate shells, so a shell that is nearly all in or out is wholly so.
SHELL_IN, SHELL_OUT = 0.75, 0.2


class Blend(NamedTuple):
    rows: np.ndarray  # (M, BLENDED or 1) nearest first
    weights: np.ndarray

    def of(self, scores: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", scores.astype(np.float32)[self.rows], self.weights)


class Borders(NamedTuple):
    """For a finder whose scores keep within shells and colours. They then stay within them when lifted."""

    points: Marks
    shells: Shells | None


@dataclass(frozen=True, eq=False)
class Lifting:
    shape: Shape
    xyz: np.ndarray  # the model's points
    frame: Frame
    aside: Lifted | None = None  # bool: clutter, which is in no part
    borders: Borders | None = None

    def of(self, found: Found) -> Lifted:
        lifted = self.scores(found.scores) if found.lift is None else found.lift()
        if self.aside is None:
            return lifted
        return Lifted(
            *(np.where(aside, np.float32(0), each) for aside, each in zip(self.aside, lifted, strict=True))
        )

    def within(self, lifted: Lifted, territory: np.ndarray) -> Lifted:
        """Keep the scores of whatever is nearest to the model's points in `territory`."""
        return Lifted(*map(np.multiply, lifted, self.labels(territory)))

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
        if len(faces) and self.borders is None:
            low, high = self._shell_limits(samples > INSIDE)
            anchors[: len(low)] = anchors[: len(low)].clip(low, high)
            cloud[: len(faces)] = samples.clip(low[faces], high[faces])
        if len(faces) and anchors.max() <= INSIDE < samples.max():
            # A part that is the most of no face still has a mask: the faces that it has most of.
            shares = np.bincount(faces, cloud[: len(faces)] > INSIDE, len(anchors)) / counts.clip(1)
            anchors[shares > shares.max() / 2] = INSIDE + 0.01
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
            joined = components(corners[:, 0].repeat(2), corners[:, 1:].ravel(), size)
            shells.append(span.start + np.unique(joined[corners[:, 0]], return_inverse=True)[1])
        return np.concatenate(shells)

    @cached_property
    def _cloud(self) -> Blend:
        return self._blend(self.shape.cloud.xyz, self.shape.cloud.rgb, self.shape.cloud_rows)

    @cached_property
    def _anchors(self) -> Blend:
        shape, rgb = self.shape, None
        if self.borders is not None and shape.cloud.rgb is not None:
            rgb = np.full(shape.anchors.shape, np.nan, np.float32)  # not known for a face without samples
            rgb[shape.cloud_rows()] = shape.cloud.rgb
        return self._blend(shape.anchors, rgb, lambda: np.arange(len(shape.anchors)))

    def _blend(self, xyz: np.ndarray, rgb: np.ndarray | None, rows_of: Callable[[], np.ndarray]) -> Blend:
        """`rows_of` gives each point's anchor, which matters only where borders are heeded."""
        index, step, few = PointIndex(self.xyz), 1 << 15, len(xyz) <= MOST_BLENDED
        size, anchors = (len(xyz), BLENDED if few else 1), rows_of() if self.borders and few else None
        blend = Blend(np.zeros(size, np.min_scalar_type(len(self.xyz))), np.zeros(size, np.float32))

        def fill(start: int) -> None:
            finite = start + np.flatnonzero(finite_rows(xyz[start : start + step]))
            some = self.frame.apply(xyz[finite])
            if self.borders is None or anchors is None:
                rows, distances = index.nearest(some, size[1])
                nearness = 1 / (distances + np.float32(1e-9))
            else:
                # An unknown colour is as far from every point, so it favours none.
                colours = np.zeros_like(some) if rgb is None else np.nan_to_num(rgb[finite], nan=-1)
                marks = Marks(some, colours, groups_at(self.borders.shells, anchors[finite]))
                rows, distances = marks.nearest(
                    self.borders.points, index.nearest(some, CONSIDERED)[0], size[1]
                )
                nearness = (distances - distances[:, :1] * np.float32(0.9) + np.float32(1e-4)) ** -1
            blend.rows[finite] = rows
            blend.weights[finite] = nearness / nearness.sum(axis=1, keepdims=True)

        in_threads(fill, range(0, len(xyz), step))
        return blend
