"""What a pointer picks: the natural piece under a click, and the surface under a brush.

Both are masks over *spots*: a shape's anchors, and then a mesh's surface samples, which let a border
run through a large face.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plotllm.data.part_layout import PartLayout
from plotllm.errors import SettingError
from plotllm.files.pieces import bounds, finite_rows
from plotllm.geometry.jit import inlined, kernel
from plotllm.geometry.search import PointIndex
from plotllm.parts.finder import Lifted
from plotllm.parts.lifting import Lifting
from plotllm.parts.shells import Shells, components, numbered

DIVISIBLE = 3  # a face with fewer samples is too small to be shared between parts
# Sizes are shares of the surface.
SMALL_SHELL = 0.08  # a smaller shell is one piece, whatever grooves it has
CRUMB = 0.0002  # a smaller lump is noise on its shell
LEAST_DIVIDED, SECOND_PART = 0.03, 0.2  # the model divides a lump this large, if so much is of other parts
FORMLESS = 0.6  # a lump this large, or a cloud, has no borders to go by
LARGE, LARGE_NAMED = 0.15, 0.5  # there, a larger piece is divided by form and colour
NEIGHBOURHOOD = 24  # the model's points that give the form around each
COLOUR_WEIGHT, COARSENESS, LEAST_POINTS = 1.0, 0.8, 30  # of the segments that form and colour give
FLUSH = np.cos(np.radians(5))
MOSTLY = 0.8


class Pieces:
    def __init__(self, lifting: Lifting, layout: PartLayout) -> None:
        self.lifting, self.layout, self.shape = lifting, layout, lifting.shape
        self.anchors, self._sampled = len(self.shape.anchors), self.shape.sample_faces
        self.count = self.anchors + len(self._sampled)
        loose = self.shape.cloud_rows()[len(self._sampled) :]
        self.of_cloud = np.concatenate([np.arange(self.anchors, self.count), loose])  # each point's spot
        divisible = np.bincount(self._sampled)[self._sampled] >= DIVISIBLE
        self._voters, self._followers = np.flatnonzero(divisible), np.flatnonzero(~divisible)

    def prepare(self) -> None:
        """Do now what the first click would."""
        self.under(self.spot_at(self.shape.cloud.xyz[0]))

    def joined(self, lifted: Lifted) -> np.ndarray:
        """Return values of the anchors and the cloud as values of the spots."""
        return np.concatenate([lifted.anchors, lifted.cloud[: len(self._sampled)]])

    def lifted(self, values: np.ndarray) -> Lifted:
        return Lifted(values[: self.anchors], values[self.of_cloud])

    def share(self, mask: np.ndarray) -> float:
        """Return how much of the surface some spots cover."""
        return np.count_nonzero(mask[self.of_cloud]) / len(self.of_cloud)

    def settle(self, labels: np.ndarray, changed: np.ndarray) -> None:
        """Give a small face's samples its label, and a large face the commonest label of its samples."""
        samples = labels[self.anchors :]
        samples[self._followers] = labels[self._sampled[self._followers]]
        touched = changed[: self.anchors].copy()
        touched[self._sampled[changed[self.anchors :]]] = True
        voters = self._voters[touched[self._sampled[self._voters]]]
        faces, winners = commonest(self._sampled[voters], samples[voters])
        labels[faces] = winners

    def spot_at(self, position: ArrayLike, anchor: int | None = None) -> int:
        """Return the spot nearest to a position in the file's coordinates; on that anchor, if it is known."""
        if anchor is None:
            spots = np.flatnonzero(finite_rows(self.xyz))
        elif 0 <= anchor < self.anchors:
            spots = np.append(anchor, self.anchors + np.flatnonzero(self._sampled == anchor))
        else:
            raise SettingError(f"there is no face or point {anchor}: they are 0 to {self.anchors - 1}")
        offsets = self.xyz[spots] - self._placed([position])
        return int(spots[np.einsum("ij,ij->i", offsets, offsets).argmin()])

    def under(self, spot: int, labels: np.ndarray | None = None) -> np.ndarray:
        """Return the smallest natural piece that holds `spot`. It ends wherever `labels` change."""
        piece = self.lumps == self.lumps[spot]
        if labels is not None and (piece & (labels != labels[spot])).any():
            piece = self._connected(piece & (labels == labels[spot]), spot)
        elif self.lumps[spot] == 0:
            piece = self._connected(piece, spot)
        piece = self._narrowed(piece, self._divisions == self._divisions[spot], spot)
        largest = LARGE if self.layout.parts[self.nearest[spot]] < 0 else LARGE_NAMED
        if self._lump_shares[self.lumps[spot]] > FORMLESS and self.share(piece) > largest:
            piece = self._narrowed(
                piece, (self._segments == self._segments[self.nearest[spot]])[self.nearest], spot
            )
        return piece

    def within(self, stroke: ArrayLike, radius: float) -> np.ndarray:
        """Return the spots no farther than `radius` from some positions (N, 3), all in the file's units."""
        if not 0 < radius < np.inf:
            raise SettingError(f"a brush's radius must be above zero, not {radius!r}")
        dabs, reach = self._placed(stroke), radius / self.lifting.frame.radius
        rows = np.arange(self.count)
        for axis, (low, high) in enumerate(zip(*bounds(dabs), strict=True)):
            along = self.xyz[rows, axis]
            rows = rows[(along >= low - reach) & (along <= high + reach)]
        mask = np.zeros(self.count, bool)
        mask[rows] = PointIndex(dabs).nearest(self.xyz[rows], 1)[1][:, 0] <= reach**2
        return mask

    def points_of(self, mask: np.ndarray) -> np.ndarray:
        """Return the model's points that stand mostly for these spots."""
        return 2 * np.bincount(self.nearest[mask], minlength=len(self._loads)) > self._loads

    def islands(self, points: np.ndarray) -> np.ndarray:
        """Number the connected sets among some of the model's points, however small; -1 elsewhere."""
        neighbours = self.layout.surface.neighbours
        starts, columns = np.nonzero(points[:, None] & points[neighbours])
        return np.where(points, components(starts, neighbours[starts, columns], len(points)), -1)

    @cached_property
    def xyz(self) -> np.ndarray:
        """Float32 (spots, 3), in the model's frame."""
        with np.errstate(invalid="ignore", over="ignore"):
            return self.lifting.frame.apply(self.joined(Lifted(self.shape.anchors, self.shape.cloud.xyz)))

    @cached_property
    def nearest(self) -> np.ndarray:
        """The model's point that stands for each spot."""
        return self.joined(self.lifting.labels(np.arange(len(self.lifting.xyz), dtype=np.int32)))

    @cached_property
    def shells(self) -> Shells | None:
        if self.lifting.borders is not None:
            return self.lifting.borders.shells
        return Shells.of(self.shape) if self.shape.kind == "mesh" else None

    @cached_property
    def lumps(self) -> np.ndarray:
        """Number the spots, from one, by the borders that the mesh's maker left. Loose points have zero."""
        lumps = np.zeros(self.anchors, np.int32)
        if (shells := self.shells) is not None:
            areas, solid = shells.areas / shells.areas.sum(), numbered(shells.shell, shells.material)
            lump = _mended(shells, self.shape.welded.spots)
            sizes, largest = np.bincount(lump, areas)[lump], np.zeros(solid.max() + 1)
            np.maximum.at(largest, solid, sizes)
            in_large = np.bincount(solid, areas)[solid] > SMALL_SHELL
            apart = in_large & (sizes > CRUMB) & (sizes < largest[solid])
            lumps[: len(solid)] = 1 + numbered(solid, np.where(apart, lump + 1, 0))
        return np.append(lumps, lumps[self._sampled])

    @cached_property
    def spreads(self) -> np.ndarray:
        """The covariance (N, 3, 3) around each of the model's points, scaled to a trace of one."""
        xyz = self.lifting.xyz
        around = xyz[PointIndex(xyz).nearest(xyz, NEIGHBOURHOOD)[0]]
        around -= around.mean(axis=1, keepdims=True)
        spreads = around.swapaxes(1, 2) @ around
        return spreads / np.trace(spreads, axis1=1, axis2=2).clip(1e-30)[:, None, None]

    @cached_property
    def colours(self) -> np.ndarray:
        """The mean colour (N, 3) of the surface that each of the model's points stands for."""
        if (rgb := self.shape.cloud.rgb) is None:
            return np.zeros_like(self.lifting.xyz)
        owners, count = self.nearest[self.of_cloud], len(self.lifting.xyz)
        sums = np.column_stack([np.bincount(owners, channel, count) for channel in rgb.T])
        return sums / np.bincount(owners, minlength=count).clip(1)[:, None]

    @cached_property
    def _loads(self) -> np.ndarray:
        return np.bincount(self.nearest, minlength=len(self.lifting.xyz))

    @cached_property
    def _lump_shares(self) -> np.ndarray:
        return np.bincount(self.lumps[self.of_cloud], minlength=self.lumps.max() + 1) / len(self.of_cloud)

    @cached_property
    def _divisions(self) -> np.ndarray:
        """Number the spots by the model's parts, within the lumps that clearly hold several."""
        parts, whole = self.layout.parts[self.nearest] + 1, self._lump_shares
        lumps, main = self.lumps[self.of_cloud], np.zeros_like(whole)
        shared = numbered(lumps, parts[self.of_cloud])
        np.maximum.at(main, lumps, np.bincount(shared)[shared] / len(lumps))
        divided = (whole > FORMLESS) | ((whole > LEAST_DIVIDED) & (main < (1 - SECOND_PART) * whole))
        divisions = (parts * divided[self.lumps]).astype(np.int16)
        if self.lifting.aside is not None:
            divisions[self.joined(self.lifting.aside)] = -1
        return divisions

    @cached_property
    def _segments(self) -> np.ndarray:
        """Number the model's points by stretches of one form and colour."""
        neighbours = self.layout.surface.neighbours
        forms = self.spreads.reshape(-1, 9)[neighbours].mean(axis=1)
        traits = np.hstack([forms, COLOUR_WEIGHT * self.colours])
        ends = np.column_stack([np.arange(len(traits)).repeat(neighbours.shape[1]), neighbours.ravel()])
        contrasts = np.linalg.norm(traits[ends[:, 0]] - traits[ends[:, 1]], axis=1).astype(np.float64)
        order = np.argsort(contrasts, kind="stable")
        return _segmented(ends[order], contrasts[order], len(traits), COARSENESS, LEAST_POINTS)

    def _placed(self, positions: Any) -> np.ndarray:
        try:
            xyz = np.array(positions, float, ndmin=2)
        except (TypeError, ValueError):
            xyz = np.empty(0)
        if xyz.shape[1:] != (3,) or not len(xyz) or not np.isfinite(xyz).all():
            raise SettingError("a position is three finite numbers: x, y and z in the file's coordinates")
        return self.lifting.frame.apply(xyz)

    def _narrowed(self, piece: np.ndarray, within: np.ndarray, spot: int) -> np.ndarray:
        """A border that is nearly the piece's own would leave a sliver, so it is not heeded."""
        finer = piece & within
        return piece if self.share(finer) >= MOSTLY * self.share(piece) else self._connected(finer, spot)

    def _connected(self, mask: np.ndarray, spot: int) -> np.ndarray:
        points = np.zeros(len(self.lifting.xyz), bool)
        points[self.nearest[mask]] = True
        islands = self.islands(points)
        return mask & (islands == islands[self.nearest[spot]])[self.nearest]


def _mended(shells: Shells, corners: np.ndarray) -> np.ndarray:
    """Join the lumps that lie flush at a corner. Faces that meet at a T-junction share no edge."""
    face_at = np.zeros(corners.max() + 1, np.int64)
    face_at[corners] = np.arange(len(corners))[:, None]
    faces, places = np.nonzero(shells.lump[face_at][corners] != shells.lump[:, None])
    others = face_at[corners[faces, places]]
    flush = np.einsum("ij,ij->i", shells.normals[faces], shells.normals[others]) > FLUSH
    return components(shells.lump[faces[flush]], shells.lump[others[flush]], shells.lump.max() + 1)[
        shells.lump
    ]


@kernel
def _segmented(
    ends: np.ndarray, contrasts: np.ndarray, count: int, coarseness: float, least: int
) -> np.ndarray:
    """Felzenszwalb and Huttenlocher's segmentation of a graph, whose edges (E, 2) are sorted by contrast."""
    parents, sizes, within = np.arange(count), np.ones(count), np.zeros(count)
    for only_small in (False, True):
        for edge in range(len(ends)):
            one, other = _root(parents, ends[edge, 0]), _root(parents, ends[edge, 1])
            allowed = min(within[one] + coarseness / sizes[one], within[other] + coarseness / sizes[other])
            joins = min(sizes[one], sizes[other]) < least if only_small else contrasts[edge] <= allowed
            if joins and one != other:
                parents[other], within[one] = one, contrasts[edge]
                sizes[one] += sizes[other]
    for node in range(count):
        parents[node] = _root(parents, node)
    return parents


@inlined
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def commonest(groups: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct groups, and the commonest label in each. Labels are -1 or more."""
    span = int(labels.max(initial=0)) + 2
    ballots, votes = np.unique(groups.astype(np.int64) * span + labels + 1, return_counts=True)
    ballots = ballots[np.argsort(-votes, kind="stable")]
    distinct, first = np.unique(ballots // span, return_index=True)
    return distinct, ballots[first] % span - 1
