"""The nodes, skins, morph targets and animations of an FBX, DAE or USD source, as glTF has them."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.transform import Rotation

from plotllm.files.export.gltf_writer import Writer
from plotllm.files.export.hierarchy import Hierarchy, Holder, likeness
from plotllm.files.export.portions import Arrays, Primitive
from plotllm.files.formats.gltf_data import Json
from plotllm.files.formats.posing import transform
from plotllm.files.formats.rigs import Joint, Mount, Rig, Skin, Track
from plotllm.files.pieces import Piece, RigFile
from plotllm.files.source import legible

_IDENTITY = np.eye(4)
_STILL = {"translation": [0, 0, 0], "rotation": [0, 0, 0, 1], "scale": [1, 1, 1]}
_POINT = "point"  # an attribute for a while, which keeps vertices with other weights apart
_ROUNDING = 1e-7
SHEARED, VISIBLY_SHEARED = 1e-4, 1e-2  # the cosine between two axes


_rigs: WeakKeyDictionary[RigFile, Rig] = WeakKeyDictionary()


def rig_of(file: RigFile) -> Rig:
    if file not in _rigs:
        _rigs[file] = import_module(f"plotllm.files.formats.{file.reader}").read_rig(file.content)
    return _rigs[file]


class _Placed(NamedTuple):
    """glTF forbids shear, so a sheared joint is a node that stretches, and within it one that turns."""

    outer: int
    inner: int
    turn: np.ndarray  # the inner one's matrix


class Rigged(Hierarchy):
    def __init__(self, pieces: Sequence[Piece], writer: Writer, rig: Rig) -> None:
        super().__init__(pieces, writer)
        self.rig, self.lost = rig, set(rig.lost)
        self.placed: dict[Joint, _Placed] = {}
        self.weights: dict[Mount, Arrays] = {}  # of each point
        self.skin_numbers: dict[Hashable, int] = {}
        for joint, pose in zip(rig.joints, _poses([each.matrix for each in rig.joints]), strict=True):
            parent = self.placed[joint.parent].inner if joint.parent else None
            self.placed[joint] = self._place(joint.name, *pose, parent)
        numbers: dict[Mount, list[int]] = {}
        for number, piece in enumerate(pieces):
            numbers.setdefault(self._mount(piece), []).append(number)
        self.hosts: dict[Mount, int] = {}
        self.tenants = Counter(mount.joint for mount in numbers)
        self.holders = [self._holder(mount, own) for mount, own in numbers.items()]
        self.animations = [self._clip(name, tracks) for name, tracks in rig.clips]
        self._join_roots()

    def primitive(self, piece: Piece, holder: Holder) -> Primitive:
        mount, whole, seat = self._mount(piece), Primitive.of(piece, placed=False), piece.seat
        arrays, faces = dict(whole.arrays), whole.faces
        if mount.points is not None and seat is not None and seat.points is not None:
            arrays |= {"POSITION": mount.points[seat.points], _POINT: seat.points[:, None]}
            arrays |= {} if seat.normals is None else {"NORMAL": seat.normals}
        if mount.normals is not None and faces is not None:
            arrays = {name: values[faces.ravel()] for name, values in arrays.items()}
            arrays["NORMAL"], faces = mount.normals, np.arange(faces.size).reshape(-1, 3)
        whole = Primitive(arrays, faces).merged()
        if _POINT not in arrays:
            return whole
        points = whole.arrays.pop(_POINT)[:, 0]
        whole.arrays.update({name: values[points] for name, values in self.weights.get(mount, {}).items()})
        return replace(whole, targets=[{"POSITION": each.offsets[points]} for each in mount.morphs])

    def _mount(self, piece: Piece) -> Mount:
        assert piece.seat is not None
        return self.rig.mounts[piece.seat.mount]

    def _place(self, name: str, steps: Json, turn: np.ndarray, parent: int | None) -> _Placed:
        outer = self.add(({"name": legible(name)} if name else {}) | steps, parent)
        return _Placed(outer, outer if turn is _IDENTITY else self.add(_poses([turn])[0][0], outer), turn)

    def _holder(self, mount: Mount, pieces: list[int]) -> Holder:
        host = self.placed[mount.joint].inner
        # Morph weights are animated node by node, so a mesh that has them shares its node with no other.
        is_crowded = mount.morphs and self.tenants[mount.joint] > 1
        if is_crowded or not np.array_equal(mount.offset, _IDENTITY):
            host = self._place("", *_poses([mount.offset])[0], host).inner
        self.hosts[mount] = host
        key = likeness([self.pieces[each] for each in pieces]) if mount.points is None else mount
        holder = Holder(host, key, pieces=pieces)
        if mount.morphs:
            holder.mesh = {
                "weights": [float(each.weight) for each in mount.morphs],
                "extras": {"targetNames": [legible(each.name) for each in mount.morphs]},
            }
        if mount.skin is not None and (mount.skin.influences[2] > 0).any():
            holder.node = {"skin": self._new_skin(mount, mount.skin, host)}
        return holder

    def _new_skin(self, mount: Mount, skin: Skin, host: int) -> int:
        assert mount.points is not None
        point, joint, weight = (each[skin.influences[2] > 0] for each in skin.influences)
        joints, binds = [self.placed[each].inner for each in skin.joints], skin.binds
        loose = np.setdiff1d(np.arange(len(mount.points)), point)
        if len(loose):  # these follow the mesh's own node
            point, joint = np.append(point, loose), np.append(joint, np.full(len(loose), len(joints)))
            weight = np.append(weight, np.ones(len(loose)))
            joints, binds = [*joints, self.add({"name": "unweighted"}, host)], np.vstack([binds, [_IDENTITY]])
        self.weights[mount] = _heaviest_first(csr_array((weight, (point, joint))))
        binds = np.array(binds, np.float32)
        binds[:, 3] = 0, 0, 0, 1
        if (key := (*joints, binds.tobytes())) not in self.skin_numbers:
            self.skin_numbers[key] = len(self.skins)
            distinct = [self.add({}, each) if each in joints[:at] else each for at, each in enumerate(joints)]
            self.skins.append(
                {"joints": distinct, "inverseBindMatrices": binds.swapaxes(1, 2).reshape(-1, 16)}
            )
        return self.skin_numbers[key]

    def _join_roots(self) -> None:
        """The joints of a skin must have an ancestor in common."""
        roots = list(range(len(self.nodes)))
        for number, node in enumerate(self.nodes):
            for child in node.get("children", []):
                roots[child] = roots[number]
        if any(len({roots[each] for each in skin["joints"]}) > 1 for skin in self.skins):
            self.add({"name": "scene", "children": self.scenes[0]["nodes"]}, None)
            self.scenes[0]["nodes"] = [self.nodes[-1]["children"].pop()]

    def _clip(self, name: str, tracks: dict[Joint | Mount, Track]) -> Json:
        channels, samplers = list[Json](), list[Json]()
        for moved, track in tracks.items():
            times, rows = np.unique(track.times.astype(np.float32), return_index=True)
            if isinstance(moved, Joint):
                node, matrices = self.placed[moved].outer, track.values[rows] @ self.placed[moved].turn.T
                steps = _steps(matrices)
                # Not every player takes the short way between two quaternions by itself.
                turns = steps["rotation"]
                turns[1:] *= np.cumprod(np.where((turns[1:] * turns[:-1]).sum(axis=1) < 0, -1, 1))[:, None]
                if _shears(matrices).max() > VISIBLY_SHEARED:
                    self.lost.add("the shear in its animations")
            elif moved in self.hosts:
                node, steps = self.hosts[moved], {"weights": track.values[rows]}
            else:
                continue
            for path, values in steps.items():
                is_still = np.abs(values - values[0]).max() <= _ROUNDING * np.abs(values).max()
                kept = slice(None, None, max(len(times) - 1, 1) if is_still else 1)
                channels.append({"sampler": len(samplers), "target": {"node": node, "path": path}})
                output = values[kept].ravel() if path == "weights" else values[kept]
                samplers.append({"input": times[kept], "output": output})
        return {"name": legible(name), "channels": channels, "samplers": samplers}


def _axes(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit columns (T, 3, 3) of some matrices, and their lengths (T, 3)."""
    lengths = np.sqrt(np.square(matrices[:, :3, :3]).sum(axis=1))
    return matrices[:, :3, :3] / np.where(lengths > 0, lengths, 1)[:, None], lengths


def _shears(matrices: np.ndarray) -> np.ndarray:
    axes = _axes(matrices)[0]
    return np.abs((axes * axes[:, :, [1, 2, 0]]).sum(axis=1)).max(axis=1)


def _poses(given: Sequence[np.ndarray]) -> list[tuple[Json, np.ndarray]]:
    """Return what a node says to have each matrix, and the turn within it that is left of a shear."""
    matrices, turns = np.array(given), [_IDENTITY] * len(given)
    for at in np.flatnonzero(_shears(matrices) > SHEARED).tolist():
        axes = np.linalg.svd(matrices[at, :3, :3])[2]
        turns[at] = transform(rotation=axes * np.linalg.det(axes))
        matrices[at] = matrices[at] @ turns[at].T
    nodes: list[Json] = [{} for _ in given]
    for key, values in _steps(matrices).items():
        for at in np.flatnonzero(np.abs(values - _STILL[key]).max(axis=1) > 1e-12).tolist():
            nodes[at][key] = values[at].tolist()
    return list(zip(nodes, turns, strict=True))


def _steps(matrices: np.ndarray) -> Arrays:
    """Return the translations, rotations and scales that come nearest to matrices (T, 4, 4)."""
    axes, scales = _axes(matrices)
    if (is_odd := np.abs(np.abs(np.linalg.det(axes)) - 1) > _ROUNDING).any():  # flattened, or sheared
        left, _, right = np.linalg.svd(axes[is_odd] + _ROUNDING * np.eye(3))
        axes[is_odd] = left @ right
    sides = np.sign(np.linalg.det(axes))[:, None]
    axes[:, :, 0] *= sides
    scales[:, :1] *= sides
    return {
        "translation": matrices[:, :3, 3],
        "rotation": Rotation.from_matrix(axes).as_quat(canonical=True),
        "scale": scales,
    }


def _heaviest_first(shares: csr_array) -> Arrays:
    """Return each point's joints and weights in sets of four. Many engines read only the first set."""
    counts = np.diff(shares.indptr)
    points = np.repeat(np.arange(len(counts)), counts)
    order, places = (
        np.lexsort([-shares.data, points]),
        (points, np.arange(len(points)) - shares.indptr[points]),
    )
    size = len(counts), -(-counts.max() // 4) * 4
    joints, weights = np.zeros(size, np.uint16), np.zeros(size, np.float32)
    joints[places], weights[places] = shares.indices[order], (shares.data / shares.sum(axis=1)[points])[order]
    return {
        f"{kind}_{start // 4}": values[:, start : start + 4]
        for start in range(0, size[1], 4)
        for kind, values in (("JOINTS", joints), ("WEIGHTS", weights))
    }
