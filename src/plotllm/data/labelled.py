"""Clouds whose points carry part names, and which way their parts say that they face."""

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

# From the part behind to the part ahead. A body, seat or vehicle has a left of its own ...
OWN_LEFT = [
    ("backrest", "seat"),
    ("rudder", "fuselage"),
    ("abdomen", "thorax"),
    ("tail", "head"),
    ("tail", "body"),
    ("hair", "face"),
    ("lower leg", "foot"),
    ("temple", "lens"),
    ("headboard", "mattress"),
]
# ... while the left of a cupboard is that of someone who stands before it.
VIEWERS_LEFT = [
    ("back panel", "door"),
    ("back panel", "drawer"),
    ("hinge", "touchpad"),
    ("screen", "keyboard"),
    ("body", "door"),
    ("body", "drawer"),
    ("body", "switch"),
    ("body", "lens"),
    ("base", "spout"),
]
LEAST_STEP = 0.015  # of the shape's size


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


def facing(shape: LabelledShape) -> np.ndarray:
    """Return float32 (2, 2): level unit vectors to the front and to the left; zeros if it has no front."""
    xy = shape.cloud.xyz[:, :2]
    for rules, side in ((OWN_LEFT, 1), (VIEWERS_LEFT, -1)) if shape.upright else ():
        for pair in rules:
            if set(pair) <= set(shape.names):
                behind, ahead = (xy[shape.part == shape.names.index(name)] for name in pair)
                step = ahead.mean(axis=0) - behind.mean(axis=0) if len(behind) and len(ahead) else np.zeros(2)
                if (length := np.linalg.norm(step)) > LEAST_STEP * np.ptp(shape.cloud.xyz[::8]):
                    x, y = step / length
                    return np.array([[x, y], [-y * side, x * side]], np.float32)
    return np.zeros((2, 2), np.float32)
