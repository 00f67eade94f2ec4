"""Shaded views of a shape from several sides."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from plotllm.files.cutting import Cut
from plotllm.files.picture.palette import part_colour
from plotllm.files.picture.raster import claim_surface, fill_spheres, fill_triangles, hide_coincident, shade
from plotllm.files.pieces import bounds
from plotllm.files.sampling import SAMPLES
from plotllm.files.shape import Shape
from plotllm.geometry.cloud import z_up_rotation

# Degrees round from the front (-Y) and above the horizon: front, back, above and below.
_CAMERAS = ((35, 20), (215, 20), (-20, 62), (-55, -24))
_OVERSAMPLING = 2
_MAX_POINTS = 250_000
_MARGIN = 16  # pixels drawn around a view, for the spheres at its edge
CLAY = (0.74, 0.77, 0.82)


@dataclass(frozen=True, eq=False)
class View:
    image: Image.Image  # on white
    labels: np.ndarray  # int (H, W): the part that each pixel shows, or -1


def render_views(cut: Cut, up: str, width: int, height: int, count: int = len(_CAMERAS)) -> list[View]:
    """Return views at one scale, together at most `width` wide, and at most `height` high.

    With a `count`, only the first so many of them are drawn.
    """
    shape = cut.shape
    samples = len(shape.sample_faces) if is_solid(shape) else 0
    rows = _thinned(len(shape.cloud.xyz), samples)
    labels = cut.owner_of[cut.cloud_labels()[rows]]
    colours = _colours(shape, rows, len(cut.headings))
    origin = shape.cloud.xyz[0]
    points = shape.cloud.xyz[rows] - origin
    vertices, faces, face_rows = cut.triangles()
    sources = np.append(np.arange(len(cut.given)), cut.shards.faces)[face_rows]
    drawn = opaque_faces(shape)[sources]
    vertices, faces, face_labels = (
        vertices - origin,
        faces[drawn],
        np.append(cut.owners[face_rows[drawn]], -1),
    )

    rotations = [camera(*angles) @ z_up_rotation(up) for angles in _CAMERAS]
    turned = [points @ rotation.T for rotation in rotations]
    boxes = np.array([bounds(each) for each in turned])  # (views, 2, 3)
    extents = boxes[:, 1] - boxes[:, 0]
    room = np.array([width, height]) * _OVERSAMPLING - 2 * _MARGIN * np.array([len(rotations), 1])
    scale = float((room / np.maximum([extents[:, 0].sum(), extents[:, 1].max()], 1e-300)).min())
    reach, radius = (spacing(each) * scale for each in (points[:samples], points[samples:]))

    views = []
    for rotation, each, box, extent in zip(rotations[:count], turned, boxes, extents, strict=False):
        size = (np.ceil((extent[1::-1] * scale + 2 * _MARGIN) / _OVERSAMPLING) * _OVERSAMPLING).astype(int)
        depth, normal = np.full(size, np.inf, np.float32), np.zeros((*size, 3), np.float32)
        owner, face = np.full((2, *size), -1, np.int32)
        shift = _MARGIN - box[0] * scale
        screen = each * scale + shift
        if samples:
            corners = vertices @ (rotation.T * scale) + shift
            fill_triangles(corners, faces, depth, normal, face)
            hide_coincident(screen[:samples], shape.sample_faces, corners, faces, sources[drawn], face)
            claim_surface(screen[:samples], min(max(2.2 * reach, 2.0), 12.0), depth, normal, owner)
        if len(screen) > samples:
            fill_spheres(screen, samples, min(max(1.15 * radius, 1.6), 11.0), depth, normal, owner)
        # A face shows its own part, so that the picture has the borders that a file gets.
        seen = np.where(owner >= samples, labels[owner], face_labels[face])
        painted = np.where(seen >= 0, len(rows) + seen, owner).astype(np.int32)
        image = Image.fromarray(shade(colours, depth, normal, painted, 255)).reduce(_OVERSAMPLING)
        views.append(View(image, seen[::_OVERSAMPLING, ::_OVERSAMPLING]))
    return views


def is_solid(shape: Shape) -> bool:
    """Faces are drawn whole, so a mesh with much cut out by its textures is drawn as its points."""
    return len(shape.sample_faces) > 0.98 * SAMPLES


def opaque_faces(shape: Shape) -> np.ndarray:
    """An invisible face, such as a collision box's, must hide nothing."""
    opaque = np.ones(shape.face_count, bool)
    opaque[shape.unseen_faces] = False
    return opaque


def _thinned(count: int, samples: int) -> np.ndarray:
    """Return the rows to draw: a mesh's samples, then as many points as a picture can show."""
    if count - samples <= _MAX_POINTS:
        return np.arange(count)
    drawn = np.random.default_rng(0).integers(samples, count, _MAX_POINTS)
    return np.concatenate([np.arange(samples), np.sort(drawn)])


def _colours(shape: Shape, rows: np.ndarray, parts: int) -> np.ndarray:
    """Return each drawn point's colour, each part's, and a last row for pixels that no point claims."""
    rgb = np.tile(CLAY, (len(rows), 1)) if shape.cloud.rgb is None else shape.cloud.rgb[rows]
    muted = 0.74 + 0.16 * (rgb @ [0.3, 0.59, 0.11])[:, None] + [-0.01, 0, 0.015]
    rgb = muted if parts else 0.08 + 0.87 * rgb  # black still shows its shape, and white stands out
    return np.vstack(
        [rgb, *(np.divide(part_colour(number), 255) for number in range(parts)), CLAY], dtype=np.float32
    )


def camera(azimuth: float, elevation: float) -> np.ndarray:
    """Return the rows right, down and forward, in a frame with +Z up."""
    turn, tilt = np.radians([azimuth, elevation])
    right = np.array([np.cos(turn), np.sin(turn), 0])
    forward = np.array([-np.sin(turn) * np.cos(tilt), np.cos(turn) * np.cos(tilt), -np.sin(tilt)])
    return np.array([right, np.cross(forward, right), forward])


def spacing(points: np.ndarray) -> float:
    """Estimate the side of the square of surface that each point stands for."""
    if len(points) < 8:
        return 0.0
    some = points[np.random.default_rng(0).permutation(len(points))[:8192]]
    # Several neighbours, because scans repeat points and random samples clump. A balanced tree would recurse
    # without end on a flat side, in a program that flushes denormal numbers to zero.
    distances, _ = KDTree(some, balanced_tree=False).query(some[:512], k=[7])
    return float(np.median(distances) * np.sqrt(np.pi / 6 * len(some) / len(points)))
