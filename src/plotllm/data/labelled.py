"""Clouds whose points carry part names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.errors import DataError
from plotllm.geometry.cloud import Cloud, z_up_rotation
from plotllm.records import read_json

UNNAMED = -1


@dataclass(frozen=True, eq=False)
class LabelledShape:
    id: str
    source: str
    category: str
    cloud: Cloud  # +Z up
    part: np.ndarray  # (N,) index into `names`, or UNNAMED
    names: tuple[str, ...]
    upright: bool = True  # false for things such as pliers, which have no up


def vocabulary_of(shapes: Sequence[LabelledShape]) -> dict[str, Any]:
    """Return the `names` and `categories` that a mask head trained on these shapes knows."""
    names = {name for shape in shapes for name in shape.names}
    return {"names": tuple(sorted(names)), "categories": tuple(sorted({shape.category for shape in shapes}))}


def read_part_shards(folder: Path, split: str) -> list[LabelledShape]:
    """Read one split of a folder of `<source>.json` indexes and their `.npz` shards (see docs/data.md)."""

    @cache
    def shard(name: str) -> dict[str, np.ndarray]:
        with np.load(folder / name) as arrays:
            return {key: arrays[key] for key in ("xyz", "rgb", "part", "offsets")}

    shapes = []
    for index in sorted(folder.glob("*.json")):
        try:
            entries = [entry for entry in read_json(index) if entry["split"] == split]
            shapes += [_shape(entry, index.stem, shard(entry["shard"])) for entry in entries]
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise DataError(f"{index} is not an index of part-labelled shards: {error!r}") from error
    if not shapes:
        raise DataError(f"{folder} has no part-labelled shapes in the split {split!r}")
    return shapes


def _shape(entry: dict, source: str, shard: dict[str, np.ndarray]) -> LabelledShape:
    rows = slice(*shard["offsets"][entry["row"] : entry["row"] + 2])
    xyz = shard["xyz"][rows] / 32767 @ z_up_rotation("y").T
    rgb = shard["rgb"][rows] / np.float32(255) if entry["coloured"] else None
    part = shard["part"][rows].astype(np.int64)
    part[part == 255] = UNNAMED
    names = tuple(entry["parts"])
    return LabelledShape(
        entry["id"], source, entry["category"], Cloud(xyz, rgb), part, names, entry["upright"]
    )
