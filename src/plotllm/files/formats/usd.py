"""USD and USDZ, composed by usd-core, at the stage's first frame.

USD would open any path that a layer names. So each layer is loaded alone, and its paths are replaced with
layers that we loaded in turn, before a stage is made of them.
"""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from plotllm.errors import ShapeError
from plotllm.extras import require
from plotllm.files.colour import to_srgb
from plotllm.files.formats import primitives
from plotllm.files.formats.archive import unpacked
from plotllm.files.formats.polygons import by_corner, triangulate
from plotllm.files.formats.posing import Influences, influence_list, skinned
from plotllm.files.formats.usd_materials import Look, Looks
from plotllm.files.kinds import READERS
from plotllm.files.pieces import Node, Piece, RigFile, Seat, check_corners
from plotllm.files.source import MESHES, Source, check_limits

Sdf, Usd, UsdGeom, UsdShade, UsdSkel, UsdUtils = (
    require(f"pxr.{name}", "formats") for name in ("Sdf", "Usd", "UsdGeom", "UsdShade", "UsdSkel", "UsdUtils")
)

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # the corner, point and polygon of each triangle's corners

_IDENTITY = np.eye(4)
_FROM_Z = {"X": [2, 0, 1], "Y": [1, 2, 0], "Z": [0, 1, 2]}  # turns a solid to lie along an axis


def read(source: Source) -> list[Piece]:
    with ExitStack() as stack:
        layers = _Layers(stack)
        stage = Usd.Stage.Open(layers.load(source))
        source.up = UsdGeom.GetStageUpAxis(stage).lower() if stage.HasAuthoredMetadata("upAxis") else None
        source.metres = UsdGeom.GetStageMetersPerUnit(stage)
        pieces = _Surfaces(source, stage, Looks(layers.images)).pieces(RigFile("usd_rig", layers.kept))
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


@dataclass
class Layer:
    """A layer's file, so that the stage can be composed again when its files are gone."""

    data: bytes
    has_clips: bool
    references: dict[str, int] = field(default_factory=dict)  # to the others, by number


def reloaded(layers: list[Layer], stack: ExitStack) -> Any:
    """Return the first layer, with the others behind its references."""
    loaded = [_alone(each.data, stack)[0] for each in layers]
    stack.callback(loaded.clear)  # an anonymous layer lives only while it is held
    for layer, kept in zip(loaded, layers, strict=True):
        names = {reference: loaded[number].identifier for reference, number in kept.references.items()}
        UsdUtils.ModifyAssetPaths(layer, lambda reference, names=names: names.get(reference, ""))
    return loaded[0]


def _alone(data: bytes, stack: ExitStack) -> tuple[Any, bool]:
    """Return a layer, and whether it had clips: animations whose files may be named by a pattern."""
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="plotllm-", ignore_cleanup_errors=True))
    path = Path(folder, "layer.usd")  # only under that suffix does the content choose between text and binary
    path.write_bytes(data)
    try:
        layer = Sdf.Layer.OpenAsAnonymous(str(path))
    except RuntimeError:  # whose text is about USD's own source files
        layer = None
    if layer is None:
        raise ShapeError("is truncated, damaged or not USD data")
    paths: list[Any] = []
    layer.Traverse("/", paths.append)
    prims = (layer.GetPrimAtPath(path) for path in paths if not path.IsPropertyPath())
    clipped = [prim for prim in prims if prim and prim.HasInfo("clips")]
    for prim in clipped:
        prim.ClearInfo("clips")
    return layer, bool(clipped)


class _Layers:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.loaded: dict[Path, Any] = {}
        self.images: dict[str, tuple[Source, str]] = {}  # by the name that stands for each
        self.missing: list[str] = []
        self.kept: list[Layer] = []
        self.numbers: dict[str, int] = {}  # among those, by identifier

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
        layer, has_clips = _alone(data := source.path.read_bytes(), self.stack)
        self.loaded[key], self.numbers[layer.identifier] = layer, len(self.kept)
        self.kept.append(kept := Layer(data, has_clips))
        self.missing += [
            each for each in layer.GetCompositionAssetDependencies() if each and not _is_usd(each)
        ]
        UsdUtils.ModifyAssetPaths(layer, cache(lambda reference: self._stand_in(source, kept, reference)))
        return layer

    def _stand_in(self, source: Source, kept: Layer, reference: str) -> str:
        if not _is_usd(reference):
            name = f"plotllm-image-{len(self.images)}"
            self.images[name] = source, reference
            return name if reference else ""
        path = source.find(reference, MESHES)
        if path is None:
            self.missing.append(reference)
            return ""
        identifier = self.load(replace(source, path=path, origin=source.named)).identifier
        kept.references[reference] = self.numbers[identifier]
        return identifier


@dataclass(frozen=True, eq=False)
class Visit:
    """A prim in one of its places. A prototype has one for each instance."""

    prim: Any
    parent: "Visit | None"
    placement: np.ndarray  # (4, 4): where an instancer puts it
    local: np.ndarray  # within its parent, with that
    resets: bool  # whether it ignores its parent's transform

    @property
    def name(self) -> str:
        return self.prim.GetDisplayName() or self.prim.GetName()


class Binding(NamedTuple):
    """How a skeleton holds a mesh."""

    skeleton: Any
    used: list[int]  # its joints, as the influences count them
    moves: np.ndarray  # (J, 4, 4): of all its joints, from where they were bound to the first frame
    shape: np.ndarray  # (4, 4): where the mesh was bound
    influences: Influences


def at_corners(values: Any, interpolation: str, rows: Rows) -> np.ndarray | None:
    """Return a value for each corner, from one kept for each corner, vertex or polygon, or for all."""
    if values is None or not len(values):
        return None
    corner, vertex, polygon = rows
    chosen = {"faceVarying": corner, "uniform": polygon, "constant": 0 * corner}.get(interpolation, vertex)
    return np.array(values)[chosen] if chosen.max(initial=0) < len(values) else None


class Scene:
    """What a stage shows at its first frame."""

    PURPOSES = ("default", "render"), ("default", "proxy", "guide")  # the first that shows anything

    def __init__(self, stage: Any) -> None:
        self.stage, self.time = stage, Usd.TimeCode(stage.GetStartTimeCode())
        self.places, self.skeletons = UsdGeom.XformCache(self.time), UsdSkel.Cache()
        self.instances = 0

    def walk(self, purposes: tuple[str, ...]) -> Iterator[Visit]:
        return self._walk(self.stage.GetPseudoRoot(), None, _IDENTITY, purposes)

    def _walk(
        self, prim: Any, parent: Visit | None, placement: np.ndarray, purposes: tuple[str, ...]
    ) -> Iterator[Visit]:
        image = UsdGeom.Imageable(prim)
        if image and image.GetVisibilityAttr().Get(self.time) == "invisible":
            return
        if image and image.GetPurposeAttr().Get() not in purposes:
            return
        self.instances += 1
        check_limits(instances=self.instances)
        local, resets = self.places.GetLocalTransformation(prim)
        placement = _IDENTITY if resets else placement
        if prim.IsA(UsdSkel.Root):
            self.skeletons.Populate(UsdSkel.Root(prim), Usd.TraverseInstanceProxies())
        yield (visit := Visit(prim, parent, placement, placement @ np.array(local).T, resets))
        if prim.IsA(UsdGeom.PointInstancer):
            for prototype, placement in self._instances(UsdGeom.PointInstancer(prim)):
                yield from self._walk(prototype, visit, placement, purposes)
            return
        for child in prim.GetFilteredChildren(Usd.TraverseInstanceProxies()):
            yield from self._walk(child, visit, _IDENTITY, purposes)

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

    def value(self, prim: Any, name: str, default: Any = ()) -> Any:
        attribute = prim.GetAttribute(name)
        value = attribute.Get(self.time) if attribute else None
        return default if value is None else value

    def points(self, prim: Any) -> np.ndarray:
        return np.array(self.value(prim, "points"), dtype=np.float64).reshape(-1, 3)

    def corners(self, prim: Any, points: np.ndarray) -> Rows:
        corners, sizes, holes = (
            np.array(self.value(prim, name), dtype=np.int64)
            for name in ("faceVertexIndices", "faceVertexCounts", "holeIndices")
        )
        places, polygon = triangulate(points, corners, sizes, in_order=True)
        kept = ~np.isin(polygon, holes)
        places, polygon = places[kept], polygon[kept]
        places = places[:, ::-1] if self.value(prim, "orientation") == "leftHanded" else places
        return places.ravel(), corners[places].ravel(), np.repeat(polygon, 3)

    def primvar(self, prim: Any, name: str, rows: Rows) -> np.ndarray | None:
        primvar = UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance(name)
        return (
            at_corners(primvar.ComputeFlattened(self.time), primvar.GetInterpolation(), rows)
            if primvar
            else None
        )

    def binding(self, prim: Any) -> Binding | None:
        query = self.skeletons.GetSkinningQuery(prim)
        if not query or not query.HasJointInfluences():
            return None
        skeleton = UsdSkel.BindingAPI(prim).GetInheritedSkeleton()
        pose = self.skeletons.GetSkelQuery(skeleton) if skeleton else None
        moves = pose.ComputeSkinningTransforms(self.time) if pose else None
        influences = query.ComputeVaryingJointInfluences(len(self.value(prim, "points")), self.time)
        if not moves or not influences:
            return None
        assert pose is not None
        order = list(pose.GetJointOrder())
        used = [order.index(joint) if joint in order else 0 for joint in query.GetJointOrder() or order]
        joints, weights = (
            np.reshape(each, (-1, query.GetNumInfluencesPerComponent())) for each in influences
        )
        shape = np.array(query.GetGeomBindTransform(self.time)).T
        return Binding(skeleton, used, np.array(moves).swapaxes(1, 2), shape, influence_list(joints, weights))


class _Surfaces(Scene):
    def __init__(self, source: Source, stage: Any, looks: Looks) -> None:
        super().__init__(stage)
        self.source, self.looks = source, looks
        self.surfaces: dict[Any, tuple[Piece, np.ndarray | None] | None] = {}
        self.bones = cache(self._bones)

    def pieces(self, file: RigFile) -> list[Piece]:
        return next(filter(None, (list(self._pieces(file, each)) for each in self.PURPOSES)), [])

    def _pieces(self, file: RigFile, purposes: tuple[str, ...]) -> Iterator[Piece]:
        placed: dict[Visit | None, tuple[np.ndarray, Node]] = {None: (_IDENTITY, Node())}
        for number, visit in enumerate(self.walk(purposes)):
            above, parent = placed[visit.parent]
            matrix = visit.local if visit.resets else above @ visit.local
            node = parent if visit.prim.IsPseudoRoot() else parent.child(visit.name, pose=matrix)
            placed[visit] = matrix, node
            if surface := self._shared_surface(visit.prim):
                mesh, origins = surface
                seat = Seat(file, (purposes, number), origins, None)
                yield self._posed(
                    visit.prim, replace(mesh, transform=matrix, nodes=[node], seat=seat), origins
                )

    def _shared_surface(self, prim: Any) -> tuple[Piece, np.ndarray | None] | None:
        """Instances share their arrays, unless they inherit other materials or primvars."""
        key = prim
        if prim.IsInstanceProxy() and prim.IsA(UsdGeom.Gprim):
            material = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()[0].GetPrim()
            inherited = UsdGeom.PrimvarsAPI(prim).FindPrimvarsWithInheritance()
            outer = [each.GetAttr() for each in inherited if not each.GetAttr().GetPrim().IsInstanceProxy()]
            key = (
                prim.GetPrimInPrototype(),
                (material.GetPrimInPrototype() or material) if material else None,
                *outer,
            )
        if key not in self.surfaces:
            self.surfaces[key] = self._surface(prim)
        return self.surfaces[key]

    def _surface(self, prim: Any) -> tuple[Piece, np.ndarray | None] | None:
        """Return what a prim looks like and, for a mesh, the point behind each of its vertices."""
        if prim.IsA(UsdGeom.Mesh):
            return self._mesh(prim)
        if prim.IsA(UsdGeom.Points):
            points = self.points(prim)
            rows = np.arange(len(points))
            rgb = self.primvar(prim, "displayColor", (rows, rows, rows))
            return Piece(points, vertex_rgb=None if rgb is None else to_srgb(rgb).astype(np.float32)), None
        if not prim.IsA(UsdGeom.Gprim):
            return None
        solid = self._solid(prim)
        if solid is None:
            self.source.notices.append(f"its {prim.GetTypeName()} shapes are left out")
            return None
        solid = replace(solid, vertices=solid.vertices[:, _FROM_Z[self.value(prim, "axis", "Z")]])
        zeros = np.zeros(3 * len(solid), dtype=np.int64)
        return self._painted(prim, solid, (zeros, zeros, zeros)), None

    def _solid(self, prim: Any) -> Piece | None:
        radius = self.value(prim, "radius", self.value(prim, "radiusBottom", 0))
        height = self.value(prim, "height", 0)
        match prim.GetTypeName().removesuffix("_1"):
            case "Cube":
                return primitives.box(self.value(prim, "size"))
            case "Plane":
                return primitives.box([self.value(prim, "width"), self.value(prim, "length"), 0])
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
        vertices = self.points(prim)
        rows = self.corners(prim, vertices)
        if not len(faces := rows[1].reshape(-1, 3)):
            return None
        check_corners(faces, len(vertices))
        mesh = self._painted(prim, Piece(vertices, faces), rows)
        return mesh, np.arange(len(vertices)) if mesh.vertices is vertices else faces.ravel()

    def _painted(self, prim: Any, mesh: Piece, rows: Rows) -> Piece:
        """Give a mesh the materials of its subsets of faces, or else its display colour."""
        subsets = UsdShade.MaterialBindingAPI(prim).GetMaterialBindSubsets()
        looks: list[Look] = [
            self.looks.bound_to(each) for each in [prim, *(each.GetPrim() for each in subsets)]
        ]
        chosen = np.zeros(len(mesh), dtype=np.int64)
        for number, subset in enumerate(subsets, 1):
            chosen[np.isin(rows[2][::3], np.array(self.value(subset.GetPrim(), "indices")))] = number
        uv = rgb = None
        for number in np.flatnonzero(np.bincount(chosen)).tolist():
            look, mine = looks[number], np.repeat(chosen == number, 3)
            found = (self.primvar(prim, name, rows) for name in look.primvars)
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
        if origins is None or not (binding := self.binding(prim)):
            return mesh
        skeleton, used = binding.skeleton, binding.used
        world = np.array(self.places.GetLocalToWorldTransform(skeleton.GetPrim())).T
        bones = self.bones(skeleton.GetPath(), tuple(skeleton.GetJointsAttr().Get()))
        matrices = world @ binding.moves[used] @ binding.shape
        return skinned(mesh, binding.influences, matrices, [bones[each] for each in used], origins)

    def _bones(self, _skeleton: Any, joints: tuple[str, ...]) -> list[Node]:
        """Joints are named by their paths. Meshes that share a skeleton share its bones."""
        return [Node().child(*reversed(joint.split("/"))) for joint in joints]
