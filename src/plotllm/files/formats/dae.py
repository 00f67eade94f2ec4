"""COLLADA, through pycollada. Unlike trimesh's loader, this counts instances first and shares them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import collada
import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.colour import unit_colour
from plotllm.files.limits import check_limits
from plotllm.files.materials import Material, texture_file, uv_from_bottom
from plotllm.files.pieces import Node, Piece
from plotllm.files.source import Source

# Exporters leave dangling references and unknown elements that have no bearing on the surface.
_HARMLESS = [
    collada.common.DaeUnsupportedError,
    collada.common.DaeBrokenRefError,
    collada.common.DaeIncompleteError,
]


def read(source: Source) -> list[Piece]:
    with source.path.open("rb") as file:
        if file.read(2) == b"PK":
            raise ShapeError("is a zip archive; unpack it first")
        file.seek(0)
        document = collada.Collada(file, ignore=_HARMLESS)
    if document.errors:
        source.notices.append(f"something in it could not be read and is left out ({document.errors[0].msg})")
    if document.xmlnode.find(f"{document.tag('asset')}/{document.tag('up_axis')}") is not None:
        source.up = document.assetInfo.upaxis[0].lower()
    scene = document.scene or next(iter(document.scenes), None)
    return _Walk(source).pieces(scene.nodes if scene else [])


class _Walk:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.count = cache(self._count)
        self.material = cache(self._material)
        self.meshes = cache(_meshes)

    def pieces(self, roots: list[Any]) -> list[Piece]:
        check_limits(instances=sum(map(self.count, roots)))
        return [piece for root in roots for piece in self._place(root, np.eye(4), Node())]

    def _count(self, node: Any) -> int:
        if isinstance(node, collada.scene.GeometryNode):
            return len(node.geometry.primitives)
        if isinstance(node, collada.scene.ControllerNode):
            raise ShapeError(
                "has a rigged mesh, which is not supported; export it without the rig, or as GLB"
            )
        return sum(map(self.count, getattr(node, "children", None) or []))

    def _place(self, node: Any, transform: np.ndarray, parent: Node, name: str = "") -> Iterator[Piece]:
        if isinstance(node, collada.scene.GeometryNode):
            own = parent.child(name, node.geometry.name)
            bound = {binding.symbol: binding.target for binding in node.materials}
            for symbol, mesh in self.meshes(node.geometry):
                material = self.material(bound[symbol]) if symbol in bound else None
                # Vertex colours replace a plain material, as they do in the programs that write both.
                painted = mesh.vertex_rgb is not None and not (material and material.texture)
                named = replace(mesh, groups=[(name, node.geometry.name)], transform=transform, nodes=[own])
                yield replace(named, materials=[None if painted else material])
        elif self.count(node):
            for child in node.children:
                own_name = getattr(node, "name", None) or name
                yield from self._place(child, transform @ node.matrix, parent.child(own_name), own_name)

    def _material(self, material: Any) -> Material | None:
        diffuse, name = material.effect.diffuse, material.name or material.id
        if isinstance(diffuse, collada.material.Map):
            return Material.plain(name, None, texture_file(self.source, diffuse.sampler.surface.image.path))
        return Material.plain(name, diffuse and diffuse[:3])


def _meshes(geometry: Any) -> list[tuple[str, Piece]]:
    """Return each primitive with its material's symbol. Every corner becomes a vertex."""
    meshes = []
    for primitive in geometry.primitives:
        triangles = primitive.triangleset() if isinstance(primitive, collada.polylist.Polylist) else primitive
        if not isinstance(triangles, collada.triangleset.TriangleSet) or triangles.vertex is None:
            continue
        vertices = triangles.vertex[triangles.vertex_index.ravel()]
        attributes, rgb = {}, None
        if triangles.texcoordset:
            attributes = uv_from_bottom(triangles.texcoordset[0][triangles.texcoord_indexset[0].ravel()])
        if triangles.normal is not None:
            attributes["NORMAL"] = triangles.normal[triangles.normal_index.ravel()]
        for offset, *_, colours in triangles.sources.get("COLOR", [])[:1]:
            rgb = unit_colour(colours.data[triangles.index[:, :, offset].ravel()])
        faces = np.arange(len(vertices)).reshape(-1, 3)
        meshes.append((triangles.material, Piece(vertices, faces, rgb, attributes=attributes)))
    return meshes
