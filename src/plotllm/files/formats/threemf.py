"""3MF, streamed through expat. trimesh drops its colours and holds the whole XML tree in memory."""

import re
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from plotllm.files.colour import unit_colour
from plotllm.files.materials import Material, texture_from, uv_from_bottom
from plotllm.files.pieces import Node, Piece
from plotllm.files.source import Source, check_limits

Key = tuple[str, int]  # a model file in the archive, and a resource in it
Attributes = dict[str, str]

_SLICER_SETTINGS = ("Metadata/model_settings.config", "Metadata/Slic3r_PE_model.config")
_BUILD = 0  # resource numbers are positive, so this is free for the build and for "no property"
# Many vertices or unpainted triangles in a row, spelled as nearly every program does.
_VERTEX = rb'<vertex x="[-+.0-9eE]++" y="[-+.0-9eE]++" z="[-+.0-9eE]++" ?/>'
_TRIANGLE = rb'<triangle v1="[0-9]++" v2="[0-9]++" v3="[0-9]++" ?/>'
_RUN = re.compile(rb"(%b|%b)((?:\s*+%b){16,}+|(?:\s*+%b){16,}+)" % (_VERTEX, _TRIANGLE, _VERTEX, _TRIANGLE))


@dataclass
class _Object:
    properties: tuple[int, int] = (0, 0)  # the group and entry of triangles that name none
    name: str = ""
    is_support: bool = False
    coordinates: array = field(default_factory=lambda: array("d"))
    corners: array = field(default_factory=lambda: array("q"))
    painted: array = field(default_factory=lambda: array("q"))  # triangle, group, then an entry per corner
    children: dict[Key, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))


class _Model:
    """The resources of one model file."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.objects = {_BUILD: _Object()}
        self.entries: dict[int, list[list[float]]] = defaultdict(list)  # a group's colours or (u, v)
        self.images: dict[int, str] = {}  # by texture, and by the groups that use one
        self.current, self.group = self.objects[_BUILD], 0
        self.unites = False  # whether the operands of the current boolean shape add to it

    def parse(self, file: IO[bytes]) -> None:
        """Runs bypass the parser, whose call for each element would take most of the time."""
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._start
        if hasattr(parser, "SetReparseDeferralEnabled"):  # it must keep up with what it is fed
            parser.SetReparseDeferralEnabled(False)
        while block := file.read(2**20):
            done = 0
            for run in _RUN.finditer(block):
                parser.Parse(block[done : run.start()])
                count = self._count()
                parser.Parse(run[1])
                done = run.end(1)
                if self._count() == count + 3:  # or else the run is in a comment
                    self._add_run(run[2])
                    done = run.end()
            parser.Parse(block[done:])
        parser.Parse(b"", True)

    def _count(self) -> int:
        return len(self.current.coordinates) + len(self.current.corners)

    def _add_run(self, run: bytes) -> None:
        lines = run.translate(None, b"\r\n").decode().split(">")[:-1]
        numbers = self.current.coordinates if "<vertex" in lines[0] else self.current.corners
        numbers.frombytes(np.loadtxt(lines, numbers.typecode, delimiter='"', usecols=(1, 3, 5)).tobytes())

    def _start(self, tag: str, values: Attributes) -> None:
        if tag == "triangle" or tag.endswith(":triangle"):
            if "p1" in values:
                entries = (int(values.get(key, values["p1"])) for key in ("p1", "p2", "p3"))
                group = int(values.get("pid", self.current.properties[0]))
                self.current.painted.extend((len(self.current.corners) // 3, group, *entries))
            self.current.corners.extend((int(values["v1"]), int(values["v2"]), int(values["v3"])))
        elif tag == "vertex" or tag.endswith(":vertex"):
            self.current.coordinates.extend((float(values["x"]), float(values["y"]), float(values["z"])))
        else:
            self._resource(tag.rpartition(":")[2], {key.rpartition(":")[2]: values[key] for key in values})

    def _resource(self, tag: str, values: Attributes) -> None:
        if tag == "object":
            properties = int(values.get("pid", 0)), int(values.get("pindex", 0))
            self.current = self.objects[int(values["id"])] = _Object(
                properties, values.get("name", ""), "support" in values.get("type", "")
            )
        elif tag in ("component", "item", "booleanshape") or (tag == "boolean" and self.unites):
            self.unites = tag == "boolean" or values.get("operation", "union") == "union"
            transform = np.eye(4)
            if "transform" in values:
                transform[:3] = np.array(values["transform"].split(), dtype=float).reshape(4, 3).T
            parent = self.objects[_BUILD] if tag == "item" else self.current
            parent.children[values.get("path", self.name), int(values["objectid"])].append(transform)
        elif tag in ("basematerials", "colorgroup", "texture2dgroup"):
            self.group = int(values["id"])
            if "texid" in values:
                self.images[self.group] = self.images[int(values["texid"])]
        elif tag in ("base", "color"):
            code = values.get("displaycolor") or values.get("color", "#FFFFFF")
            self.entries[self.group].append([channel / 255 for channel in bytes.fromhex(code[1:7])])
        elif tag == "tex2coord":
            self.entries[self.group].append([float(values["u"]), float(values["v"])])
        elif tag == "texture2d":
            self.images[int(values["id"])] = values["path"]


def read(source: Source) -> list[Piece]:
    source.up = "z"
    with zipfile.ZipFile(source.path) as archive:
        check_limits(bytes=sum(member.file_size for member in archive.infolist()))
        return _Package(source, archive).pieces()


@dataclass(frozen=True)
class _Volume:
    """What a slicer says of a component or of a run of triangles, which are all alike in the model itself."""

    name: str = ""
    role: str = "normal_part"
    component: int | None = None
    triangles: slice | None = None


def _volume(entry: ElementTree.Element) -> _Volume:
    values = {each.get("key"): each.get("value", "") for each in entry.iterfind("metadata")}
    if entry.tag == "part":  # Bambu Studio and OrcaSlicer
        return _Volume(values.get("name", ""), entry.get("subtype", "normal_part"), int(entry.attrib["id"]))
    role = values.get("volume_type", "modifier" if values.get("modifier") == "1" else "ModelPart")
    triangles = slice(int(entry.attrib["firstid"]), int(entry.attrib["lastid"]) + 1)
    return _Volume(values.get("name", ""), role, triangles=triangles)


class _Package:
    def __init__(self, source: Source, archive: zipfile.ZipFile) -> None:
        self.source, self.archive = source, archive
        self.members = {f"/{name.lower().lstrip('/')}": name for name in archive.namelist()}
        self.model, self.count = cache(self._model), cache(self._count)
        self.mesh, self.material = cache(self._mesh), cache(self._material)
        self.volumes: dict[int, list[_Volume]] = {}
        for member in filter(None, map(self._member, _SLICER_SETTINGS)):
            for entry in ElementTree.fromstring(archive.read(member)).iterfind("object"):
                volumes = [_volume(each) for each in entry if each.tag in ("part", "volume")]
                self.volumes[int(entry.attrib["id"])] = volumes

    def pieces(self) -> list[Piece]:
        index = self._member("_rels/.rels")
        links = list(ElementTree.fromstring(self.archive.read(index))) if index else []
        roots = [link.attrib["Target"] for link in links if link.get("Type", "").endswith("/3dmodel")]
        build = (roots[0] if roots else "3D/3dmodel.model", _BUILD)
        check_limits(instances=self.count(build))
        return list(self._place(build, np.eye(4), Node(), _Volume()))

    def _member(self, name: str) -> str | None:
        return self.members.get(f"/{name.lower().lstrip('/')}")

    def _model(self, name: str) -> _Model:
        model = _Model(name)
        with self.archive.open(self._member(name) or name) as file:
            model.parse(file)
        return model

    def _object(self, key: Key) -> _Object:
        return self.model(key[0]).objects[key[1]]

    def _count(self, key: Key) -> int:
        return sum(len(uses) * self.count(child) for child, uses in self._object(key).children.items()) or 1

    def _place(self, key: Key, transform: np.ndarray, parent: Node, volume: _Volume) -> Iterator[Piece]:
        solid = self._object(key)
        if solid.is_support or not self._is_solid(volume):
            return
        node = parent.child(volume.name or solid.name)
        volumes = self.volumes.get(key[1], []) if volume.component is None else []
        if solid.corners:
            mesh = replace(self.mesh(key), transform=transform, nodes=[node])
            yield self._divided(mesh, [each for each in volumes if each.triangles])
        uses = []
        for child, matrices in solid.children.items():
            own = iter([each for each in volumes if each.component == child[1]])
            uses += [(child, matrix, next(own, _Volume())) for matrix in matrices]
        for child, matrix, role in uses[:1] + uses[:0:-1]:  # trimesh's order
            yield from self._place(child, transform @ matrix, node, role)

    def _is_solid(self, volume: _Volume) -> bool:
        """Negative parts, modifiers and the blockers and enforcers of supports are not printed."""
        if volume.role.lower().startswith("negative"):
            self.source.notices.append(
                "its negative parts are left out, and the hollows that they make are not cut"
            )
        return volume.role in ("normal_part", "ModelPart")

    def _divided(self, mesh: Piece, volumes: list[_Volume]) -> Piece:
        """Name a mesh's runs of triangles, and drop those that are not solid."""
        if not volumes:
            return mesh
        kept, face_node = np.ones(len(mesh), dtype=bool), np.zeros(len(mesh), dtype=np.int64)
        for number, volume in enumerate(volumes, 1):
            kept[volume.triangles], face_node[volume.triangles] = self._is_solid(volume), number
        nodes = [mesh.nodes[0], *(mesh.nodes[0].child(volume.name) for volume in volumes)]
        return replace(mesh, nodes=nodes, face_node=face_node).with_faces(kept)

    def _material(self, name: str) -> Material | None:
        if member := self._member(name):
            return Material.plain(name, None, texture_from(self.source, name, self.archive.read(member)))
        self.source.notices.append(f"texture {name} is missing from the archive, so it is left out")
        return None

    def _mesh(self, key: Key) -> Piece:
        model, solid = self.model(key[0]), self._object(key)
        mesh = Piece(np.array(solid.coordinates).reshape(-1, 3), np.array(solid.corners).reshape(-1, 3))
        check_limits(faces=len(mesh))
        groups, entries = (
            np.full(len(mesh), solid.properties[0]),
            np.full((len(mesh), 3), solid.properties[1]),
        )
        painted = np.array(solid.painted).reshape(-1, 5)
        groups[painted[:, 0]], entries[painted[:, 0]] = painted[:, 1], painted[:, 2:]
        used = [group for group in np.unique(groups).tolist() if group in model.entries]
        return self._paint(mesh, model, used, groups, entries) if used else mesh

    def _paint(
        self, mesh: Piece, model: _Model, used: list[int], groups: np.ndarray, entries: np.ndarray
    ) -> Piece:
        """Give each corner its colour or texture coordinates, and so a vertex of its own."""
        rgb, uv = np.ones((len(mesh), 3, 3), dtype=np.float32), np.zeros((len(mesh), 3, 2), dtype=np.float32)
        materials: list[Material | None] = [None]
        face_material = np.zeros(len(mesh), dtype=np.int64)
        for group in used:
            rows = groups == group
            (uv if group in model.images else rgb)[rows] = np.array(model.entries[group])[entries[rows]]
            if group in model.images:
                face_material[rows] = len(materials)
                materials.append(self.material(model.images[group]))
        if len(materials) == 1 and (entries == entries[:, :1]).all():
            return replace(mesh, face_rgb=unit_colour(rgb[:, 0]))
        return Piece(
            mesh.positions(mesh.corners().ravel()),
            np.arange(3 * len(mesh)).reshape(-1, 3),
            unit_colour(rgb.reshape(-1, 3)),
            attributes=uv_from_bottom(uv.reshape(-1, 2)),
            materials=materials,
            face_material=face_material,
        )
