"""trimesh's meshes, point clouds and scenes, copied and never changed."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from trimesh.visual.material import MultiMaterial, PBRMaterial, color_image

from plotllm.errors import ShapeError
from plotllm.files.colour import to_linear, to_srgb, unit_colour
from plotllm.files.limits import check_limits
from plotllm.files.materials import Material, Texture, uv_from_bottom
from plotllm.files.pieces import Piece
from plotllm.files.source import Source

_SURFACE_KEYS = ("baseColorTexture", "metallicRoughnessTexture", "metallicFactor", "roughnessFactor")
_MATERIAL_KEYS = ("name", "normalTexture", "occlusionTexture", "emissiveTexture", "emissiveFactor")
_ALPHA_KEYS = ("alphaMode", "alphaCutoff", "doubleSided")


def suffix_of(geometry: Any) -> str:
    """Return the suffix of the file that trimesh loaded this from, or "" if there is no trace of one."""
    if geometry.source.file_type:
        return f".{geometry.source.file_type}"
    # Copying and merging lose the source, but keep some metadata.
    members = geometry.geometry.values() if isinstance(geometry, trimesh.Scene) else [geometry]
    if any("from_gltf_primitive" in each.metadata for each in members):
        return ".gltf"
    return Path(str(geometry.metadata.get("name", ""))).suffix.lower()


def files_of(geometry: Any, pieces: list[Piece]) -> set[Path]:
    """Return the file that trimesh loaded this from, and the textures whose names it kept."""
    if geometry.source.file_path is None:
        return set()
    source = Source(Path(geometry.source.file_path))
    for texture in {material.texture for piece in pieces for material in piece.materials if material}:
        if texture:
            source.find(texture.name)
    return {source.path.resolve(), *source.side_files}


def pieces_of(geometry: Any) -> list[Piece]:
    usable = (trimesh.Trimesh, trimesh.PointCloud)
    if not isinstance(geometry, (*usable, trimesh.Scene)):
        raise ShapeError(f"expected a Trimesh, Scene or PointCloud, not a {type(geometry).__name__}")
    # trimesh keeps a DAE's sRGB colours in the field that otherwise holds glTF's linear ones.
    convert = _Materials(linear_factors=suffix_of(geometry) != ".dae")
    if not isinstance(geometry, trimesh.Scene):
        return [_piece(geometry, convert)]
    pieces = {
        name: _piece(each, convert) for name, each in geometry.geometry.items() if isinstance(each, usable)
    }
    return placed(pieces, geometry.graph)


def placed(pieces: Mapping[str, Piece], graph: Any) -> list[Piece]:
    """Return an instance for each node of a scene graph, in the order in which trimesh merges them."""
    check_limits(instances=len(graph.nodes_geometry))
    instances = []
    for node in graph.nodes_geometry:
        matrix, name = graph[node]
        parent = graph.transforms.parents.get(node)
        names = (str(node), str(name), *([] if parent == graph.base_frame else [str(parent)]))
        transform = None if np.array_equal(matrix, np.eye(4)) else np.array(matrix)
        if name in pieces:
            instances.append(replace(pieces[name], transform=transform, groups=[names]))
    return instances


def vertex_colours(stored: np.ndarray | None) -> tuple[np.ndarray | None, bool]:
    """Return glTF's COLOR_0 as sRGB, and whether it was linear.

    The standard says linear, as floats and 16-bit values are. Eight bits are too coarse for linear light,
    and the tools that write them, trimesh included, store screen colours.
    """
    if stored is None or stored.dtype == np.uint8:
        return unit_colour(stored), False
    linear = stored[:, :3] / np.float32(65535) if stored.dtype == np.uint16 else stored[:, :3]
    return unit_colour(to_srgb(linear)), True


def _piece(geometry: Any, convert: "_Materials") -> Piece:
    vertices, visual = np.array(geometry.vertices), geometry.visual
    if isinstance(geometry, trimesh.PointCloud):
        return Piece(vertices, vertex_rgb=unit_colour(geometry.colors))
    mesh = Piece(vertices, np.array(geometry.faces))
    if visual.kind != "texture":
        by_face = visual.face_colors if visual.kind == "face" else None
        by_vertex = visual.vertex_colors if visual.kind == "vertex" else None
        return replace(mesh, vertex_rgb=unit_colour(by_vertex), face_rgb=unit_colour(by_face))
    several = isinstance(visual.material, MultiMaterial)
    stored = visual.vertex_attributes.get("color")
    rgb, linear = vertex_colours(None if stored is None else np.asarray(stored))
    return replace(
        mesh,
        vertex_rgb=rgb,
        linear=linear,
        attributes=uv_from_bottom(visual.uv) if np.shape(visual.uv)[:1] == (len(vertices),) else {},
        materials=[convert(each) for each in (visual.material.materials if several else [visual.material])],
        face_material=np.array(visual.face_materials)
        if several and visual.face_materials is not None
        else None,
    )


class _Materials:
    """Converts each material and image once. They are told apart by identity, as hashing one decodes it."""

    def __init__(self, linear_factors: bool) -> None:
        self.linear_factors = linear_factors
        self.materials: dict[int, Material | None] = {}
        self.textures: dict[int, Texture] = {}

    def __call__(self, material: Any) -> Material | None:
        if id(material) not in self.materials:
            convert = self._physical if isinstance(material, PBRMaterial) else self._simple
            self.materials[id(material)] = convert(material)
        return self.materials[id(material)]

    def _texture(self, image: Any) -> Texture:
        return self.textures.setdefault(
            id(image), Texture(image.info.get("file_path", "of a material"), image)
        )

    def _simple(self, material: Any) -> Material | None:
        image = material.image
        if image is not None and image.size == (2, 2) and image.tobytes() == color_image().tobytes():
            return None  # trimesh's stand-in where a file has texture coordinates but no material
        texture = None if image is None else self._texture(image)
        return Material.plain(material.name or "material", material.diffuse / 255, texture)

    def _physical(self, material: Any) -> Material:
        def settings(keys: tuple[str, ...]) -> dict[str, Any]:
            values = {key: getattr(material, key) for key in keys}
            return {
                key: {"index": self._texture(value)}
                if key.endswith("Texture")
                else np.asarray(value).tolist()
                for key, value in values.items()
                if value is not None
            }

        surface = settings(_SURFACE_KEYS)
        if material.baseColorFactor is not None:
            *rgb, alpha = (material.baseColorFactor / 255).tolist()
            surface["baseColorFactor"] = [*(rgb if self.linear_factors else to_linear(rgb).tolist()), alpha]
        return Material({"pbrMetallicRoughness": surface, **settings(_MATERIAL_KEYS + _ALPHA_KEYS)})
