"""USD and USDZ, composed by usd-core, at the stage's first frame.

USD would open any path that a layer names. So each layer is loaded alone, and its paths are replaced with
layers that we loaded in turn, before a stage is made of them.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.errors import ShapeError
from plotllm.extras import require
from plotllm.files.colour import to_srgb
from plotllm.files.formats import primitives
from plotllm.files.formats.archive import unpacked
from plotllm.files.formats.polygons import by_corner, triangulate
from plotllm.files.formats.posing import influence_list, skinned
from plotllm.files.formats.usd_materials import Look, Looks
from plotllm.files.kinds import READERS
from plotllm.files.pieces import Node, Piece, check_corners
from plotllm.files.source import MESHES, Source, check_limits

Sdf, Usd, UsdGeom, UsdShade, UsdSkel, UsdUtils = (
    require(f"pxr.{name}", "formats") for name in ("Sdf", "Usd", "UsdGeom", "UsdShade", "UsdSkel", "UsdUtils")
)

_FROM_Z = {"X": [2, 0, 1], "Y": [1, 2, 0], "Z": [0, 1, 2]}  # turns a solid to lie along an axis


def read(source: Source) -> list[Piece]:
    with ExitStack() as stack:
        layers = _Layers(stack)
        stage = Usd.Stage.Open(layers.load(source))
        source.up = UsdGeom.GetStageUpAxis(stage).lower() if stage.HasAuthoredMetadata("upAxis") else None
        source.metres = UsdGeom.GetStageMetersPerUnit(stage)
        pieces = _Scene(source, stage, Looks(layers.images)).pieces()
    if layers.missing and not pieces:
        raise ShapeError(
            f"needs {layers.missing[0]}, which is missing: it must be in its folder or one beside it"
        )
    if source.notices and not pieces:
        raise ShapeError(f"has nothing that can be read: {source.notices[0]}")
    source.notices += [f"layer {name} is missing or not USD, so it is left out" for name in layers.missing]
    return pieces


def _is_usd(path: Path | str) -> bool:
    return READERS.get(Path(path).suffix.lower()) == "usd"


class _Layers:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.loaded: dict[Path, Any] = {}
        self.images: dict[str, tuple[Source, str]] = {}  # by the name that stands for each
        self.missing: list[str] = []

    def load(self, source: Source) -> Any:
        key = source.path.resolve()
        if key in self.loaded:
            return self.loaded[key]
        with source.path.open("rb") as file:
            is_package = file.read(2) == b"PK"
        if is_package:
            inner, files = self.stack.enter_context(unpacked(source))
            first = next((file for file in files if _is_usd(file)), None)
            if first is None:
                raise ShapeError("is damaged: its package holds no USD layer")
            self.loaded[key] = self.load(replace(inner, path=first))
            return self.loaded[key]
        layer = self.loaded[key] = self._alone(source.path)
        paths: list[Any] = []
        layer.Traverse("/", paths.append)
        for prim in filter(None, (layer.GetPrimAtPath(path) for path in paths if not path.IsPropertyPath())):
            if prim.HasInfo("clips"):  # animations, whose files may be named by a pattern
                prim.ClearInfo("clips")
        self.missing += [
            each for each in layer.GetCompositionAssetDependencies() if each and not _is_usd(each)
        ]
        UsdUtils.ModifyAssetPaths(layer, cache(lambda reference: self._stand_in(source, reference)))
        return layer

    def _alone(self, path: Path) -> Any:
        if path.suffix != ".usd":  # only under that suffix does the content choose between text and binary
            folder = self.stack.enter_context(
                tempfile.TemporaryDirectory(prefix="plotllm-", ignore_cleanup_errors=True)
            )
            path = shutil.copyfile(path, Path(folder, "layer.usd"))
        try:
            layer = Sdf.Layer.OpenAsAnonymous(str(path))
        except RuntimeError:  # whose text is about USD's own source files
            layer = None
        if layer is None:
            raise ShapeError("is truncated, damaged or not USD data")
        return layer

    def _stand_in(self, source: Source, reference: str) -> str:
        if not _is_usd(reference):
            name = f"plotllm-image-{len(self.images)}"
            self.images[name] = source, reference
            return name if reference else ""
        path = source.find(reference, MESHES)
        if path is None:
            self.missing.append(reference)
            return ""
        return self.load(replace(source, path=path, origin=source.named)).identifier


class _Scene:
    def __init__(self, source: Source, stage: Any, looks: Looks) -> None:
        self.source, self.stage, self.looks = source, stage, looks
        self.time = Usd.TimeCode(stage.GetStartTimeCode())
        self.places, self.skeletons = UsdGeom.XformCache(self.time), UsdSkel.Cache()
        self.surface, self.bones = cache(self._surface), cache(self._bones)
        self.instances = 0

    def pieces(self) -> list[Piece]:
        root = self.stage.GetPseudoRoot()
        shown = list(self._walk(root, np.eye(4), Node(), ("default", "render")))
        return shown or list(self._walk(root, np.eye(4), Node(), ("default", "proxy", "guide")))

    def _walk(self, prim: Any, above: np.ndarray, parent: Node, purposes: tuple[str, ...]) -> Iterator[Piece]:
        image = UsdGeom.Imageable(prim)
        if image and image.GetVisibilityAttr().Get(self.time) == "invisible":
            return
        if image and image.GetPurposeAttr().Get() not in purposes:
            return
        self.instances += 1
        check_limits(instances=self.instances)
        local, resets = self.places.GetLocalTransformation(prim)
        matrix = np.array(local).T if resets else above @ np.array(local).T
        name = prim.GetDisplayName() or prim.GetName()
        node = parent if prim.IsPseudoRoot() else parent.child(name, pose=matrix)
        if prim.IsA(UsdSkel.Root):
            self.skeletons.Populate(UsdSkel.Root(prim), Usd.TraverseInstanceProxies())
        if prim.IsA(UsdGeom.PointInstancer):
            for prototype, placement in self._instances(UsdGeom.PointInstancer(prim)):
                yield from self._walk(prototype, matrix @ placement, node, purposes)
            return
        if surface := self.surface(prim):
            yield self._posed(prim, replace(surface[0], transform=matrix, nodes=[node]), surface[1])
        for child in prim.GetFilteredChildren(Usd.TraverseInstanceProxies()):
            yield from self._walk(child, matrix, node, purposes)

    def _instances(self, instancer: Any) -> Iterator[tuple[Any, np.ndarray]]:
        prototypes = [self.stage.GetPrimAtPath(path) for path in instancer.GetPrototypesRel().GetTargets()]
        numbers = instancer.GetProtoIndicesAttr().Get(self.time) or []
        placements = instancer.ComputeInstanceTransformsAtTime(
            self.time, self.time, instancer.ExcludeProtoXform, instancer.IgnoreMask
        )
        shown = instancer.ComputeMaskAtTime(self.time) or [True] * len(numbers)
        for number, placement, is_shown in zip(numbers, placements, shown, strict=True):
            if is_shown and prototypes[number]:
                yield prototypes[number], np.array(placement).T

    def _value(self, prim: Any, name: str, default: Any = ()) -> Any:
        attribute = prim.GetAttribute(name)
        value = attribute.Get(self.time) if attribute else None
        return default if value is None else value

    def _surface(self, prim: Any) -> tuple[Piece, np.ndarray | None] | None:
        """Return what a prim looks like and, for a mesh, the point behind each of its vertices."""
        if prim.IsA(UsdGeom.Mesh):
            return self._mesh(prim)
        if prim.IsA(UsdGeom.Points):
            points = np.array(self._value(prim, "points"), dtype=np.float64).reshape(-1, 3)
            rows = np.arange(len(points))
            rgb = self._primvar(prim, "displayColor", rows, rows, rows)
            return Piece(points, vertex_rgb=None if rgb is None else to_srgb(rgb).astype(np.float32)), None
        if not prim.IsA(UsdGeom.Gprim):
            return None
        solid = self._solid(prim)
        if solid is None:
            self.source.notices.append(f"its {prim.GetTypeName()} shapes are left out")
            return None
        solid = replace(solid, vertices=solid.vertices[:, _FROM_Z[self._value(prim, "axis", "Z")]])
        zeros = np.zeros(3 * len(solid), dtype=np.int64)
        return self._painted(prim, solid, (zeros, zeros, zeros)), None

    def _solid(self, prim: Any) -> Piece | None:
        radius = self._value(prim, "radius", self._value(prim, "radiusBottom", 0))
        height = self._value(prim, "height", 0)
        match prim.GetTypeName().removesuffix("_1"):
            case "Cube":
                return primitives.box(self._value(prim, "size"))
            case "Plane":
                return primitives.box([self._value(prim, "width"), self._value(prim, "length"), 0])
            case "Sphere":
                return primitives.ellipsoid(radius)
            case "Cylinder":
                return primitives.cylinder(radius, height)
            case "Cone":
                return primitives.cone(radius, height)
            case "Capsule":
                return primitives.capsule(radius, height)
        return None

    def _mesh(self, prim: Any) -> tuple[Piece, np.ndarray] | None:
        vertices = np.array(self._value(prim, "points"), dtype=np.float64).reshape(-1, 3)
        corners, sizes, holes = (
            np.array(self._value(prim, name), dtype=np.int64)
            for name in ("faceVertexIndices", "faceVertexCounts", "holeIndices")
        )
        places, polygon = triangulate(vertices, corners, sizes, in_order=True)
        kept = ~np.isin(polygon, holes)
        places, polygon = places[kept], polygon[kept]
        if not len(places):
            return None
        places = places[:, ::-1] if self._value(prim, "orientation") == "leftHanded" else places
        faces = corners[places]
        check_corners(faces, len(vertices))
        rows = places.ravel(), faces.ravel(), np.repeat(polygon, 3)
        mesh = self._painted(prim, Piece(vertices, faces), rows)
        return mesh, np.arange(len(vertices)) if mesh.vertices is vertices else faces.ravel()

    def _primvar(
        self, prim: Any, name: str, corner: np.ndarray, vertex: np.ndarray, polygon: np.ndarray
    ) -> np.ndarray | None:
        """Return a value for each corner, from one kept for each corner, vertex or polygon, or for all."""
        primvar = UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance(name)
        values = primvar.ComputeFlattened(self.time) if primvar else None
        if values is None or not len(values):
            return None
        choices = {"faceVarying": corner, "uniform": polygon, "constant": 0 * corner}
        rows = choices.get(primvar.GetInterpolation(), vertex)
        return np.array(values)[rows] if rows.max(initial=0) < len(values) else None

    def _painted(self, prim: Any, mesh: Piece, rows: tuple[np.ndarray, np.ndarray, np.ndarray]) -> Piece:
        """Give a mesh the materials of its subsets of faces, or else its display colour."""
        subsets = UsdShade.MaterialBindingAPI(prim).GetMaterialBindSubsets()
        looks: list[Look] = [
            self.looks.bound_to(each) for each in [prim, *(each.GetPrim() for each in subsets)]
        ]
        chosen = np.zeros(len(mesh), dtype=np.int64)
        for number, subset in enumerate(subsets, 1):
            chosen[np.isin(rows[2][::3], np.array(self._value(subset.GetPrim(), "indices")))] = number
        uv = rgb = None
        for number in np.flatnonzero(np.bincount(chosen)).tolist():
            look, mine = looks[number], np.repeat(chosen == number, 3)
            found = (self._primvar(prim, name, *rows) for name in look.primvars)
            values = next((each for each in found if each is not None), None)
            if values is not None and look.is_textured:
                uv = np.zeros((len(mine), 2)) if uv is None else uv
                uv[mine] = look.place(values[mine, :2])
            elif values is not None:
                rgb = np.ones((len(mine), 3), dtype=np.float32) if rgb is None else rgb
                rgb[mine] = to_srgb(values[mine, :3])
        materials = [look.material for look in looks]
        if uv is not None or rgb is not None:
            mesh = by_corner(mesh, uv, rgb=rgb)
        return replace(mesh, linear=True, materials=materials, face_material=chosen)

    def _posed(self, prim: Any, mesh: Piece, origins: np.ndarray | None) -> Piece:
        query = self.skeletons.GetSkinningQuery(prim)
        if origins is None or not query or not query.HasJointInfluences():
            return mesh
        skeleton = UsdSkel.BindingAPI(prim).GetInheritedSkeleton()
        pose = self.skeletons.GetSkelQuery(skeleton) if skeleton else None
        moves = pose.ComputeSkinningTransforms(self.time) if pose else None
        influences = query.ComputeVaryingJointInfluences(len(self._value(prim, "points")), self.time)
        if not moves or not influences:
            return mesh
        assert pose is not None
        order = list(pose.GetJointOrder())
        used = [order.index(joint) if joint in order else 0 for joint in query.GetJointOrder() or order]
        world = np.array(self.places.GetLocalToWorldTransform(skeleton.GetPrim())).T
        matrices = (
            world @ np.array(moves).swapaxes(1, 2)[used] @ np.array(query.GetGeomBindTransform(self.time)).T
        )
        joints, weights = (
            np.reshape(each, (-1, query.GetNumInfluencesPerComponent())) for each in influences
        )
        bones = self.bones(skeleton.GetPath(), tuple(order))
        return skinned(
            mesh, influence_list(joints, weights), matrices, [bones[each] for each in used], origins
        )

    def _bones(self, _skeleton: Any, joints: tuple[str, ...]) -> list[Node]:
        """Joints are named by their paths. Meshes that share a skeleton share its bones."""
        return [Node().child(*reversed(joint.split("/"))) for joint in joints]
