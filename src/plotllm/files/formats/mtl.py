"""The MTL materials of an OBJ file."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.files.formats.encoding import statements
from plotllm.files.materials import Material, Texture, texture_file
from plotllm.files.source import MATERIALS, Source

# What may precede a texture's file name: "-s 2 2 1", "-clamp on", "-imfchan r".
_MAP_OPTION = re.compile(r"-(\w+)((?: +(?:[-+]?[\d.]+|on|off|[rgbmlz])(?= ))+) +")


def read_materials(source: Source, references: list[str]) -> dict[str, Material | None]:
    """Return the materials of the files that an OBJ's mtllib lines name."""
    materials: dict[str, Material | None] = {}
    for reference in dict.fromkeys(references):
        # One name with spaces in it, or several names.
        for name in re.split(r"(?i)(?<=\.mtl) +", reference):
            if path := source.find(name, MATERIALS):
                materials |= _library(source, path)
            else:
                source.notices.append(f"material file {name} is missing from the model's folder")
    return materials


def _library(source: Source, path: Path) -> dict[str, Material | None]:
    materials = {}
    textures: dict[str, Texture | None] = {}
    for block in re.split(r"(?im)^newmtl\b", "\n".join(statements(path.read_bytes())))[1:]:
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
    return [
        float(word)
        for word in re.findall(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?", text.partition("#")[0].replace(",", "."))
    ]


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
