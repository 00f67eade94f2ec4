"""The pictures of an object that the image models look at."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plotllm.files import Shape
from plotllm.files.picture.raster import claim_surface, fill_discs, fill_triangles, shade
from plotllm.files.picture.views import CLAY, camera, is_solid, opaque_faces, spacing
from plotllm.files.pieces import bounds
from plotllm.geometry.patches import Patches
from plotllm.geometry.search import PointIndex
from plotllm.parts.finder import Lifted
from plotllm.parts.threads import in_threads

# Degrees round from the front and above the horizon. None is square on, as boxes would look flat.
CAMERAS = ((25, 18), (115, 28), (205, 18), (295, 28), (-20, 62), (160, 50), (70, -25), (250, -32))
FILL = 0.94  # of the picture's side
BACKGROUND = 255
MOST_SAMPLES = 50_000  # about one for each pixel that a view covers
PLANE_POINTS = 16  # neighbours that give a point its normal
DISC = 0.55  # a disc's radius, against the distance to the last of those neighbours
HIDDEN = 0.012  # of the picture's side: a point this far behind the surface is not seen


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: np.ndarray  # uint8 (S, S, 3)
    covered: np.ndarray  # bool (S, S)
    places: np.ndarray  # (N, 2) of the model's points: x and y, from 0 to 1
    seen: np.ndarray  # (N,) how well each point shows; 0 where it is hidden


@dataclass(frozen=True, eq=False)
class Scene:
    """An object ready to draw, in the model's frame."""

    points: np.ndarray  # (N, 3) the model's own
    normals: np.ndarray  # (N, 3)
    samples: np.ndarray  # (M, 3) a denser set, which carries the colours
    colours: np.ndarray  # float32 (M + 1, 3)
    mesh: tuple[np.ndarray, np.ndarray] | None  # vertices and faces
    discs: tuple[np.ndarray, np.ndarray] | None  # without a mesh: each sample's normal and radius

    @classmethod
    def of(cls, shape: Shape, patches: Patches, aside: Lifted | None = None) -> "Scene":
        """What is set `aside` is not drawn."""
        normals, gaps = tangent_planes(patches.xyz)
        mesh = discs = None
        if is_solid(shape) and len(shape.sample_faces) == len(shape.cloud.xyz):
            vertices, faces = shape.triangles()
            drawn, rows = opaque_faces(shape), np.arange(len(shape.cloud.xyz))
            if aside is not None:
                drawn, rows = drawn & ~aside.anchors[: len(faces)], rows[~aside.cloud]
            mesh, rows = (patches.frame.apply(vertices), faces[drawn]), rows[:MOST_SAMPLES]
            samples = patches.frame.apply(shape.cloud.xyz[rows])
        else:
            rows = patches.candidate_rows
            samples = patches.frame.apply(shape.cloud.xyz[rows])
            nearest = PointIndex(patches.xyz).nearest(samples, 1)[0][:, 0]
            radii = gaps.clip(max=2 * np.median(gaps))[nearest] * np.sqrt(len(patches.xyz) / len(rows))
            discs = normals[nearest], DISC * radii
        # Black must still show its shape.
        rgb = (
            np.tile(CLAY, (len(rows), 1)) if shape.cloud.rgb is None else 0.14 + 0.88 * shape.cloud.rgb[rows]
        )
        colours = np.vstack([rgb, np.median(rgb[::16], axis=0)]).astype(np.float32)
        return cls(patches.xyz, normals, samples, colours, mesh, discs)

    def pictures(self, rotations: Sequence[np.ndarray], size: int) -> list[Picture]:
        """Draw an orthographic view, cropped to the object, for each camera (right, down, forward)."""
        reach = 2.2 * spacing(self.samples) if self.mesh else 0
        return in_threads(lambda rotation: self._picture(rotation.astype(np.float32), size, reach), rotations)

    def _picture(self, rotation: np.ndarray, size: int, reach: float) -> Picture:
        low, high = bounds(self.points @ rotation.T)
        scale = np.float32(FILL * size / max((high - low)[:2].max(), 0.1))
        turn, shift = rotation.T * scale, np.float32(size / 2 - 0.5) - (low + high) / 2 * scale
        depth, normal = np.full((size, size), np.inf, np.float32), np.zeros((size, size, 3), np.float32)
        owner = np.full((size, size), -1, np.int32)
        samples = self.samples @ turn + shift
        if self.mesh is not None:
            vertices = (self.mesh[0] @ turn + shift).astype(np.float64)
            fill_triangles(vertices, self.mesh[1], depth, normal, np.empty_like(owner))
            claim_surface(samples, float(np.clip(reach * scale, 1.5, 10)), depth, normal, owner)
        elif self.discs is not None:
            radii = (self.discs[1] * scale).clip(1.2, size / 20).astype(np.float32)
            fill_discs(samples, self.discs[0] @ rotation.T, radii, depth, normal, owner)

        points = self.points @ turn + shift
        column, row = np.rint(points[:, :2]).astype(int).clip(0, size - 1).T
        facing = np.abs(self.normals @ rotation[2])
        seen = (points[:, 2] < depth[row, column] + HIDDEN * size) * (0.2 + facing)
        pixels = shade(self.colours, depth, normal, owner, BACKGROUND)
        return Picture(pixels, np.isfinite(depth), (points[:, :2] + 0.5) / size, seen.astype(np.float32))


def standard_cameras(angles: Sequence[tuple[int, int]] = CAMERAS) -> list[np.ndarray]:
    return [camera(*each) for each in angles]


def tangent_planes(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's normal, of either sign, and the distance to its farthest neighbour."""
    rows, distances = PointIndex(xyz).nearest(xyz, PLANE_POINTS)
    around = xyz[rows] - xyz[rows].mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(around.transpose(0, 2, 1) @ around)[1][:, :, 0]
    return np.ascontiguousarray(normals), np.sqrt(distances[:, -1])
