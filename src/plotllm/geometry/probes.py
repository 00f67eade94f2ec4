"""What the mask head is told about single points: the surface around each, and the patches near it."""

from typing import NamedTuple

import numpy as np

from plotllm.geometry.patches import Patches
from plotllm.geometry.search import PointIndex

NEIGHBOURS = 12
NEAR_PATCHES = 6
TRAITS = 16
LINK_TRAITS = 6


class Probes(NamedTuple):
    traits: np.ndarray  # float32 (N, TRAITS): place, colour, and the spread of the neighbours
    patches: np.ndarray  # (N, NEAR_PATCHES) nearest first
    links: np.ndarray  # float32 (N, NEAR_PATCHES, LINK_TRAITS): place and colour, less each patch centre's

    @classmethod
    def of(cls, patches: Patches, rows: np.ndarray) -> "Probes":
        """Describe the points `rows` of `patches`."""
        points = np.concatenate([patches.xyz, patches.rgb], axis=1)
        own = points.take(rows, axis=0)
        neighbours, distances = PointIndex(patches.xyz).nearest(own[:, :3], NEIGHBOURS)
        radius = np.sqrt(distances.mean(axis=1, keepdims=True)) + 1e-4
        steps = (patches.xyz.take(neighbours, axis=0) - own[:, None, :3]) / radius[..., None]
        # Second moments give the surface's direction without the sign that a normal would need.
        moments = (steps.mT @ steps)[:, *np.triu_indices(3)] * (3 / steps.shape[1])
        traits = np.concatenate([own, moments, 2 * steps.mean(axis=1), np.log(radius) + 3], axis=1)
        near, _ = PointIndex(patches.centers).nearest(own[:, :3], NEAR_PATCHES)
        links = own[:, None] - points.take(patches.center_rows[near], axis=0)
        return cls(traits, near, links * np.array([12, 12, 12, 3, 3, 3], np.float32))
