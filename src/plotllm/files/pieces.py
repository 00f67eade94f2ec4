"""What every reader returns: meshes and point sets, each placed in the file's coordinates."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.materials import Material
from plotllm.files.source import legible


@dataclass(frozen=True, eq=False)
class Node:
    """One object, instance or bone of a file. Two with equal names are still two."""

    names: tuple[str, ...] = ()  # its own, then those of its ancestors
    parent: "Node | None" = None
    name: str = ""  # its own, if it has one
    part: tuple[int, str] | None = None  # the number and name of the part that plotllm saved in it
    pose: np.ndarray | None = None  # (4, 4) in the file's coordinates, where it is not just its mesh's

    def child(self, *names: str | None, pose: np.ndarray | None = None) -> "Node":
        own = [legible(name) for name in names if name]
        return Node(tuple(dict.fromkeys([*own, *self.names])), self, own[0] if own else "", self.part, pose)


@dataclass(frozen=True, eq=False)
class Gltf:
    """A glTF file as it was read, for exports that keep all that is in it."""

    tree: dict[str, Any]
    buffers: Sequence[np.ndarray | str]  # the bytes of each, or why there are none
    materials: Sequence[Material] = ()


class Origin(NamedTuple):
    """Where in a glTF file a piece is."""

    file: Gltf
    node: int
    placement: int  # among the node's instances
    primitive: int


@dataclass(frozen=True, eq=False)
class RigFile:
    """An FBX, DAE or USD file as it was read, for exports that keep its rig."""

    reader: str  # the module of `formats` whose `read_rig` takes the content
    content: Any


class Seat(NamedTuple):
    """Where in such a file a piece is, and what it was before a skin moved it."""

    file: RigFile
    mount: Hashable
    points: np.ndarray | None  # (V,): which of the file's points each vertex is
    normals: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Piece:
    """A mesh or, without faces, a set of points. Instances share their arrays and differ in `transform`."""

    vertices: np.ndarray  # (V, 3), before `transform`
    faces: np.ndarray | None = None  # int (F, 3)
    vertex_rgb: np.ndarray | None = None  # float32 (V, 3), sRGB in 0..1
    face_rgb: np.ndarray | None = None  # float32 (F, 3); wins over vertex colours
    linear: bool = False  # whether the file stored its vertex colours as linear light
    attributes: dict[str, np.ndarray] = field(default_factory=dict)  # NORMAL and TEXCOORD_n, as in glTF
    materials: Sequence[Material | None] = (None,)
    face_material: np.ndarray | None = None  # int (F,), where there are several materials
    transform: np.ndarray | None = None  # float64 (4, 4)
    opacity: np.ndarray | None = None  # (V,) in 0..1: of splats, or glTF's vertex alpha
    material_name: str = ""  # where the file names a material that gives no colour
    nodes: Sequence[Node] = (Node(),)
    face_node: np.ndarray | None = None  # int (F,), where there are several nodes
    groups: Sequence[tuple[str, ...]] | None = None  # what `Shape.groups` calls the nodes, if not their names
    bones: Sequence[Node] = ()
    face_bone: np.ndarray | None = None  # int (F,), or -1
    origin: Origin | None = None
    seat: Seat | None = None

    def __len__(self) -> int:
        """The number of things that get a label: faces, or else points."""
        return len(self.vertices if self.faces is None else self.faces)

    @property
    def is_mirrored(self) -> bool:
        return self.transform is not None and np.linalg.det(self.transform[:3, :3]) < 0

    def positions(self, index: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the chosen vertices as float64 (..., 3), in the file's coordinates."""
        chosen = self.vertices[index] if isinstance(index, slice) else self.vertices.take(index, axis=0)
        xyz = np.asarray(chosen, dtype=np.float64)
        if self.transform is None:
            return xyz
        return (xyz.reshape(-1, 3) @ self.transform[:3, :3].T + self.transform[:3, 3]).reshape(xyz.shape)

    def corners(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return vertex numbers: (n, 3) for faces, still facing out if mirrored, or (n, 1) for points."""
        if self.faces is None:
            return np.arange(len(self))[rows, None]
        return self.faces[rows, ::-1] if self.is_mirrored else self.faces[rows]

    def subset(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the vertex numbers that the chosen rows use, and the rows' corners as places among them."""
        if self.faces is None:
            return rows, np.arange(len(rows))[:, None]
        corners, used = self.corners(rows), np.zeros(len(self.vertices), dtype=bool)
        used[corners] = True
        return np.flatnonzero(used), (np.cumsum(used) - 1)[corners]

    def with_faces(self, kept: np.ndarray) -> "Piece":
        """Return the mesh with only the faces that a mask (F,) keeps."""
        names = ("faces", "face_rgb", "face_material", "face_node", "face_bone")
        values = {name: getattr(self, name) for name in names}
        return replace(self, **{name: each[kept] for name, each in values.items() if each is not None})

    def by_material(self, rows: np.ndarray) -> Iterator[tuple[Material | None, np.ndarray | slice]]:
        """Yield each material with the places in `rows` that use it."""
        if self.face_material is None:
            yield self.materials[0], slice(None)
            return
        used = self.face_material[rows]
        for number in np.unique(used):
            yield self.materials[number], np.flatnonzero(used == number)


def spans(pieces: Sequence[Piece]) -> Iterator[tuple[Piece, slice]]:
    """Yield each piece with its rows in a shape's anchors."""
    start = 0
    for piece in pieces:
        yield piece, slice(start, start + len(piece))
        start += len(piece)


def check_corners(corners: np.ndarray, vertices: int) -> None:
    if not 0 <= corners.min() <= corners.max() < vertices:
        raise ShapeError("is truncated or damaged: a face refers to a vertex that does not exist")


def finite_rows(xyz: np.ndarray) -> np.ndarray:
    finite = np.isfinite(xyz)
    return finite[:, 0] & finite[:, 1] & finite[:, 2]  # several times faster than all(axis=1)


def bounds(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and highest corner. Column by column is several times faster than axis=0."""
    return np.array([column.min() for column in xyz.T]), np.array([column.max() for column in xyz.T])


def concatenate(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays, without copying a single one, which may be huge."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
