"""The rig of a COLLADA file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from xml.etree.ElementTree import Element

import numpy as np

from plotllm.files.formats import rigs
from plotllm.files.formats.dae import NOTHING, STEPS, Document, bind_shape, child_of, local, name_of
from plotllm.files.formats.plain_text import numbers, xml_tree
from plotllm.files.formats.rigs import Curve, Joint, Morph, Mount, Rig, Skin, Span, Track

_TARGET = re.compile(r"(?P<path>.*?)(?:\.(?P<member>[XYZ]|ANGLE)|\((?P<column>\d+)\)(?:\((?P<row>\d+)\))?)?")
_MEMBERS = ("X", "Y", "Z", "ANGLE")
_SAMPLED = ("INPUT", "OUTPUT", "INTERPOLATION", "IN_TANGENT", "OUT_TANGENT")

Curves = dict[Element, dict[int, Curve]]  # by the element that holds some numbers, and the place among them


def read_rig(data: bytes) -> Rig:
    return _Rigging(xml_tree(data)).read()


class _Rigging(Document):
    def __init__(self, root: Element) -> None:
        super().__init__(root)
        self.rig, self.joint = Rig(), cache(self._joint)
        self.copies: dict[Element, list[Joint]] = defaultdict(list)  # a node may have several instances
        self.weights: dict[Mount, Element] = {}

    def read(self) -> Rig:
        self._walk(self.scene(), None, is_instance=False)
        for name, channels, span in self._clips():
            with self.rig.tolerating_damage():
                self.rig.clips.append((name, self._clip(channels, span)))
        inputs = [
            [each.get("semantic") for each in faces.iterfind("input")]
            for faces in self.root.iterfind(".//mesh/*")
        ]
        losses = {
            rigs.CAMERAS: any(
                each.tag in ("instance_camera", "instance_light") for each in self.scene().iter()
            ),
            rigs.MAPS: any(self.root.findall(f".//{key}/texture") for key in ("bump", "specular")),
            rigs.LAYERS: any(each.count("TEXCOORD") > 1 or "TEXTANGENT" in each for each in inputs),
        }
        self.rig.lost |= {what for what, is_lost in losses.items() if is_lost}
        return self.rig

    def _walk(self, node: Element, joint: Joint | None, is_instance: bool) -> None:
        for child, used in self.members(node):
            if used.tag != "node":
                self.rig.mounts[len(self.rig.mounts)] = self._mount(
                    child, used, joint or self._new(node, None)
                )
            elif is_instance or child is not used:
                self._walk(used, self._new(used, joint), is_instance=True)
            else:
                self._walk(used, self.joint(used), is_instance=False)

    def _new(self, node: Element, parent: Joint | None) -> Joint:
        self.copies[node].append(self.rig.joint(name_of(node), parent, local(node)))
        return self.copies[node][-1]

    def _joint(self, node: Element) -> Joint:
        return self._new(node, self.joint(self.parents[node]) if node in self.parents else None)

    def _mount(self, instance: Element, used: Element, joint: Joint) -> Mount:
        geometry, skin, morph = self.layers(used)
        morphs = [Morph(*each) for each in self.morphs(geometry, morph, unused=True)]
        binding = self.binding(skin, instance)
        held = binding and Skin([self.joint(each) for each in binding[0]], *binding[1:])
        mount = Mount(
            joint, bind_shape(skin), self.positions(geometry) if held or morphs else None, held, morphs
        )
        if morphs:
            self.weights[mount] = self.target(
                self.inputs(child_of(morph, "targets"))["MORPH_WEIGHT"][0], "source"
            )
        return mount

    def _clips(self) -> Iterator[tuple[str, Iterable[Element], Span]]:
        for clip in (clips := list(self.root.iter("animation_clip"))):
            used = (self.target(each.get("url"), "animation") for each in clip.iterfind("instance_animation"))
            start, end = (numbers(clip.get(key, "0"))[0] for key in ("start", "end"))
            yield name_of(clip), [channel for each in used for channel in each.iter("channel")], (start, end)
        if clips:
            return
        # Animations play together, unless they move the same thing: then they are alternatives.
        animations, channels = (
            self.root.findall("library_animations/animation"),
            list(self.root.iter("channel")),
        )
        if len({each.get("target") for each in channels}) == len(channels):
            yield name_of(animations[0]) if len(animations) == 1 else "animation", channels, (0, 0)
        else:
            yield from ((name_of(each), each.iter("channel"), (0, 0)) for each in animations)

    def _clip(self, channels: Iterable[Element], span: Span) -> dict[Joint | Mount, Track]:
        curves: Curves = defaultdict(dict)
        for channel in channels:
            with self.rig.tolerating_damage():
                element, first = self._aimed_at(channel.get("target", ""))
                found = self._curves(self.target(channel.get("source"), "sampler"))
                if element.tag in STEPS or element in self.weights.values():
                    curves[element] |= dict(enumerate(found, first))
                elif any(np.ptp(each.values) for each in found):
                    self.rig.lost.add(rigs.OTHER_CHANNELS)
        if span[0] >= span[1]:
            span = rigs.span_of(each for own in curves.values() for each in own.values())

        def sampled(still: dict[Element, np.ndarray]) -> tuple[np.ndarray, dict[Element, np.ndarray]]:
            keys = [curve.keys for each in still for curve in curves[each].values()]
            # A blend of matrices would shrink what they turn.
            times = rigs.sample_times(keys, span, fill=all(each.tag != "matrix" for each in still))
            moved = {each: np.tile(values, (len(times), 1)) for each, values in still.items()}
            for each, values in moved.items():
                for place, curve in curves[each].items():
                    values[:, place] = curve.at(times)
            return times - span[0], moved

        tracks: dict[Joint | Mount, Track] = {}
        for node, joints in self.copies.items():
            if steps := {each: numbers(each.text) for each in node if curves.get(each)}:
                times, moved = sampled(steps)
                tracks |= dict.fromkeys(joints, Track(times, local(node, moved)))
        for mount, source in self.weights.items():
            if curves.get(source):
                times, moved = sampled({source: np.array([each.weight for each in mount.morphs], float)})
                tracks[mount] = Track(times, moved[source])
        return tracks

    def _aimed_at(self, target: str) -> tuple[Element, int]:
        """Follow "arm/turn.ANGLE" or "weights(2)" to an element, and a place among its numbers."""
        found = _TARGET.fullmatch(target.strip())
        assert found is not None
        first, *steps = found["path"].split("/")
        element = self.target(first, "node", "source", "controller")
        for step in steps:  # the node's own children come before those of the nodes within it
            element = next((each for each in (*element, *element.iter()) if each.get("sid") == step), NOTHING)
        if found["member"]:
            return element, _MEMBERS.index(found["member"])
        return element, int(found["column"] or 0) + 4 * int(found["row"] or 0)

    def _curves(self, sampler: Element) -> list[Curve]:
        tables = {key: self.table(url) for key, (url, _) in self.inputs(sampler).items() if key in _SAMPLED}
        if not len(times := tables.get("INPUT", np.zeros(0)).ravel()):
            return []
        values = tables["OUTPUT"].reshape(len(times), -1)
        kinds = np.resize(tables.get("INTERPOLATION", ["LINEAR"]), len(times))[:-1]
        if "BEZIER" not in kinds or not {"IN_TANGENT", "OUT_TANGENT"} <= tables.keys():
            return [Curve.of(times, each, kinds == "STEP") for each in values.T]
        leaving, arriving = (tables[key].reshape(*values.shape, -1) for key in ("OUT_TANGENT", "IN_TANGENT"))
        handles = np.stack([leaving[:-1], arriving[1:]], axis=2)
        if handles.shape[-1] == 1:  # older files give values alone, which lie at the thirds
            thirds = times[:-1, None] + np.diff(times)[:, None] * [1 / 3, 2 / 3]
            handles = np.stack(np.broadcast_arrays(thirds[:, None], handles[..., 0]), axis=-1)
        handles[kinds != "BEZIER"] = np.nan
        return [Curve.of(times, each, kinds == "STEP", handles[:, at]) for at, each in enumerate(values.T)]
