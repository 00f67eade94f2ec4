"""The bytes of a glTF file: its JSON, buffers and accessors, whether plain, sparse, meshopt or Draco.

trimesh reads sparse and meshopt accessors as zeros, and hands back no joints or morph targets.
"""

import base64
import json
import struct
from functools import cache
from typing import Any

import numpy as np

from plotllm.errors import ShapeError
from plotllm.extras import require
from plotllm.files.isolation import isolated
from plotllm.files.pieces import Gltf
from plotllm.files.source import BUFFERS, Source, check_limits

Json = dict[str, Any]

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5124: "<i4", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")
_DRACO = "KHR_draco_mesh_compression"


def load(source: Source, data: bytes) -> Gltf:
    """Read every buffer now: an export may need one when an archive's files are gone."""
    tree, chunk = _unpack(data)
    if str(tree.get("asset", {}).get("version")).startswith("1"):
        raise ShapeError("is glTF 1; convert it to glTF 2")
    check_limits(bytes=4 * sum(accessor["count"] for accessor in tree.get("accessors", [])))

    def stored(uri: str | None) -> np.ndarray | str:
        if uri is None or uri.startswith("data:"):
            return np.frombuffer(embedded(uri) if uri else chunk, np.uint8)
        if path := source.find(uri, BUFFERS):
            return np.frombuffer(path.read_bytes(), np.uint8)
        return f"needs the buffer {uri}, which is missing: it must be a .bin file in the model's folder"

    read = cache(stored)
    return Gltf(tree, [read(entry.get("uri")) for entry in tree.get("buffers", [])])


class Document:
    def __init__(self, file: Gltf) -> None:
        self.tree, self._buffers = file.tree, file.buffers
        self.buffer, self.view, self.accessor = cache(self._buffer), cache(self._view), cache(self._accessor)

    def arrays(self, primitive: Json) -> dict[str, np.ndarray]:
        """Return a primitive's attributes, and its "indices" if it has any."""
        numbers = primitive["attributes"] | {key: primitive[key] for key in primitive.keys() & {"indices"}}
        decoded = {}
        if draco := primitive.get("extensions", {}).get(_DRACO):
            decoded = isolated(_decode_draco, bytes(self.view(draco["bufferView"])), draco["attributes"])
        arrays = {name: self.accessor(number) for name, number in numbers.items() if name not in decoded}
        for name, values in decoded.items():
            arrays[name] = _real(values, self.tree["accessors"][numbers[name]] if name in numbers else {})
        return arrays

    def _buffer(self, number: int) -> memoryview:
        entry, data = self.tree["buffers"][number], self._buffers[number]
        if isinstance(data, str):
            raise ShapeError(data)
        if len(data) < entry["byteLength"]:
            raise ShapeError(f"is truncated: a buffer has {len(data):,} of its {entry['byteLength']:,} bytes")
        return data.data

    def _view(self, number: int) -> memoryview:
        view = self.tree["bufferViews"][number]
        packed = next((each for name, each in view.get("extensions", {}).items() if name in _MESHOPT), None)
        stored = packed or view
        data = self.buffer(stored["buffer"])[stored.get("byteOffset", 0) :][: stored["byteLength"]]
        if packed is None:
            return data
        check_limits(bytes=packed["count"] * packed["byteStride"])
        return memoryview(isolated(_decode_meshopt, bytes(data), packed))

    def _accessor(self, number: int) -> np.ndarray:
        """Return (count, width), with normalised integers as the fractions that they stand for."""
        entry = self.tree["accessors"][number]
        shape, dtype = (entry["count"], _WIDTHS[entry["type"]]), _COMPONENTS[entry["componentType"]]
        values = self._array(entry, shape, dtype) if "bufferView" in entry else np.zeros(shape, dtype)
        if sparse := entry.get("sparse"):
            kind = _COMPONENTS[sparse["indices"]["componentType"]]
            rows = self._array(sparse["indices"], (sparse["count"], 1), kind)[:, 0]
            values = values.copy()
            values[rows] = self._array(sparse["values"], (len(rows), shape[1]), dtype)
        return _real(values, entry)

    def _array(self, place: Json, shape: tuple[int, int], dtype: str) -> np.ndarray:
        size = np.dtype(dtype).itemsize
        stride = self.tree["bufferViews"][place["bufferView"]].get("byteStride") or size * shape[1]
        data = self.view(place["bufferView"])[place.get("byteOffset", 0) :]
        if stride < 0 or (shape[0] and (shape[0] - 1) * stride + size * shape[1] > len(data)):
            raise ShapeError("is truncated or damaged: an accessor reaches beyond its data")
        return np.ascontiguousarray(np.ndarray(shape, dtype, data, strides=(stride, size)))


def embedded(uri: str) -> bytes:
    return base64.b64decode(uri.partition(",")[2])


def _unpack(data: bytes) -> tuple[Json, memoryview]:
    """Return the JSON and, of a GLB, the binary chunk."""
    text, chunk = data, memoryview(b"")
    if data.startswith(b"glTF"):
        version, length, json_length = struct.unpack_from("<3I", data, 4)
        if version != 2:
            raise ShapeError(f"is glTF {version}; convert it to glTF 2")
        if len(data) < length:
            raise ShapeError(f"is truncated: it has {len(data):,} of its {length:,} bytes")
        text, chunk = data[20 : 20 + json_length], memoryview(data)[28 + json_length :]
    return json.loads(text.decode("utf-8-sig", errors="replace").rstrip("\0")), chunk


def _real(values: np.ndarray, accessor: Json) -> np.ndarray:
    if not accessor.get("normalized") or values.dtype.kind not in "iu":
        return values
    return np.maximum(values / np.float32(np.iinfo(_COMPONENTS[accessor["componentType"]]).max), -1)


def _decode_meshopt(data: bytes, view: Json) -> bytes:
    decode = require("meshopt", "formats").decode_gltf_buffer
    return decode(data, view["count"], view["byteStride"], view["mode"], view.get("filter", "NONE")).tobytes()


def _decode_draco(data: bytes, attributes: dict[str, int]) -> dict[str, np.ndarray]:
    import DracoPy

    try:
        decoded = DracoPy.decode(data)
    except Exception:  # DracoPy has several types, with no common base
        raise ShapeError("has Draco data that is damaged and cannot be decoded") from None
    stored = {each["unique_id"]: each["data"] for each in decoded.attributes}
    arrays = {name: stored[number] for name, number in attributes.items()}
    if hasattr(decoded, "faces"):
        arrays["indices"] = decoded.faces
    return arrays
