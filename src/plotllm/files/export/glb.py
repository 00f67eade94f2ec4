"""Parts as named nodes of a GLB.

Written directly, because trimesh's exporter would round material colours, encode textures again, and
drop samplers, texture transforms and material extensions.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.files.colour import to_linear
from plotllm.files.materials import Material, Texture
from plotllm.files.pieces import Piece, bounds, finite_rows, spans
from plotllm.files.shape import Shape

Json = dict[str, Any]

_COMPONENTS = {"uint32": 5125, "float32": 5126}
_VERTEX_DATA, _INDEX_DATA = 34962, 34963
_POINTS, _TRIANGLES = 0, 4


def write_glb(path: Path, shape: Shape, nodes: Mapping[str, np.ndarray]) -> None:
    """Write one node for each named mask over the shape's anchors, unless it selects nothing."""
    document = _Document(_origin(shape))
    finite = finite_rows(shape.anchors)
    for name, mask in nodes.items():
        primitives = []
        for piece, span in spans(shape.pieces):
            rows = np.flatnonzero(mask[span] & finite[span])
            if len(rows):
                primitives += [
                    document.primitive(piece, rows[at], each) for each, at in piece.by_material(rows)
                ]
        if primitives:
            document.node(name, primitives)
    document.write(path)


def _origin(shape: Shape) -> np.ndarray:
    """glTF's vertices are float32, so a far-away object is stored about its centre, and its nodes moved."""
    low, high = bounds(shape.cloud.xyz)
    centre = (low + high) / 2
    return centre if np.abs(centre).max() > 16 * (high - low).max() else np.zeros(3)


class _Document:
    def __init__(self, origin: np.ndarray) -> None:
        self.origin = origin
        self.lists: dict[str, list[Any]] = defaultdict(list)
        self.extensions: set[str] = set()
        self.chunks: list[memoryview | bytes] = []
        self.size = 0
        self.material, self.image = cache(self._material), cache(self._image)

    def node(self, name: str, primitives: list[Json]) -> None:
        mesh = self._add("meshes", {"name": name, "primitives": primitives})
        moved = {"translation": self.origin.tolist()} if self.origin.any() else {}
        self._add("nodes", {"name": name, "mesh": mesh, **moved})

    def primitive(self, piece: Piece, rows: np.ndarray, material: Material | None) -> Json:
        if piece.face_rgb is None:
            used, corners = piece.subset(rows)
            rgb = None if piece.vertex_rgb is None else piece.vertex_rgb[used]
        else:  # glTF has no face colours, so each face gets vertices of its own
            used, rgb = piece.corners(rows).ravel(), np.repeat(piece.face_rgb[rows], 3, axis=0)
            corners = np.arange(len(used))
        arrays = {name: values[used] for name, values in piece.attributes.items() if name != "NORMAL"}
        arrays |= {"POSITION": piece.positions(used) - self.origin} | _normals(piece, used)
        if material and material.texture:
            arrays.setdefault(material.uv_name, np.zeros((len(used), 2)))
        arrays = {name: values.astype(np.float32) for name, values in arrays.items()}
        if rgb is not None:
            arrays["COLOR_0"] = to_linear(rgb).astype(np.float32)

        attributes = {name: self._accessor(values, name == "POSITION") for name, values in arrays.items()}
        primitive: Json = {"attributes": attributes, "mode": _POINTS}
        if piece.faces is not None:
            primitive |= {"mode": _TRIANGLES, "indices": self._accessor(corners.ravel().astype(np.uint32))}
        return primitive | ({"material": self.material(material)} if material else {})

    def write(self, path: Path) -> None:
        nodes = list(range(len(self.lists.get("nodes", []))))
        tree = {"asset": {"version": "2.0", "generator": "plotllm"}, "scene": 0, "scenes": [{"nodes": nodes}]}
        tree |= {**self.lists, "buffers": [{"byteLength": self.size}]}
        if self.extensions:
            tree["extensionsUsed"] = sorted(self.extensions)
        text = json.dumps(tree).encode()
        text += b" " * (-len(text) % 4)
        with path.open("wb") as file:
            file.write(
                struct.pack("<4s3I4s", b"glTF", 2, 28 + len(text) + self.size, len(text), b"JSON") + text
            )
            file.write(struct.pack("<I4s", self.size, b"BIN"))
            file.writelines(self.chunks)

    def _add(self, kind: str, entry: Json) -> int:
        self.lists[kind].append(entry)
        return len(self.lists[kind]) - 1

    def _view(self, data: memoryview, **extra: int) -> int:
        view = {"buffer": 0, "byteOffset": self.size, "byteLength": data.nbytes, **extra}
        padding = bytes(-data.nbytes % 4)
        self.chunks += [data, padding]
        self.size += data.nbytes + len(padding)
        return self._add("bufferViews", view)

    def _accessor(self, values: np.ndarray, bounded: bool = False) -> int:
        scalar = values.ndim == 1
        accessor: Json = {
            "bufferView": self._view(
                np.ascontiguousarray(values).data, target=_INDEX_DATA if scalar else _VERTEX_DATA
            ),
            "componentType": _COMPONENTS[values.dtype.name],
            "type": "SCALAR" if scalar else f"VEC{values.shape[1]}",
            "count": len(values),
        }
        if bounded:
            accessor["min"], accessor["max"] = (corner.tolist() for corner in bounds(values))
        return self._add("accessors", accessor)

    def _material(self, material: Material) -> int:
        return self._add("materials", self._indexed(material.gltf))

    def _indexed(self, node: Json) -> Json:
        """Return a copy of a material's JSON with its textures moved out into the document."""
        self.extensions |= node.get("extensions", {}).keys()
        copy = {
            key: self._indexed(value) if isinstance(value, dict) else value for key, value in node.items()
        }
        if isinstance(node.get("index"), Texture):
            sampler = self._add("samplers", copy.pop("sampler", {}))
            copy["index"] = self._add("textures", {"source": self.image(node["index"]), "sampler": sampler})
        return copy

    def _image(self, texture: Texture) -> int:
        data, media_type = texture.encoded()
        return self._add("images", {"bufferView": self._view(memoryview(data)), "mimeType": media_type})


def _normals(piece: Piece, used: np.ndarray) -> dict[str, np.ndarray]:
    """Return the file's normals, which keep its shading smooth, unless some have no direction."""
    if "NORMAL" not in piece.attributes:
        return {}
    normals = piece.attributes["NORMAL"][used]
    if piece.transform is not None:
        normals = normals @ np.linalg.pinv(piece.transform[:3, :3])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    return {"NORMAL": normals / lengths} if ((lengths > 0) & (lengths < np.inf)).all() else {}
