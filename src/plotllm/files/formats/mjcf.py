"""MJCF models in their reference pose, compiled by MuJoCo.

MuJoCo would open any path that a model names, so it is given the files as bytes, under names of our own.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image

from plotllm.errors import ShapeError
from plotllm.extras import require
from plotllm.files.formats import primitives
from plotllm.files.formats.plain_text import xml_tree
from plotllm.files.formats.polygons import by_corner
from plotllm.files.formats.posing import transform
from plotllm.files.materials import Material, Texture, texture_file
from plotllm.files.pieces import Node, Piece
from plotllm.files.source import IMAGES, MESHES, Source, check_limits

mujoco = require("mujoco", "formats")

# These have no bearing on the shape, and can take long to compile or fail to.
_UNUSED = ("actuator", "sensor", "keyframe", "tendon", "equality", "contact", "custom", "size")
_FOLDERS = ("assetdir", "meshdir", "texturedir")
_SHOWN_GROUPS = 3  # MuJoCo's viewer hides the others, where models keep their collision shapes
_UNPAINTED = (0.5, 0.5, 0.5, 1.0)


def read(source: Source) -> list[Piece]:
    source.up = "z"
    mujoco.set_mju_user_warning(lambda _: None)  # about physics, and else logged in the working folder
    assets: dict[str, bytes] = {}
    text = _self_contained(source, assets)
    try:
        model = mujoco.MjModel.from_xml_string(text, assets)
    except ValueError as error:
        raise ShapeError(
            f"is not a model that MuJoCo can compile: {' '.join(str(error).split())[:200]}"
        ) from None
    return _Model(model).pieces()


def _self_contained(source: Source, assets: dict[str, bytes]) -> str:
    """Return the model's XML with its includes in place, and put the files that it names in `assets`."""
    root = _expanded(source)
    if root.tag != "mujoco":
        raise ShapeError(f"is XML that starts with <{root.tag}>, and neither MJCF nor URDF")
    root[:] = [section for section in root if section.tag not in _UNUSED]
    folders = {
        key: each.attrib.pop(key) for each in root.iter("compiler") for key in _FOLDERS if key in each.attrib
    }
    strips = any(each.get("strippath") == "true" for each in root.iter("compiler"))
    for element in root.iter():
        start = Path(element.attrib.pop("included_from", source.path.parent))
        for key in [key for key, value in element.attrib.items() if key.startswith("file") and value]:
            given = PurePosixPath(element.attrib[key].replace("\\", "/"))
            if "name" not in element.attrib and element.tag in ("mesh", "texture", "hfield", "skin"):
                element.set("name", given.stem)
            kind = "texturedir" if element.tag == "texture" else "meshdir"
            folder = "" if element.tag == "model" else folders.get(kind, folders.get("assetdir", ""))
            reference = PurePosixPath(folder, given.name if strips else given)
            content, suffix = _asset(source, element.tag, str(reference), start, assets)
            element.attrib.pop("content_type", None)  # so that the suffix decides
            element.set(key, f"plotllm-asset-{len(assets)}{suffix}")
            assets[element.attrib[key]] = content
    return ElementTree.tostring(root, encoding="unicode")


def _expanded(source: Source) -> Element:
    root = xml_tree(source.path.read_bytes())
    for parent in list(root.iter()):
        children = []
        for child in parent:
            if child.tag != "include":
                children.append(child)
                continue
            path = _needed(source, child.get("file", ""), MESHES, source.path.parent)
            included = _expanded(source.refer_to(path))
            for element in included.iterfind(".//*[@file]"):
                element.attrib.setdefault("included_from", str(path.parent))
            children += included
        parent[:] = children
    return root


def _needed(source: Source, reference: str, kind: str, start: Path) -> Path:
    """MuJoCo looks from the main file's folder, and then from that of the included file."""
    path = source.find(reference, kind, source.named.parent) or source.find(reference, kind, start)
    if path is None:
        raise ShapeError(
            f"needs {reference}, which is missing: it must be in the model's folder or one beside it"
        )
    return path


def _asset(
    source: Source, tag: str, reference: str, start: Path, assets: dict[str, bytes]
) -> tuple[bytes, str]:
    if tag == "texture":
        is_near = source.find(reference, IMAGES, source.named.parent)
        texture = texture_file(source, reference, source.named.parent if is_near else start)
        return (texture or Texture("", Image.new("RGB", (12, 12), "white"))).png(), ".png"
    path = _needed(source, reference, IMAGES if tag == "hfield" else MESHES, start)
    if tag == "model":
        return _self_contained(source.refer_to(path), assets).encode(), ".xml"
    if path.suffix.lower() not in (".stl", ".obj", ".msh", ".png", ".skn", ".bin"):
        raise ShapeError(f"needs {reference}, a kind of file that MuJoCo does not read")
    return path.read_bytes(), path.suffix.lower()


class _Model:
    def __init__(self, model: Any) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        mujoco.mj_kinematics(model, self.data)
        self.node, self.mesh, self.texture = cache(self._node), cache(self._mesh), cache(self._texture)

    def pieces(self) -> list[Piece]:
        model = self.model
        check_limits(instances=model.ngeom)
        solid = model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE  # the floor
        collides = (model.geom_contype | model.geom_conaffinity) != 0
        is_skin = solid & ~collides & (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH)
        is_under_skin = (
            collides & (model.geom_group == 0) & np.isin(model.geom_bodyid, model.geom_bodyid[is_skin])
        )
        shown = solid & (model.geom_group < _SHOWN_GROUPS) & ~is_under_skin
        return [self._geom(number) for number in np.flatnonzero(shown if shown.any() else solid).tolist()]

    def _node(self, body: int) -> Node:
        return (
            self.node(int(self.model.body_parentid[body])).child(self.model.body(body).name)
            if body
            else Node()
        )

    def _geom(self, number: int) -> Piece:
        geom, kinds = self.model.geom(number), mujoco.mjtGeom
        radius, half, _ = geom.size
        match int(geom.type[0]):
            case kinds.mjGEOM_BOX:
                piece = primitives.box(2 * geom.size)
            case kinds.mjGEOM_SPHERE:
                piece = primitives.ellipsoid(radius)
            case kinds.mjGEOM_ELLIPSOID:
                piece = primitives.ellipsoid(geom.size)
            case kinds.mjGEOM_CYLINDER:
                piece = primitives.cylinder(radius, 2 * half)
            case kinds.mjGEOM_CAPSULE:
                piece = primitives.capsule(radius, 2 * half)
            case kinds.mjGEOM_HFIELD:  # terrain, like the floor
                piece = Piece(np.zeros((0, 3)))
            case _:
                piece = self.mesh(int(geom.dataid[0]))
        body = self.node(int(geom.bodyid[0]))
        return replace(
            piece,
            transform=transform(self.data.geom_xpos[number], self.data.geom_xmat[number].reshape(3, 3)),
            materials=[self._material(geom)],
            nodes=[body.child(geom.name) if geom.name else body],
        )

    def _mesh(self, number: int) -> Piece:
        model = self.model
        rows = slice(model.mesh_faceadr[number], model.mesh_faceadr[number] + model.mesh_facenum[number])
        vertices = model.mesh_vert[model.mesh_vertadr[number] :][: model.mesh_vertnum[number]]
        mesh = Piece(np.array(vertices), np.array(model.mesh_face[rows]))
        if model.mesh_texcoordadr[number] < 0:
            return mesh
        uv = model.mesh_texcoord[model.mesh_texcoordadr[number] + model.mesh_facetexcoord[rows].ravel()]
        return by_corner(mesh, uv * [1, -1] + [0, 1])  # MuJoCo's start at the top

    def _material(self, geom: Any) -> Material | None:
        is_painted = not np.allclose(geom.rgba, _UNPAINTED)
        if geom.matid[0] < 0:
            return Material.plain("", geom.rgba if is_painted else None)
        material, roles = self.model.material(geom.matid[0]), mujoco.mjtTextureRole
        number = max(material.texid[role] for role in (roles.mjTEXROLE_RGB, roles.mjTEXROLE_RGBA))
        rgba = geom.rgba if is_painted else material.rgba
        return Material.plain(material.name, rgba, self.texture(number) if number >= 0 else None, tinted=True)

    def _texture(self, number: int) -> Texture:
        texture = self.model.texture(number)
        return Texture(texture.name, Texture(texture.name, Image.fromarray(np.squeeze(texture.data))).png())
