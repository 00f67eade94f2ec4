"""Labelled furniture and household objects, built from boxes and rods with random proportions.

The real shapes include few that are plain or low in detail. +Z is up and the front is -Y.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from plotllm.data.labelled import LabelledShape
from plotllm.geometry.cloud import Cloud
from plotllm.geometry.patches import POINTS

SOURCE = "built"

SIDES = (-1, 1)


class Solid(NamedTuple):
    area: float
    sample: Callable[[int, Generator], np.ndarray]


Parts = dict[str, list[Solid]]


def box(middle: ArrayLike, size: ArrayLike, lean: float = 0) -> Solid:
    """`lean` is how far it slants backwards for each unit of height."""
    sides = np.abs(np.array(size, float))
    areas = sides.prod() / sides

    def sample(count: int, rng: Generator) -> np.ndarray:
        points = rng.uniform(-0.5, 0.5, (count, 3))
        points[np.arange(count), rng.choice(3, count, p=areas / areas.sum())] = rng.choice([-0.5, 0.5], count)
        points *= sides
        points[:, 1] += lean * points[:, 2]
        return points + np.asarray(middle)

    return Solid(2 * areas.sum(), sample)


def turned(start: ArrayLike, end: ArrayLike, profile: Sequence[tuple[float, float]]) -> Solid:
    """Turn a profile of (radius, share of the way from `start` to `end`) about that line."""
    axis, outline = np.subtract(end, start), np.array(profile, float)
    across = np.linalg.svd(axis[None])[2][1:]
    steps = np.diff(outline, axis=0)
    areas = np.pi * (outline[1:, 0] + outline[:-1, 0]) * np.hypot(*(steps * [1, np.linalg.norm(axis)]).T)

    def sample(count: int, rng: Generator) -> np.ndarray:
        band, angle = rng.choice(len(areas), count, p=areas / areas.sum()), rng.uniform(0, 2 * np.pi, count)
        first, last, share = outline[band, 0], outline[band + 1, 0], rng.random(count)
        radius = np.sqrt(first**2 + share * (last**2 - first**2))  # even by area
        along = outline[band, 1] + steps[band, 1] * share * (first + last) / (first + radius + 1e-12)
        around = np.column_stack([np.cos(angle), np.sin(angle)]) @ across
        return np.add(start, along[:, None] * axis + radius[:, None] * around)

    return Solid(areas.sum(), sample)


def rod(start: ArrayLike, end: ArrayLike, radius: float, taper: float = 1) -> Solid:
    return turned(start, end, [(0, 0), (radius, 0), (radius * taper, 1), (0, 1)])


def ball(middle: ArrayLike, radius: float) -> Solid:
    angles, up = np.linspace(0, np.pi, 9), np.array([0, 0, radius])
    profile = list(zip(radius * np.sin(angles), (1 - np.cos(angles)) / 2, strict=True))
    return turned(np.subtract(middle, up), np.add(middle, up), profile)


def any_solid(rng: Generator) -> Solid:
    """Return a box, ball, cone, ring or tangle about the origin."""
    size, angles = rng.uniform(0.3, 0.7), np.linspace(0, 2 * np.pi, 13)
    thick, ends = size * rng.uniform(0.1, 0.5), ((0, 0, -size), (0, 0, size))
    ring = list(zip(size + thick * np.cos(angles), thick / size / 2 * np.sin(angles), strict=True))
    waves, phases = rng.integers(1, 6, 3), rng.uniform(0, 7, 3)

    def tangle(count: int, rng: Generator) -> np.ndarray:
        path = size * np.sin(rng.uniform(0, 2 * np.pi, (count, 1)) * waves + phases)
        return path + ball((0, 0, 0), thick / 2).sample(count, rng)

    cone = rod(*ends, size, rng.choice([0.01, rng.random(), 1]))
    return [
        box((0, 0, 0), [2 * size] * 3),
        ball((0, 0, 0), size),
        cone,
        turned(*ends, ring),
        Solid(1, tangle),
    ][rng.integers(5)]


def assembled(
    name: str, category: str, parts: Mapping[str, Sequence[Solid]], rng: Generator
) -> LabelledShape:
    names = tuple(part for part, solids in parts.items() if solids)
    labels, solids = zip(*((i, solid) for i, part in enumerate(names) for solid in parts[part]), strict=True)
    areas = np.array([solid.area for solid in solids])
    counts, order = rng.multinomial(POINTS, areas / areas.sum()), rng.permutation(POINTS)
    xyz = np.concatenate([solid.sample(count, rng) for solid, count in zip(solids, counts, strict=True)])
    xyz -= (xyz.min(axis=0) + xyz.max(axis=0)) / 2
    cloud = Cloud(xyz[order] / np.linalg.norm(xyz, axis=1).max())
    return LabelledShape(name, SOURCE, category, cloud, np.repeat(labels, counts)[order], names)


def built_shapes(each: int, seed: int) -> list[LabelledShape]:
    rng = np.random.default_rng(seed)
    return [
        assembled(f"{category}-{number}", category, make(rng), rng)
        for category, make in MAKERS.items()
        for number in range(each)
    ]


def _legs(width: float, depth: float, height: float, thick: float, rng: Generator) -> list[Solid]:
    inset = thick / 2 + rng.uniform(0, 0.08) * min(width, depth)
    corners = [(x * (width / 2 - inset), y * (depth / 2 - inset)) for x, y in product(SIDES, SIDES)]
    if rng.random() < 0.55:
        return [box((x, y, height / 2), (thick, thick, height)) for x, y in corners]
    splay, taper = rng.choice([1, rng.uniform(1, 1.3)]), rng.uniform(0.6, 1)
    return [rod((x, y, height), (x * splay, y * splay, 0), thick / 2, taper) for x, y in corners]


def _chair(rng: Generator) -> Parts:
    width, depth, height, tall = rng.uniform([0.38, 0.38, 0.35, 0.3], [0.6, 0.56, 0.52, 0.7])
    slab, thick, board = rng.uniform([0.02, 0.025, 0.02], [0.1, 0.06, 0.07])
    top, rear, lean = height + slab, (depth - board) / 2, rng.choice([0, rng.uniform(0, 0.25)])

    def upright(x: float, wide: float, low: float, high: float) -> Solid:
        middle = (low + high) / 2 * tall
        return box((x, rear + lean * middle, top + middle), (wide, board, (high - low) * tall), lean)

    back = [upright(0, width, 0, 1)]
    if rng.random() < 0.5:
        rail = rng.uniform(0.4, 0.88)
        posts = np.linspace(-1, 1, rng.choice([2, 2, 4, 5, 6])) * (width - thick) / 2
        back = [upright(0, width, rail, 1), *(upright(x, thick, 0, rail) for x in posts)]
    arms = []
    if rng.random() < 0.45:
        rise, reach, closed = rng.uniform(0.14, 0.26), depth * rng.uniform(0.75, 1), rng.random() < 0.25
        for x in np.array(SIDES) * (width + rng.choice([-1, 1]) * thick) / 2:
            arms.append(box((x, rear - reach / 2, top + rise), (thick * 1.2, reach, thick * 0.8)))
            span = reach if closed else thick
            arms.append(box((x, rear - reach + span / 2, top + rise / 2), (thick, span, rise)))
    seat = box((0, 0, height + slab / 2), (width, depth, slab))
    return {"seat": [seat], "backrest": back, "leg": _legs(width, depth, height, thick, rng), "armrest": arms}


def _table(rng: Generator) -> Parts:
    width, depth, height, slab = rng.uniform([0.6, 0.5, 0.35, 0.02], [1.9, 1, 0.85, 0.09])
    top = box((0, 0, height + slab / 2), (width, depth, slab))
    legs = _legs(width, depth, height, rng.uniform(0.035, 0.11), rng)
    if rng.random() < 0.3:
        top = rod((0, 0, height), (0, 0, height + slab), depth * 0.7)
        stem = [rod((0, 0, 0), (0, 0, height), rng.uniform(0.03, 0.08)), rod((0, 0, 0), (0, 0, 0.03), 0.25)]
        legs = stem if rng.random() < 0.5 else _legs(depth * 0.9, depth * 0.9, height, 0.05, rng)
    return {"tabletop": [top], "leg": legs}


def _cabinet(rng: Generator) -> Parts:
    width, depth, height = rng.uniform([0.4, 0.35, 0.5], [1.2, 0.6, 1.3])
    lift, knobs, hollow = rng.choice([0, rng.uniform(0.05, 0.2)]), rng.random() < 0.5, rng.random() < 0.6
    front, drawers = -depth / 2 - 0.012, rng.random() < 0.7
    columns, rows = (rng.choice([1, 1, 1, 2]), rng.integers(2, 6)) if drawers else (2, 1)
    wide, high = (width - 0.04) / columns, (height - 0.04) / rows
    gap, bar = rng.uniform(0.01, 0.04), wide * rng.uniform(0.2, 0.5)
    leaves, handles = [], []
    for column, row in product(range(columns), range(rows)):
        x, z = (column - (columns - 1) / 2) * wide, lift + 0.02 + (row + 0.5) * high
        leaves.append(box((x, front, z), (wide - gap, 0.024, high - gap)))
        if drawers and hollow:
            inner, wall = wide - gap - 0.03, (high - gap) * 0.8
            leaves.append(box((x, -0.02, z - wall / 2), (inner, depth - 0.04, 0.01)))
            leaves += [box((x + side * inner / 2, -0.02, z), (0.01, depth - 0.04, wall)) for side in SIDES]
        place = (x if drawers else x * 0.2, front - 0.03, z)
        size = (bar, 0.03, 0.02) if drawers else (0.02, 0.03, bar)
        handles.append(ball(place, 0.024) if knobs else box(place, size))
    return {
        "body": [box((0, 0, lift + height / 2), (width, depth, height))],
        "drawer" if drawers else "door": leaves,
        "handle": handles,
        "leg": _legs(width, depth, lift, 0.05, rng) if lift else [],
    }


def _sofa(rng: Generator) -> Parts:
    width, depth, lift, slab = rng.uniform([1.1, 0.7, 0.05, 0.2], [2.2, 1, 0.2, 0.35])
    thick, tall, rise = rng.uniform([0.1, 0.3, 0.12], [0.25, 0.55, 0.28])
    places = rng.integers(1, 4)
    across = (np.arange(places) - (places - 1) / 2) * width / places
    arm_size = (thick, depth + thick, slab + rise)
    arms = [box((x * (width + thick) / 2, thick / 2, lift + (slab + rise) / 2), arm_size) for x in SIDES]
    back_place = (0, (depth + thick) / 2, lift + (slab + tall) / 2)
    return {
        "seat": [box((x, 0, lift + slab / 2), (width / places - 0.01, depth, slab)) for x in across],
        "backrest": [box(back_place, (width, thick, slab + tall), rng.uniform(0, 0.15))],
        "armrest": arms if rng.random() < 0.8 else [],
        "leg": _legs(width, depth, lift, 0.07, rng),
    }


def _bed(rng: Generator) -> Parts:
    width, lift, slab, soft, tall = rng.uniform([0.9, 0.08, 0.06, 0.12, 0.3], [1.9, 0.3, 0.25, 0.3, 0.7])
    top, places = lift + slab + soft, [0] if width < 1.3 else [-width / 4, width / 4]
    return {
        "frame": [box((0, 0, lift + slab / 2), (width + 0.08, 2.08, slab))],
        "mattress": [box((0, 0, top - soft / 2), (width, 2, soft))],
        "headboard": [box((0, 1.07, (top + tall + lift) / 2), (width + 0.08, 0.06, top + tall - lift))],
        "pillow": [box((x, 0.76, top + 0.05), (0.58, 0.36, 0.1)) for x in places if rng.random() < 0.9],
        "leg": _legs(width, 2, lift, 0.08, rng),
    }


def _lamp(rng: Generator) -> Parts:
    height, foot, slab = rng.uniform([0.25, 0.07, 0.015], [1.3, 0.17, 0.05])
    wide, tall, narrowing = rng.uniform([0.11, 0.13, 0.3], [0.25, 0.32, 1])
    ends = (0, 0, height - tall * 0.3), (0, 0, height + tall * 0.7)
    profile = [(wide, 0), (wide * narrowing, 1), *[(0, 1)] * (rng.random() < 0.4)]
    return {
        "base": [rod((0, 0, 0), (0, 0, slab), foot, rng.uniform(0.5, 1))],
        "pole": [rod((0, 0, slab), (0, 0, height), rng.uniform(0.008, 0.025))],
        "shade": [turned(*ends, profile)],
        "bulb": [ball((0, 0, height + 0.035), 0.035)] * (rng.random() < 0.5),
    }


def _cup(rng: Generator) -> Parts:
    height, foot, reach, span, thick = rng.uniform([1.4, 0.65, 0.5, 0.22, 0.07], [3, 1, 0.9, 0.36, 0.16])
    inside = [(0.9, 1), (foot * 0.9, 0.07), (0, 0.07)] if rng.random() < 0.8 else [(0, 1)]
    angles = np.linspace(0, np.pi, rng.choice([4, 9]))
    levels = 0.52 + span * np.cos(angles)
    loop = np.column_stack([foot + (1 - foot) * levels + reach * np.sin(angles), 0 * angles, height * levels])
    return {
        "body": [turned((0, 0, 0), (0, 0, height), [(0, 0), (foot, 0), (1, 1), *inside])],
        "handle": [turned(start, end, [(thick, 0), (thick, 1)]) for start, end in pairwise(loop)],
    }


def _car(rng: Generator) -> Parts:
    length, width, low, high = rng.uniform([2.6, 1.4, 0.4, 0.35], [4.8, 1.9, 0.8, 0.8])
    radius, tread, cabin, axle = rng.uniform([0.28, 0.18, 0.35, 0.27], [0.52, 0.36, 0.7, 0.36])
    outer, shift = width / 2 + rng.uniform(0.02, tread), rng.uniform(-0.4, 0.4) * (1 - cabin) * length
    hubs = product(SIDES, (-axle * length, axle * length))
    return {
        "body": [
            box((0, 0, radius * 0.8 + low / 2), (width, length, low)),
            box((0, shift, radius * 0.8 + low + high / 2), (width * 0.9, length * cabin, high)),
        ],
        "wheel": [rod((x * (outer - tread), y, radius), (x * outer, y, radius), radius) for x, y in hubs],
    }


def _bottle(rng: Generator) -> Parts:
    tall, slope, long, narrow, lid = rng.uniform([2.5, 0.3, 0.3, 0.25, 0.25], [5, 1.5, 2, 0.55, 0.6])
    shoulder, mouth = tall + slope, tall + slope + long
    outline = [(0, 0), (1, 0), (1, tall / shoulder), (narrow, 1)]
    return {
        "body": [turned((0, 0, 0), (0, 0, shoulder), outline)],
        "neck": [turned((0, 0, shoulder), (0, 0, mouth), [(narrow, 0), (narrow, 1)])],
        "cap": [rod((0, 0, mouth), (0, 0, mouth + lid), narrow * 1.2)],
    }


MAKERS: dict[str, Callable[[Generator], Parts]] = {
    "chair": _chair,
    "table": _table,
    "cabinet": _cabinet,
    "sofa": _sofa,
    "bed": _bed,
    "lamp": _lamp,
    "cup": _cup,
    "car": _car,
    "bottle": _bottle,
}
