"""The kinds of labelled shapes that questions can be built from."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plotllm.data.labelled import UNNAMED, read_part_shards
from plotllm.data.part_meshes import named_by_file
from plotllm.data.shapes import ShapeFolder, Shapes
from plotllm.errors import DataError, SettingError, ShapeError
from plotllm.files import Shape, point_shape, read_shape
from plotllm.files.source import file_stamp
from plotllm.geometry.alignment import Alignment, align
from plotllm.geometry.patches import Patches, make_patches
from plotllm.records import read_json


@dataclass(frozen=True, eq=False)
class Labels:
    parts: np.ndarray  # of each point that the model sees; negative where unlabelled
    captions: dict[int, list[str]]  # short, then long if there is one
    alignment: Alignment | None = None


class Labelled(ABC):
    shapes: Shapes
    ids: Collection[str]
    held_out: Collection[str] | None = None  # where the source has a split of its own
    unmatched: Collection[str] = ()  # labelled objects without a shape

    @abstractmethod
    def labels(self, object_id: str, shape: Shape, patches: Patches) -> Labels: ...


def open_labelled(folder: Path, clouds: Path | None = None) -> Labelled:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder")
    is_partverse = (folder / "anno_infos").is_dir()
    if is_partverse != (clouds is not None):
        raise SettingError(
            "--clouds, the folder of PointLLM's clouds, is for raw PartVerse, and that needs it"
        )
    if clouds is not None:
        return PartVerse(folder, clouds)
    return PartShards(folder) if any(folder.glob("*-train-*.npz")) else NamedMeshes(folder)


class PartVerse(Labelled):
    def __init__(self, folder: Path, clouds: Path) -> None:
        self._folder, self.shapes = folder / "anno_infos", ShapeFolder(clouds)
        self._captions = read_json(folder / "text_captions.json")
        annotated = sorted(path.name for path in self._folder.iterdir() if path.is_dir())
        self.ids = [each for each in annotated if each in self.shapes.ids]
        self.unmatched = [each for each in annotated if each not in self.shapes.ids]

    def labels(self, object_id: str, shape: Shape, patches: Patches) -> Labels:
        mesh = read_shape(self._folder / object_id / f"{object_id}_segmented.glb")
        face_parts = np.full(len(mesh.anchors), UNNAMED)
        file = self._folder / object_id / f"{object_id}_face2label.json"
        try:
            by_face = read_json(file)
            face_parts[list(map(int, by_face))] = list(by_face.values())
        except (DataError, IndexError, ValueError, TypeError, AttributeError) as error:
            raise ShapeError(
                f"{file} does not label the {len(face_parts)} faces of its mesh: {error}"
            ) from error
        # Turned to +Z up and normalised first: ICP cannot undo a quarter turn.
        samples = make_patches(mesh.cloud, up=mesh.up, patches=1)
        alignment = align(samples.xyz, patches.xyz)
        parts = face_parts[mesh.cloud_rows()[samples.source_rows[alignment.nearest]]]
        captions = {int(part): texts for part, texts in self._captions.get(object_id, {}).items()}
        return Labels(parts, captions, alignment)


class NamedMeshes(Labelled):
    """A part is everything whose node or group has the same plain name, so four legs are one part."""

    def __init__(self, folder: Path) -> None:
        self.shapes = ShapeFolder(folder)
        self.ids = self.shapes.ids

    def labels(self, object_id: str, shape: Shape, patches: Patches) -> Labels:
        named = named_by_file(shape)
        names, parts = named.names, named.parts[shape.cloud_rows()[patches.source_rows]]
        # A name for the whole object, as a file's only node often has, is not a part.
        captions = {part: [f"The {name}."] for part, name in enumerate(names) if (parts != part).any()}
        return Labels(parts, captions)


class PartShards(Labelled):
    """It is its own collection of shapes, and its validation split is what is held out."""

    def __init__(self, folder: Path) -> None:
        train, val = (
            {f"{each.source}/{each.id}": each for each in read_part_shards(folder, split)}
            for split in ("train", "val")
        )
        self._all, self.path, self.shapes = train | val, folder, self
        self.ids, self.held_out = self._all.keys(), val.keys()

    def read(self, object_id: str) -> Shape:
        cloud = self._all[object_id].cloud
        return point_shape(cloud.xyz, cloud.rgb, name=object_id)

    def stamp(self, object_id: str) -> str:
        return file_stamp(self.path / f"{self._all[object_id].source}.json")

    def is_current(self, object_id: str, stamp: str | None) -> bool:
        return stamp == self.stamp(object_id)

    def labels(self, object_id: str, shape: Shape, patches: Patches) -> Labels:
        labelled = self._all[object_id]
        captions = {
            part: [f"The {name}.", f"The {name} of the {labelled.category}."]
            for part, name in enumerate(labelled.names)
        }
        return Labels(labelled.part[patches.source_rows], captions)
