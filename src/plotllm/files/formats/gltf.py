"""glTF and GLB. trimesh decodes the geometry; materials come from the JSON, of which it drops too much."""

import base64
import io
import json
import struct
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from trimesh.exchange.gltf import load_gltf
from trimesh.scene.transforms import SceneGraph

from plotllm.errors import ShapeError
from plotllm.files.colour import to_srgb
from plotllm.files.formats.objects import placed, vertex_colours
from plotllm.files.limits import check_limits
from plotllm.files.materials import Material, Texture, texture_file, texture_from
from plotllm.files.pieces import Piece
from plotllm.files.source import Source

Json = dict[str, Any]

_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
_DRACO = "KHR_draco_mesh_compression"
_UNSUPPORTED = ("EXT_meshopt_compression", "KHR_meshopt_compression", "EXT_mesh_gpu_instancing")
_BUFFER_SUFFIXES = (".bin", ".glbin", ".glbuf")
_INTEGER_TOPS = {5120: 127, 5121: 255, 5122: 32767, 5123: 65535}


def read(source: Source) -> list[Piece]:
    tree, chunk = _unpack(source.path)
    _check(tree)
    buffers = [_buffer(source, entry, chunk) for entry in tree.get("buffers", [])]
    materials = _materials(source, tree, buffers)
    primitives = _expose_attributes(tree)
    tree["buffers"] = [{"uri": str(number)} for number in range(len(buffers))]
    resolver = {str(number): buffer for number, buffer in enumerate(buffers)}
    loaded = load_gltf(io.BytesIO(json.dumps(tree).encode()), resolver=resolver, skip_materials=True)

    pieces = {
        name: _piece(decoded, primitive, tree["accessors"], materials)
        for (name, decoded), primitive in zip(loaded["geometry"].items(), primitives, strict=True)
    }
    graph = SceneGraph()
    for edge in loaded["graph"]:
        graph.update(**edge)
    return placed(pieces, graph)


def _unpack(path: Path) -> tuple[Json, memoryview]:
    """Return the JSON and, of a GLB, the binary chunk."""
    data = path.read_bytes()
    if not data.startswith(b"glTF"):
        return json.loads(data), memoryview(b"")
    version, length, json_length = struct.unpack_from("<3I", data, 4)
    if version != 2:
        raise ShapeError(f"is glTF {version}; convert it to glTF 2")
    if len(data) < length:
        raise ShapeError(f"is truncated: it has {len(data):,} of its {length:,} bytes")
    return json.loads(data[20 : 20 + json_length]), memoryview(data)[28 + json_length :]


def _check(tree: Json) -> None:
    """Refuse, before decoding anything, what is too large and what trimesh would misread silently."""
    if str(tree.get("asset", {}).get("version")).startswith("1"):
        raise ShapeError("is glTF 1; convert it to glTF 2")
    for extension in _UNSUPPORTED:
        if extension in tree.get("extensionsUsed", []):
            raise ShapeError(f"uses {extension}, which is not supported; export it again without that")
    accessors = tree.get("accessors", [])
    check_limits(bytes=4 * sum(accessor["count"] for accessor in accessors))
    sizes = np.zeros((len(tree.get("meshes", [])), 3), dtype=object)
    for size, mesh in zip(sizes, tree.get("meshes", []), strict=True):
        for primitive in mesh["primitives"]:
            mode, position = primitive.get("mode", _TRIANGLES), primitive["attributes"]["POSITION"]
            if mode == _FAN or "sparse" in accessors[position]:
                raise ShapeError("uses triangle fans or sparse positions; export it again as plain triangles")
            count = accessors[primitive.get("indices", position)]["count"]
            size += [count * (mode == _POINTS), {_TRIANGLES: count // 3, _STRIP: count - 2}.get(mode, 0), 1]
    points, faces, instances = sizes[[node["mesh"] for node in tree.get("nodes", []) if "mesh" in node]].sum(
        0
    )
    check_limits(points=points, faces=faces, instances=instances)


def _embedded(uri: str) -> bytes:
    return base64.b64decode(uri.partition(",")[2])


def _buffer(source: Source, entry: Json, chunk: memoryview) -> bytes:
    uri = entry.get("uri")
    if uri is None or uri.startswith("data:"):
        data = _embedded(uri) if uri else bytes(chunk)
    elif uri.lower().endswith(_BUFFER_SUFFIXES) and (path := source.find(uri)):
        data = path.read_bytes()
    else:
        raise ShapeError(
            f"needs the buffer {uri}, which is missing: it must be a .bin file in the model's folder"
        )
    if len(data) < entry["byteLength"]:
        raise ShapeError(f"is truncated: a buffer has {len(data):,} of its {entry['byteLength']:,} bytes")
    return data


def _materials(source: Source, tree: Json, buffers: list[bytes]) -> list[Material]:
    @cache
    def image(number: int) -> Texture | None:
        entry = tree["images"][number]
        name = entry.get("name") or f"number {number}"
        if "bufferView" in entry:
            view = tree["bufferViews"][entry["bufferView"]]
            start = view.get("byteOffset", 0)
            return texture_from(source, name, buffers[view["buffer"]][start : start + view["byteLength"]])
        if entry["uri"].startswith("data:"):
            return texture_from(source, name, _embedded(entry["uri"]))
        return texture_file(source, entry["uri"])

    def resolve(reference: Json) -> Json | None:
        texture = tree["textures"][reference["index"]]
        sources = [
            each["source"] for each in (texture, *texture.get("extensions", {}).values()) if "source" in each
        ]
        found = image(sources[0]) if sources else None
        sampler = tree["samplers"][texture["sampler"]] if "sampler" in texture else {}
        return reference | {"index": found, "sampler": sampler} if found else None

    def inline(node: Json) -> Json:
        inlined = {
            key: (resolve if key.endswith("Texture") else inline)(value) if isinstance(value, dict) else value
            for key, value in node.items()
            if key != "extras"
        }
        return {key: value for key, value in inlined.items() if value is not None}

    return [Material(inline(material)) for material in tree.get("materials", [])]


def _expose_attributes(tree: Json) -> list[Json]:
    """Drop lines, and return the other primitives. trimesh hands back "_NAME" attributes undisturbed."""
    kept = []
    for mesh in tree.get("meshes", []):
        mesh["primitives"] = [
            each
            for each in mesh["primitives"]
            if each.get("mode", _TRIANGLES) in (_POINTS, _TRIANGLES, _STRIP)
        ]
        for primitive in mesh["primitives"]:
            attributes = primitive["attributes"]
            attributes |= {
                f"_{name}": index for name, index in attributes.items() if name.startswith("TEXCOORD")
            }
        kept += mesh["primitives"]
    if not tree.get("scenes"):
        children = {child for node in tree.get("nodes", []) for child in node.get("children", [])}
        tree["scenes"] = [{"nodes": sorted(set(range(len(tree.get("nodes", [])))) - children)}]
    return kept


def _piece(decoded: Json, primitive: Json, accessors: list[Json], materials: list[Material]) -> Piece:
    def real(name: str, values: np.ndarray) -> np.ndarray:
        accessor = accessors[primitive["attributes"][name]]
        scaled = accessor.get("normalized") and values.dtype.kind in "iu"
        return values / np.float32(_INTEGER_TOPS[accessor["componentType"]]) if scaled else values

    vertices = real("POSITION", decoded["vertices"])
    if _DRACO in primitive.get("extensions", {}) and not vertices.any():
        raise ShapeError("has Draco data that is damaged and cannot be decoded")
    stored = {name[1:]: values for name, values in decoded.get("vertex_attributes", {}).items()}
    stored["NORMAL"] = decoded.get("vertex_normals")
    attributes = {
        name: real(name, values).astype(np.float32)
        for name, values in stored.items()
        if name.startswith(("TEXCOORD", "NORMAL")) and name in primitive["attributes"] and values is not None
    }
    rgb, linear = vertex_colours(decoded.get("vertex_colors"))
    material = materials[primitive["material"]] if "material" in primitive else None
    piece = Piece(vertices, decoded.get("faces"), rgb, linear=linear, attributes=attributes)
    if piece.faces is None and material and rgb is None:
        return replace(piece, vertex_rgb=np.tile(to_srgb(material.factor), (len(vertices), 1)))
    return piece if piece.faces is None else replace(piece, materials=[material])
