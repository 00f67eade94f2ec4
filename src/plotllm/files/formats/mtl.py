"""The MTL materials of an OBJ file."""

import re
from functools import cache
from pathlib import Path

import numpy as np

from plotllm.files.formats.plain_text import statements
from plotllm.files.materials import Material, texture_file
from plotllm.files.source import MATERIALS, Source

# What may precede a texture's file name: "-s 2 2 1", "-clamp on", "-imfchan r".
_MAP_OPTION = re.compile(r"-(\w+)((?: +(?:[-+]?[\d.]+|on|off|[rgbmlz])(?= ))+) +")
_NO_MATERIAL = ("", "null", "none", "default")


def read_materials(source: Source, references: list[str], used: list[str]) -> dict[str, Material | None]:
    """Return the materials of the files that an OBJ's mtllib lines name, under the names that it uses."""
    # One name with spaces in it, or several names.
    names = [name for line in dict.fromkeys(references) for name in re.split(r"(?i)(?<=\.mtl) +", line)]
    paths = {name: source.find(name, MATERIALS) for name in names}
    wants_some = bool(names) or used != [""]
    if wants_some and not any(paths.values()) and (own := source.find(f"{source.path.stem}.mtl", MATERIALS)):
        paths = {own.name: own}  # the pair was renamed, or the line left out
    materials: dict[str, Material | None] = {}
    for name, path in paths.items():
        if path:
            materials |= _library(source, path)
        else:
            source.notices.append(f"material file {name} is missing from the model's folder")
    return materials | _stand_ins(source, materials, used) if materials else {}


def _stand_ins(
    source: Source, materials: dict[str, Material | None], used: list[str]
) -> dict[str, Material | None]:
    """Find the material meant by each name that is not defined, where only one can be. "" is no usemtl."""

    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())

    spellings = {plain(name): name for name in materials}
    meant = {name: name if name in materials else spellings.get(plain(name)) for name in used}
    unknown = [name for name, defined in meant.items() if defined is None]
    if len(used) > 1:  # faces that are left bare among painted ones are meant to be
        unknown = [name for name in unknown if plain(name) not in _NO_MATERIAL]
    spare = {name: material for name, material in materials.items() if name not in meant.values()}
    textured = [name for name, material in spare.items() if material and material.texture]
    choices = textured if len(used) == 1 and textured else list(spare)
    if len(choices) == 1 and (len(unknown) == 1 or len(materials) == 1):
        meant |= dict.fromkeys(unknown, choices[0])
    elif lost := [name for name in unknown if plain(name) not in _NO_MATERIAL]:
        source.notices.append(f"material {lost[0]} is not in its material file, so it has no colour")
    elif used == [""]:
        source.notices.append("it has no usemtl line to choose among its materials, so it has no colour")
    return {name: materials[defined] for name, defined in meant.items() if defined is not None}


def _library(source: Source, path: Path) -> dict[str, Material | None]:
    materials = {}
    texture = cache(lambda image: texture_file(source, image, path.parent) if image else None)
    blocks = re.split(r"(?im)^newmtl\b", "\n".join(statements(path)))[1:]
    # MeshLab and others write "Tr 1" for opaque, so it means clear only beside a "Tr 0" or no Tr at all.
    trusts_tr = any(not re.search(r"(?im)^tr +(?!0(\.0*)?$)\S", block) for block in blocks)
    for block in blocks:
        name, *lines = (line.strip() for line in block.split("\n"))
        settings = {key.lower(): rest.strip() for key, _, rest in (line.partition(" ") for line in lines)}
        image, mask, glow = (
            re.sub(f"^(?:{_MAP_OPTION.pattern})*| +# .*", "", settings.get(key, ""))
            for key in ("map_kd", "map_d", "map_ke")
        )
        material = Material.plain(
            name,
            _colour(settings.get("kd", "")),
            texture(image),
            opacity=_opacity(settings, trusts_tr),
            cut_out=mask == image,
            emission=(None if image else texture(glow)) or _colour(settings.get("ke", "")),
        )
        if material and material.texture:
            material.shift_texture(*_placement(settings["map_kd"]))
        materials[name] = material
    return materials


def _numbers(text: str) -> list[float]:
    return [
        float(word)
        for word in re.findall(r"[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?", text.partition("#")[0].replace(",", "."))
    ]


def _colour(text: str) -> np.ndarray | None:
    """Return sRGB. A single number is a grey."""
    values = _numbers(text)
    return np.resize(values, 3) if values else None


def _opacity(settings: dict[str, str], trusts_tr: bool) -> float:
    clear = _numbers(settings.get("tr", "")) if trusts_tr else []
    return [*_numbers(settings.get("d", "")), 1 - clear[0] if clear else 1.0][0]


def _placement(statement: str) -> tuple[list[float], list[float]]:
    """Return a map's scale and offset."""
    options = {key: _numbers(values) for key, values in _MAP_OPTION.findall(statement)}
    return [*options.get("s", []), 1.0, 1.0][:2], [*options.get("o", []), 0.0, 0.0][:2]
