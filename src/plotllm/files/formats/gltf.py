"""glTF and GLB: the default scene, with its skins and default morph weights, and its materials."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.colour import splat_colour, to_linear, to_srgb
from plotllm.files.formats.gltf_data import Document, Json, embedded, load
from plotllm.files.formats.posing import influence_list, quaternion_rotation, skinned, transform
from plotllm.files.materials import Material, Texture, texture_file, texture_from
from plotllm.files.pieces import Node, Origin, Piece, check_corners
from plotllm.files.source import Source, check_limits, legible

_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
_SPLAT = "KHR_gaussian_splatting"
_IDENTITY = np.eye(4)
MARK, MARK_VERSION = "plotllm", 1  # in the extras of a node that an export made


def read(source: Source) -> list[Piece]:
    source.up = "y"
    return pieces_of(source, source.path.read_bytes())


def pieces_of(source: Source, data: bytes) -> list[Piece]:
    return _Scene(source, data).pieces()


class _Scene:
    def __init__(self, source: Source, data: bytes) -> None:
        file = load(source, data)
        self.document, self.tree = Document(file), file.tree
        self.nodes, self.meshes = self.tree.get("nodes", []), self.tree.get("meshes", [])
        self.parents = {child: n for n, node in enumerate(self.nodes) for child in node.get("children", [])}
        self.file = replace(file, materials=_materials(source, self.document))
        self.primitives = [
            {at: each for at, each in enumerate(mesh["primitives"]) if _has_surface(each)}
            for mesh in self.meshes
        ]
        self.size, self.joint, self.mesh = cache(self._size), cache(self._joint), cache(self._mesh)
        # `groups` tells equal names apart by numbering them, as trimesh does.
        self.labels, mesh_labels = _Labels(), _Labels()
        self.node_labels = [self.labels.add(node.get("name", str(n))) for n, node in enumerate(self.nodes)]
        self.mesh_labels = [
            [mesh_labels.add(mesh.get("name", "GLTF")) for _ in primitives]
            for mesh, primitives in zip(self.meshes, self.primitives, strict=True)
        ]

    def pieces(self) -> list[Piece]:
        if self.tree.get("scenes"):
            roots = self.tree["scenes"][self.tree.get("scene", 0)].get("nodes", [])
        else:
            roots = [number for number in range(len(self.nodes)) if number not in self.parents]
        roots = list(dict.fromkeys(roots))
        try:
            points, faces, instances = sum(map(self.size, roots), np.zeros(3, dtype=object))
        except RecursionError:
            raise ShapeError("is damaged: a node is its own parent, or they nest too deeply") from None
        check_limits(points=points, faces=faces, instances=instances)
        return list(self._walk(roots, _IDENTITY, Node(), ()))

    def _size(self, number: int) -> np.ndarray:
        """Count the points, faces and instances at and below a node, before anything is decoded."""
        node, size, accessors = self.nodes[number], np.zeros(3, dtype=object), self.tree.get("accessors", [])
        for primitive in self.primitives[node["mesh"]].values() if "mesh" in node else []:
            count = accessors[primitive.get("indices", primitive["attributes"]["POSITION"])]["count"]
            mode = primitive.get("mode", _TRIANGLES)
            size += [count, 0, 1] if mode == _POINTS else [0, count // 3 if mode == _TRIANGLES else count, 1]
        size *= max((accessors[each]["count"] for each in _instancing(node).values()), default=1)
        for child in node.get("children", []):
            size += self.size(child)
        return size

    def _walk(
        self, numbers: list[int], above: np.ndarray, parent: Node, parent_label: tuple[str, ...]
    ) -> Iterator[Piece]:
        for number in reversed(dict.fromkeys(numbers)):  # trimesh's order
            entry = self.nodes[number]
            hidden = entry.get("extensions", {}).get("KHR_node_visibility", {}).get("visible") is False
            if hidden or not self.size(number).any():
                continue
            matrix, label = above @ _local(entry), self.node_labels[number]
            if "mesh" in entry:
                names = entry.get("name"), self.meshes[entry["mesh"]].get("name")
                for at, placement in enumerate(placements(self.document, entry)):
                    node = replace(parent.child(*names), part=_saved_part(entry))
                    yield from self._place(number, at, matrix @ placement, node, parent_label)
            yield from self._walk(
                entry.get("children", []), matrix, parent.child(entry.get("name")), (label,)
            )

    def _place(
        self, number: int, placement: int, matrix: np.ndarray, node: Node, parent_label: tuple[str, ...]
    ) -> Iterator[Piece]:
        entry, label = self.nodes[number], self.node_labels[number]
        weights = entry.get("weights") or self.meshes[entry["mesh"]].get("weights") or []
        primitives = self.mesh(entry["mesh"], tuple(weights))
        moved = None if np.array_equal(matrix, _IDENTITY) else matrix
        listed = zip(self.primitives[entry["mesh"]], primitives, self.mesh_labels[entry["mesh"]], strict=True)
        for at, (piece, arrays), mesh_label in listed:
            if len(primitives) == 1:
                group = (label, mesh_label, *parent_label)
            else:
                group = (self.labels.add(label), mesh_label, label)
            origin = Origin(self.file, number, placement, at)
            placed = replace(piece, transform=moved, nodes=[node], groups=[group], origin=origin)
            is_rigged = "skin" in entry and "JOINTS_0" in arrays
            yield self._skinned(placed, arrays, self.tree["skins"][entry["skin"]]) if is_rigged else placed

    def _mesh(self, number: int, weights: tuple[float, ...]) -> list[tuple[Piece, dict[str, np.ndarray]]]:
        decoded = []
        for primitive in self.primitives[number].values():
            arrays = self.document.arrays(primitive)
            for target, weight in zip(primitive.get("targets", []), weights, strict=False):
                for name in target.keys() & arrays.keys() if weight else ():
                    arrays[name] = arrays[name] + weight * self.document.accessor(target[name])
            material = self.file.materials[primitive["material"]] if "material" in primitive else None
            decoded.append((_piece(arrays, primitive.get("mode", _TRIANGLES), material), arrays))
        return decoded

    def _skinned(self, piece: Piece, arrays: dict[str, np.ndarray], skin: Json) -> Piece:
        """The joints alone place a skinned mesh: the standard says to ignore its node's transform."""
        placements, bones = zip(*map(self.joint, skin["joints"]), strict=True)
        matrices = np.array(placements)
        if "inverseBindMatrices" in skin:
            binds = self.document.accessor(skin["inverseBindMatrices"])[: len(bones)]
            matrices = matrices @ binds.reshape(-1, 4, 4).swapaxes(1, 2)
        sets = [name.removeprefix("JOINTS") for name in arrays if name.startswith("JOINTS_")]
        joints, weights = (
            np.hstack([arrays[kind + each] for each in sets]) for kind in ("JOINTS", "WEIGHTS")
        )
        return skinned(piece, influence_list(joints.astype(np.int64), weights), matrices, bones)

    def _joint(self, number: int) -> tuple[np.ndarray, Node]:
        """Return a node's place in the scene, and its name before those of the joints above it."""
        above, parent = self.joint(self.parents[number]) if number in self.parents else (_IDENTITY, Node())
        is_joint = any(number in skin["joints"] for skin in self.tree["skins"])
        entry = self.nodes[number]
        return above @ _local(entry), parent.child(entry.get("name")) if is_joint else parent


class _Labels:
    """Hands out "wheel", "wheel_1", "wheel_2" for the same name."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self.repeats: Counter[str] = Counter()

    def add(self, name: str | None) -> str:
        label = str(name) if name else "geometry_1"
        key = stem = label
        before, _, ending = label.rpartition("_")
        if label in self.taken and before and ending.isdecimal() and not self.repeats[key]:
            stem, self.repeats[key] = before, int(ending)
        while label in self.taken:
            self.repeats[key] += 1
            label = f"{stem}_{self.repeats[key]}"
        self.taken.add(label)
        return label


def placements(document: Document, node: Json) -> list[np.ndarray]:
    """Return the transform of each instance of a node's mesh, within the node."""
    arrays = {name: document.accessor(each) for name, each in _instancing(node).items()}
    count = max(map(len, arrays.values()), default=0)
    defaults = {"TRANSLATION": (0, 0, 0), "ROTATION": (0, 0, 0, 1), "SCALE": (1, 1, 1)}
    rows = zip(*(arrays.get(name, [default] * count) for name, default in defaults.items()), strict=True)
    return [transform(move, quaternion_rotation(turn), scale) for move, turn, scale in rows] or [_IDENTITY]


def _saved_part(node: Json) -> tuple[int, str] | None:
    match node.get("extras"):
        case {"plotllm": {"version": 1, "part": int(number), "name": str(name)}}:
            return number, legible(name)
    return None


def _has_surface(primitive: Json) -> bool:
    is_lines = primitive.get("mode", _TRIANGLES) not in (_POINTS, _TRIANGLES, _STRIP, _FAN)
    return "POSITION" in primitive.get("attributes", {}) and not is_lines


def _instancing(node: Json) -> dict[str, int]:
    return node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {})


def _local(node: Json) -> np.ndarray:
    matrix = np.reshape(node.get("matrix", _IDENTITY), (4, 4)).T
    rotation = quaternion_rotation(node["rotation"]) if "rotation" in node else None
    return matrix @ transform(node.get("translation", (0, 0, 0)), rotation, node.get("scale", (1, 1, 1)))


def _piece(arrays: dict[str, np.ndarray], mode: int, material: Material | None) -> Piece:
    vertices, colours = arrays["POSITION"], arrays.get("COLOR_0")
    if colours is not None and len(colours) != len(vertices):
        colours = None
    if colours is not None and colours.dtype.kind == "u":  # these must be normalised, but may not say so
        colours = colours / np.float32(np.iinfo(colours.dtype).max)
    rgb = None if colours is None else to_srgb(np.nan_to_num(colours[:, :3])).astype(np.float32)
    attributes = {
        name: values.astype(np.float32, copy=False)
        for name, values in arrays.items()
        if name.startswith(("TEXCOORD_", "NORMAL")) and len(values) == len(vertices)
    }
    piece = Piece(vertices, vertex_rgb=rgb, linear=rgb is not None, attributes=attributes)
    if mode == _POINTS:
        return _points(piece, arrays, material)
    corners = arrays["indices"].ravel() if "indices" in arrays else np.arange(len(vertices))
    faces = triangles(corners.astype(np.int64), mode)
    if len(faces):
        check_corners(faces, len(vertices))
    alpha = colours[:, 3] if colours is not None and colours.shape[1] == 4 else None
    return replace(piece, faces=faces, materials=[material], opacity=alpha)


def _points(piece: Piece, arrays: dict[str, np.ndarray], material: Material | None) -> Piece:
    if f"{_SPLAT}:OPACITY" in arrays:
        piece = replace(piece, opacity=arrays[f"{_SPLAT}:OPACITY"][:, 0])
    if f"{_SPLAT}:SH_DEGREE_0_COEF_0" in arrays:
        return replace(piece, vertex_rgb=splat_colour(arrays[f"{_SPLAT}:SH_DEGREE_0_COEF_0"]))
    if material is None:
        return piece
    own = np.ones((len(piece), 3), np.float32) if piece.vertex_rgb is None else to_linear(piece.vertex_rgb)
    return replace(piece, vertex_rgb=to_srgb(own * material.factor), material_name=material.name)


def triangles(corners: np.ndarray, mode: int) -> np.ndarray:
    if mode == _TRIANGLES:
        return corners[: len(corners) // 3 * 3].reshape(-1, 3)
    faces = np.column_stack([corners[:-2], corners[1:-1], corners[2:]])
    if mode == _FAN:
        faces[:, 0] = corners[:1]
    else:  # every other triangle of a strip would face inwards
        faces[1::2] = faces[1::2, ::-1]
    return faces


def _materials(source: Source, document: Document) -> list[Material]:
    tree = document.tree

    @cache
    def image(number: int) -> Texture | None:
        entry = tree["images"][number]
        name = entry.get("name") or f"number {number}"
        if "bufferView" in entry:
            return texture_from(source, name, bytes(document.view(entry["bufferView"])))
        if entry.get("uri", "data:").startswith("data:"):
            return texture_from(source, name, embedded(entry.get("uri", "")))
        return texture_file(source, entry["uri"])

    def resolve(reference: Json) -> Json | None:
        texture = tree["textures"][reference["index"]]
        sources = [
            each["source"] for each in (texture, *texture.get("extensions", {}).values()) if "source" in each
        ]
        found = next(filter(None, map(image, sources)), None)
        sampler = tree["samplers"][texture["sampler"]] if "sampler" in texture else {}
        return reference | {"index": found, "sampler": sampler} if found else None

    def inline(node: Json) -> Json:
        inlined = {
            key: (resolve if key.endswith("Texture") else inline)(value) if isinstance(value, dict) else value
            for key, value in node.items()
            if key != "extras"
        }
        return {key: value for key, value in inlined.items() if value is not None}

    return [
        Material(inline(each) | ({"extras": each["extras"]} if "extras" in each else {}))
        for each in tree.get("materials", [])
    ]
