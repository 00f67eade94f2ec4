"""A shape shared out among parts, with its faces cut along their borders. Pictures and files show this."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plotllm.files.pieces import finite_rows
from plotllm.files.shape import Heading, Part, Shape
from plotllm.geometry.borders import Samples, trace_borders
from plotllm.geometry.jit import kernel
from plotllm.geometry.shards import Shards
from plotllm.geometry.welding import triangle_areas

REST, DIVIDED = -1, -2
HIDDEN = 0.1  # a part that smaller ones leave less of than this is saved whole, beneath them
_IN_NONE, _REPLACED = 0, 1  # the first two labels


class Coverage(NamedTuple):
    """How much of each anchor each part has, from 0 to 1."""

    shares: np.ndarray  # (kinds, parts)
    kinds: np.ndarray  # of each anchor

    def of(self, part: int) -> np.ndarray:
        return self.shares[:, part][self.kinds]


@dataclass(frozen=True, eq=False)
class Cut:
    """Its rows are the shape's anchors, and then the shards that replace some faces.

    Parts may overlap, so a label stands for a set of parts. Memory does not grow with the number of parts.
    """

    shape: Shape
    headings: list[Heading]
    members: np.ndarray  # bool (labels, parts)
    labels: np.ndarray  # of each row
    shards: Shards
    given: np.ndarray  # the label of each anchor, as the parts' masks have it
    samples: np.ndarray  # the label of each sample of the surface

    @classmethod
    def of(cls, shape: Shape, parts: Iterable[Part]) -> "Cut":
        """The parts are read one at a time, and none is kept.

        Faces that no picture shows stay with the rest, unless they were chosen by hand or are all of a part.
        """
        count, faces = len(shape.anchors), shape.sample_faces
        labels, sets = np.zeros(count + len(faces), np.int32), [list[int](), list[int]()]
        headings, is_exact, is_pinned, keeps_unseen = [], [], [], []
        for number, part in enumerate(parts):
            on_samples = part.cloud_mask[: len(faces)]
            inside = np.concatenate([part.mask, on_samples], dtype=bool).reshape(labels.shape)
            sets += [[*sets[each], number] for each in _relabel(labels, inside, len(sets))]
            headings.append(part.heading)
            is_exact.append(np.array_equal(part.mask.take(faces), on_samples))
            keeps_unseen.append(part.by_hand or not part.cloud_mask.any())
            is_pinned.append(is_exact[-1] or part.by_hand)
        members = np.zeros((len(sets), len(headings)), bool)
        for label, numbers in enumerate(sets):
            members[label, numbers] = True

        rows, shards = labels[:count], Shards.none()
        if not all(is_exact):
            pins = np.unique(np.packbits(members & is_pinned, axis=1), axis=0, return_inverse=True)[1].ravel()
            samples = Samples(shape.cloud.xyz[: len(faces)], faces, labels[count:])
            whole, shards, shard_labels = trace_borders(shape.welded, rows[: shape.face_count], samples, pins)
            rows = np.concatenate([whole, rows[len(whole) :], shard_labels], dtype=np.int32)
            rows[shards.faces] = _REPLACED
        if len(unseen := shape.unseen_faces):
            rows = rows.copy()
            chosen = np.append(unseen, count + np.flatnonzero(np.isin(shards.faces, unseen)))
            is_dropped = members.any(axis=1) & ~(members & np.array(keeps_unseen, bool)).any(axis=1)
            rows[chosen[is_dropped[rows[chosen]]]] = _IN_NONE
        if len(unseen) or not all(is_exact):
            _keep_every_part(rows, labels, members, faces, shards)
        small = np.min_scalar_type(len(sets))
        return cls(
            shape, headings, members, rows.astype(small), shards, *np.split(labels.astype(small), [count])
        )

    @cached_property
    def sizes(self) -> np.ndarray:
        """How much has each label, in samples. Rows decide where those cannot."""
        samples, rows = (
            np.bincount(each, minlength=len(self.members)) for each in (self.samples, self.labels)
        )
        return samples + rows / len(self.labels)

    @cached_property
    def owner_of(self) -> np.ndarray:
        """The part that shows where each label is, or `REST` or `DIVIDED`. The smallest part wins."""
        owners = np.full(len(self.members), REST, np.int32)
        for part in np.argsort(self.sizes @ self.members, kind="stable")[::-1]:
            owners[self.members[:, part]] = part
        owners[_REPLACED] = DIVIDED
        return owners

    @property
    def owners(self) -> np.ndarray:
        """The part that each row shows, or `REST` or `DIVIDED`."""
        return self.owner_of[self.labels]

    @cached_property
    def found(self) -> np.ndarray:
        """Whether each part has anything in it."""
        return parts_among(self.members, self.labels)

    @cached_property
    def saved(self) -> np.ndarray:
        """Bool (labels, parts + 1): what a file has for each part, and lastly for the rest."""
        saved = self.owner_of[:, None] == [*range(len(self.headings)), REST]
        is_hidden = self.sizes @ saved[:, :-1] <= HIDDEN * (self.sizes @ self.members)
        saved[:, :-1] |= self.members & is_hidden
        return saved

    def alone(self, part: int) -> "Cut":
        """Return all of one part, with the same borders."""
        members, headings = self.members[:, [part]], [self.headings[part]]
        return Cut(self.shape, headings, members, self.labels, self.shards, self.given, self.samples)

    def rows(self, part: int) -> np.ndarray:
        """Return all the rows of a part, whatever else they are in."""
        return np.flatnonzero(self.members[:, part][self.labels])

    def cloud_labels(self) -> np.ndarray:
        return np.append(self.samples, self.given[self.shape.cloud_rows()[len(self.samples) :]])

    def area(self, rows: np.ndarray) -> float:
        """Return the area of some rows of a mesh. Loose points have none."""
        faces, _, shards = self._sorted(rows)
        return float(self.shape.welded.areas[faces].sum() + triangle_areas(shards).sum())

    def corners(self, rows: np.ndarray) -> np.ndarray:
        """Return the finite vertices or points of some rows."""
        if self.shape.kind == "points":
            xyz = self.shape.anchors[rows]
        else:
            mesh, (faces, loose, shards) = self.shape.welded, self._sorted(rows)
            used = np.zeros(len(mesh.xyz), bool)
            used[mesh.corners.take(faces, axis=0)] = True
            xyz = np.vstack([mesh.xyz[used], self.shape.anchors[loose], shards.reshape(-1, 3)])
        return xyz if np.isfinite(xyz).all() else xyz[finite_rows(xyz)]

    def _sorted(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the faces and loose points among ascending rows, and the shards' corners (n, 3, 3)."""
        faces, loose, shards = np.split(rows, np.searchsorted(rows, [self.shape.face_count, len(self.given)]))
        return faces, loose, self.shards.take(shards - len(self.given)).xyz(self.shape.welded)

    @cached_property
    def coverage(self) -> Coverage:
        divided, places = np.unique(self.shards.faces, return_inverse=True)
        shares = np.zeros((len(divided), len(self.headings)))
        inside = self.members[self.labels[len(self.given) :]]
        np.add.at(shares, places, np.abs(np.linalg.det(self.shards.weights))[:, None] * inside)
        kinds = self.labels[: len(self.given)].astype(np.int32)
        kinds[divided] = len(self.members) + np.arange(len(divided))
        return Coverage(np.vstack([self.members, shares.round(6)]), kinds)

    def mask(self, part: int) -> np.ndarray:
        """Return the part's mask or, if that has no face, the faces that the part has some of."""
        mask = self.members[:, part][self.given]
        return mask if mask.any() else self.coverage.of(part) > 0

    def triangles(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return vertices (V, 3) and faces (F, 3) to draw, with the row that each face is."""
        vertices, faces = self.shape.triangles()
        whole, count = np.flatnonzero(self.labels[: len(faces)] != _REPLACED), len(self.shards.faces)
        if not count:
            return vertices, faces, whole
        added = len(vertices) + np.arange(3 * count).reshape(-1, 3)
        vertices = np.vstack([vertices, self.shards.xyz(self.shape.welded).reshape(-1, 3)])
        return (
            vertices,
            np.vstack([faces[whole], added]),
            np.append(whole, len(self.given) + np.arange(count)),
        )


@kernel
def _relabel(labels: np.ndarray, inside: np.ndarray, count: int) -> np.ndarray:
    """Give the rows inside a part new labels, from `count` on. Return the old label behind each."""
    renamed, old, found = np.full(2 * count, -1, np.int32), np.empty(count, np.int32), 0
    for label in range(count):
        renamed[2 * label] = label
    for row in range(len(labels)):
        key = 2 * labels[row] + inside[row]  # without a branch, as samples are in random order
        if renamed[key] < 0:
            renamed[key], old[found], found = count + found, labels[row], found + 1
        labels[row] = renamed[key]
    return old[:found]


def parts_among(members: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Tell which parts have any of these labels."""
    return (np.bincount(labels, minlength=len(members)) > 0) @ members


def _keep_every_part(
    rows: np.ndarray, labels: np.ndarray, members: np.ndarray, faces: np.ndarray, shards: Shards
) -> None:
    """Give a part that was too small to outvote its surroundings the face on which it has most samples."""
    if parts_among(members, rows[len(rows) - len(shards.faces) :]).all():  # which is far quicker to tell
        return
    anchors = np.append(np.arange(len(labels) - len(faces)), faces)
    for part in np.flatnonzero(parts_among(members, labels) & ~parts_among(members, rows)):
        places = np.flatnonzero(members[:, part][labels])
        face = np.bincount(anchors[places]).argmax()
        chosen = len(rows) - len(shards.faces) + np.flatnonzero(shards.faces == face)
        rows[chosen if len(chosen) else face] = labels[places[0]]
