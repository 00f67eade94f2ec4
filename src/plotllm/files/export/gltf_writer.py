"""A GLB in the making: its accessors, materials and bytes.

Written directly, because trimesh's exporter would round material colours, encode textures again, and
drop skins, animations, samplers, texture transforms and material extensions.
"""

import json
import struct
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.errors import OutputError
from plotllm.files.export.portions import Arrays, Primitive
from plotllm.files.formats.gltf_data import Document, Json
from plotllm.files.materials import Material, Texture
from plotllm.files.pieces import bounds

_COMPONENTS = {"uint16": 5123, "uint32": 5125, "float32": 5126}
_VERTEX_DATA, _INDEX_DATA = 34962, 34963
_POINTS, _TRIANGLES = 0, 4


class Writer:
    def __init__(self) -> None:
        self.lists: dict[str, list[Any]] = defaultdict(list)
        self.chunks: list[memoryview | bytes] = []
        self.size = 0
        self.known: dict[Hashable, int] = {}
        self.material, self.image = cache(self._material), cache(self._image)
        self.copied, self.copied_view = cache(self._copied), cache(self._copied_view)

    def add(self, kind: str, entry: Json) -> int:
        self.lists[kind].append(entry)
        return len(self.lists[kind]) - 1

    def primitive(self, primitive: Primitive) -> Json:
        arrays, material = _valid(primitive.arrays), primitive.material
        count = len(arrays["POSITION"])
        if material and material.texture:
            arrays.setdefault(material.uv_name, np.zeros((count, 2), np.float32))
        entry = {"mode": _POINTS, **primitive.entry, "attributes": self._attributes(arrays)}
        if primitive.faces is not None:
            indices = primitive.faces.astype(np.uint16 if count < 2**16 else np.uint32).ravel()
            entry |= {"mode": _TRIANGLES if primitive.faces.ndim == 2 else entry["mode"]}
            entry |= {"indices": self._accessor(indices, _INDEX_DATA)}
        if primitive.targets:
            entry["targets"] = [
                self._attributes({name: _floats(each[name]) for name in each if name in arrays})
                for each in primitive.targets
            ]
        return entry | ({"material": self.material(material)} if material else {})

    def numbers(self, values: np.ndarray, role: str) -> int:
        """Store the times, values or matrices of a rig. Many are the same, but each serves in one role."""
        values = _floats(values)
        if (key := (role, values.shape, values.tobytes())) not in self.known:
            self.known[key] = self._accessor(values, None, bounded=role == "input")
        return self.known[key]

    def write(self, path: Path, tree: Mapping[str, Any]) -> None:
        whole = {key: value for key, value in {**tree, **self.lists}.items() if value not in ([], {})}
        described = {key: value for key, value in whole.items() if key not in ("accessors", "bufferViews")}
        if used := sorted(set(_extensions(described))):
            whole["extensionsUsed"] = used
        text = json.dumps(whole | {"buffers": [{"byteLength": self.size}]}, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 4)
        if (length := 28 + len(text) + self.size) >= 2**32:
            raise OutputError(f"cannot write {path.name}: a GLB holds at most 4 GiB; save it as PLY")
        with path.open("wb") as file:
            file.write(struct.pack("<4s3I4s", b"glTF", 2, length, len(text), b"JSON") + text)
            file.write(struct.pack("<I4s", self.size, b"BIN"))
            file.writelines(self.chunks)

    def _attributes(self, arrays: Arrays) -> dict[str, int]:
        return {
            name: self._accessor(values, _VERTEX_DATA, name == "POSITION") for name, values in arrays.items()
        }

    def _view(self, data: memoryview, **extra: int) -> int:
        view = {"buffer": 0, "byteOffset": self.size, "byteLength": data.nbytes, **extra}
        padding = bytes(-data.nbytes % 4)
        self.chunks += [data, padding]
        self.size += data.nbytes + len(padding)
        return self.add("bufferViews", view)

    def _accessor(self, values: np.ndarray, target: int | None, bounded: bool = False) -> int:
        values = np.ascontiguousarray(values).reshape(len(values), -1)
        accessor: Json = {
            "bufferView": self._view(values.data, **({"target": target} if target else {})),
            "componentType": _COMPONENTS[values.dtype.name],
            "type": {1: "SCALAR", 16: "MAT4"}.get(values.shape[1], f"VEC{values.shape[1]}"),
            "count": len(values),
        }
        if bounded:
            accessor["min"], accessor["max"] = (corner.tolist() for corner in bounds(values))
        return self.add("accessors", accessor)

    def _copied(self, document: Document, number: int) -> int:
        """Copy one of the source's accessors as it is stored."""

        def moved(place: Json) -> Json:
            inner = {key: moved(place[key]) for key in ("sparse", "indices", "values") if key in place}
            view = (
                {"bufferView": self.copied_view(document, place["bufferView"])}
                if "bufferView" in place
                else {}
            )
            return place | inner | view

        return self.add("accessors", moved(document.tree["accessors"][number]))

    def _copied_view(self, document: Document, number: int) -> int:
        stride = document.tree["bufferViews"][number].get("byteStride")
        return self._view(document.view(number), **({"byteStride": stride} if stride else {}))

    def _material(self, material: Material) -> int:
        return self.add("materials", self._indexed(material.gltf))

    def _indexed(self, node: Json) -> Json:
        """Return a copy of a material's JSON with its textures moved out into the document."""
        copy = {
            key: self._indexed(value) if isinstance(value, dict) else value for key, value in node.items()
        }
        if isinstance(node.get("index"), Texture):
            sampler = self.add("samplers", copy.pop("sampler", {}))
            copy["index"] = self.add("textures", {"source": self.image(node["index"]), "sampler": sampler})
        return copy

    def _image(self, texture: Texture) -> int:
        data, media_type = texture.encoded()
        return self.add("images", {"bufferView": self._view(memoryview(data)), "mimeType": media_type})


def _extensions(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value.get("extensions", ())
        value = [each for key, each in value.items() if key != "extras"]
    for each in value:
        if isinstance(each, dict | list):
            yield from _extensions(each)


def _floats(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float32, copy=False)
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)


def _valid(given: Arrays) -> Arrays:
    """Return attributes as the standard wants them. Blending shortens directions, and sources have faults."""
    arrays = {name: _floats(values) for name, values in given.items()}
    if "NORMAL" in arrays and not arrays["NORMAL"].any():
        del arrays["NORMAL"]
    if "NORMAL" in arrays:
        arrays["NORMAL"] = unit_rows(arrays["NORMAL"])
    if "TANGENT" in arrays:
        sides = np.where(arrays["TANGENT"][:, -1:] < 0, np.float32(-1), np.float32(1))
        arrays["TANGENT"] = np.hstack([unit_rows(arrays["TANGENT"][:, :3]), sides])
    if "COLOR_0" in arrays:
        arrays["COLOR_0"] = arrays["COLOR_0"].clip(0, 1)
    sets = [name.removeprefix("JOINTS") for name in arrays if name.startswith("JOINTS_")]
    total = sum(arrays[f"WEIGHTS{each}"].sum(axis=1, keepdims=True) for each in sets)
    for each in sets:
        weights = arrays[f"WEIGHTS{each}"] = arrays[f"WEIGHTS{each}"] / np.where(total > 0, total, 1)
        arrays[f"JOINTS{each}"] = (arrays[f"JOINTS{each}"] * (weights > 0)).astype(np.uint16)
    return arrays


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale directions (n, 3) to length one. One without a length gets any direction."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    units = vectors / np.where(lengths > 0, lengths, 1)
    units[~(lengths[:, 0] > 0)] = 0, 1, 0
    return units
