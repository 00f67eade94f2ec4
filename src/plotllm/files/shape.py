"""A 3D object as read from the user, and the parts found in it."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from plotllm.errors import ShapeError
from plotllm.files.colour import unit_colour
from plotllm.files.pieces import Node, Piece, check_corners, concatenate, finite_rows
from plotllm.files.sampling import sample_surface, unseen_faces
from plotllm.files.source import MIN_POINTS, check_limits, legible
from plotllm.geometry.cloud import Cloud

if TYPE_CHECKING:
    from plotllm.geometry.welding import Welded

Key = TypeVar("Key", bound=Hashable)
Naming = tuple[list[tuple[str, ...]], np.ndarray]  # each group's names, and each anchor's group


@dataclass(frozen=True, eq=False)
class Shape:
    """An object in its source's units and axes."""

    name: str
    path: Path | None
    kind: Literal["points", "mesh"]
    up: str  # as the file states it, or else the format's habit
    cloud: Cloud = field(repr=False)  # every finite point, or a dense sample of the surface
    anchors: np.ndarray = field(repr=False)  # float64 (N, 3): face centroids, then input points
    sample_faces: np.ndarray = field(repr=False)  # the face that each of the cloud's first points lies on
    pieces: tuple[Piece, ...] = field(repr=False)  # the geometry behind the anchors, in their order
    inputs: frozenset[Path] = field(repr=False)  # the file and its side files, never to be overwritten
    up_declared: bool = False  # whether the file or its format states `up`
    opacity: np.ndarray | None = field(default=None, repr=False)  # of splats: float32 0..1, as `cloud`
    stamp: str | None = field(default=None, repr=False)  # changes when the file or a side file does

    @property
    def face_count(self) -> int:
        return sum(len(piece) for piece in self.pieces if piece.faces is not None)

    @cached_property
    def welded(self) -> "Welded":
        """How the faces hang together, for cutting and measuring them."""
        from plotllm.geometry.welding import Welded  # reading a file should not wait for numba

        keys = ([(piece, number) for number in range(len(piece.materials))] for piece in self.pieces)
        materials = self._numbered(zip(keys, (piece.face_material for piece in self.pieces), strict=True))[1]
        return Welded.of(*self.triangles(), materials[: self.face_count])

    @cached_property
    def unseen_faces(self) -> np.ndarray:
        """The numbers of the faces that are transparent all over, such as a collision box's."""
        meshes = [piece for piece in self.pieces if piece.faces is not None]
        return unseen_faces(meshes, self.sample_faces)

    def triangles(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the vertices (V, 3) and faces (F, 3) of all the meshes together."""
        vertices, faces, start = [np.empty((0, 3))], [np.empty((0, 3), np.int64)], 0
        for mesh in (piece for piece in self.pieces if piece.faces is not None):
            alone = len(self.pieces) == 1
            used, corners = (slice(None), mesh.corners()) if alone else mesh.subset(np.arange(len(mesh)))
            vertices.append(mesh.positions(used))
            faces.append(corners.astype(np.int64) + start)
            start += len(vertices[-1])
        return np.concatenate(vertices), np.concatenate(faces)

    def cloud_rows(self) -> np.ndarray:
        """Return the anchor that each point of the cloud belongs to."""
        faces = self.face_count
        return np.concatenate([self.sample_faces, faces + np.flatnonzero(finite_rows(self.anchors[faces:]))])

    def groups(self) -> Naming:
        """Return the file's names for each of its nodes or groups, and the group of each anchor."""
        return self._numbered(
            (piece.groups or [node.names for node in piece.nodes], piece.face_node) for piece in self.pieces
        )

    def namings(self) -> list[Naming]:
        """Return each way in which the file names its anchors: by node, by material and by bone.

        Each has the form of `groups`, with -1 for an anchor that it does not name. Nodes with equal names
        stay apart, and have those of all their ancestors. A way that names nothing is left out.
        """
        nodes = self._numbered((piece.nodes, piece.face_node) for piece in self.pieces)
        materials = self._numbered((_material_names(piece), piece.face_material) for piece in self.pieces)
        bones = self._numbered(([*piece.bones, Node()], piece.face_bone) for piece in self.pieces)
        namings = []
        for keys, rows in (nodes, materials, bones):
            chains = [key.names if isinstance(key, Node) else key for key in keys]
            named = [number for number in np.flatnonzero(np.bincount(rows)) if chains[number]]
            numbers = np.full(len(keys), -1)
            numbers[named] = np.arange(len(named))
            if named:
                namings.append(([chains[number] for number in named], numbers[rows]))
        return namings

    def saved_parts(self) -> dict[str, np.ndarray]:
        """Return the mask of each part, in the order of saving, if plotllm wrote the file as a GLB."""
        nodes, rows = self._numbered((piece.nodes, piece.face_node) for piece in self.pieces)
        marks = sorted({node.part for node in nodes if node.part is not None})
        return {mark[1]: np.array([node.part == mark for node in nodes])[rows] for mark in marks}

    def _numbered(
        self, choices: Iterable[tuple[Sequence[Key], np.ndarray | None]]
    ) -> tuple[list[Key], np.ndarray]:
        """Return the distinct keys and each anchor's, given every piece's keys and its rows' choices."""
        numbers: dict[Key, int] = {}
        rows = []
        for piece, (keys, places) in zip(self.pieces, choices, strict=True):
            own = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
            rows.append(np.full(len(piece), own[0]) if places is None else own[places])
        return list(numbers), np.concatenate(rows)


def _material_names(piece: Piece) -> list[tuple[str, ...]]:
    names = [material.name if material else piece.material_name for material in piece.materials]
    return [(legible(name),) if name else () for name in names]


class Heading(NamedTuple):
    """A part, without its masks."""

    name: str
    slots: tuple[int, ...]
    title: str  # its name and place


@dataclass(frozen=True, eq=False)
class Part:
    """A named selection. Parts may be empty and may overlap."""

    name: str
    slots: tuple[int, ...]
    mask: np.ndarray  # bool, over the shape's anchors
    cloud_mask: np.ndarray  # bool, over the shape's cloud
    place: str = ""  # of an instance, such as "front left"
    by_hand: bool = False  # nothing of it is tidied away

    @property
    def heading(self) -> Heading:
        return Heading(self.name, self.slots, f"{self.name} ({self.place})" if self.place else self.name)


def point_shape(
    xyz: ArrayLike, rgb: ArrayLike | None = None, *, name: str, path: Path | None = None, up: str = "z"
) -> Shape:
    """Make a shape of points (N, 3) with optional colours (N, 3) in 0..1, 0..255 or 16 bits."""
    try:
        return assemble([point_piece(xyz, rgb)], name=name, path=path, up=up, notices=[])
    except ShapeError as error:
        raise ShapeError(f"{name}: {error}") from None


def point_piece(xyz: ArrayLike, rgb: ArrayLike | None) -> Piece:
    """Copy points and their colours, so that later changes to the caller's arrays do not reach us."""
    points = np.asarray(xyz)
    if points.ndim != 2 or points.shape[1] != 3:
        raise ShapeError(f"expected points of shape (N, 3), not {points.shape}")
    if rgb is not None and np.shape(rgb) not in ((len(points), 3), (len(points), 4)):
        raise ShapeError(f"expected colours of shape {points.shape}, not {np.shape(rgb)}")
    check_limits(points=len(points))
    return Piece(np.array(points, dtype=np.float64, order="C"), vertex_rgb=unit_colour(rgb))


def assemble(
    pieces: Sequence[Piece],
    *,
    name: str,
    path: Path | None,
    up: str,
    notices: list[str],
    side_files: Iterable[Path] = (),
    up_declared: bool = False,
    stamp: str | None = None,
) -> Shape:
    """Check what a reader found and make a shape of it."""
    meshes = [piece for piece in pieces if piece.faces is not None and len(piece)]
    loose = [piece for piece in pieces if piece.faces is None and len(piece)]
    if not meshes and not loose:
        raise ShapeError("is empty: it has no points or faces")
    check_limits(faces=sum(map(len, meshes)), points=sum(map(len, loose)))

    found = [_points_of(piece) for piece in loose]
    for mesh in meshes:
        check_corners(mesh.corners(), len(mesh.vertices))
    sample_faces = np.zeros(0, np.int64)
    if meshes:
        sample, centroids, sample_faces = sample_surface(meshes, notices)
        found.insert(0, (sample, centroids))
    cloud = _join([cloud for cloud, _ in found])
    _check_spread(cloud.xyz)
    anchors = concatenate([anchors for _, anchors in found])
    inputs = frozenset([*side_files, *([Path(path).resolve()] if path else [])])
    return Shape(
        name,
        path,
        "mesh" if meshes else "points",
        up,
        cloud,
        anchors,
        sample_faces,
        (*meshes, *loose),
        inputs,
        up_declared,
        _opacity(loose, len(sample_faces)),
        stamp,
    )


def _opacity(loose: Sequence[Piece], samples: int) -> np.ndarray | None:
    if all(piece.opacity is None for piece in loose):
        return None
    values = [np.ones(samples)]
    for piece in loose:
        own = np.ones(len(piece)) if piece.opacity is None else piece.opacity
        values.append(own[finite_rows(piece.positions())])
    return np.nan_to_num(np.concatenate(values, dtype=np.float32)).clip(0, 1)


def _points_of(piece: Piece) -> tuple[Cloud, np.ndarray]:
    xyz, rgb = piece.positions(), piece.vertex_rgb
    if np.isfinite(xyz).all():
        return Cloud(xyz, rgb), xyz
    finite = finite_rows(xyz)
    rgb = None if rgb is None else rgb[finite]
    return Cloud(xyz[finite], rgb if rgb is not None and rgb.any() else None), xyz


def _join(clouds: list[Cloud]) -> Cloud:
    xyz = concatenate([cloud.xyz for cloud in clouds])
    if all(cloud.rgb is None for cloud in clouds):
        return Cloud(xyz)
    colours = [np.ones(each.xyz.shape, np.float32) if each.rgb is None else each.rgb for each in clouds]
    return Cloud(xyz, concatenate(colours))


def _check_spread(xyz: np.ndarray) -> None:
    """Count distinct points only as far as the minimum, which the first few rows nearly always reach."""
    distinct, start = xyz[:0], 0
    while len(distinct) < MIN_POINTS and start < len(xyz):
        block = xyz[start : start + min(max(start, 128), 2**16)]
        start += len(block)
        for point in distinct:
            block = block[(block != point).any(axis=1)]
        distinct = np.concatenate([distinct, np.unique(block, axis=0)])
    if not len(xyz):
        raise ShapeError("has no finite points: every one is NaN or infinite")
    if len(distinct) == 1 and len(xyz) > 1:
        raise ShapeError("has all its points in one spot")
    if len(distinct) < MIN_POINTS:
        raise ShapeError(
            f"has too few points: {len(distinct)} distinct, and at least {MIN_POINTS} are needed"
        )
