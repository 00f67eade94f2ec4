"""Part labels for generated dialogues: from shards, or from a folder of meshes with named parts."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from plotllm.data.labelled import UNNAMED, LabelledShape, read_part_shards
from plotllm.data.questions.sources import NamedMeshes
from plotllm.errors import DataError
from plotllm.files.listing import shape_files
from plotllm.geometry.cloud import Cloud
from plotllm.geometry.patches import make_patches

CATEGORY = "object"  # of a mesh that is in no subfolder
HELD_OUT, LEAST_TO_HOLD_OUT = 0.1, 3


class Splits(NamedTuple):
    train: list[LabelledShape]
    val: list[LabelledShape]
    named: list[LabelledShape]  # those whose part names a new head gets: of a user's meshes, all


def label_files(folder: Path) -> list[Path]:
    """Return the files whose change means other labels."""
    if has_shards(folder):
        return sorted(folder.glob("*.json"))
    return [folder / name for name in shape_files(folder)]


def read_splits(folder: Path) -> Splits:
    """Of a folder of meshes, a tenth is held out: those with the fewest names that no other has."""
    if has_shards(folder):
        train = read_part_shards(folder, "train")
        return Splits(train, read_part_shards(folder, "val"), train)
    shapes = _named_meshes(folder)
    counts = Counter(name for shape in shapes for name in shape.names)
    spare = sorted(shapes, key=lambda shape: sum(counts[name] == 1 for name in shape.names))
    held_out = spare[: max(round(HELD_OUT * len(shapes)), 1)] if len(shapes) >= LEAST_TO_HOLD_OUT else []
    train = [shape for shape in shapes if shape not in held_out]
    return Splits(train, [shape for shape in shapes if shape in held_out], shapes)


def _named_meshes(folder: Path) -> list[LabelledShape]:
    """The subfolder that holds a mesh names its category."""
    meshes, shapes = NamedMeshes(folder), []
    for object_id in sorted(meshes.ids):
        shape = meshes.shapes.read(object_id)
        patches = make_patches(shape.cloud, up=shape.up, patches=1)
        labels = meshes.labels(object_id, shape, patches)
        if numbers := [number for number in labels.captions if (labels.parts == number).any()]:
            parts = np.select(
                [labels.parts == number for number in numbers], list(range(len(numbers))), UNNAMED
            )
            names = tuple(
                labels.captions[number][0].removeprefix("The ").removesuffix(".") for number in numbers
            )
            cloud = Cloud(patches.xyz.astype(np.float64), None if shape.cloud.rgb is None else patches.rgb)
            category = Path(object_id).parent.name.lower() or CATEGORY
            shapes.append(LabelledShape(object_id, "meshes", category, cloud, parts, names))
    if not shapes:
        raise DataError(f"{folder} has neither part-labelled shards nor meshes whose groups are named")
    return shapes


def has_shards(folder: Path) -> bool:
    return any(folder.glob("*.npz")) or not any(shape_files(folder))
