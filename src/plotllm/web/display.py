"""What the browser draws: an object's surface, and the part that each bit of it belongs to.

Both count in rows, as a `Cut` does, so the page lights the very faces and shards that a download holds.
"""

import base64
import json
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from plotllm.files import Shape
from plotllm.files.colour import to_bytes, to_srgb
from plotllm.files.cutting import Cut
from plotllm.files.materials import Material, Texture
from plotllm.files.picture.views import spacing
from plotllm.files.pieces import Piece, finite_rows, spans

MAX_DRAWN = 1_000_000  # faces or points; beyond that, a sample of points is drawn
CLAY = (0.73, 0.75, 0.8)  # the colour of what has none
_FRAMED = 20_000  # points that the camera's frame is fitted to
_BULK = 0.01  # leaving out this share on each side gives the object's bulk
_FAR = {"mesh": 1.0, "points": 0.25}  # of the bulk's size: what lies farther from it is not framed
_OVERLAP = 1.4  # points are drawn wider than their share of the surface, so that no holes show
_MAX_SPACING = 0.05  # of the radius

Json = dict[str, Any]
Arrays = dict[str, np.ndarray]


def surface_bytes(shape: Shape) -> bytes:
    """Return a header's length, the header in JSON, and its arrays. Positions are scaled to radius one."""
    centre, radius = frame(shape)
    outline = (_outline(_framed(shape)) - centre) / radius
    blobs, size = list[bytes | memoryview](), 0

    def stored(values: np.ndarray) -> Json:
        nonlocal size
        start, padding = size, bytes(-values.nbytes % 4)
        blobs.extend([np.ascontiguousarray(values).reshape(-1).data, padding])
        size += values.nbytes + len(padding)
        return {"type": values.dtype.name, "start": start, "count": values.size, "width": values[0].size}

    images: list[Json] = []

    @cache
    def image(texture: Texture, wrapping: tuple[int | None, ...]) -> int:
        images.append({"bytes": stored(np.frombuffer(texture.encoded()[0], np.uint8)), "wrapping": wrapping})
        return len(images) - 1

    grouped, gap = defaultdict[Any, list[Arrays]](list), 0.0
    for is_points, material, arrays in _batches(shape, centre, radius):
        grouped[is_points, material, tuple(arrays)].append(arrays)
    batches = []
    for (is_points, material, names), members in grouped.items():
        arrays = {name: np.concatenate([each[name] for each in members]) for name in names}
        batch = {"points": is_points, **_look(material, "rgb" in arrays)}
        if "uv" in arrays:
            batch["image"] = image(material.texture, material.wrapping)
        if is_points:
            gap = max(gap, min(_OVERLAP * spacing(arrays["position"].clip(-1e6, 1e6)), _MAX_SPACING))
        batches.append(batch | {"attributes": {name: stored(values) for name, values in arrays.items()}})
    sample = _sample(shape)
    header = {"centre": centre.tolist(), "radius": radius, "spacing": gap, "sampled": sample is not None}
    header |= {"rows": len(shape.anchors if sample is None else sample), "batches": batches, "images": images}
    text = json.dumps(header | {"outline": outline.tolist()}).encode()
    text += b" " * (-len(text) % 4)
    return b"".join([struct.pack("<I", len(text)), text, *blobs])


def packed_cut(cut: Cut, numbers: Sequence[int]) -> Json:
    """Pack the shards and each row's part, where the cut's parts go by `numbers`."""
    renumbered = np.array([*numbers, -2, -1], np.int16)  # the cut's own marks stay as they are
    weights, faces = cut.shards.weights.astype(np.float32), cut.shards.faces.astype(np.int32)
    if (sample := _sample(cut.shape)) is None:
        owners = renumbered[cut.owners]
    else:
        weights, faces = weights[:0], faces[:0]
        owners = renumbered[cut.owner_of[cut.cloud_labels()[sample]]]
    data = zlib.compress(b"".join(each.tobytes() for each in (weights, faces, owners)), 1)
    return {"shards": len(faces), "data": base64.b64encode(data).decode()}


def frame(shape: Shape) -> tuple[np.ndarray, float]:
    """Return the centre and radius of the object, without any far strays."""
    xyz = _framed(shape)
    centre = (xyz.min(axis=0) + xyz.max(axis=0)) / 2
    return centre, float(np.linalg.norm(xyz - centre, axis=1).max()) or 1.0


def _framed(shape: Shape) -> np.ndarray:
    xyz = shape.cloud.xyz[:: len(shape.cloud.xyz) // _FRAMED + 1]
    low, high = np.quantile(xyz, [_BULK, 1 - _BULK], axis=0, method="nearest")
    reach = _FAR[shape.kind] * (high - low).max() or np.inf
    return xyz[((xyz >= low - reach) & (xyz <= high + reach)).all(axis=1)]


def _outline(xyz: np.ndarray) -> np.ndarray:
    """Return the farthest point in each of many directions."""
    directions = np.random.default_rng(0).normal(size=(100, 3))
    return xyz[np.unique((directions @ (xyz - xyz[0]).T).argmax(axis=1))]


def _sample(shape: Shape) -> np.ndarray | None:
    """Return the rows of the cloud that stand in for an object too large to draw."""
    count = len(shape.cloud.xyz)
    if len(shape.anchors) <= MAX_DRAWN:
        return None
    step = max(count / MAX_DRAWN, 1)
    starts = np.arange(min(count, MAX_DRAWN)) * step
    return (starts + np.random.default_rng(0).random(len(starts)) * (step - 1)).astype(np.int64)


def _batches(
    shape: Shape, centre: np.ndarray, radius: float
) -> Iterator[tuple[bool, Material | None, Arrays]]:
    """Yield the corners of each piece's faces, or its points, one material at a time."""
    pieces = shape.pieces
    if (sample := _sample(shape)) is not None:
        rgb = None if shape.cloud.rgb is None else shape.cloud.rgb[sample]
        pieces = (Piece(shape.cloud.xyz[sample], vertex_rgb=rgb),)
    for piece, span in spans(pieces):
        with np.errstate(invalid="ignore", over="ignore"):
            xyz = ((piece.positions() - centre) / radius).astype(np.float32)
        drawn = np.arange(len(piece)) if piece.faces is not None else np.flatnonzero(finite_rows(xyz))
        for material, chosen in piece.by_material(drawn) if len(drawn) else []:
            rows = drawn[chosen]
            corners = piece.corners(rows)
            row = (span.start + rows).astype(np.float32).repeat(corners.shape[1])
            arrays = {"position": xyz.take(corners.ravel(), axis=0), "row": row}
            if piece.face_rgb is not None:
                arrays["rgb"] = to_bytes(piece.face_rgb[rows]).repeat(3, axis=0)
            elif piece.vertex_rgb is not None:
                arrays["rgb"] = to_bytes(piece.vertex_rgb).take(corners.ravel(), axis=0)
            shown = material and (material.glow(painted="rgb" in arrays) or material)
            if shown and shown.texture and shown.uv_name in piece.attributes:
                uv = shown.moved(piece.attributes[shown.uv_name]).astype(np.float32)
                arrays["uv"] = uv.take(corners.ravel(), axis=0)
            if piece.faces is not None and (normals := _normals(piece)) is not None:
                arrays["normal"] = normals.take(corners.ravel(), axis=0)
            yield piece.faces is None, shown, arrays


def _normals(piece: Piece) -> np.ndarray | None:
    """Return the file's normals as bytes, which keep its shading smooth, unless some have no direction."""
    if (normals := piece.attributes.get("NORMAL")) is None:
        return None
    if piece.transform is not None:
        normals = normals @ np.linalg.pinv(piece.transform[:3, :3])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    return (127 * normals / lengths).astype(np.int8) if ((lengths > 0) & (lengths < np.inf)).all() else None


def _look(material: Material | None, painted: bool) -> Json:
    if material is None:
        return {"factor": [*((1, 1, 1) if painted else CLAY), 1], "cutoff": 0, "blend": False}
    factor = np.nan_to_num([*to_srgb(material.factor), material.opacity]).tolist()
    return {"factor": factor, "cutoff": material.cutoff, "blend": material.gltf.get("alphaMode") == "BLEND"}
