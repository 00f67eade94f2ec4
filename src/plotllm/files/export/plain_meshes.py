"""Parts as OBJ or STL, which have no hierarchy: every vertex is where the source shows it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from plotllm.files.colour import to_srgb
from plotllm.files.cutting import Cut
from plotllm.files.export.gltf_writer import unit_rows
from plotllm.files.export.portions import CAP, Primitive, portions
from plotllm.files.materials import Material, Texture
from plotllm.files.shape import Shape
from plotllm.geometry.jit import kernel
from plotllm.geometry.welding import distinct, row_hashes

_STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])
_DIGITS = 8  # of the object's size
_BLOCK = 2**16  # lines that are formatted at a time


def placed_parts(cut: Cut, rest: bool, cap: bool, turn: np.ndarray | None) -> dict[int, list[Primitive]]:
    found: dict[int, list[Primitive]] = defaultdict(list)
    for shares in filter(None, portions(cut, rest, cap)):
        whole = Primitive.of(next(iter(shares.values())).piece, placed=True)
        for part, portion in shares.items():
            found[part] += [_turned(each, turn) for each in whole.share(portion, placed=True)]
    return dict(sorted(found.items()))


def _turned(primitive: Primitive, turn: np.ndarray | None) -> Primitive:
    arrays = primitive.arrays
    if turn is None:
        return primitive
    return replace(
        primitive,
        arrays=arrays | {name: arrays[name] @ turn.T for name in arrays.keys() & {"POSITION", "NORMAL"}},
    )


def write_stl(path: Path, parts: Mapping[int, list[Primitive]]) -> None:
    meshes = [
        (each.arrays["POSITION"], each.faces)
        for part in parts.values()
        for each in part
        if each.faces is not None
    ]
    with path.open("wb") as file:
        file.write(b"plotllm".ljust(80) + sum(len(faces) for _, faces in meshes).to_bytes(4, "little"))
        for xyz, faces in meshes:
            for start in range(0, len(faces), _BLOCK):
                corners = xyz.take(faces[start : start + _BLOCK], axis=0)
                records = np.zeros(len(corners), _STL_FACE)
                records["corners"] = corners
                records["normal"] = unit_rows(
                    np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
                )
                file.write(records.data)


class MaterialLibrary:
    """The MTL file and textures beside an OBJ. Their names go on from its whole name, as MeshLab's do."""

    def __init__(self, target: Path, shape: Shape, cap: bool) -> None:
        used = dict.fromkeys(each for piece in shape.pieces for each in piece.materials if each)
        materials = [*used, *([CAP] if cap and used and CAP else [])]
        self.name = re.sub(r"[\s#]", "_", target.name) + ".mtl" if materials else None
        self.names = {
            each: f"{_word(each.name) or 'material'}_{number}" for number, each in enumerate(materials)
        }
        self.files: dict[Path, bytes] = {}
        if self.name is None:
            return
        images, lines = dict[Texture, str](), ["newmtl plain", "Kd 1 1 1"]
        for material, name in self.names.items():
            red, green, blue = to_srgb(material.factor)
            lines += [f"newmtl {name}", f"Kd {red:.6f} {green:.6f} {blue:.6f}"]
            lines += [f"d {material.opacity:g}"] if material.cutoff else []
            if (texture := material.texture) is not None and texture not in images:
                data, media_type = texture.encoded()
                images[texture] = (
                    f"{self.name.removesuffix('.mtl')}.{len(images)}.{media_type.partition('/')[2]}"
                )
                self.files[target.with_name(images[texture])] = data
            lines += [f"map_Kd {images[texture]}"] if texture else []
        self.files[target.with_name(self.name)] = "\n".join([*lines, ""]).encode(errors="replace")


def write_obj(
    path: Path, parts: Mapping[int, list[Primitive]], names: Sequence[str], library: MaterialLibrary
) -> None:
    every = [each for part in parts.values() for each in part]
    is_painted = any("COLOR_0" in each.arrays for each in every)
    size = max(np.ptp(each.arrays["POSITION"][:, axis]) for each in every for axis in range(3))
    reach = max(np.abs(each.arrays["POSITION"]).max() for each in every)
    decimals = int(max(min(_DIGITS - np.log10(size or 1), 16 - np.log10(max(reach, 1))), 0))
    counts = dict.fromkeys(("v", "vt", "vn"), 1)
    with path.open("wb") as file:

        def listed(kind: str, values: np.ndarray, decimals: int) -> np.ndarray:
            """Write some rows, and return their numbers."""
            table = np.round(np.nan_to_num(values).astype(np.float64) * 10.0**decimals).astype(np.int64)
            _write_lines(file, table, [f"{kind} ", *" " * (values.shape[1] - 1)], decimals)
            counts[kind] += len(values)
            return np.arange(counts[kind] - len(values), counts[kind])

        file.write(f"mtllib {library.name}\n".encode(errors="replace") if library.name else b"")
        for part, primitives in parts.items():
            file.write(f"o {_word(names[part])}\n".encode(errors="replace"))
            xyz = np.vstack([each.arrays["POSITION"] for each in primitives])
            if is_painted:
                rgb = (
                    each.arrays.get("COLOR_0", np.ones(each.arrays["POSITION"].shape)) for each in primitives
                )
                numbers = listed(
                    "v", np.hstack([xyz, to_srgb(np.vstack(list(rgb))).round(4)]), max(decimals, 4)
                )
            else:  # positions are shared, so that a closed part is closed in any program
                first, places = distinct(row_hashes(xyz))
                numbers = listed("v", xyz.take(first, axis=0), decimals)[places]
            for each in primitives:
                own, numbers = np.split(numbers, [len(each.arrays["POSITION"])])
                if each.faces is None:
                    continue
                uv, normals = _texture_places(each.arrays, each.material), each.arrays.get("NORMAL")
                columns = [own, *([] if uv is None else [listed("vt", uv, 6)])]
                columns += [] if normals is None else [listed("vn", unit_rows(np.nan_to_num(normals)), 5)]
                slashes = ["//"] if uv is None and normals is not None else ["/"] * (len(columns) - 1)
                if library.name:
                    material = library.names[each.material] if each.material else "plain"
                    file.write(f"usemtl {material}\n".encode(errors="replace"))
                table = np.column_stack(columns)[each.faces].reshape(len(each.faces), -1)
                _write_lines(file, table, ["f ", *slashes, " ", *slashes, " ", *slashes], 0)


def _texture_places(arrays: Mapping[str, np.ndarray], material: Material | None) -> np.ndarray | None:
    uv = arrays.get(material.uv_name if material else "TEXCOORD_0")
    return None if uv is None else (material.moved(uv) if material else uv) * [1, -1] + [0, 1]


def _word(name: str) -> str:
    """A name runs to the end of its line, and some readers stop at a space."""
    return re.sub(r"[^\w().,+-]+", "_", name)


def _write_lines(file: BinaryIO, table: np.ndarray, prefixes: Iterable[str], decimals: int) -> None:
    before = np.array([list(each.encode().ljust(3, b"\0")) for each in prefixes], np.uint8)
    for start in range(0, len(table), _BLOCK):
        file.write(_text(np.ascontiguousarray(table[start : start + _BLOCK]), before, decimals).data)


@kernel
def _text(table: np.ndarray, before: np.ndarray, decimals: int) -> np.ndarray:
    """Write whole numbers with a point that many digits from the right. Python's formatting is far slower."""
    text, digits, size = (
        np.empty(table.size * (28 + decimals), np.uint8),
        np.empty(20 + decimals, np.uint8),
        0,
    )
    for row in range(len(table)):
        for column in range(table.shape[1]):
            for place in range(before.shape[1]):
                text[size] = before[column, place]
                size += before[column, place] > 0
            text[size] = ord("-")
            size += table[row, column] < 0
            value, count, last = np.uint64(abs(table[row, column])), 0, 0
            while value > 0 or count <= decimals:
                digits[count], value, count = value % np.uint64(10), value // np.uint64(10), count + 1
            while last < decimals and digits[last] == 0:
                last += 1
            for place in range(count - 1, last - 1, -1):
                text[size] = ord(".")
                size += place == decimals - 1
                text[size], size = ord("0") + digits[place], size + 1
        text[size], size = ord("\n"), size + 1
    return text[:size]
