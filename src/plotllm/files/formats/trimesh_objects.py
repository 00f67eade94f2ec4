"""trimesh's meshes, point clouds and scenes, copied and never changed."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from trimesh.visual.material import MultiMaterial, PBRMaterial, color_image

from plotllm.errors import ShapeError
from plotllm.files.colour import full_scale, to_linear, to_srgb, unit_colour
from plotllm.files.materials import Material, Texture, uv_from_bottom
from plotllm.files.pieces import Node, Piece
from plotllm.files.source import IMAGES, Source, check_limits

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
    source = Source(Path(geometry.source.file_path).absolute())
    for texture in {material.texture for piece in pieces for material in piece.materials if material}:
        if texture:
            source.find(texture.name, IMAGES)
    return {source.path.resolve(), *source.side_files}


def pieces_of(geometry: Any) -> list[Piece]:
    usable = (trimesh.Trimesh, trimesh.PointCloud)
    if not isinstance(geometry, (*usable, trimesh.Scene)):
        raise ShapeError(f"expected a Trimesh, Scene or PointCloud, not a {type(geometry).__name__}")
    convert = _Materials(suffix_of(geometry))
    if not isinstance(geometry, trimesh.Scene):
        return [_piece(geometry, convert)]
    pieces = {
        name: _piece(each, convert) for name, each in geometry.geometry.items() if isinstance(each, usable)
    }
    return _placed(pieces, geometry.graph)


def _placed(pieces: Mapping[str, Piece], graph: Any) -> list[Piece]:
    """Return an instance for each node of a scene graph, in the order in which trimesh merges them."""
    check_limits(instances=len(graph.nodes_geometry))
    instances = []
    for node in graph.nodes_geometry:
        matrix, name = graph[node]
        parent = graph.transforms.parents.get(node)
        names = (str(node), str(name), *([] if parent == graph.base_frame else [str(parent)]))
        transform = None if np.array_equal(matrix, np.eye(4)) else np.array(matrix)
        if name in pieces:
            ancestors = graph.transforms.shortest_path(node, graph.base_frame)[1:-1]
            named = Node().child(node, name, *ancestors)
            instances.append(replace(pieces[name], transform=transform, nodes=[named], groups=[names]))
    return instances


def _from_linear(stored: np.ndarray) -> np.ndarray:
    """Return glTF's COLOR_0 as sRGB."""
    return to_srgb(stored[:, :3] / full_scale(stored)).astype(np.float32)


def _vertex_coloured(piece: Piece, stored: np.ndarray, from_gltf: bool) -> Piece:
    """trimesh hands on a glTF's linear values as they are. Its other colours are screen colours."""
    if from_gltf and np.size(stored):
        return replace(piece, vertex_rgb=_from_linear(np.asarray(stored)), linear=True)
    return replace(piece, vertex_rgb=unit_colour(stored))


def _piece(geometry: Any, convert: "_Materials") -> Piece:
    vertices, visual = np.array(geometry.vertices), geometry.visual
    if isinstance(geometry, trimesh.PointCloud):
        return _vertex_coloured(Piece(vertices), geometry.colors, convert.from_gltf)
    mesh = Piece(vertices, np.array(geometry.faces))
    if visual.kind == "vertex":
        return _vertex_coloured(mesh, visual.vertex_colors, convert.from_gltf)
    if visual.kind != "texture":
        return replace(mesh, face_rgb=unit_colour(visual.face_colors if visual.kind == "face" else None))
    several = isinstance(visual.material, MultiMaterial)
    stored = visual.vertex_attributes.get("color")
    rgb = None if stored is None else _from_linear(np.asarray(stored))
    return replace(
        mesh,
        vertex_rgb=rgb,
        linear=rgb is not None,
        attributes=uv_from_bottom(visual.uv) if np.shape(visual.uv)[:1] == (len(vertices),) else {},
        materials=[convert(each) for each in (visual.material.materials if several else [visual.material])],
        face_material=np.array(visual.face_materials)
        if several and visual.face_materials is not None
        else None,
    )


class _Materials:
    """Converts each material and image once. They are told apart by identity, as hashing one decodes it."""

    def __init__(self, suffix: str) -> None:
        self.from_gltf = suffix in (".glb", ".gltf")
        # trimesh keeps a DAE's sRGB colours in the field that otherwise holds glTF's linear ones.
        self.linear_factors = suffix != ".dae"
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
        return Material.plain(material.name or "", material.diffuse / 255, texture)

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
