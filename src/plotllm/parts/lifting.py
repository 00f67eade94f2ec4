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
from plotllm.geometry.welding import first_with_hash, row_hashes
from plotllm.parts.cells import Marks, groups_at
from plotllm.parts.finder import INSIDE, Found, Lifted
from plotllm.parts.shells import Shells
from plotllm.parts.threads import in_threads

BLENDED = 3  # model points behind each score
CONSIDERED = 8  # with borders to heed, the nearest by distance alone may lie across one
# Beyond this many points, those of one shade in one small cube share a blend. The model's points lie about
# three such cubes apart.
MOST_BLENDED, CUBE, SHADE = 250_000, np.float32(2**-7), np.float32(2**-4)
CHUNK = 2**15
# Modellers build parts from separate shells, so a shell that is nearly all in or out is wholly so.
SHELL_IN, SHELL_OUT = 0.75, 0.2


class Blend(NamedTuple):
    rows: np.ndarray  # (M, BLENDED) nearest first
    weights: np.ndarray
    shared: np.ndarray | slice  # which of the M each point takes

    def of(self, scores: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", scores.astype(np.float32)[self.rows], self.weights)[self.shared]

    def nearest(self, labels: np.ndarray) -> np.ndarray:
        return labels[self.rows[:, 0]][self.shared]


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
        cloud = self._cloud.nearest(labels)
        return Lifted(
            cloud if self.shape.cloud.xyz is self.shape.anchors else self._anchors.nearest(labels), cloud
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
            # A face without samples has no known colour. This one is as far from all, so it favours none.
            rgb = np.full(shape.anchors.shape, -1, np.float32)
            rgb[shape.cloud_rows()] = shape.cloud.rgb
        return self._blend(shape.anchors, rgb, lambda: np.arange(len(shape.anchors)))

    def _blend(self, xyz: np.ndarray, rgb: np.ndarray | None, rows_of: Callable[[], np.ndarray]) -> Blend:
        """`rows_of` gives each point's anchor, which matters only where borders are heeded."""
        index, is_dense = PointIndex(self.xyz), len(xyz) > MOST_BLENDED
        shells = self.borders and self.borders.shells
        anchors = rows_of() if shells else np.broadcast_to(0, len(xyz))

        def marks(rows: np.ndarray | slice) -> Marks:
            with np.errstate(invalid="ignore", over="ignore"):
                some = self.frame.apply(xyz[rows])
                colours = np.zeros_like(some) if rgb is None or self.borders is None else rgb[rows]
                if is_dense:
                    some, colours = np.rint(some / CUBE) * CUBE, np.rint(colours / SHADE) * SHADE
            return Marks(some, colours, groups_at(shells, anchors[rows]))

        def blended(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            some = marks(rows)
            finite = finite_rows(some.xyz)
            some.xyz[~finite] = 0
            if self.borders is None:
                nearest, distances = index.nearest(some.xyz, BLENDED)
                nearness = 1 / (distances + np.float32(1e-9))
            else:
                considered = index.nearest(some.xyz, CONSIDERED)[0]
                nearest, distances = some.nearest(self.borders.points, considered, BLENDED)
                nearness = (distances - distances[:, :1] * np.float32(0.9) + np.float32(1e-4)) ** -1
            weights = nearness / nearness.sum(axis=1, keepdims=True) * finite[:, None]
            return nearest.astype(np.min_scalar_type(len(self.xyz))), weights

        rows = np.arange(len(xyz), dtype=np.int32)
        shared: np.ndarray | slice = slice(None)
        if is_dense:
            first = first_with_hash(
                np.concatenate(in_threads(lambda part: row_hashes(*marks(part)), _chunks(xyz)))
            )
            rows, shared = rows[first == rows], (np.cumsum(first == rows, dtype=np.int32) - 1)[first]
        blends = in_threads(lambda part: blended(rows[part]), _chunks(rows))
        nearest, weights = map(np.concatenate, zip(*blends, strict=True))
        return Blend(nearest, weights, shared)


def _chunks(rows: np.ndarray) -> list[slice]:
    return [slice(start, start + CHUNK) for start in range(0, len(rows), CHUNK)]
