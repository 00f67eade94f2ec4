"""Meshes with a part for each face, and the rougher forms in which such an object might arrive."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from plotllm.data.labelled import UNNAMED
from plotllm.errors import DataError
from plotllm.files import Shape, point_shape, read_shape
from plotllm.files.listing import shape_files
from plotllm.files.materials import Material
from plotllm.files.names import plain_name
from plotllm.files.picture.views import camera
from plotllm.files.pieces import Node
from plotllm.files.shape import assemble
from plotllm.geometry.cloud import z_up_rotation
from plotllm.geometry.welding import face_normals
from plotllm.records import read_json

INDEX = "index.json"
NO_PART = 255  # in a stored array of labels
SCAN_PIXELS = 160
CLOUD_POINTS = 20_000


@dataclass(frozen=True, eq=False)
class Specimen:
    """A shape with the true part of each of its anchors."""

    shape: Shape
    parts: np.ndarray  # an index into `names`, or UNNAMED
    names: tuple[str, ...]

    def areas(self) -> np.ndarray:
        """Return the weight of each anchor: a face's area, or one for a point."""
        if self.shape.kind == "points":
            return np.ones(len(self.parts))
        _, areas = face_normals(*self.shape.triangles())
        return np.pad(areas, (0, len(self.parts) - len(areas)))

    def sampled(
        self, rows: np.ndarray | slice, coloured: bool = True, noise: np.ndarray | float = 0
    ) -> "Specimen":
        cloud = self.shape.cloud
        rgb = cloud.rgb[rows] if coloured and cloud.rgb is not None else None
        shape = point_shape(cloud.xyz[rows] + noise, rgb, name=self.shape.name, up=self.shape.up)
        return replace(self, shape=shape, parts=self.parts[self.shape.cloud_rows()[rows]])

    def turned(self, axis: str) -> "Specimen":
        """Return the mesh with `axis` up, and nothing to say so."""
        rotation = np.eye(4)
        rotation[:3, :3] = z_up_rotation(axis).T @ z_up_rotation(self.shape.up)
        pieces = [
            replace(each, transform=rotation if each.transform is None else rotation @ each.transform)
            for each in self.shape.pieces
        ]
        return replace(self, shape=assemble(pieces, name=self.shape.name, path=None, up="z", notices=[]))

    def anonymous(self) -> "Specimen":
        """Return the mesh without the names that would give its parts away."""
        pieces = [
            replace(
                each,
                nodes=[Node() for _ in each.nodes],
                bones=[Node() for _ in each.bones],
                materials=[
                    material and Material(material.gltf | {"name": ""}) for material in each.materials
                ],
                material_name="",
            )
            for each in self.shape.pieces
        ]
        return replace(self, shape=replace(self.shape, pieces=tuple(pieces)))

    def on_floor(self, rng: Generator) -> "Specimen":
        """Return a cloud of the object, on a rough floor of as many points and among a few stray ones."""
        clean, rotation = self.sampled(slice(CLOUD_POINTS)), z_up_rotation(self.shape.up)
        xyz, rgb = clean.shape.cloud.xyz @ rotation.T, clean.shape.cloud.rgb
        low, high = xyz.min(axis=0), xyz.max(axis=0)
        size, foot = (high - low).max(), [*(low + high)[:2] / 2, low[2]]
        floor = rng.uniform(-1, 1, xyz.shape) * [1, 1, 0] * rng.uniform(0.8, 1.3) * size
        floor[:, 2] = rng.normal(0, 0.001 * size, len(floor))
        strays = rng.uniform([-2, -2, 0], [2, 2, 3], (len(xyz) // 200, 3)) * size
        xyz = np.vstack([xyz, floor + foot, strays + foot]) @ rotation
        extra = len(xyz) - len(clean.parts)
        rgb = None if rgb is None else np.vstack([rgb, np.tile(rng.uniform(0.3, 0.7, 3), (extra, 1))])
        shape = point_shape(xyz, rgb, name=self.shape.name, up=self.shape.up)
        return replace(self, shape=shape, parts=np.append(clean.parts, np.full(extra, UNNAMED)))

    def scanned(self, rng: Generator, coloured: bool = True) -> "Specimen":
        """Return what a depth camera would see from one side and somewhat above."""
        rotation = camera(rng.uniform(0, 360), rng.uniform(10, 45)) @ z_up_rotation(self.shape.up)
        screen = self.shape.cloud.xyz @ rotation.T
        size = np.ptp(screen, axis=0).max()
        column, row = ((screen[:, :2] - screen[:, :2].min(axis=0)) / size * (SCAN_PIXELS - 1)).astype(int).T
        depth = np.full((SCAN_PIXELS, SCAN_PIXELS), np.inf)
        np.minimum.at(depth, (row, column), screen[:, 2])
        # A pixel with few samples may have missed the front surface, so its neighbours have a say.
        nearest = np.minimum.reduce([np.roll(depth, shift, axis) for shift in (-1, 0, 1) for axis in (0, 1)])
        rows = np.flatnonzero(screen[:, 2] < nearest[row, column] + 0.025 * size)[:CLOUD_POINTS]
        return self.sampled(rows, coloured, rng.normal(0, 0.001 * size, (len(rows), 3)))


@dataclass(frozen=True, eq=False)
class PartMesh:
    id: str
    file: Path
    category: str = ""  # if it is known
    names: tuple[str, ...] = ()
    faces: np.ndarray | None = None  # without these labels, the file's own names give the parts
    labelled_by: str = "the file's names"
    upright: bool = True

    def read(self) -> Specimen:
        shape = read_shape(self.file)
        if self.faces is None:
            return named_by_file(shape)
        if len(self.faces) != len(shape.anchors):
            raise DataError(
                f"{self.file} has {len(shape.anchors)} faces, but there are labels for {len(self.faces)}"
            )
        return Specimen(shape, np.where(self.faces == NO_PART, UNNAMED, self.faces.astype(int)), self.names)


def has_face_labels(folder: Path) -> bool:
    return (folder / INDEX).is_file() and any(folder.glob("*.npy"))


def read_part_meshes(folder: Path, split: str | None = None) -> Sequence[PartMesh]:
    """Read an index with an `<id>.npy` of labels for each mesh, or else meshes whose groups are named.

    The latter have no splits, and the subfolder that holds one names its category.
    """
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    if not has_face_labels(folder):
        files = sorted(map(Path, shape_files(folder)))
        meshes = [PartMesh(str(file), folder / file, file.parent.name.lower()) for file in files]
    else:
        try:
            entries = [each for each in read_json(folder / INDEX) if split in (None, each["split"])]
            meshes = [_indexed(folder, each) for each in entries]
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"{folder / INDEX} is not an index of part-labelled meshes: {error!r}") from error
    if not meshes:
        raise DataError(
            f"{folder} has no part-labelled meshes" + (f" in the split {split!r}" if split else "")
        )
    return meshes


def _indexed(folder: Path, entry: dict) -> PartMesh:
    faces, names = np.load(folder / f"{entry['id']}.npy"), tuple(entry["parts"])
    return PartMesh(
        entry["id"], folder / entry["file"], entry["category"], names, faces, entry.get("labelled_by", "")
    )


def named_by_file(shape: Shape) -> Specimen:
    """A part is everything whose node or group has the same plain name, so four legs are one part."""
    groups, group_of_row = shape.groups()
    if saved := shape.saved_parts():  # the names above its nodes are the source's, and "rest" is no part
        groups = [(), *((name.partition(" (")[0],) for name in saved)]
        group_of_row = np.select(list(saved.values()), list(range(1, len(groups))), 0)
    plain = [next(filter(None, map(plain_name, names)), "") for names in groups]
    names = sorted(set(plain) - {""})
    parts = np.array([names.index(name) if name else UNNAMED for name in plain])[group_of_row]
    return Specimen(shape, parts, tuple(names))
