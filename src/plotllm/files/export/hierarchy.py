"""The nodes of an exported GLB before any part is added, and how they are made for a file without a rig."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from plotllm.files.export.gltf_writer import Writer
from plotllm.files.export.portions import Portion, Primitive
from plotllm.files.formats.gltf_data import Json
from plotllm.files.pieces import Node, Piece, bounds

_IDENTITY = np.eye(4)


@dataclass(eq=False)
class Holder:
    """A mesh in its place. The nodes of its parts go there."""

    parent: int | None  # a node, or the scene
    key: Hashable  # the same for instances of one mesh
    matrix: np.ndarray | None = None  # within the parent
    is_placed: bool = False  # its vertices are in the file's coordinates
    pieces: list[int] = field(default_factory=list)
    unseen: list[Json] = field(default_factory=list)  # primitives that no piece stands for, such as lines
    node: Json = field(default_factory=dict)  # what each of those nodes must say: its skin and morph weights
    mesh: Json = field(default_factory=dict)  # and each of their meshes
    box: np.ndarray | None = None  # of the whole mesh, where this is one of its groups


class Hierarchy(ABC):
    def __init__(self, pieces: Sequence[Piece], writer: Writer) -> None:
        self.pieces, self.writer = pieces, writer
        self.nodes: list[Json] = []
        self.scenes: list[Json] = [{"nodes": []}]
        self.holders: list[Holder] = []
        self.skins: list[Json] = []  # these two refer to their numbers in whatever way `accessor` takes
        self.animations: list[Json] = []
        self.keeps_pointers = False  # whether nodes and materials have the source's numbers
        self.lost: set[str] = set()  # what the source has and the export cannot

    def add(self, node: Json, parent: int | None) -> int:
        siblings = (
            self.scenes[0]["nodes"] if parent is None else self.nodes[parent].setdefault("children", [])
        )
        siblings.append(len(self.nodes))
        self.nodes.append(node)
        return len(self.nodes) - 1

    @abstractmethod
    def primitive(self, piece: Piece, holder: Holder) -> Primitive: ...

    def unseen(self, holder: Holder) -> list[Primitive]:
        return []

    def held(self, piece: int, portion: Portion) -> Iterator[tuple[Holder, Portion]]:
        """Yield the holders of a portion, each with what it has of that."""
        yield self._holder_of[piece], portion

    @cached_property
    def _holder_of(self) -> dict[int, Holder]:
        return {piece: holder for holder in self.holders for piece in holder.pieces}

    def accessor(self, owner: Json, key: str) -> int:
        """Write the numbers that a skin or a sampler refers to."""
        return self.writer.numbers(owner[key], key)

    def tree(self, filled: dict[int | None, list[int]], numbers: dict[int, int]) -> Json:
        """Return what else the document has, given the nodes that took each one's mesh, and new numbers."""
        skins = {old: new for new, old in enumerate(self._used_skins())}
        for node in self.nodes:
            if "skin" in node:
                node["skin"] = skins[node["skin"]]
        animations = (self._animation(each, filled, numbers) for each in self.animations)
        return {
            "scene": 0,
            "skins": [self._skin(self.skins[number], numbers) for number in skins],
            "animations": [each for each in animations if each["channels"]],
        }

    def joints(self) -> set[int]:
        """Return the nodes that the exported meshes' skins need."""
        skins = (self.skins[number] for number in self._used_skins())
        return {
            joint for skin in skins for joint in (*skin["joints"], skin.get("skeleton", skin["joints"][0]))
        }

    def _used_skins(self) -> list[int]:
        return sorted({node["skin"] for node in self.nodes if "skin" in node})

    def _skin(self, skin: Json, numbers: dict[int, int]) -> Json:
        copy = skin | {"joints": [numbers[joint] for joint in skin["joints"]]}
        if "skeleton" in skin:
            copy["skeleton"] = numbers[skin["skeleton"]]
        if "inverseBindMatrices" in skin:
            copy["inverseBindMatrices"] = self.accessor(skin, "inverseBindMatrices")
        return copy

    def _animation(
        self, animation: Json, filled: dict[int | None, list[int]], numbers: dict[int, int]
    ) -> Json:
        """Morph weights are animated on whichever nodes now have the mesh."""
        channels, samplers = [], dict[int, int]()
        for channel in animation["channels"]:
            target, node = channel["target"], channel["target"].get("node")
            pointer = target.get("extensions", {}).get("KHR_animation_pointer", {}).get("pointer", "")
            if node is not None:
                nodes = filled.get(node, []) if target["path"] == "weights" else [node]
                targets = [target | {"node": numbers[each]} for each in nodes if each in numbers]
            elif self.keeps_pointers and not pointer.startswith("/meshes") and "/weights" not in pointer:
                targets = [target]
            else:
                targets = []
                self.lost.add("some animations by KHR_animation_pointer")
            for each in targets:
                channels.append(
                    {"sampler": samplers.setdefault(channel["sampler"], len(samplers)), "target": each}
                )
        copies = [
            each | {key: self.accessor(each, key) for key in ("input", "output")}
            for each in (animation["samplers"][number] for number in samplers)
        ]
        return animation | {"channels": channels, "samplers": copies}


class Grouped(Hierarchy):
    """For a file without transforms, such as an OBJ. Its groups become nodes, if it has several."""

    def __init__(self, pieces: Sequence[Piece], writer: Writer) -> None:
        super().__init__(pieces, writer)
        used = [
            (at, piece.nodes[at])
            for piece in pieces
            for at in ([0] if piece.face_node is None else np.unique(piece.face_node).tolist())
        ]
        self.number = cache(self._number)
        self.groups = {node: self.number(node) for _, node in sorted(used, key=lambda each: each[0])}
        if len(set(self.groups.values())) == 1:
            self.nodes, self.scenes, self.groups = [], [{"nodes": []}], {}
            self.holders = [Holder(None, None, is_placed=True, pieces=list(range(len(pieces))))]
            return
        box = box_of([piece.vertices for piece in pieces])
        self.by_number = {each: Holder(each, each, is_placed=True, box=box) for each in self.groups.values()}
        self.holders = list(self.by_number.values())
        self.whole = cache(lambda piece: Primitive.of(piece, placed=True).merged())

    def primitive(self, piece: Piece, holder: Holder) -> Primitive:
        return self.whole(piece) if self.groups else Primitive.of(piece, placed=True).merged()

    def held(self, piece: int, portion: Portion) -> Iterator[tuple[Holder, Portion]]:
        if not self.groups:
            yield self.holders[0], portion
            return
        for node, some in portion.by_node():
            yield self.by_number[self.groups[node]], some

    def _number(self, node: Node) -> int | None:
        parent = None if node.parent is None else self.number(node.parent)
        is_repeat = node.parent is None or node.name in ("", node.parent.name)
        return parent if is_repeat else self.add({"name": node.name}, parent)


class Built(Hierarchy):
    """From the places of the pieces and their ancestors."""

    def __init__(self, pieces: Sequence[Piece], writer: Writer) -> None:
        super().__init__(pieces, writer)
        self.poses = {piece.nodes[0]: piece.transform for piece in reversed(pieces)}
        self.placed, holders = cache(self._placed), dict[Hashable, Holder]()
        for number, piece in enumerate(pieces):
            (parent, above), pose = self.placed(piece.nodes[0]), piece.transform
            matrix = _within(above, _IDENTITY if pose is None else pose)
            holder = Holder(None, None, is_placed=True) if matrix is None else Holder(parent, None, matrix)
            place = holder.parent, None if matrix is None else matrix.tobytes()
            holders.setdefault(place, holder).pieces.append(number)
        for holder in holders.values():
            holder.key = None if holder.is_placed else likeness([pieces[each] for each in holder.pieces])
            self.holders.append(holder)

    def primitive(self, piece: Piece, holder: Holder) -> Primitive:
        return Primitive.of(piece, holder.is_placed).merged()

    def _placed(self, node: Node) -> tuple[int | None, np.ndarray]:
        """Add a node below its ancestors. Return its number and its pose in the file's coordinates."""
        parent, above = (None, _IDENTITY) if node.parent is None else self.placed(node.parent)
        pose = self.poses.get(node) if node.pose is None else node.pose
        matrix = None if pose is None else _within(above, pose)
        is_repeat = node.parent is None or node.name in ("", node.parent.name)
        if is_repeat and not placing(matrix):
            return parent, above
        entry = {"name": node.name} if node.name else {}
        return self.add(entry | placing(matrix), parent), above if matrix is None else above @ matrix


def likeness(pieces: Sequence[Piece]) -> Hashable:
    """Return the same for instances of one mesh."""
    arrays = ((each.vertices, each.faces, each.vertex_rgb, each.face_rgb, *each.materials) for each in pieces)
    return tuple(id(array) for each in arrays for array in each)


def box_of(vertices: Sequence[np.ndarray]) -> np.ndarray:
    """Return the lowest and highest corner of those that are finite."""
    corners = [bounds(each) for each in vertices]
    if not np.isfinite(corners).all():
        every = np.vstack(vertices)
        corners = [bounds(every[np.isfinite(every).all(axis=1)])]
    return np.array(bounds(np.reshape(corners, (-1, 3))), np.float64)


def _within(above: np.ndarray, pose: np.ndarray) -> np.ndarray | None:
    """Return a pose relative to its parent's, unless that shears or flattens, which glTF forbids."""
    matrix = np.linalg.solve(above, pose)
    matrix[3], lengths = _IDENTITY[3], np.linalg.norm(matrix[:3, :3], axis=0)
    if not (np.isfinite(matrix).all() and lengths.all()):
        return None
    turn = matrix[:3, :3] / lengths
    if np.abs(turn.T @ turn - np.eye(3)).max() > 1e-6:
        return None
    return _IDENTITY if np.abs(matrix - _IDENTITY).max() < 1e-12 else matrix


def placing(matrix: np.ndarray | None) -> Json:
    """Return what a node says to have this transform."""
    if matrix is None or np.array_equal(matrix, _IDENTITY):
        return {}
    if np.array_equal(matrix[:3, :3], _IDENTITY[:3, :3]):
        return {"translation": matrix[:3, 3].tolist()}
    return {"matrix": matrix.T.ravel().tolist()}
