"""URDF robots as they look, with every joint at zero. Their meshes go through our own readers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from xml.etree.ElementTree import Element

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats import primitives
from plotllm.files.formats.plain_text import numbers, xml_tree
from plotllm.files.formats.posing import euler_rotation, transform
from plotllm.files.materials import Material, texture_file
from plotllm.files.pieces import Node, Piece
from plotllm.files.reading import read_pieces
from plotllm.files.source import MESHES, Source, check_limits


def read(source: Source) -> list[Piece]:
    robot = xml_tree(source.path.read_bytes())
    if robot.tag != "robot":
        raise ShapeError(f"is not a URDF file: it starts with <{robot.tag}>")
    if any(element.tag.startswith("xacro:") for element in robot):
        raise ShapeError("is a xacro template; expand it to URDF with xacro")
    source.up = "z"
    return _Robot(source, robot).pieces()


def _values(element: Element, path: str, key: str, default: str) -> np.ndarray:
    found = element.find(path)
    return numbers(default if found is None else found.get(key, "").strip() or default)


def _origin(element: Element) -> np.ndarray:
    rotation = euler_rotation(_values(element, "origin", "rpy", "0 0 0"))
    return transform(_values(element, "origin", "xyz", "0 0 0"), rotation)


class _Robot:
    def __init__(self, source: Source, robot: Element) -> None:
        self.source, self.links = source, robot.findall("link")
        self.kind = "collision" if robot.find("link/visual") is None else "visual"
        self.joints: dict[
            str | None, tuple[str | None, np.ndarray]
        ] = {}  # by child: its parent, and its place
        for joint in robot.iterfind("joint"):
            for child, parent in zip(joint.iterfind("child"), joint.iterfind("parent"), strict=False):
                self.joints[child.get("link")] = parent.get("link"), _origin(joint)
        self.materials: dict[str | None, list[Element]] = defaultdict(list)
        for material in [*robot.iterfind("material"), *robot.iterfind("link/visual/material")]:
            self.materials[material.get("name")] += [material] if len(material) else []
        self.pose, self.mesh, self.material = cache(self._pose), cache(self._mesh), cache(self._material)

    def pieces(self) -> list[Piece]:
        pieces: list[Piece] = []
        for link in self.links:
            matrix, node = self.pose(link.get("name"))
            for visual in link.iterfind(self.kind):
                pieces += self._visual(visual, matrix @ _origin(visual), node)
                check_limits(instances=len(pieces))
        return pieces

    def _pose(self, link: str | None) -> tuple[np.ndarray, Node]:
        if link not in self.joints:
            return np.eye(4), Node().child(link, pose=np.eye(4))
        parent, origin = self.joints[link]
        matrix, node = self.pose(parent)
        return matrix @ origin, node.child(link, pose=matrix @ origin)

    def _visual(self, visual: Element, matrix: np.ndarray, node: Node) -> Iterator[Piece]:
        used = visual.find("material")
        if used is not None and not len(used):
            used = next(iter(self.materials[used.get("name")]), None)
        for shape in visual.iterfind("geometry/*"):
            for piece in self._shape(shape):
                placed = matrix if piece.transform is None else matrix @ piece.transform
                piece = replace(
                    piece, transform=placed, nodes=[node], face_node=None, groups=None, origin=None, seat=None
                )
                has_colour = (
                    any(piece.materials) or piece.vertex_rgb is not None or piece.face_rgb is not None
                )
                if used is not None and not has_colour:  # a mesh's own colours win, as in RViz
                    piece = replace(piece, materials=[self.material(used)], face_material=None)
                yield piece

    def _shape(self, shape: Element) -> list[Piece]:
        radius, length = (_values(shape, ".", key, "0")[0] for key in ("radius", "length"))
        match shape.tag:
            case "box":
                return [primitives.box(_values(shape, ".", "size", "0"))]
            case "sphere":
                return [primitives.ellipsoid(radius)]
            case "cylinder":
                return [primitives.cylinder(radius, length)]
            case "capsule" | "drake:capsule":
                return [primitives.capsule(radius, length)]
            case "mesh":
                pieces, metres = self.mesh(shape.get("filename", ""))
                scale = transform(scale=metres * _values(shape, ".", "scale", "1"))
                return [
                    replace(piece, transform=scale if piece.transform is None else scale @ piece.transform)
                    for piece in pieces
                ]
        self.source.notices.append(f"its {shape.tag} shapes are left out")
        return []

    def _mesh(self, reference: str) -> tuple[list[Piece], float]:
        path = self.source.find(reference, MESHES)
        if path is None:
            raise ShapeError(
                f"needs the mesh {reference}, which is missing: it must be in or beside the robot's folder"
            )
        inner = self.source.refer_to(path)
        try:
            pieces = read_pieces(inner)
        except ShapeError as error:
            raise ShapeError(f"its mesh {reference} {error}") from None
        return pieces, inner.metres

    def _material(self, material: Element) -> Material | None:
        rgba = _values(material, "color", "rgba", "")
        files = [each.attrib["filename"] for each in material.iterfind("texture") if each.get("filename")]
        texture = texture_file(self.source, files[0]) if files else None
        return Material.plain(material.get("name", ""), rgba if len(rgba) >= 3 else None, texture)
