"""FBX 6 and 7, in its default pose.

assimp-py hands back no embedded textures, bones or up axis, and ufbx's bindings crash or need a compiler.
"""

import base64
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import PureWindowsPath
from typing import Any

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.colour import unit_colour
from plotllm.files.formats.fbx_records import Record, read_records
from plotllm.files.formats.polygons import by_corner, triangulate
from plotllm.files.formats.posing import Influences, euler_rotation, skinned, transform
from plotllm.files.materials import Material, Texture, texture_file, texture_from
from plotllm.files.pieces import Node, Piece, RigFile, Seat, check_corners
from plotllm.files.source import IMAGES, Source, check_limits

Properties = dict[str, Any]

_ORDERS = ("xyz", "xzy", "yzx", "yxz", "zxy", "zyx", "xyz")
_IGNORES_PARENT_SCALE = 2
# What the base colour is called by FBX itself, and by the physical materials of 3ds Max and Maya.
_BASE_COLOURS = ("3dsMax|Parameters|base_color", "3dsMax|main|basecolor", "Maya|baseColor", "Maya|base_color")
_BASE_MAPS = (
    "DiffuseColor",
    "3dsMax|Parameters|base_color_map",
    "3dsMax|main|base_color_map",
    "Maya|baseColor",
    "Maya|TEX_color_map",
)
_MASK_MAPS = ("TransparentColor", "TransparencyFactor")
COLOUR_MAPS = (*_BASE_MAPS, *_MASK_MAPS, "EmissiveColor")


def read(source: Source) -> list[Piece]:
    root = read_records(data := source.path.read_bytes())
    if not root["Objects"].children:
        raise ShapeError("is damaged or not an FBX file of version 6 or 7: it has no objects")
    if not root["Connections"].children:
        raise ShapeError("is truncated: its objects are not connected into a scene")
    settings = own_properties(root["GlobalSettings"]) or own_properties(root["Objects"]["GlobalSettings"])
    if settings.get("UpAxis", [-1])[0] in (0, 1, 2):
        sign = "-" if settings.get("UpAxisSign", [1])[0] < 0 else ""
        source.up = sign + "xyz"[settings["UpAxis"][0]]
    source.metres = settings.get("UnitScaleFactor", [1])[0] / 100
    return _Scene(source, root).pieces(RigFile("fbx_rig", data))


def own_properties(record: Record) -> Properties:
    old = {each.values[0]: each.values[3:] for each in record["Properties60"].children}
    return old | {each.values[0]: each.values[4:] for each in record["Properties70"].children}


def name_of(record: Record) -> str:
    """Return "Cube" from "Model::Cube", which follows the id, or in version 6 is the id."""
    return next((each.split("::", 1)[-1] for each in record.values if isinstance(each, str)), "")


class Objects:
    """A file's objects and their connections."""

    def __init__(self, root: Record) -> None:
        self.objects = root["Objects"]
        self.defaults = {
            kind.value(): own_properties(kind["PropertyTemplate"])
            for kind in root["Definitions"].all("ObjectType")
        }
        # What is connected to each object, with the property that it feeds.
        by_id = {each.values[0]: each for each in self.objects.children if each.values}
        self.links: dict[Record, list[tuple[Record, str]]] = defaultdict(list)
        self.parents: dict[Record, Record] = {}
        self.placed: set[Any] = set()
        for link in root["Connections"].children:
            _, child, parent, *slot = link.values
            self.placed.add(child)
            if child in by_id and parent in by_id:
                self.links[by_id[parent]].append((by_id[child], slot[0] if slot else ""))
                if by_id[parent].name == by_id[child].name == "Model" and not slot:
                    self.parents[by_id[child]] = by_id[parent]
        self.properties = cache(self._properties)
        self.uses = [
            (model, geometry)
            for model in self.objects.all("Model")
            for geometry in [model, *self.linked(model, "Geometry")]  # in version 6 a model is its own
            if model.value() in self.placed and len(geometry["PolygonVertexIndex"].array(np.int64))
        ]

    def shown(self) -> list[tuple[Record, Record]]:
        """Return the visible models, each with a geometry."""
        return [use for use in self.uses if self.properties(use[0]).get("Visibility", [1])[0]] or self.uses

    def linked(self, record: Record, kind: str, slots: tuple[str, ...] | None = None) -> list[Record]:
        links = self.links.get(record, [])
        return [each for each, slot in links if each.name == kind and (slots is None or slot in slots)]

    def _properties(self, record: Record) -> Properties:
        return self.defaults.get(record.name, {}) | own_properties(record)

    def undoes_scale(self, model: Record) -> bool:
        return model in self.parents and self.properties(model).get("InheritType") == [_IGNORES_PARENT_SCALE]

    def local(self, model: Record, moved: dict[Record, Properties]) -> np.ndarray:
        """Return a model's place in its parent: one for each time, where properties have `moved` (T, 3)."""
        local = _local(self.properties(model) | moved.get(model, {}))
        if not self.undoes_scale(model):
            return local
        above = self.properties(self.parents[model]) | moved.get(self.parents[model], {})
        scale = np.array(above.get("Lcl Scaling", [1, 1, 1]), dtype=float)
        return transform(local[..., :3, 3], local[..., :3, :3] / np.where(scale == 0, 1, scale)[..., None])

    def offset(self, model: Record) -> np.ndarray:
        """Return where a model has its geometry, which its children do not inherit."""
        values = self.properties(model)
        return transform(
            values.get("GeometricTranslation", (0, 0, 0)),
            euler_rotation(np.radians(values.get("GeometricRotation", (0, 0, 0)))),
            values.get("GeometricScaling", (1, 1, 1)),
        )

    def clusters(self, geometry: Record, unused: bool = False) -> list[tuple[Record, Record]]:
        """Return a skin's lists of weights, each with its bone."""
        return [
            (cluster, bone)
            for skin in self.linked(geometry, "Deformer")
            for cluster in self.linked(skin, "Deformer")
            for bone in self.linked(cluster, "Model")[:1]
            if len(cluster["Transform" if unused else "Indexes"].array())
        ]

    @staticmethod
    def bind(cluster: Record) -> np.ndarray:
        return cluster["Transform"].array().reshape(4, 4).T

    @staticmethod
    def influences(clusters: list[tuple[Record, Record]]) -> Influences:
        vertices = [cluster["Indexes"].array(np.int64) for cluster, _ in clusters]
        weights = np.concatenate([cluster["Weights"].array() for cluster, _ in clusters])
        joints = np.repeat(np.arange(len(clusters)), [len(each) for each in vertices])
        return np.concatenate(vertices), joints, weights

    def blend_shapes(self, geometry: Record) -> Iterator[tuple[Record, list[Record], float]]:
        """Yield each channel, with the shapes that it goes through and its weight."""
        for deformer in self.linked(geometry, "Deformer"):
            for channel in self.linked(deformer, "Deformer"):
                stated = own_properties(channel).get("DeformPercent")
                percent = stated[0] if stated else channel["DeformPercent"].value(0)
                if shapes := self.linked(channel, "Geometry"):
                    yield channel, shapes, percent / 100


class _Scene(Objects):
    def __init__(self, source: Source, root: Record) -> None:
        super().__init__(root)
        self.source, self.pose = source, cache(self._pose)
        self.mesh, self.material, self.image = cache(self._mesh), cache(self._material), cache(self._image)

    def pieces(self, file: RigFile) -> list[Piece]:
        check_limits(instances=len(shown := self.shown()))
        return [self._instance(*use, file, number) for number, use in enumerate(shown)]

    def _pose(self, model: Record) -> tuple[np.ndarray, Node, Node]:
        """Return a model's place in the scene, and its names as a node and as a bone."""
        parent = self.parents.get(model)
        above, node, bone = self.pose(parent) if parent else (np.eye(4), Node(), Node())
        is_bone = model.values[-1] in ("LimbNode", "Limb", "Root")
        pose = above @ self.local(model, {})
        return pose, node.child(name_of(model), pose=pose), bone.child(name_of(model)) if is_bone else bone

    def _instance(self, model: Record, geometry: Record, file: RigFile, number: int) -> Piece:
        (mesh, origins, layers), (matrix, node, _) = self.mesh(geometry), self.pose(model)
        offset, seat = self.offset(model), Seat(file, number, origins, mesh.attributes.get("NORMAL"))
        mesh = self._painted(replace(mesh, transform=matrix @ offset, nodes=[node], seat=seat), model, layers)
        clusters = self.clusters(geometry)
        return self._skinned(mesh, origins, clusters, offset) if clusters else mesh

    def _skinned(
        self, mesh: Piece, origins: np.ndarray, clusters: list[tuple[Record, Record]], offset: np.ndarray
    ) -> Piece:
        matrices, bones = [], []
        for cluster, model in clusters:
            matrix, node, bone = self.pose(model)
            matrices.append(matrix @ self.bind(cluster) @ offset)
            bones.append(bone if bone.names[:1] == node.names[:1] else node)
        return skinned(mesh, self.influences(clusters), np.array(matrices), bones, origins)

    def _mesh(self, geometry: Record) -> tuple[Piece, np.ndarray, "_Layers"]:
        vertices = geometry["Vertices"].array().reshape(-1, 3).copy()
        for _, (*_, shape), weight in self.blend_shapes(geometry):
            if weight:
                vertices[shape["Indexes"].array(np.int64)] += weight * shape["Vertices"].array().reshape(
                    -1, 3
                )
        listed = geometry["PolygonVertexIndex"].array(np.int64)
        corners = np.where(listed < 0, ~listed, listed)  # a polygon's last corner is inverted
        check_corners(corners, len(vertices))
        sizes = np.diff(np.flatnonzero(listed < 0), prepend=-1)
        places, polygon = triangulate(vertices, corners, sizes, in_order=True)
        layers = _Layers(geometry, places.ravel(), corners[places.ravel()], polygon)
        mesh = by_corner(
            Piece(vertices, corners[places]),
            layers.values("UV", "UV", "UVIndex", 2),
            layers.values("Normal", "Normals", "NormalsIndex", 3),
            unit_colour(layers.values("Color", "Colors", "ColorIndex", 4)),
        )
        return mesh, layers.vertex, layers

    def _painted(self, mesh: Piece, model: Record, layers: "_Layers") -> Piece:
        """A texture wins over vertex colours, and those over a plain material unless they are all white."""
        records, textures = self.linked(model, "Material"), self.linked(model, "Texture")
        numbers = layers.by_face("Material", "Materials", len(records))
        # In version 6 textures belong to the model, and are chosen face by face.
        chosen = layers.by_face("Texture", "TextureId", len(textures))
        pairs, face_material = np.unique(numbers * (len(textures) + 1) + chosen, return_inverse=True)
        materials = [
            self.material([*records, Record("Material")][number], [*textures, None][texture])
            for number, texture in (divmod(pair, len(textures) + 1) for pair in pairs)
        ]
        is_textured = any(material and material.texture for material in materials)
        if mesh.vertex_rgb is not None and mesh.vertex_rgb.min() < 1 and not is_textured:
            materials = [material and Material({"name": material.name}) for material in materials]
            return replace(mesh, materials=materials, face_material=face_material)
        return replace(mesh, vertex_rgb=None, materials=materials, face_material=face_material)

    def _material(self, record: Record, model_texture: Record | None) -> Material | None:
        values, own = self.properties(record) if record.values else {}, own_properties(record)
        maps = [*self._maps(record, _BASE_MAPS), *filter(None, [model_texture])]
        texture = self._texture(maps)
        colour = next(
            (values[key][:3] for key in (*_BASE_COLOURS, "DiffuseColor", "Diffuse") if key in values), None
        )
        clear = own.get("TransparencyFactor", [0])[0] * np.mean(own.get("TransparentColor", [0]))
        masks = self._maps(record, _MASK_MAPS)
        glow = np.multiply(values.get("EmissiveColor", [0, 0, 0]), values.get("EmissiveFactor", [1])[0])
        material = Material.plain(
            name_of(record),
            colour,
            texture,
            opacity=1.0 if masks else own.get("Opacity", [1 - clear])[0],
            cut_out=bool(masks and maps) and _files(masks[0]) == _files(maps[0]),
            emission=(None if texture else self._texture(self._maps(record, ("EmissiveColor",)))) or glow,
        )
        if material and texture:
            placed = own_properties(maps[0])
            material.shift_texture(placed.get("Scaling", [1, 1])[:2], placed.get("Translation", [0, 0])[:2])
        return material

    def _maps(self, material: Record, slots: tuple[str, ...]) -> list[Record]:
        layered = self.linked(material, "LayeredTexture", slots)
        layers = [layer for each in layered for layer in self.linked(each, "Texture")]
        return self.linked(material, "Texture", slots) + layers

    def _texture(self, maps: list[Record]) -> Texture | None:
        return self.image(_files(maps[0])) if maps and _files(maps[0]) else None

    def _image(self, files: tuple[str, ...]) -> Texture | None:
        """An image that several textures use is embedded once, so it is found by its name."""
        name = PureWindowsPath(files[0]).name
        embedded = [video for video in self.objects.all("Video") if len(video["Content"].value()) > 0]
        same = [video for video in embedded if set(_files(video)) & set(files)]
        for video in same or [
            each for each in embedded if name in [PureWindowsPath(f).name for f in _files(each)]
        ]:
            parts = video["Content"].values
            content = parts[0] if isinstance(parts[0], bytes) else b"".join(map(base64.b64decode, parts))
            return texture_from(self.source, name, content)
        return texture_file(
            self.source, next((each for each in files if self.source.find(each, IMAGES)), files[0])
        )


def _files(record: Record) -> tuple[str, ...]:
    return tuple(filter(None, (record[key].value() for key in ("RelativeFilename", "FileName", "Filename"))))


def _local(values: Properties) -> np.ndarray:
    def vector(key: str) -> np.ndarray:
        return np.asarray(values.get(key, (0, 0, 0)), float)

    def turned(key: str, order: str = "xyz") -> np.ndarray:
        return euler_rotation(np.radians(vector(key)), order) if vector(key).any() else np.eye(3)

    order, scale = (
        _ORDERS[values.get("RotationOrder", [0])[0]],
        np.asarray(values.get("Lcl Scaling", (1, 1, 1))),
    )
    rotation = turned("PreRotation") @ turned("Lcl Rotation", order) @ turned("PostRotation").T
    within = vector("ScalingOffset") + vector("ScalingPivot") * (1 - scale) - vector("RotationPivot")
    pivot = vector("Lcl Translation") + vector("RotationOffset") + vector("RotationPivot")
    return transform(pivot + (rotation @ within[..., None])[..., 0], rotation, scale)


class _Layers:
    """A geometry's values, which may be kept for each corner, vertex or polygon, or once for all."""

    def __init__(self, geometry: Record, corner: np.ndarray, vertex: np.ndarray, polygon: np.ndarray) -> None:
        self.geometry, self.corner, self.vertex, self.polygon = geometry, corner, vertex, polygon

    def _rows(self, layer: Record) -> np.ndarray:
        mapping = layer["MappingInformationType"].value()
        if mapping == "ByPolygon":
            return np.repeat(self.polygon, 3)
        if mapping == "ByPolygonVertex":
            return self.corner
        return self.vertex if mapping in ("ByVertice", "ByVertex", "ByControlPoint") else 0 * self.corner

    def values(self, kind: str, name: str, index_name: str, width: int) -> np.ndarray | None:
        """Return a value (3F, width) for each corner, unless the layer is absent or short."""
        layer = self.geometry[f"LayerElement{kind}"]
        table, index, rows = layer[name].array(), layer[index_name].array(np.int64), self._rows(layer)
        if layer["ReferenceInformationType"].value() != "Direct" and rows.max(initial=0) < len(index):
            rows = index[rows].clip(min=0)
        if len(table) % width or rows.max(initial=0) >= len(table) // width:
            return None
        return table.reshape(-1, width)[rows]

    def by_face(self, kind: str, name: str, count: int) -> np.ndarray:
        """Return each triangle's choice among `count` things, or `count` for none."""
        layer = self.geometry[f"LayerElement{kind}"]
        listed = layer[name].array(np.int64)
        chosen = listed.take(self._rows(layer)[::3], mode="clip") if len(listed) else 0 * self.polygon
        return np.where((chosen >= 0) & (chosen < count), chosen, count)
