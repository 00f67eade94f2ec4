"""Fresh variations of a labelled shape. With few shapes, these decide how well a model generalises."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from plotllm.data.built_shapes import SOURCE as BUILT
from plotllm.data.built_shapes import any_solid
from plotllm.data.labelled import UNNAMED, LabelledShape
from plotllm.geometry.cloud import Cloud, z_up_rotation
from plotllm.geometry.patches import POINTS
from plotllm.geometry.search import PointIndex

FEWEST_POINTS = 1000
BUILT_WEIGHT = 2  # of a built category, however many shapes it has; about that of three real shapes
# Objects come with and without these, so leaving them out teaches the model to look before it answers.
OPTIONAL = {"armrest", "handle", "knob", "lid", "cap", "shelf", "stretcher", "engine", "button", "pillow"}


class Augmenter:
    def __init__(self, shapes: Sequence[LabelledShape]) -> None:
        self.shapes = shapes
        self._peers: dict[tuple[str, str], list[LabelledShape]] = defaultdict(list)
        for shape in shapes:
            self._peers[shape.source, shape.category].append(shape)
        # Large categories are damped, so that rare ones are learnt too.
        sizes = np.array([len(self._peers[shape.source, shape.category]) for shape in shapes])
        weights = np.where([shape.source == BUILT for shape in shapes], BUILT_WEIGHT / sizes, sizes**-0.35)
        self._odds = weights / weights.sum()

    def draw(self, rng: Generator) -> LabelledShape:
        """Return a variation of a random shape."""
        return self.vary(self.shapes[rng.choice(len(self.shapes), p=self._odds)], rng)

    def stranger(self, rng: Generator) -> LabelledShape:
        """Return something that no model should be sure of: a jumble of parts, or a shape on its side."""
        shape = self.draw(rng)
        if shape.upright and rng.random() < 0.25:
            xyz = shape.cloud.xyz @ z_up_rotation(rng.choice(["x", "y", "-x", "-y"])).T
            return replace(
                shape, category="", cloud=Cloud(xyz, shape.cloud.rgb), names=("",) * len(shape.names)
            )
        count = rng.choice([1, 2, 2, 3, 3, 4, 5])
        pieces = [self._loose_part(rng, abstract=count == 1 or rng.random() < 0.3) for _ in range(count)]
        for earlier, piece in pairwise(pieces):  # each touches the one before, or stands on it
            if rng.random() < 0.5:
                piece[:, 2] += earlier[:, 2].max() - piece[:, 2].min()
            else:
                piece += rng.choice(earlier) - rng.choice(piece)
        rows = rng.permutation(sum(map(len, pieces)))[:POINTS]
        part = np.repeat(np.arange(len(pieces)), list(map(len, pieces)))[rows]
        jumble = LabelledShape("", "", "", Cloud(np.concatenate(pieces)[rows]), part, ("",) * len(pieces))
        if len(part) < POINTS / 2:
            jumble = _densify(jumble, rng)
        return replace(jumble, cloud=Cloud(_pose(jumble.cloud.xyz, True, rng), _recolour(jumble, rng)))

    def _loose_part(self, rng: Generator, abstract: bool) -> np.ndarray:
        shape = self.shapes[rng.choice(len(self.shapes), p=self._odds)]
        xyz = shape.cloud.xyz[shape.part == rng.choice(shape.part)]
        xyz = any_solid(rng).sample(POINTS, rng) if abstract or len(xyz) < FEWEST_POINTS / 2 else xyz
        turn = z_up_rotation(rng.choice(["z", "z", "x", "y", "-z"]))
        return (xyz - xyz.mean(axis=0)) @ turn.T * np.exp(rng.normal(0, rng.uniform(0, 0.45), 3))

    def vary(self, shape: LabelledShape, rng: Generator) -> LabelledShape:
        if rng.random() < 0.3:
            peers = self._peers[shape.source, shape.category]
            shape = _borrow_parts(shape, peers[rng.integers(len(peers))], rng)
        if rng.random() < 0.3:
            shape = _without_a_part(shape, rng)
        shape = _resample(shape, rng)
        xyz = _pose(_deform(shape, rng), shape.upright, rng)
        return replace(shape, cloud=Cloud(xyz, _recolour(shape, rng)))


def _borrow_parts(shape: LabelledShape, donor: LabelledShape, rng: Generator) -> LabelledShape:
    """Replace some parts by the donor's, fitted to the same box, where both lie in about one place."""
    xyz, colours = shape.cloud.xyz.copy(), shape.cloud.rgb
    keep = np.ones(len(xyz), bool)
    for index, name in enumerate(shape.names):
        if name not in donor.names or rng.random() < 0.5:
            continue
        rows = np.flatnonzero(shape.part == index)
        given = donor.cloud.xyz[donor.part == donor.names.index(name)][: len(rows)]
        if len(given) < max(16, len(rows) / 2):
            continue
        (low, size), (given_low, given_size) = _box(xyz[rows]), _box(given)
        moved = np.abs(low + size / 2 - given_low - given_size / 2).max()
        if moved < 0.3 and np.abs(np.log(size / given_size)).max() < 0.7:
            xyz[rows[: len(given)]] = (given - given_low) * (size / given_size) + low
            keep[rows[len(given) :]] = False
    return _take(replace(shape, cloud=Cloud(xyz, colours)), np.flatnonzero(keep))


def _without_a_part(shape: LabelledShape, rng: Generator) -> LabelledShape:
    number = rng.integers(len(shape.names))
    keep = shape.part != number
    if shape.names[number] not in OPTIONAL or keep.mean() < 0.7 or len(shape.names) < 2:
        return shape
    rest = _take(shape, np.flatnonzero(keep))
    names = shape.names[:number] + shape.names[number + 1 :]
    return replace(rest, part=rest.part - (rest.part > number), names=names)


def _box(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns = np.ascontiguousarray(xyz.T)
    return columns.min(axis=1), np.ptp(columns, axis=1) + 0.01


def _take(shape: LabelledShape, rows: np.ndarray) -> LabelledShape:
    xyz, rgb = shape.cloud.xyz.take(rows, axis=0), shape.cloud.rgb
    return replace(
        shape, cloud=Cloud(xyz, None if rgb is None else rgb.take(rows, axis=0)), part=shape.part[rows]
    )


def _resample(shape: LabelledShape, rng: Generator) -> LabelledShape:
    """Vary the density and evenness, which would otherwise give a shape's source away."""
    size, choice = len(shape.part), rng.random()
    if size < POINTS / 2:
        return _densify(shape, rng) if choice < 0.6 or size < 0.8 * FEWEST_POINTS else shape
    if choice < 0.2:
        count = round(np.exp(rng.uniform(np.log(FEWEST_POINTS), np.log(size))))
        return _take(shape, rng.permutation(size)[:count])
    if choice < 0.45:
        count = round(size * rng.uniform(0.55, 0.85))
        return _take(shape, PointIndex(shape.cloud.xyz).farthest_points(count, int(rng.integers(size))))
    return shape


def _densify(shape: LabelledShape, rng: Generator) -> LabelledShape:
    """Fill a sparse cloud with points on triangles between near neighbours."""
    xyz = shape.cloud.xyz
    neighbours, _ = PointIndex(xyz).nearest(xyz, 7)
    rows = rng.integers(len(xyz), size=POINTS)
    dense = _take(shape, rows)
    steps = xyz[neighbours[rows, rng.integers(1, 7, (2, POINTS))]] - dense.cloud.xyz
    moved = dense.cloud.xyz + (steps * rng.uniform(0, 0.55, (2, POINTS, 1))).sum(axis=0)
    return replace(dense, cloud=Cloud(moved, dense.cloud.rgb))


def _deform(shape: LabelledShape, rng: Generator) -> np.ndarray:
    xyz = shape.cloud.xyz
    if rng.random() < 0.3:  # resize each part about its own middle
        slots = len(shape.names) + 1
        part = shape.part % slots
        sizes = np.maximum(np.bincount(part, minlength=slots), 1)
        middles = np.stack([np.bincount(part, axis, slots) for axis in xyz.T], axis=1) / sizes[:, None]
        xyz = xyz + (xyz - middles[part]) * rng.normal(0, 0.08, (slots, 3))[part]
    if rng.random() < 0.5:  # change proportions along each axis, keeping flat faces flat
        xyz = xyz + rng.uniform(-0.15, 0.15, 3) * np.sin(
            np.float32(xyz * rng.uniform(1, 4, 3) + rng.uniform(0, 7, 3))
        )
    if rng.random() < 0.25:  # bend
        waves = np.sin(np.float32(xyz @ rng.normal(0, 1.5, (3, 4)) + rng.uniform(0, 7, 4)))
        xyz = xyz + waves @ rng.normal(0, 0.04, (4, 3))
    if rng.random() < 0.15:
        xyz = xyz + rng.standard_normal(xyz.shape, np.float32) * rng.uniform(0, 0.005)
    return xyz


def _pose(xyz: np.ndarray, upright: bool, rng: Generator) -> np.ndarray:
    stretch = np.exp(rng.normal(0, 0.15, 3)) * [rng.choice([-1, 1]), 1, 1]
    # Most files are aligned with their axes, but the front can face any way.
    angle = rng.integers(4) * np.pi / 2 if rng.random() < 0.6 else rng.uniform(0, 2 * np.pi)
    turn = Rotation.from_rotvec([0, 0, angle])
    if not upright and rng.random() < 0.6:
        turn = Rotation.from_quat(rng.normal(size=4))
    elif rng.random() < 0.15:
        turn = turn * Rotation.from_rotvec(rng.normal(0, 0.1, 3))
    return xyz @ (turn.as_matrix() * stretch).T


def _recolour(shape: LabelledShape, rng: Generator) -> np.ndarray | None:
    rgb, choice = shape.cloud.rgb, rng.random()
    if choice < (0.5 if rgb is None else 0.25):
        return None
    if rgb is not None and choice < 0.8:
        mixed = rgb[:, rng.permutation(3)] if rng.random() < 0.4 else rgb
        return np.clip(mixed * rng.uniform(0.6, 1.3) + rng.normal(0, 0.07, 3), 0, 1).astype(np.float32)
    if choice > 0.92:  # toys and game assets
        vivid = rng.random((len(shape.names) + 1, 3), np.float32)
        return np.where(rng.random(vivid.shape) < 0.6, vivid.round() * 0.8 + vivid * 0.2, vivid)[
            shape.part - UNNAMED
        ]
    # Few colours, so that parts often share one and colour alone never marks a boundary.
    palette = rng.random((rng.integers(1, 4), 1)) + rng.normal(0, rng.uniform(0, 0.3), 3)
    palette = np.clip(palette + rng.normal(0, 0.1, palette.shape), 0, 1).astype(np.float32)
    return palette[rng.integers(len(palette), size=len(shape.names) + 1)][shape.part - UNNAMED]
