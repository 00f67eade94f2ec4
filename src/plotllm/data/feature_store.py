"""The feature store: encodings of many objects, in memory-mapped shards.

`store.json` records the format and the model's signature. A shard is an array of fixed-size records,
`<name>.npy`, which counts once `<name>.ids.json` lists its objects. Where an id repeats, the last shard wins.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.atomic import atomic_path
from plotllm.errors import DataError
from plotllm.geometry.partition import Regions
from plotllm.model.featuriser import Encoding
from plotllm.records import read_json, read_versioned, write_json

MANIFEST = "store.json"
FORMAT_VERSION = 1
INDEX = ".ids.json"
CENTER_STEPS = 32767  # centres lie within the unit ball, so int16 holds them to 2e-5


def read_manifest(folder: Path, signature: Mapping[str, Any]) -> dict[str, Any]:
    """Read a store's manifest, and refuse it unless it agrees with `signature`."""
    manifest = read_versioned(folder / MANIFEST, FORMAT_VERSION)
    if differs := [
        f"{key} {manifest.get(key)} (not {value})"
        for key, value in signature.items()
        if manifest.get(key) != value
    ]:
        raise DataError(f"{folder} was prepared with {', '.join(differs)}; prepare into another folder")
    return manifest


class FeatureStore:
    def __init__(self, path: Path, signature: Mapping[str, Any]) -> None:
        self.path = path
        read_manifest(path, signature)
        self.shards = [index.name.removesuffix(INDEX) for index in sorted(path.glob(f"*{INDEX}"))]
        self._places: dict[str, tuple[str, int, str]] = {}
        for shard in self.shards:
            for row, (object_id, stamp) in enumerate(read_json(path / f"{shard}{INDEX}").items()):
                self._places[object_id] = shard, row, stamp

    def __contains__(self, object_id: str) -> bool:
        return object_id in self._places

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, object_id: str) -> Encoding:
        shard, row, _ = self._places[object_id]
        return read_record(self.path, shard, row)

    def is_released(self, object_id: str) -> bool:
        return False

    def stamp(self, object_id: str) -> str | None:
        return self._places[object_id][2] if object_id in self._places else None

    def remove_superseded_shards(self) -> None:
        for shard in set(self.shards) - {place[0] for place in self._places.values()}:
            (self.path / f"{shard}{INDEX}").unlink()
            (self.path / f"{shard}.npy").unlink()


def read_record(folder: Path, shard: str, row: int) -> Encoding:
    try:
        record = np.load(folder / f"{shard}.npy", mmap_mode="r")[row]
    except (OSError, ValueError, EOFError) as error:
        raise DataError(
            f"shard {shard} of {folder} is damaged; delete it and prepare again: {error}"
        ) from error
    adjacency = np.unpackbits(record["adjacency"], axis=1, count=len(record["stats"])).astype(np.float32)
    regions = Regions(np.array(record["labels"], np.int64), np.array(record["stats"]), adjacency)
    return Encoding(
        np.array(record["features"]), np.array(record["centers"], np.float32) / CENTER_STEPS, regions
    )


def write_shard(folder: Path, name: str, stamps: Mapping[str, str], encodings: Sequence[Encoding]) -> None:
    """Store `encodings`, which belong to the ids of `stamps` in their order."""
    columns = {
        ("features", "<f2"): [each.features for each in encodings],
        ("centers", "<i2"): [np.rint(each.centers * CENTER_STEPS) for each in encodings],
        ("labels", "<u2"): [each.regions.labels for each in encodings],
        ("stats", "<f4"): [each.regions.stats for each in encodings],
        ("adjacency", "u1"): [np.packbits(each.regions.adjacency > 0, axis=1) for each in encodings],
    }
    records = np.empty(len(encodings), [(*field, column[0].shape) for field, column in columns.items()])
    for (key, _), column in columns.items():
        np.stack(column, out=records[key], casting="unsafe")
    with atomic_path(folder / f"{name}.npy") as scratch:
        np.save(scratch, records)
    write_json(folder / f"{name}{INDEX}", dict(stamps))
