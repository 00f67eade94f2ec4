"""COLLADA.

pycollada fills concave polygons in, cannot pose a skin, and drops a whole node for one dangling reference
or decimal comma. Triangles keep its order, which is trimesh's.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import count
from xml.etree.ElementTree import Element

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.colour import unit_colour
from plotllm.files.formats.plain_text import numbers, xml_tree
from plotllm.files.formats.polygons import by_corner, clip_ears, triangulate
from plotllm.files.formats.posing import Influences, axis_rotation, skinned, transform
from plotllm.files.materials import Material, Texture, texture_file, texture_from
from plotllm.files.pieces import Node, Piece, RigFile, Seat, check_corners
from plotllm.files.source import Source, check_limits

_SURFACES = ("triangles", "polylist", "polygons", "tristrips", "trifans")
_INSTANCES = ("instance_geometry", "instance_controller")
STEPS = ("matrix", "translate", "scale", "rotate")
_UP_AXES = {"X_UP": "x", "Y_UP": "y", "Z_UP": "z"}
NOTHING = Element("nothing")


def read(source: Source) -> list[Piece]:
    root = xml_tree(data := source.path.read_bytes())
    if root.tag != "COLLADA":
        raise ShapeError(f"is not a COLLADA file: it starts with <{root.tag}>")
    source.up = _UP_AXES.get(root.findtext("asset/up_axis", "").strip().upper())
    source.metres = float(numbers(child_of(root, "asset/unit").get("meter", "1"))[0])
    return _Scene(source, root, RigFile("dae_rig", data)).pieces()


def child_of(element: Element, path: str) -> Element:
    return next(element.iterfind(path), NOTHING)


class Document:
    """A file's elements and the references between them."""

    def __init__(self, root: Element) -> None:
        self.root, self.table = root, cache(self._table)
        # By tag too, since exporters give one id to a geometry, its material and its node.
        self.ids = {(each.tag, each.get("id")): each for each in root.iter() if "id" in each.attrib}
        self.parents = {child: node for node in root.iter("node") for child in node.iterfind("node")}
        # Blender writes a geometry's morph, but instances the geometry itself.
        is_blender = "Blender" in root.findtext("asset/contributor/authoring_tool", "")
        morphs = root.iterfind("library_controllers/controller/morph") if is_blender else []
        self.morphs_of = {self.target(each.get("source"), "geometry"): each for each in morphs}
        self.missing: list[str | None] = []

    def target(self, url: str | None, *tags: str) -> Element:
        found = (self.ids.get((tag, (url or "").strip().removeprefix("#"))) for tag in tags)
        return next((each for each in found if each is not None), NOTHING)

    def scene(self) -> Element:
        scene = self.target(child_of(self.root, "scene/instance_visual_scene").get("url"), "visual_scene")
        return child_of(self.root, ".//visual_scene") if scene is NOTHING else scene

    def members(self, node: Element) -> Iterator[tuple[Element, Element]]:
        """Yield each child that can hold a surface, with what it is or is an instance of."""
        for child in node:
            if child.tag == "node":
                yield child, child
            elif child.tag in ("instance_node", *_INSTANCES):
                used = self.target(child.get("url"), child.tag.removeprefix("instance_"))
                if used is NOTHING:
                    self.missing.append(child.get("url"))
                else:
                    yield child, used

    def layers(self, used: Element) -> tuple[Element, Element, Element]:
        """Return the geometry, the skin and the morph of a geometry or a controller."""
        skin = child_of(used, "skin")
        used = used if skin is NOTHING else self.target(skin.get("source"), "geometry", "controller")
        morph = child_of(used, "morph")
        if morph is NOTHING:
            return used, skin, self.morphs_of.get(used, NOTHING)
        return self.target(morph.get("source"), "geometry"), skin, morph

    def _table(self, url: str | None) -> np.ndarray:
        """Return the rows of a source, or of the positions that a <vertices> names."""
        entry = self.target(url, "source")
        array = next((each for each in entry if each.tag.endswith("_array")), None)
        if array is None:
            raise ShapeError(f"is damaged: it lacks the numbers called {url}")
        if array.tag in ("Name_array", "IDREF_array"):
            return np.array((array.text or "").split(), dtype=object)[:, None]
        values, stride = numbers(array.text), int(child_of(entry, ".//accessor").get("stride", 1))
        return values[: len(values) // stride * stride].reshape(-1, stride)

    def inputs(self, element: Element) -> dict[str, tuple[str | None, int]]:
        """Return the source and offset of the first input of each kind."""
        inputs: dict[str, tuple[str | None, int]] = {}
        for entry in element.iterfind("input"):
            is_shared = entry.get("semantic") == "VERTEX"
            for each in (
                self.target(entry.get("source"), "vertices").findall("input") if is_shared else [entry]
            ):
                inputs.setdefault(each.get("semantic", ""), (each.get("source"), int(entry.get("offset", 0))))
        return inputs

    def positions(self, geometry: Element) -> np.ndarray:
        return self.table(self.inputs(child_of(geometry, "mesh/vertices"))["POSITION"][0])[:, :3]

    def morphs(
        self, geometry: Element, morph: Element, unused: bool = False
    ) -> Iterator[tuple[str, float, np.ndarray]]:
        """Yield each target's name, weight and offsets."""
        if morph is NOTHING:
            return
        inputs = self.inputs(child_of(morph, "targets"))
        targets, weights = (self.table(inputs[key][0])[:, 0] for key in ("MORPH_TARGET", "MORPH_WEIGHT"))
        base = 0 if morph.get("method") == "RELATIVE" else self.positions(geometry)
        for name, weight in zip(targets, weights, strict=True):
            if weight or unused:
                shape = self.target(name, "geometry")
                yield name_of(shape), weight, self.positions(shape) - base

    def binding(
        self, skin: Element, instance: Element
    ) -> tuple[list[Element], np.ndarray, Influences] | None:
        """Return a skin's joints, the matrices that take its points into theirs, and its weights."""
        listing = child_of(skin, "vertex_weights")
        inputs, joints = self.inputs(listing), self.inputs(child_of(skin, "joints"))
        sizes, pairs = (numbers(listing.findtext(tag), np.int64) for tag in ("vcount", "v"))
        if not len(pairs):
            return None
        # Joints are found by their short ids, which each skeleton may use again.
        roots = [self.target(each.text, "node") for each in instance.iterfind("skeleton")]
        known: dict[str | None, Element] = {}
        for key in ("name", "id", "sid"):
            known |= {node.get(key): node for root in [self.root, *roots] for node in root.iter("node")}
        names: list[str] = list(self.table(joints["JOINT"][0])[:, 0])
        if not names or not all(name in known for name in names):
            return None
        binds = self.table(joints["INV_BIND_MATRIX"][0]).reshape(-1, 4, 4) @ bind_shape(skin)
        pairs = pairs.reshape(sizes.sum(), -1)
        joint = pairs[:, inputs["JOINT"][1]]
        weight = self.table(inputs["WEIGHT"][0])[pairs[:, inputs["WEIGHT"][1]], 0] * (joint >= 0)
        return (
            [known[name] for name in names],
            binds,
            (np.repeat(np.arange(len(sizes)), sizes), joint, weight),
        )


class _Scene(Document):
    def __init__(self, source: Source, root: Element, file: RigFile) -> None:
        super().__init__(root)
        self.source, self.file, self.mounts = source, file, count()
        self.count, self.joint, self.meshes = cache(self._count), cache(self._joint), cache(self._meshes)
        self.material, self.image = cache(self._material), cache(self._image)

    def pieces(self) -> list[Piece]:
        check_limits(instances=self.count(scene := self.scene()))
        self.source.notices += [f"{url} is not in the file, so it is left out" for url in self.missing]
        return list(self._place(scene, np.eye(4), Node(), ""))

    def _count(self, node: Element) -> int:
        return sum(self.count(used) if used.tag == "node" else 1 for _, used in self.members(node))

    def _place(self, node: Element, matrix: np.ndarray, named: Node, label: str) -> Iterator[Piece]:
        for child, used in self.members(node):
            if child.tag in _INSTANCES:
                yield from self._instance(child, used, matrix, named, label)
            elif self.count(used):
                name = used.get("name", used.get("id"))
                own_label = (name if child is used else None) or label
                pose = matrix @ local(used)
                yield from self._place(used, pose, named.child(name, pose=pose), own_label)

    def _instance(
        self, instance: Element, used: Element, matrix: np.ndarray, named: Node, label: str
    ) -> Iterator[Piece]:
        (geometry, skin, morph), mount = self.layers(used), next(self.mounts)
        bound = {each.get("symbol"): each.get("target") for each in instance.iter("instance_material")}
        node, group = named.child(*named.names[:1], geometry.get("name")), (label, geometry.get("name", ""))
        for symbol, mesh, origins in self.meshes(geometry, morph):
            entry = self.target(bound.get(symbol, symbol), "material")
            material = self.material(entry)
            # Vertex colours replace a plain material, as they do in the programs that write both.
            painted = mesh.vertex_rgb is not None and not (material and material.texture)
            mesh = replace(mesh, materials=[None if painted else material], material_name=name_of(entry))
            seat = Seat(self.file, mount, origins, mesh.attributes.get("NORMAL"))
            mesh = replace(mesh, transform=matrix, nodes=[node], groups=[group], seat=seat)
            yield mesh if skin is NOTHING else self._skinned(mesh, origins, skin, instance)

    def _morphed(self, geometry: Element, morph: Element) -> np.ndarray:
        moves = (weight * offsets for _, weight, offsets in self.morphs(geometry, morph))
        return sum(moves, self.positions(geometry))

    def _meshes(self, geometry: Element, morph: Element) -> list[tuple[str | None, Piece, np.ndarray]]:
        """Return each primitive with its material's symbol, and the position behind each of its corners."""
        meshes = []
        for primitive in child_of(geometry, "mesh"):
            if primitive.tag not in _SURFACES or not any((p.text or "").strip() for p in primitive.iter("p")):
                continue
            inputs, vertices = self.inputs(primitive), self._morphed(geometry, morph)
            rows = _corner_rows(primitive, vertices, inputs["POSITION"][1])
            faces = rows[:, inputs["POSITION"][1]].reshape(-1, 3)
            if len(faces):
                check_corners(faces, len(vertices))
                uv, normals, rgb = (
                    self._values(inputs.get(key), rows) for key in ("TEXCOORD", "NORMAL", "COLOR")
                )
                mesh = by_corner(Piece(vertices, faces), uv, normals, unit_colour(rgb))
                meshes.append((primitive.get("material"), mesh, faces.ravel()))
        return meshes

    def _values(self, entry: tuple[str | None, int] | None, rows: np.ndarray) -> np.ndarray | None:
        if entry is None or self.target(entry[0], "source") is NOTHING:
            return None
        table, chosen = self.table(entry[0]), rows[:, entry[1]]
        return table[chosen] if table.shape[1] > 1 and max(chosen.max(), 0) < len(table) else None

    def _skinned(self, mesh: Piece, origins: np.ndarray, skin: Element, instance: Element) -> Piece:
        assert mesh.transform is not None
        unposed = replace(mesh, transform=mesh.transform @ bind_shape(skin))
        if (binding := self.binding(skin, instance)) is None:
            return unposed
        joints, binds, influences = binding
        placements, bones = zip(*map(self.joint, joints), strict=True)
        return skinned(unposed, influences, np.array(placements) @ binds, bones, origins)

    def _joint(self, node: Element) -> tuple[np.ndarray, Node]:
        above, parent = self.joint(self.parents[node]) if node in self.parents else (np.eye(4), Node())
        is_joint = node.get("type") == "JOINT" or "sid" in node.attrib
        return above @ local(node), parent.child(name_of(node)) if is_joint else parent

    def _material(self, material: Element) -> Material | None:
        effect = self.target(child_of(material, "instance_effect").get("url"), "effect")
        shading = child_of(effect, "profile_COMMON/technique")
        texture, glow, mask = (
            self._texture(effect, shading, key) for key in ("diffuse", "emission", "transparent")
        )
        return Material.plain(
            name_of(material),
            _colour(shading, "diffuse", 3),
            texture,
            opacity=_opacity(shading),
            cut_out=mask is texture,
            emission=glow or _colour(shading, "emission", 3),
        )

    def _texture(self, effect: Element, shading: Element, key: str) -> Texture | None:
        """Follow a texture to its sampler, surface and image. Exporters leave out any of the first two."""
        name = child_of(shading, f"*/{key}/texture").get("texture")
        parameters = {each.get("sid"): each for each in effect.iter("newparam")}
        for step in ("sampler2D/source", "surface/init_from"):
            parameter = parameters.get(name, NOTHING)
            direct = child_of(parameter, "sampler2D/instance_image").get("url")
            name = direct or parameter.findtext(step, "").strip() or name
        return self.image(self.target(name, "image")) if name else None

    def _image(self, image: Element) -> Texture | None:
        if digits := image.findtext("data") or image.findtext("init_from/hex"):
            return texture_from(self.source, name_of(image), bytes.fromhex(digits))
        reference = (image.findtext("init_from/ref") or image.findtext("init_from", "")).strip()
        return texture_file(self.source, reference) if reference else None


def name_of(element: Element) -> str:
    return element.get("name") or element.get("id", "")


def _colour(shading: Element, key: str, channels: int) -> np.ndarray | None:
    values = numbers(shading.findtext(f"*/{key}/color"))
    return np.append(values, 1.0)[:channels] if len(values) >= 3 else None


def _opacity(shading: Element) -> float:
    """Only a stated mode is believed: before there was one, exporters used opposite conventions."""
    mode, colour = child_of(shading, "*/transparent").get("opaque"), _colour(shading, "transparent", 4)
    amount = np.append(numbers(shading.findtext("*/transparency/float")), 1.0)[0]
    if colour is None or mode not in ("A_ONE", "RGB_ZERO"):
        return 1.0
    return colour[3] * amount if mode == "A_ONE" else 1 - colour[:3].mean() * amount


def bind_shape(skin: Element) -> np.ndarray:
    matrix = numbers(skin.findtext("bind_shape_matrix"))
    return matrix.reshape(4, 4) if len(matrix) else np.eye(4)


def local(node: Element, moved: Mapping[Element, np.ndarray] | None = None) -> np.ndarray:
    """Return a node's place in its parent: one for each time, where steps have `moved` (T, numbers)."""
    matrix = np.eye(4)
    for step in (each for each in node if each.tag in STEPS):
        values = moved[step] if moved and step in moved else numbers(step.text)
        if step.tag == "matrix":
            matrix = matrix @ values.reshape(*values.shape[:-1], 4, 4)
        elif step.tag == "rotate":
            matrix = matrix @ transform(rotation=axis_rotation(values[..., :3], np.radians(values[..., 3:])))
        else:
            matrix = matrix @ (transform(values) if step.tag == "translate" else transform(scale=values))
    return matrix


def _corner_rows(primitive: Element, vertices: np.ndarray, position: int) -> np.ndarray:
    """Return a row of numbers, one for each input's offset, for each corner of each triangle."""
    width = 1 + max(int(each.get("offset", 0)) for each in primitive.iterfind("input"))
    lists = [numbers(each.text, np.int64).reshape(-1, width) for each in primitive.iterfind("p")]
    if primitive.tag == "tristrips":
        return np.concatenate([rows[_strip(len(rows))] for rows in lists])
    rows = np.concatenate([*lists, np.zeros((0, width), np.int64)])
    if primitive.tag == "triangles":
        return rows
    sizes = np.array([len(each) for each in lists])
    if primitive.tag == "polylist":
        sizes = numbers(primitive.findtext("vcount"), np.int64)
    if primitive.tag == "trifans":
        return np.concatenate(
            [each[[0, step, step + 1]] for each in lists for step in range(1, len(each) - 1)]
        )
    found = [rows[triangulate(vertices, rows[:, position], sizes, in_order=True)[0].ravel()]]
    for holed in primitive.iterfind("ph"):
        rings = [numbers(ring.text, np.int64).reshape(-1, width) for ring in holed]
        rows, ends = np.concatenate(rings), np.cumsum([len(ring) for ring in rings]).tolist()
        found.append(rows[clip_ears(vertices[rows[:, position]], ends).ravel()])
    return np.concatenate(found)


def _strip(count: int) -> np.ndarray:
    even, odd = np.arange(0, count - 2, 2)[:, None], np.arange(1, count - 2, 2)[:, None]
    return np.concatenate([even + np.array([0, 1, 2]), odd + np.array([1, 0, 2])]).ravel()
