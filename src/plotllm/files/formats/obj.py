"""Wavefront OBJ, through trimesh, with its MTL materials."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from trimesh.exchange.obj import load_obj
from trimesh.geometry import triangulate_quads
from trimesh.util import decode_text

from plotllm.errors import ShapeError
from plotllm.files.colour import unit_colour
from plotllm.files.limits import check_limits
from plotllm.files.materials import Material, Texture, texture_file, uv_from_bottom
from plotllm.files.pieces import Piece
from plotllm.files.source import Source

# What may precede a texture's file name: "-s 2 2 1", "-clamp on", "-imfchan r".
_MAP_OPTION = re.compile(r"-(\w+)((?: +(?:[-+]?[\d.]+|on|off|[rgbmlz])(?= ))+) +")


def read(source: Source) -> list[Piece]:
    text = _absolute_indices(_tidy(source.path))
    check_limits(points=text.count("\nv "), faces=text.count("\nf "))
    if "\nv " not in text:
        raise ShapeError("has no vertices: it is empty or not an OBJ file")
    if re.search(r"\n(v|f)( +\S+){0,2} *$", text[-200:].rstrip()):
        raise ShapeError("is truncated: its last line is incomplete")
    library = _materials(source, re.findall(r"\nmtllib +(.+)", text))

    # trimesh gets bare, numbered materials: it reads one library only, and hides a missing texture.
    numbers: dict[str, int] = {}
    text = re.sub(
        r"\nusemtl\b(.*)", lambda use: f"\nusemtl {numbers.setdefault(use[1].strip(), len(numbers))}", text
    )
    stubs = "\n".join(f"newmtl {number}" for number in numbers.values())
    materials = {str(number): library.get(name) for name, number in numbers.items()}
    stream = io.StringIO(f"mtllib stubs{text}", newline="")
    del text
    loaded = load_obj(stream, resolver={"stubs": stubs})
    groups = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    return [_piece(group, materials) for group in groups]


def _tidy(path: Path) -> str:
    """Return the text with every statement at the start of a line and followed by a space."""
    text = "\n" + decode_text(path.read_bytes()).removeprefix("\ufeff").replace("\t", " ")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\\\n", " ")
    return re.sub(r"\n +", "\n", re.sub(r" #(?: .*)?(?=\n)", "", text + "\n"))


def _absolute_indices(text: str) -> str:
    """A negative index counts back from its own line, but trimesh would count from the end of the file."""
    if not re.search(r"\nf +-", text):
        return text
    seen = {"v": 0, "vt": 0, "vn": 0}

    def absolute(corner: str) -> str:
        pairs = zip(corner.split("/"), seen.values(), strict=False)
        return "/".join(str(count + 1 + int(index)) if "-" in index else index for index, count in pairs)

    lines = text.split("\n")
    for row, line in enumerate(lines):
        keyword, _, rest = line.partition(" ")
        if keyword in seen:
            seen[keyword] += 1
        elif keyword == "f":
            lines[row] = "f " + " ".join(map(absolute, rest.split()))
    return "\n".join(lines)


def _piece(group: dict[str, Any], materials: dict[str, Material | None]) -> Piece:
    visual, rgb = group.get("visual"), unit_colour(group.get("vertex_colors"))
    if "faces" not in group:
        return Piece(group["vertices"], vertex_rgb=rgb)
    material = materials.get(visual.material.name) if visual else None
    attributes = uv_from_bottom(visual.uv) if visual and material else {}
    if "vertex_normals" in group:
        attributes["NORMAL"] = group["vertex_normals"]
    # Scanners write a grey default material beside vertex colours, and white vertices beside a texture.
    if material and material.texture and "TEXCOORD_0" in attributes:
        rgb = None
    elif rgb is not None:
        material = None
    faces = triangulate_quads(group["faces"]).reshape(-1, 3)
    return Piece(group["vertices"], faces, rgb, attributes=attributes, materials=[material])


def _materials(source: Source, statements: list[str]) -> dict[str, Material | None]:
    materials: dict[str, Material | None] = {}
    for statement in dict.fromkeys(map(str.strip, statements)):
        # One name with spaces in it, or several names.
        for name in re.split(r"(?i)(?<=\.mtl) +", statement):
            if path := source.find(name):
                materials |= _library(source, path)
            else:
                source.notices.append(f"material file {name} is missing from the model's folder")
    return materials


def _library(source: Source, path: Path) -> dict[str, Material | None]:
    materials = {}
    textures: dict[str, Texture | None] = {}
    for block in re.split(r"(?i)\nnewmtl\b", _tidy(path))[1:]:
        name, *lines = block.split("\n")
        settings = {key.lower(): rest.strip() for key, _, rest in (line.partition(" ") for line in lines)}
        image = re.sub(f"^(?:{_MAP_OPTION.pattern})*", "", settings.get("map_kd", ""))
        if image and image not in textures:
            textures[image] = texture_file(source, image, path.parent)
        material = Material.plain(name.strip(), _diffuse(settings), textures.get(image))
        if material and material.texture:
            material.gltf["pbrMetallicRoughness"]["baseColorTexture"] |= _placement(settings["map_kd"])
        materials[name.strip()] = material
    return materials


def _numbers(text: str) -> list[float]:
    return [float(word) for word in re.findall(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?", text.replace(",", "."))]


def _diffuse(settings: dict[str, str]) -> list[float] | None:
    """Return sRGB and opacity. A single number is a grey."""
    values = _numbers(settings.get("kd", ""))
    if not values:
        return None
    opacity = (_numbers(settings.get("d", "")) or [1.0])[0]
    return [*np.resize(values, 3), min(max(opacity, 0.0), 1.0)]


def _placement(statement: str) -> dict[str, Any]:
    """Return a map's scale and offset as glTF's texture transform, whose v runs the other way."""
    options = {key: _numbers(values) for key, values in _MAP_OPTION.findall(statement)}
    if not options.keys() & {"s", "o"}:
        return {}
    scale, (right, up) = [*options.get("s", []), 1.0, 1.0][:2], [*options.get("o", []), 0.0, 0.0][:2]
    return {"extensions": {"KHR_texture_transform": {"scale": scale, "offset": [right, 1 - scale[1] - up]}}}
