"""The rig of a USD stage, whose time samples are one clip."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from plotllm.files.formats import rigs
from plotllm.files.formats.rigs import Joint, Morph, Mount, Rig, Skin, Track
from plotllm.files.formats.usd import (
    Layer,
    Scene,
    Usd,
    UsdGeom,
    UsdShade,
    UsdSkel,
    Visit,
    at_corners,
    reloaded,
)
from plotllm.files.isolation import isolated

_SAMPLED = ("xformOp:", "translations", "rotations", "scales", "blendShapeWeights", "extent")
_MAPS = ("normal", "roughness", "metallic", "occlusion", "displacement")


def read_rig(layers: list[Layer]) -> Rig:
    return isolated(_read, layers)


def _read(layers: list[Layer]) -> Rig:
    with ExitStack() as stack:
        rig = _Rigging(Usd.Stage.Open(reloaded(layers, stack))).read()
    rig.lost |= {"the animations in its value clips"} if any(each.has_clips for each in layers) else set()
    return rig


class _Rigging(Scene):
    def __init__(self, stage: Any) -> None:
        super().__init__(stage)
        self.rig, self.joints, self.normals = Rig(), cache(self._joints), cache(self._normals)
        self.tracks: dict[Joint | Mount, Track] = {}
        self.by_path: dict[Any, Joint] = {}

    def read(self) -> Rig:
        # Each walk is over before any skin is read, as a skeleton may follow its mesh.
        for purposes in self.PURPOSES:
            self.rig.joints.clear()
            self.tracks.clear()
            self.by_path.clear()
            placed: dict[Visit | None, Joint | None] = {None: None}
            for visit in (visits := list(self.walk(purposes))):
                placed[visit] = self._joint(visit, placed[visit.parent])
            if any(each.prim.IsA(UsdGeom.Gprim) for each in visits):
                break
        for number, visit in enumerate(visits):
            if visit.prim.IsA(UsdGeom.Gprim) and (joint := placed[visit]):
                self.rig.mounts[purposes, number] = self._mount(visit.prim, joint)
        self.rig.clips = [("animation", self.tracks)]
        for prim in self.stage.Traverse(Usd.TraverseInstanceProxies()):
            self.rig.lost |= self._losses(prim)
        return self.rig

    def _losses(self, prim: Any) -> set[str]:
        changing = (each.GetName() for each in prim.GetAuthoredAttributes() if each.GetNumTimeSamples() > 1)
        inputs = UsdShade.Shader(prim).GetInputs() if prim.IsA(UsdShade.Shader) else []
        losses = {
            rigs.CAMERAS: prim.GetTypeName().removesuffix("_1").endswith(("Camera", "Light")),
            rigs.HIDDEN: prim.IsA(UsdGeom.Gprim)
            and UsdGeom.Imageable(prim).ComputeVisibility(self.time) == "invisible",
            rigs.MAPS: any(each.GetBaseName() in _MAPS and each.HasConnectedSource() for each in inputs),
            rigs.IN_BETWEENS: prim.IsA(UsdSkel.BlendShape) and UsdSkel.BlendShape(prim).GetInbetweens(),
            rigs.OTHER_CHANNELS: any(
                not name.startswith(_SAMPLED) or (prim.IsA(UsdGeom.PointInstancer) and name == "scales")
                for name in changing
            ),
        }
        return {what for what, is_lost in losses.items() if is_lost}

    def _track(self, codes: Iterable[float], value: Callable[[Any], Any], fill: bool = False) -> Track:
        rate, keys = self.stage.GetTimeCodesPerSecond(), np.array(codes)
        start, end = self.stage.GetStartTimeCode(), self.stage.GetEndTimeCode()
        span = start / rate, (end if end > start else max(start, *keys)) / rate
        times = rigs.sample_times([keys / rate], span, fill)
        return Track(times - span[0], np.array([value(Usd.TimeCode(each * rate)) for each in times]))

    def _joint(self, visit: Visit, parent: Joint | None) -> Joint | None:
        prim = visit.prim
        if prim.IsPseudoRoot() or (prim.GetTypeName() and not prim.IsA(UsdGeom.Imageable)):  # a material, say
            return parent
        joint = self.rig.joint(visit.name, None if visit.resets else parent, visit.local)
        if (
            prim.IsA(UsdGeom.Xformable)
            and len(codes := (own := UsdGeom.Xformable(prim)).GetTimeSamples()) > 1
        ):
            # Angles are blended before they become a matrix, and may go the long way round.
            fill = any(each.GetOpType() != each.TypeTransform for each in own.GetOrderedXformOps())
            times, matrices = self._track(codes, own.GetLocalTransformation, fill)
            self.tracks[joint] = Track(times, visit.placement @ matrices.swapaxes(1, 2))
        self.by_path.setdefault(prim.GetPath(), joint)
        return joint

    def _joints(self, path: Any) -> list[Joint]:
        """Return a skeleton's joints."""
        prim = self.stage.GetPrimAtPath(path)
        pose = self.skeletons.GetSkelQuery(UsdSkel.Skeleton(prim))
        world = np.array(self.places.GetLocalToWorldTransform(prim)).T
        root = self.by_path.get(path) or self.rig.joint(prim.GetName(), None, world)  # which may be hidden
        joints: list[Joint] = []
        for name, parent, matrix in zip(
            pose.GetJointOrder(),
            pose.GetTopology().GetParentIndices(),
            np.array(pose.ComputeJointLocalTransforms(self.time)),
            strict=True,
        ):
            joints.append(
                self.rig.joint(name.rpartition("/")[2], joints[parent] if parent >= 0 else root, matrix.T)
            )
        if (animation := pose.GetAnimQuery()) and (codes := animation.GetJointTransformTimeSamples()):
            times, matrices = self._track(codes, pose.ComputeJointLocalTransforms)
            self.tracks |= {
                each: Track(times, matrices[:, at].swapaxes(1, 2)) for at, each in enumerate(joints)
            }
        return joints

    def _normals(self, prim: Any) -> np.ndarray | None:
        mesh, rows = UsdGeom.Mesh(prim), self.corners(prim, self.points(prim))
        if (normals := self.primvar(prim, "normals", rows)) is not None:
            return normals
        return at_corners(self.value(prim, "normals"), mesh.GetNormalsInterpolation(), rows)

    def _mount(self, prim: Any, joint: Joint) -> Mount:
        if not prim.IsA(UsdGeom.Mesh):
            return Mount(joint, np.eye(4))
        points, skin, morphs = self.points(prim), None, []
        if binding := self.binding(prim):
            joints = self.joints(binding.skeleton.GetPath())
            bound = np.array(binding.skeleton.GetBindTransformsAttr().Get()).swapaxes(1, 2)[binding.used]
            skin = Skin(
                [joints[each] for each in binding.used],
                np.linalg.inv(bound) @ binding.shape,
                binding.influences,
            )
        api = UsdSkel.BindingAPI(prim)
        names = list(self.value(prim, "skel:blendShapes"))
        for name, path in zip(
            names, api.GetBlendShapeTargetsRel().GetTargets() if names else [], strict=False
        ):
            shape, offsets = self.stage.GetPrimAtPath(path), np.zeros(points.shape, np.float32)
            moves, rows = (np.array(self.value(shape, key)) for key in ("offsets", "pointIndices"))
            offsets[rows if len(rows) else slice(len(moves))] = moves.reshape(-1, 3)
            morphs.append(Morph(name, 0.0, offsets))
        mount = Mount(
            joint,
            np.eye(4),
            points if skin or morphs else None,
            skin,
            morphs,
            self.normals(prim.GetPrimInPrototype() or prim),
        )
        skeleton = api.GetInheritedSkeleton() if morphs else None
        animation = skeleton and self.skeletons.GetSkelQuery(skeleton).GetAnimQuery()
        if animation and (order := list(animation.GetBlendShapeOrder())):

            def weights(time: Any) -> list[float]:
                given = dict(zip(order, animation.ComputeBlendShapeWeights(time) or [], strict=False))
                return [given.get(each.name, 0.0) for each in morphs]

            self.tracks[mount] = self._track(animation.GetBlendShapeWeightTimeSamples() or [0.0], weights)
        return mount
