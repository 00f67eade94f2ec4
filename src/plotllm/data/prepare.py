"""Encoding many shapes ahead of time, into a feature store or a folder of packs."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.data import packs, store
from plotllm.data.shapes import Shapes
from plotllm.errors import DataError, SettingError, ShapeError
from plotllm.files.listing import PACK_SUFFIX
from plotllm.geometry.cloud import up_axis
from plotllm.geometry.patches import Patches
from plotllm.model.encoding import Featuriser, patches_for
from plotllm.progress import progress
from plotllm.ranks import Ranks
from plotllm.records import write_json

SHARD_OBJECTS = 64  # what a kill can lose, and what is in memory at once


@dataclass(frozen=True)
class Prepared:
    encoded: int
    reused: int
    failures: dict[str, str]  # id: why


def prepare(
    shapes: Shapes,
    featuriser: Featuriser,
    folder: Path,
    ranks: Ranks,
    *,
    ids: Collection[str] | None = None,
    up: str | None = None,
    as_packs: bool = False,
) -> Prepared:
    """Encode the shapes that `folder` lacks or that have changed. A bad one is reported and left out."""
    if as_packs and featuriser.recipe != "released":
        raise SettingError("packs hold the released partition only")
    up = None if up is None else up_axis(up)
    signature = {**featuriser.signature, "up": up, "layout": "packs" if as_packs else "shards"}
    _claim(folder, signature, ranks)
    wanted, before = sorted(shapes.ids if ids is None else ids), store.FeatureStore(folder, signature)
    todo = [each for each in wanted if before.stamp(each) != shapes.stamp(each)]
    run = 1 + max((int(name.split("-")[0]) for name in before.shards), default=0)
    ranks.wait()  # every rank plans from the same state

    size = min(SHARD_OBJECTS, max(len(todo) // ranks.size, 1))
    mine = [
        (start, todo[start : start + size])
        for start in range(ranks.rank * size, len(todo), ranks.size * size)
    ]
    failures: dict[str, str] = {}
    total = sum(len(chunk) for _, chunk in mine)
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress("Encoding", total, show=ranks.leads) as advance:
        job = _Job(shapes, featuriser, up, pool, failures)
        for start, chunk in mine:
            job.write(folder, f"{run:04d}-{start:08d}", chunk, as_packs)
            advance(len(chunk))
    failures = {key: why for each in ranks.gather(failures) for key, why in each.items()}
    if ranks.leads and not as_packs:
        store.FeatureStore(folder, signature).remove_superseded_shards()
    ranks.wait()
    return Prepared(len(todo) - len(failures), len(wanted) - len(todo), failures)


def _claim(folder: Path, signature: Mapping[str, Any], ranks: Ranks) -> None:
    is_ours = (folder / store.MANIFEST).exists()
    if not is_ours and folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
        raise DataError(f"{folder} is not empty and is not a feature store; prepare into a new folder")
    ranks.wait()
    if ranks.leads and not is_ours:
        write_json(folder / store.MANIFEST, {"format_version": store.FORMAT_VERSION, **signature})
    ranks.wait()


@dataclass(frozen=True)
class _Job:
    shapes: Shapes
    featuriser: Featuriser
    up: str | None
    pool: Executor  # the geometry's kernels release the GIL
    failures: dict[str, str]

    def write(self, folder: Path, name: str, ids: Sequence[str], as_packs: bool) -> None:
        stamps = {each: self.shapes.stamp(each) for each in ids}
        read = {
            each: patches
            for each, patches in zip(ids, self.pool.map(self._read, ids), strict=True)
            if patches
        }
        if not read:
            return
        stamps, objects = {each: stamps[each] for each in read}, list(read.values())
        features = list(self._features(objects))
        if as_packs:
            paths = [folder / f"{each}{PACK_SUFFIX}" for each in read]
            encoders = [str(self.featuriser.signature["encoder"])] * len(read)
            list(
                self.pool.map(packs.write_pack, paths, [each.centers for each in objects], features, encoders)
            )
            write_json(folder / f"{name}{store.INDEX}", stamps)
        else:
            store.write_shard(
                folder, name, stamps, list(self.pool.map(self.featuriser.partitioned, objects, features))
            )

    def _read(self, object_id: str) -> Patches | None:
        config = self.featuriser.encoder.config
        try:
            shape = self.shapes.read(object_id)
            patches = patches_for(config, shape.cloud, self.up or shape.up)
            if len(patches.center_rows) < config.patches:
                raise ShapeError(f"{shape.name}: stored features need {config.patches} distinct points")
        except ShapeError as error:
            self.failures[object_id] = str(error)
            return None
        return patches

    def _features(self, objects: Sequence[Patches]) -> Iterator[np.ndarray]:
        # A CPU gains nothing from batches, and alone an object gets exactly what `Model.open` gives it.
        batch = 1 if self.featuriser.encoder.cls_token.is_cpu else 32
        for start in range(0, len(objects), batch):
            yield from self.featuriser.features(objects[start : start + batch])
