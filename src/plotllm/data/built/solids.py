"""Simple solids, and labelled clouds of assemblies of them. +Z is up and the front is -Y."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from plotllm.data.labelled import LabelledShape
from plotllm.geometry.cloud import Cloud
from plotllm.geometry.patches import POINTS

SOURCE = "built"


class Solid(NamedTuple):
    area: float
    sample: Callable[[int, Generator], np.ndarray]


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
