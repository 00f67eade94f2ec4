"""An area-uniform sample of a mesh, with the surface's real colour at each point."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.colour import to_linear, to_srgb
from plotllm.files.materials import Material, Texture
from plotllm.files.pieces import Piece, spans
from plotllm.geometry.cloud import Cloud

SAMPLES = 2**17
_MIN_VISIBLE = SAMPLES // 16  # fewer than this more likely mean a wrong alpha channel than an empty object
_TELLING_HITS = 16  # a face that is clear at so many samples is taken to be clear all over
_BLOCK = 2**13  # faces measured at a time, so that the work stays in cache
_GOLDEN = (5**0.5 - 1) / 2
_SWEEP = np.array([1.0, _GOLDEN, np.pi / 10])  # a direction along which no grid has ties


def sample_surface(meshes: Sequence[Piece], notices: list[str]) -> tuple[Cloud, np.ndarray, np.ndarray]:
    """Return a sample of the meshes in random order, their face centroids (F, 3), and each sample's face."""
    centroids, areas = _measure(meshes)
    # A mesh that is transparent all over has a wrong alpha, rather than no surface.
    shown = np.where(_transparent_faces(meshes), 0, areas)
    areas = shown if shown.any() else areas
    cloud, faces, visible = _sample(meshes, centroids, areas, notices)
    if visible.mean() < 0.5:  # a large sheet with a clear texture, such as a shadow's, took the samples
        hits, seen = (np.bincount(faces, each, len(areas)) for each in (None, visible))
        shown = np.where((hits >= _TELLING_HITS) & (seen == 0), 0, areas)
        if shown.any() and shown.sum() < 0.9 * areas.sum():
            cloud, faces, visible = _sample(meshes, centroids, shown, notices)
    kept = visible if visible.sum() >= _MIN_VISIBLE else slice(None)
    return Cloud(cloud.xyz[kept], None if cloud.rgb is None else cloud.rgb[kept]), centroids, faces[kept]


def _sample(
    meshes: Sequence[Piece], centroids: np.ndarray, areas: np.ndarray, notices: list[str]
) -> tuple[Cloud, np.ndarray, np.ndarray]:
    """Return the samples, with the face of each and whether it can be seen."""
    rng = np.random.default_rng(0)
    faces, weights = _choose(centroids, areas, rng)
    xyz = np.empty((SAMPLES, 3))
    paint = _Paint(SAMPLES)
    for mesh, span in spans(meshes):
        start, stop = np.searchsorted(faces, [span.start, span.stop])
        if start < stop:
            rows, share = faces[start:stop] - span.start, weights[start:stop]
            xyz[start:stop] = _blend(mesh.positions(mesh.corners(rows)), share)
            paint.add(mesh, rows, share, np.arange(start, stop))
    rgb = paint.finish(notices)
    order = np.concatenate(
        [rng.permutation(np.flatnonzero(each)) for each in (paint.visible, ~paint.visible)]
    )
    return Cloud(xyz[order], None if rgb is None else rgb[order]), faces[order], paint.visible[order]


def unseen_faces(meshes: Sequence[Piece], sample_faces: np.ndarray) -> np.ndarray:
    """Return the unsampled faces that their material hides, or that are too large to have been missed."""
    if not any(material and material.cutoff for mesh in meshes for material in mesh.materials):
        return np.zeros(0, np.int64)
    areas = _measure(meshes)[1]
    hidden = _transparent_faces(meshes) | (areas > _TELLING_HITS * areas.sum() / SAMPLES)
    hidden[sample_faces] = False
    return np.flatnonzero(hidden)


def _transparent_faces(meshes: Sequence[Piece]) -> np.ndarray:
    """Tell which faces their material and vertex alpha hide, whatever a texture holds."""
    hidden = np.zeros(sum(map(len, meshes)), dtype=bool)
    for mesh, span in spans(meshes):
        if any(material and material.cutoff for material in mesh.materials):
            alpha = np.ones(len(mesh)) if mesh.opacity is None else mesh.opacity[mesh.corners()].max(axis=1)
            for material, chosen in mesh.by_material(np.arange(len(mesh))):
                if material is not None:
                    hidden[span][chosen] = alpha[chosen] * material.opacity < material.cutoff
    return hidden


def face_colours(meshes: Sequence[Piece]) -> np.ndarray | None:
    """Return the colour at the centre of each face, float32 (F, 3)."""
    paint = _Paint(sum(map(len, meshes)))
    for mesh, span in spans(meshes):
        rows = np.arange(len(mesh))
        paint.add(mesh, rows, np.full((len(mesh), 3), 1 / 3, dtype=np.float32), rows + span.start)
    return paint.finish([])


def _measure(meshes: Sequence[Piece]) -> tuple[np.ndarray, np.ndarray]:
    """Return each face's centroid and area. Slivers and faces with a non-finite corner have none."""
    count = sum(map(len, meshes))
    centroids, areas = np.empty((count, 3)), np.empty(count)
    for mesh, span in spans(meshes):
        for start in range(0, len(mesh), _BLOCK):
            block = slice(start, start + _BLOCK)
            # Each is (3, F): NumPy is several times slower along an axis of three.
            a, b, c = np.ascontiguousarray(mesh.positions(mesh.corners(block).T).swapaxes(1, 2))
            centroids[span][block] = ((a + b + c) / 3).T
            b, c = b - a, c - a
            area = np.sqrt(_squares([b[i - 2] * c[i - 1] - b[i - 1] * c[i - 2] for i in range(3)])) / 2
            # Corners on one line keep an area the size of their rounding error.
            areas[span][block] = np.where(area > 1e-7 * np.sqrt(_squares(b) * _squares(c)), area, 0)
    return centroids, areas


def _squares(vectors: np.ndarray | list[np.ndarray]) -> np.ndarray:
    x, y, z = vectors
    return x * x + y * y + z * z


def _choose(
    centroids: np.ndarray, areas: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending face numbers (S,) and corner weights (S, 3).

    One sample falls in each equal slice of the total area, and a golden-ratio sequence spreads them
    across a face, which leaves fewer gaps than independent draws. Faces are taken in order of position,
    so their order in the file does not matter.
    """
    solid = np.flatnonzero(areas)
    if not len(solid):
        raise ShapeError("has no area: every face is a point or a line")
    solid = solid[np.argsort((centroids @ _SWEEP)[solid])]
    ends = np.cumsum(areas[solid])
    steps = np.arange(SAMPLES)
    targets = (steps + rng.random(SAMPLES)) * (ends[-1] / SAMPLES)
    place = np.minimum(np.searchsorted(ends, targets), len(solid) - 1)
    faces = solid[place]
    along = np.sqrt(np.clip((ends[place] - targets) / areas[faces], 0, 1))
    across = steps * _GOLDEN % 1
    weights = np.column_stack([1 - along, along * (1 - across), along * across])
    order = np.argsort(faces, kind="stable")
    return faces[order], weights[order]


def _blend(corners: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Interpolate (S, 3, C) corner values from the first, so that a constant stays exactly constant."""
    a, b, c = corners.swapaxes(0, 1)
    return a + (b - a) * weights[:, 1:2] + (c - a) * weights[:, 2:]


def _texels(
    material: Material, mesh: Piece, corners: np.ndarray, weights: np.ndarray, samples: np.ndarray
) -> np.ndarray:
    """Return where (S, 2) the samples lie in the material's texture."""
    uv = mesh.attributes.get(material.uv_name)
    if uv is None:  # no part of the image has a better claim than another
        return np.column_stack([samples * _GOLDEN, samples * 2**0.5]) % 1
    return material.place(_blend(uv[corners], weights))


class _Paint:
    """Colour as glTF defines it: factor times texture times vertex colour, in linear light."""

    def __init__(self, count: int) -> None:
        self.linear = np.ones((count, 3), dtype=np.float32)
        self.coloured = False
        self.alpha, self.cutoffs = np.ones(count, dtype=np.float32), np.zeros(count, dtype=np.float32)
        # Lookups wait until the end, so that each image is decoded once and only one is held at a time.
        # They are filed by the texture, and by whether its colour and its alpha count.
        self.lookups: dict[tuple[Texture, bool, bool], list[tuple[np.ndarray, np.ndarray]]] = defaultdict(
            list
        )

    def add(self, mesh: Piece, rows: np.ndarray, weights: np.ndarray, samples: np.ndarray) -> None:
        corners = mesh.corners(rows)
        if mesh.face_rgb is not None:
            self._multiply(samples, to_linear(mesh.face_rgb[rows]))
        elif mesh.vertex_rgb is not None and mesh.linear:
            self._multiply(samples, _blend(to_linear(mesh.vertex_rgb[corners]), weights))
        elif mesh.vertex_rgb is not None:
            self._multiply(samples, to_linear(_blend(mesh.vertex_rgb[corners], weights)))
        for material, chosen in mesh.by_material(rows):
            if material is None:
                continue
            glow = material.glow(painted=mesh.vertex_rgb is not None or mesh.face_rgb is not None)
            if glow is not None:
                self.linear[samples[chosen]] = 1  # vertex colours do not tint an emission
            self._multiply(samples[chosen], (glow or material).factor)
            if material.cutoff:
                self.cutoffs[samples[chosen]] = material.cutoff
                self.alpha[samples[chosen]] = material.opacity
            if material.cutoff and mesh.opacity is not None:
                self.alpha[samples[chosen]] *= (mesh.opacity[corners[chosen]] * weights[chosen]).sum(axis=1)
            for layer, tints in [(material, glow is None), (glow, True)]:
                if layer is not None and layer.texture is not None:
                    at = _texels(layer, mesh, corners[chosen], weights[chosen], samples[chosen])
                    self.lookups[layer.texture, tints, layer is material].append((samples[chosen], at))

    def finish(self, notices: list[str]) -> np.ndarray | None:
        for (texture, tints, cuts), requests in self.lookups.items():
            samples, uv = map(np.concatenate, zip(*requests, strict=True))
            try:
                texels = texture.lookup(uv)
            except (OSError, SyntaxError, ValueError):  # Pillow's ways of reporting a broken image
                notices.append(f"texture {texture.name} is truncated or damaged, so it is left out")
                continue
            if tints:
                self._multiply(samples, to_linear(texels[:, :3]))
            if cuts:
                self.alpha[samples] *= texels[:, 3]
        return to_srgb(np.nan_to_num(self.linear)).astype(np.float32) if self.coloured else None

    @property
    def visible(self) -> np.ndarray:
        return self.alpha >= self.cutoffs

    def _multiply(self, samples: np.ndarray, linear: np.ndarray) -> None:
        self.linear[samples] *= linear
        self.coloured = True
