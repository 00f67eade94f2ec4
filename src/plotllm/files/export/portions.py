"""What each part has of each mesh, with every vertex attribute carried to the cuts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from plotllm.files.colour import to_linear
from plotllm.files.cutting import Cut
from plotllm.files.export.caps import Caps, caps_of
from plotllm.files.materials import Material
from plotllm.files.pieces import Node, Piece, finite_rows, spans
from plotllm.geometry.shards import blend, pair_names
from plotllm.geometry.welding import distinct, row_hashes

Arrays = dict[str, np.ndarray]

CAP = Material.plain("cap", (0.75, 0.75, 0.75))


class Portion(NamedTuple):
    """Some of one piece. Faces are numbered within the piece."""

    piece: Piece
    rows: np.ndarray  # whole faces, or points
    shard_faces: np.ndarray
    shard_weights: np.ndarray
    caps: Caps | None = None

    def by_node(self) -> Iterator[tuple[Node, "Portion"]]:
        """Yield what each of the piece's nodes has of it. A cap goes with one corner of its rim."""
        piece, caps = self.piece, self.caps
        if piece.face_node is None:
            yield piece.nodes[0], self
            return
        faces = self.rows, self.shard_faces, self.rows[:0] if caps is None else caps.faces[:, 0]
        places = [_places(piece.face_node[each]) for each in faces]
        for node in sorted(set[int]().union(*places)):
            whole, cut, lids = (each.get(node, self.rows[:0]) for each in places)
            own = Caps(*(each[lids] for each in caps)) if caps and len(lids) else None
            yield (
                piece.nodes[node],
                Portion(piece, self.rows[whole], self.shard_faces[cut], self.shard_weights[cut], own),
            )


def _places(numbers: np.ndarray) -> dict[int, np.ndarray]:
    """Return where each number is."""
    order = np.argsort(numbers, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    return {int(numbers[each[0]]): each for each in runs if len(each)}


def portions(cut: Cut, rest: bool, cap: bool) -> Iterator[dict[int, Portion]]:
    """Yield, for each piece in turn, what each part has of it. The rest is numbered after the parts."""
    shape, shards, saved = cut.shape, cut.shards, cut.saved[:, : None if rest else -1]
    caps = [caps_of(cut, chosen) for chosen in saved.T] if cap and shape.kind == "mesh" else None
    is_finite = np.isfinite(shape.anchors).all()
    for piece, span in spans(shape.pieces):
        own = slice(*np.searchsorted(shards.faces, [span.start, span.stop]))
        labels, shard_labels = cut.labels[span], cut.labels[len(cut.given) :][own]
        present = np.bincount(np.append(labels, shard_labels), minlength=len(saved)) > 0
        finite, found = is_finite or finite_rows(shape.anchors[span]), {}
        for part in np.flatnonzero(saved[present].any(axis=0)).tolist():
            rows, inside = np.flatnonzero(saved[:, part][labels] & finite), saved[shard_labels, part]
            faces, weights = shards.faces[own][inside] - span.start, shards.weights[own][inside]
            if len(rows) or len(faces):
                found[part] = Portion(piece, rows, faces, weights, caps[part].within(span) if caps else None)
        yield found


@dataclass(frozen=True, eq=False)
class Primitive:
    """Vertex attributes under glTF's names, and the triangles that use them."""

    arrays: Arrays
    faces: np.ndarray | None  # None for points
    material: Material | None = None
    targets: Sequence[Arrays] = ()  # morph targets
    entry: Mapping[str, Any] = field(default_factory=dict)  # what else a glTF source says of it

    @classmethod
    def of(cls, piece: Piece, placed: bool) -> "Primitive":
        """Return a whole piece: in the file's coordinates if `placed`, or else in its own."""
        arrays = piece.attributes | {"POSITION": piece.positions() if placed else piece.vertices}
        if placed and piece.transform is not None and "NORMAL" in arrays:
            arrays["NORMAL"] = arrays["NORMAL"] @ np.linalg.pinv(piece.transform[:3, :3])
        if piece.face_rgb is not None and piece.faces is not None:  # each face needs vertices of its own
            arrays = {name: values[piece.faces.ravel()] for name, values in arrays.items()}
            arrays["COLOR_0"] = to_linear(piece.face_rgb).repeat(3, axis=0)
            return cls(arrays, np.arange(piece.faces.size).reshape(-1, 3))
        if piece.vertex_rgb is not None:
            arrays["COLOR_0"] = to_linear(piece.vertex_rgb)
        return cls(arrays, piece.faces)

    def merged(self) -> "Primitive":
        """Where each corner has its own vertex, join those that are alike, so that faces hang together."""
        if self.faces is None or self.faces.size != len(self.arrays["POSITION"]):
            return self
        first, places = distinct(row_hashes(*self.arrays.values()))
        arrays = {name: values.take(first, axis=0) for name, values in self.arrays.items()}
        return replace(self, arrays=arrays, faces=places[self.faces])

    def share(self, portion: Portion, placed: bool) -> Iterator["Primitive"]:
        """Yield a portion of this whole piece, one primitive for each material."""
        piece, rows = portion.piece, portion.rows
        if self.faces is None:
            yield self._mixed(_Mix(rows), None, self.material)
            return
        # Weights follow the corners as the file's coordinates have them, where a mirror reverses them.
        faces = self.faces[:, ::-1] if piece.is_mirrored else self.faces
        step = -1 if piece.is_mirrored and not placed else 1
        for material, chosen in piece.by_material(np.append(rows, portion.shard_faces)):
            whole = cut = chosen
            if not isinstance(chosen, slice):
                whole, cut = chosen[chosen < len(rows)], chosen[chosen >= len(rows)] - len(rows)
            corners, weights = faces[portion.shard_faces[cut]], portion.shard_weights[cut]
            mix, triangles = _indexed(
                faces.take(rows[whole], axis=0), corners, weights, len(self.arrays["POSITION"])
            )
            yield self._mixed(mix, triangles[:, ::step], material)
        if portion.caps is not None:
            yield self._capping(portion.caps, faces, piece, placed, step)

    def _mixed(self, mix: "_Mix", faces: np.ndarray | None, material: Material | None) -> "Primitive":
        targets = [mix.all_of(target) for target in self.targets]
        return Primitive(mix.all_of(self.arrays), faces, material, targets, self.entry)

    def _capping(self, caps: Caps, faces: np.ndarray, piece: Piece, placed: bool, step: int) -> "Primitive":
        """A cap is plain, but is skinned and morphed like its rim."""
        mix = _Mix(np.zeros(0, int), faces[caps.faces.ravel()], caps.weights.reshape(-1, 3))
        moving = ("POSITION", "JOINTS_", "WEIGHTS_")
        arrays = mix.all_of({name: each for name, each in self.arrays.items() if name.startswith(moving)})
        rims = blend(mix.weights[:, None], piece.positions(piece.corners(caps.faces.ravel())))[:, 0]
        offsets = caps.xyz.reshape(-1, 3) - rims
        if piece.bones and not placed:  # a skin has no one transform, so the nearest is fitted
            posed = np.column_stack([piece.positions(piece.corners()[:, 0]), np.ones(len(piece))])
            unposed = self.arrays["POSITION"][faces[:, 0]]
            offsets = offsets @ np.linalg.lstsq(np.nan_to_num(posed), np.nan_to_num(unposed))[0][:3]
        elif piece.transform is not None and not placed:
            offsets = offsets @ np.linalg.pinv(piece.transform[:3, :3]).T
        arrays["POSITION"] = arrays["POSITION"] + offsets
        still = np.zeros(self.arrays["POSITION"].shape, np.float32)
        targets = [mix.all_of({"POSITION": target.get("POSITION", still)}) for target in self.targets]
        return Primitive(arrays, np.arange(len(offsets)).reshape(-1, 3)[:, ::step], CAP, targets)


class _Mix(NamedTuple):
    """Some of a mesh's vertices, and then new ones that each lie between three."""

    used: np.ndarray
    corners: np.ndarray = np.zeros((0, 3), int)
    weights: np.ndarray = np.zeros((0, 3))

    def all_of(self, arrays: Arrays) -> Arrays:
        mixed = {name: values.take(self.used, axis=0) for name, values in arrays.items()}
        if not len(self.corners):
            return mixed
        nearest, added = (
            self.corners[np.arange(len(self.corners)), self.weights.argmax(axis=1)],
            self._skin(arrays),
        )
        for name, values in arrays.items():
            if name not in added and (
                values.dtype.kind != "f" or name.startswith(("_FEATURE_ID", "_BATCHID"))
            ):
                added[name] = values[nearest]  # a number that names something has no average
            elif name not in added:
                added[name] = blend(self.weights[:, None], values[self.corners])[:, 0]
                added[name] = added[name] if name == "POSITION" else added[name].astype(values.dtype)
        return {name: np.vstack([mixed[name], added[name]]) for name in arrays}

    def _skin(self, arrays: Arrays) -> Arrays:
        """Add up each joint's weight over the three corners, and keep the heaviest joints."""
        sets = sorted(name.removeprefix("JOINTS") for name in arrays if name.startswith("JOINTS_"))
        if not sets:
            return {}
        joints, weights = (
            np.concatenate([arrays[kind + each][self.corners] for each in sets], axis=2)
            for kind in ("JOINTS", "WEIGHTS")
        )
        joints, weights = (
            each.reshape(len(joints), -1) for each in (joints, weights * self.weights[:, :, None])
        )
        same = joints[:, :, None] == joints[:, None]
        is_first = same.argmax(axis=2) == np.arange(joints.shape[1])
        weights = ((same * weights[:, None]).sum(axis=2) * is_first).astype(np.float32)
        heaviest = np.lexsort([joints, -weights])
        return {
            kind + each: np.take_along_axis(values, heaviest[:, 4 * number : 4 * number + 4], axis=1)
            for number, each in enumerate(sets)
            for kind, values in (("JOINTS", joints), ("WEIGHTS", weights))
        }


def _indexed(
    whole: np.ndarray, corners: np.ndarray, weights: np.ndarray, count: int
) -> tuple[_Mix, np.ndarray]:
    """Return the vertices that some faces and shards need, each once, and their triangles."""
    corners, weights = corners.repeat(3, axis=0), weights.reshape(-1, 3)
    is_new = weights.max(axis=1) < 1
    old = corners[np.arange(len(corners)), weights.argmax(axis=1)]
    used = np.zeros(count, bool)
    used[whole], used[old[~is_new]] = True, True
    kept, places = np.flatnonzero(used), np.zeros(count, np.int32)
    places[kept] = np.arange(len(kept))
    corners, weights = corners[is_new], weights[is_new]
    names = np.where(weights > 0, pair_names(corners.astype(np.int64), weights.view(np.int64)), 0).sum(axis=1)
    first, numbers = distinct(names)
    cut = places[old]
    cut[is_new] = len(kept) + numbers
    return _Mix(kept, corners[first], weights[first]), np.vstack([places[whole], cut.reshape(-1, 3)])
