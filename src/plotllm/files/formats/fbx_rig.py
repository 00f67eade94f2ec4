"""The rig of an FBX file. Each take is a clip, and each node has its origin at its rotation pivot."""

from collections import defaultdict
from functools import cache

import numpy as np

from plotllm.files.formats import rigs
from plotllm.files.formats.fbx import COLOUR_MAPS, Objects, Properties, name_of, own_properties
from plotllm.files.formats.fbx_records import Record, read_records
from plotllm.files.formats.posing import transform
from plotllm.files.formats.rigs import Curve, Joint, Morph, Mount, Rig, Skin, Track, sample_times, span_of

_SECOND = 46_186_158_000
_HOLDS, _IS_CUBIC, _HAS_WEIGHTS = 0x2, 0x8, np.array([0x01000000, 0x02000000])
_MOVES, _WEIGHT = ("Lcl Translation", "Lcl Rotation", "Lcl Scaling"), "DeformPercent"

_AXES = ("d|X", "d|Y", "d|Z")

Curves = dict[tuple[str, int], Curve]  # of one object, by property and axis


def read_rig(data: bytes) -> Rig:
    return _Rigging(read_records(data, animated=True)).read()


class _Rigging(Objects):
    def __init__(self, root: Record) -> None:
        super().__init__(root)
        self.root, self.rig, self.joint = root, Rig(), cache(self._joint)
        self.channels: dict[Mount, list[Record]] = {}  # behind its morphs
        self.driven = {
            node: (target, slot)
            for target, links in self.links.items()
            for node, slot in links
            if node.name == "AnimationCurveNode" and slot
        }

    def read(self) -> Rig:
        models = [each for each in self.objects.all("Model") if each.value() in self.placed]
        for model in models:
            self.joint(model)
        for number, (model, geometry) in enumerate(shown := self.shown()):
            self.rig.mounts[number] = self._mount(model, geometry)
        for stack in self.objects.all("AnimationStack"):
            with self.rig.tolerating_damage():
                self.rig.clips.append((name_of(stack), self._clip(stack)))
        takes = (each for take in self.root["Takes"].opened().all("Take") for each in take.all("Model"))
        slots = (slot for each in self.objects.all("Material") for _, slot in self.links.get(each, []))
        losses = {
            rigs.CAMERAS: any(each.values[-1] in ("Camera", "Light") for each in models),
            rigs.LAYERS: any(
                each["LayerElementTangent"].children or [*each.all("LayerElementUV")][1:] for _, each in shown
            ),
            rigs.HIDDEN: len(shown) < len(self.uses),
            rigs.MAPS: any(slot and slot not in COLOUR_MAPS for slot in slots),
            "its animations, which are read only from FBX 7": any(map(_has_keys, takes)),
        }
        self.rig.lost |= {what for what, is_lost in losses.items() if is_lost}
        return self.rig

    def _joint(self, model: Record) -> Joint:
        parent = self.joint(self.parents[model]) if model in self.parents else None
        return self.rig.joint(name_of(model), parent, self._matrix(model, {}))

    def _from_pivot(self, model: Record | None) -> np.ndarray:
        return transform(np.negative((self.properties(model) if model else {}).get("RotationPivot", [0] * 3)))

    def _matrix(self, model: Record, moved: dict[Record, Properties]) -> np.ndarray:
        above, own = self._from_pivot(self.parents.get(model)), self._from_pivot(model)
        return above @ self.local(model, moved) @ np.linalg.inv(own)

    def _mount(self, model: Record, geometry: Record) -> Mount:
        points, offset, skin = geometry["Vertices"].array().reshape(-1, 3), self.offset(model), None
        if clusters := self.clusters(geometry, unused=True):
            binds = [self._from_pivot(bone) @ self.bind(cluster) @ offset for cluster, bone in clusters]
            skin = Skin(
                [self.joint(bone) for _, bone in clusters], np.array(binds), self.influences(clusters)
            )
        morphs, channels = [], []
        for channel, shapes, weight in self.blend_shapes(geometry):
            offsets = np.zeros(points.shape, np.float32)
            offsets[shapes[-1]["Indexes"].array(np.int64)] = shapes[-1]["Vertices"].array().reshape(-1, 3)
            morphs.append(Morph(name_of(channel).rpartition(".")[2] or name_of(shapes[-1]), weight, offsets))
            channels.append(channel)
            self.rig.lost |= {rigs.IN_BETWEENS} if len(shapes) > 1 else set()
        mount = Mount(
            self.joint(model),
            self._from_pivot(model) @ offset,
            points if skin or morphs else None,
            skin,
            morphs,
        )
        self.channels[mount] = channels
        return mount

    def _clip(self, stack: Record) -> dict[Joint | Mount, Track]:
        layers = [curves for each in self.linked(stack, "AnimationLayer") if (curves := self._curves(each))]
        if len(layers) > 1:
            self.rig.lost.add("all but the first layer of its animations")
        curves, stated = layers[0] if layers else {}, own_properties(stack)
        start, stop = (stated.get(key, [0])[0] / _SECOND for key in ("LocalStart", "LocalStop"))
        span = (
            (start, stop)
            if start < stop
            else span_of(each for own in curves.values() for each in own.values())
        )

        def times_of(targets: list[Record]) -> np.ndarray:
            return sample_times((each.keys for target in targets for each in curves[target].values()), span)

        tracks: dict[Joint | Mount, Track] = {}
        for model in self.objects.all("Model"):
            movers = [model, self.parents[model]] if self.undoes_scale(model) else [model]
            if movers := [each for each in movers if each in curves]:
                times = times_of(movers)
                moved = {each: self._moved(each, curves[each], times) for each in movers}
                tracks[self.joint(model)] = Track(times - span[0], self._matrix(model, moved))
        for mount, channels in self.channels.items():
            if movers := [each for each in channels if each in curves]:
                times = times_of(movers)
                weights = [
                    curves[each][_WEIGHT, 0].at(times) / 100 if each in curves else 0 * times + morph.weight
                    for each, morph in zip(channels, mount.morphs, strict=True)
                ]
                tracks[mount] = Track(times - span[0], np.column_stack(weights))
        return tracks

    def _moved(self, model: Record, curves: Curves, times: np.ndarray) -> Properties:
        values = self.properties(model)
        moved = {key: np.full((len(times), 3), values.get(key, key == _MOVES[2]), float) for key in _MOVES}
        for (key, axis), curve in curves.items():
            moved[key][:, axis] = curve.at(times)
        return moved

    def _curves(self, layer: Record) -> dict[Record, Curves]:
        found: dict[Record, Curves] = defaultdict(dict)
        for node in self.linked(layer, "AnimationCurveNode"):
            target, key = self.driven.get(node, (node, ""))
            given = {slot: each.opened() for each, slot in self.links.get(node, [])}
            curves = {slot: curve for slot, each in given.items() if (curve := _curve(each))}
            if target.name == "Model" and key in _MOVES:
                for axis, slot in enumerate(_AXES):
                    if curve := curves.get(slot) or _constant(node, slot):
                        found[target][key, axis] = curve
            elif target.name == "Deformer" and key == _WEIGHT and curves:
                found[target][key, 0] = next(iter(curves.values()))
            elif any(np.ptp(each.values) for each in curves.values()) and not self._mirrors_a_channel(target):
                self.rig.lost.add(rigs.OTHER_CHANNELS)
        return dict(found)

    def _mirrors_a_channel(self, target: Record) -> bool:
        """Exporters repeat a blend shape's curve on its geometry."""
        return target.name == "Geometry" and any(self.blend_shapes(target))


def _constant(node: Record, slot: str) -> Curve | None:
    """An axis without a curve may still have a value of its own in a take."""
    stated = own_properties(node.opened()).get(slot)
    return Curve(np.zeros(1), np.zeros(1), np.array(stated[:1], float)) if stated else None


def _curve(record: Record) -> Curve | None:
    """Runs of keys share their flags, and four numbers: two slopes, then their weights as 16 bits each."""
    times, flags = record["KeyTime"].array() / _SECOND, record["KeyAttrFlags"].array(np.int64)
    if not len(values := record["KeyValueFloat"].array()):
        return None
    if len(values) < 2 or not (flags & (_HOLDS | _IS_CUBIC)).any():
        return Curve(times, times, values)
    runs = np.repeat(np.arange(len(flags)), record["KeyAttrRefCount"].array(np.int64))[: len(times) - 1]
    stored = record["KeyAttrDataFloat"]
    if stored["a"].values:  # a text file has each one's bits, as a whole number
        numbers = stored.array(np.int64).astype(np.int32).view(np.float32)
    else:
        numbers = stored.array(np.float32)
    flags, numbers = flags[runs], numbers.reshape(-1, 4)[runs]
    weights = np.where(flags[:, None] & _HAS_WEIGHTS, numbers.view(np.uint16)[:, 4:6] / 9999, 1 / 3)
    reach = weights * [1, -1] * np.diff(times)[:, None]
    ends = np.stack([np.column_stack([each[:-1], each[1:]]) for each in (times, values)], axis=2)
    handles = ends + np.stack([reach, reach * numbers[:, :2]], axis=2)
    handles[flags & _IS_CUBIC == 0] = np.nan
    return Curve.of(times, values, flags & _HOLDS > 0, handles)


def _has_keys(record: Record) -> bool:
    return record["KeyCount"].value(0) > 1 or any(map(_has_keys, record.all("Channel")))
