"""Parts as nodes of a GLB. Each of the source's nodes hands its mesh to children named for their parts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.cutting import Cut
from plotllm.files.export.gltf_writer import Writer
from plotllm.files.export.hierarchy import Built, Grouped, Hierarchy, Holder, box_of, placing
from plotllm.files.export.kept import Kept
from plotllm.files.export.portions import Portion, Primitive, portions
from plotllm.files.formats.gltf import MARK, MARK_VERSION
from plotllm.files.formats.gltf_data import Json
from plotllm.files.formats.posing import transform
from plotllm.files.pieces import Piece
from plotllm.files.reading import explained

FAR = 16  # times its size from the origin: a mesh is then stored about its centre, as vertices are float32


def write_glb(
    path: Path, cut: Cut, names: Sequence[str], *, rest: bool, cap: bool, turn: np.ndarray | None
) -> set[str]:
    """`names` has each part's and lastly the rest's. Return what the source had and the file has not."""
    export = _Export(cut, names, rest)
    held: dict[Holder, dict[int, list[Portion]]] = defaultdict(lambda: defaultdict(list))
    for piece, shares in enumerate(portions(cut, rest, cap)):
        for part, portion in shares.items():
            for holder, some in export.hierarchy.held(piece, portion):
                held[holder][part].append(some)
    for holder in export.hierarchy.holders:
        if rest and holder.unseen:
            held[holder].setdefault(len(names) - 1, [])
        export.fill(holder, dict(sorted(held[holder].items())))
    export.write(path, turn)
    return export.hierarchy.lost


def _hierarchy(pieces: Sequence[Piece], writer: Writer, is_whole: bool) -> Hierarchy:
    origins, seat, lost = [piece.origin for piece in pieces if piece.origin], pieces[0].seat, set[str]()
    if len(set(origins)) == len(pieces):
        return Kept(pieces, writer, origins[0].file, is_whole)
    if seat is not None:
        from plotllm.files.export.rigged import Rigged, rig_of  # others should not wait for scipy

        try:
            with np.errstate(all="ignore"), explained("they are damaged"):
                return Rigged(pieces, writer, rig_of(seat.file))
        except ShapeError as error:
            lost.add(f"any skins, morph targets and animations: {error}")
    elif origins and origins[0].file.tree.keys() & {"skins", "animations"}:
        lost.add("its skins and animations, as glTF forbids its nodes with two parents")
    elif any(piece.bones for piece in pieces):
        lost.add("the skins of its meshes")
    hierarchy = (Grouped if all(piece.transform is None for piece in pieces) else Built)(pieces, writer)
    hierarchy.lost |= lost
    return hierarchy


class _Export:
    def __init__(self, cut: Cut, names: Sequence[str], rest: bool) -> None:
        self.names, self.rest, self.pieces, self.writer = names, rest, cut.shape.pieces, Writer()
        self.hierarchy = _hierarchy(self.pieces, self.writer, rest)
        self.meshes: dict[Hashable, tuple[int, np.ndarray]] = {}  # each one's number and pivot
        self.filled: dict[int | None, list[int]] = defaultdict(list)

    def fill(self, holder: Holder, by_part: Mapping[int, list[Portion]]) -> None:
        """Add a node for each part that has some of this mesh."""
        rows, wholes = sum(len(self.pieces[each]) for each in holder.pieces), dict[Piece, Primitive]()
        for part, own in by_part.items():
            name, is_rest = self.names[part], part == len(self.names) - 1
            is_whole = holder.box is None and sum(len(each.rows) for each in own) == rows
            key = holder.key, is_rest and bool(holder.unseen or not is_whole), *map(_fingerprint, own)
            if key not in self.meshes:
                pieces = [self.pieces[each] for each in holder.pieces] or [each.piece for each in own]
                wholes |= {
                    each: self.hierarchy.primitive(each, holder) for each in pieces if each not in wholes
                }
                if not (found := self._mesh(holder, wholes, own, name, is_rest, is_whole)):
                    continue
                self.meshes[key] = found
            mesh, pivot = self.meshes[key]
            if (entry := self.writer.lists["meshes"][mesh])["name"] != name:  # instances in several parts
                entry["name"] = holder.mesh.get("name", "instance")
            mark = {"version": MARK_VERSION} | ({} if is_rest else {"part": part, "name": name})
            moved = transform(pivot) if holder.matrix is None else holder.matrix @ transform(pivot)
            self._add(
                holder, {"name": name, "mesh": mesh, **holder.node, **placing(moved)}, mark, len(by_part) == 1
            )

    def _add(self, holder: Holder, node: Json, mark: Json, is_alone: bool) -> None:
        """A node that has the part's name already, or none, needs no child to say it."""
        nodes, number = self.hierarchy.nodes, holder.parent
        is_plain = is_alone and not node.keys() & {"translation", "matrix"}
        host = None if number is None else nodes[number]
        is_free = (
            host
            and not host.get("children")
            and "mesh" not in host
            and isinstance(host.get("extras", {}), dict)
        )
        if (
            number is not None
            and host
            and is_plain
            and is_free
            and host.get("name", node["name"]) == node["name"]
        ):
            host |= node | {"extras": host.get("extras", {}) | {MARK: mark}}
        else:
            number = self.hierarchy.add(node | {"extras": {MARK: mark}}, holder.parent)
        self.filled[holder.parent].append(number)

    def _mesh(
        self,
        holder: Holder,
        wholes: Mapping[Piece, Primitive],
        own: list[Portion],
        name: str,
        is_rest: bool,
        is_whole: bool,
    ) -> tuple[int, np.ndarray] | None:
        primitives = [
            each for portion in own for each in wholes[portion.piece].share(portion, holder.is_placed)
        ]
        primitives += self.hierarchy.unseen(holder) if is_rest else []
        if not primitives:
            return None
        box = _box(wholes.values() or primitives) if holder.box is None else holder.box
        size, reach = np.ptp(box, axis=0).max(), np.abs(box).max()
        is_far = reach > FAR * size and primitives[0].arrays["POSITION"].dtype != np.float32
        # A skin ignores its node's transform, and so can have no pivot.
        is_centred = "skin" not in holder.node and (is_far or not (is_whole or is_rest))
        pivot = _box(primitives).mean(axis=0) if is_centred else np.zeros(3)
        # On this grid float32 is exact with any pivot, so that the parts still meet.
        step = 2.0 ** (np.frexp(size if is_far and is_centred else max(size, reach))[1] - 24)
        pivot = np.round(pivot / step) * step
        entries = []
        for each in primitives:
            xyz = each.arrays["POSITION"]
            if is_centred or not is_whole:
                xyz = np.round(xyz / step) * step - pivot
            entries.append(self.writer.primitive(replace(each, arrays=each.arrays | {"POSITION": xyz})))
        return self.writer.add("meshes", holder.mesh | {"name": name, "primitives": entries}), pivot

    def write(self, path: Path, turn: np.ndarray | None) -> None:
        nodes, scenes = self.hierarchy.nodes, self.hierarchy.scenes
        numbers = {old: new for new, old in enumerate(range(len(nodes)) if self.rest else self._needed())}
        tree = self.hierarchy.tree(self.filled, numbers)
        kept = [_renumbered(nodes[old], "children", numbers) for old in numbers]
        scenes = [_renumbered(scene, "nodes", numbers) for scene in scenes]
        if turn is not None and (roots := scenes[tree["scene"]].get("nodes")):
            kept.append({"name": "upright", "children": roots, **placing(transform(rotation=turn))})
            scenes, tree["scene"] = [scenes[tree["scene"]] | {"nodes": [len(kept) - 1]}], 0
        asset = tree.get("asset", {}) | {"version": "2.0", "generator": "plotllm"}
        self.writer.write(path, tree | {"asset": asset, "scenes": scenes, "nodes": kept})

    def _needed(self) -> list[int]:
        """Return the nodes with meshes, their joints, and the ancestors of both."""
        nodes = self.hierarchy.nodes
        parents = {child: number for number, node in enumerate(nodes) for child in node.get("children", [])}
        needed = found = {
            number for number, node in enumerate(nodes) if "mesh" in node
        } | self.hierarchy.joints()
        while found := {parents[each] for each in found if each in parents} - needed:
            needed = needed | found
        return sorted(needed)


def _fingerprint(portion: Portion) -> Hashable:
    """Instances that are divided alike go on sharing a mesh."""
    origin = portion.piece.origin
    which = id(portion.piece.faces), id(portion.piece.vertices), origin and origin.primitive
    rows = (
        ()
        if len(portion.rows) == len(portion.piece)
        else (portion.rows, portion.shard_faces, portion.shard_weights)
    )
    arrays = *rows, *(portion.caps or ())
    return which, *(hash(each.tobytes()) for each in arrays)


def _box(primitives: Iterable[Primitive]) -> np.ndarray:
    return box_of([each.arrays["POSITION"] for each in primitives])


def _renumbered(entry: Json, key: str, numbers: Mapping[int, int]) -> Json:
    listed = {key: [numbers[each] for each in entry.get(key, []) if each in numbers]}
    return {name: value for name, value in (entry | listed).items() if value not in ([], {})}
