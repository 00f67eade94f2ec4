"""Encoding and writing shards of shapes, so that the cores, the device and the disk all stay busy."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

import numpy as np
import torch

from plotllm.data import packs, store
from plotllm.data.shapes import Shapes
from plotllm.data.workers import Map, shared_array, workers
from plotllm.errors import ShapeError
from plotllm.files import Shape
from plotllm.files.listing import PACK_SUFFIX
from plotllm.geometry.cloud import Cloud
from plotllm.geometry.patches import Patches
from plotllm.geometry.regions import Regions
from plotllm.model.bulk import BulkEncoder
from plotllm.model.encoding import Encoding, Featuriser, patches_for
from plotllm.records import write_json

GPU_LANES = 6  # shards under way at once
MANY_OBJECTS = 512  # from here on, forks and the GPU's own kernels repay their start


class Visitor(Protocol):
    """Has a use for each shape, and spares reading it again."""

    def inspect(self, object_id: str, shape: Shape, patches: Patches) -> Any:
        """Runs in a worker, so it must return all that it finds."""

    def accept(self, object_id: str, findings: Any, encoding: Encoding) -> None:
        """Gets the encoding as a store returns it."""


@dataclass(frozen=True)
class Job:
    shapes: Shapes
    featuriser: Featuriser
    up: str | None
    folder: Path
    as_packs: bool
    visitor: Visitor | None


@dataclass(frozen=True)
class Shard:
    """What became of each object, by id."""

    stamps: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


@contextmanager
def written_shards(job: Job, ids: Mapping[str, Sequence[str]]) -> Iterator[Iterator[Shard]]:
    """Write a shard under each name, and yield them as they are done."""
    featuriser, sizes = job.featuriser, [len(each) for each in ids.values()]
    on_gpu, many = featuriser.encoder.cls_token.is_cuda, sum(sizes) >= MANY_OBJECTS
    count, fork = _concurrency(on_gpu, many)
    stages = _Stages(job, count, max(sizes, default=1))
    if fork:
        stages.warm_up()
    with ExitStack() as stack:
        spread = stack.enter_context(workers(stages, fork))
        lanes = _Lanes(stages, spread, BulkEncoder(featuriser.encoder, many))
        drivers = ThreadPoolExecutor(count)
        stack.callback(drivers.shutdown, cancel_futures=True)
        # A single lane stays on this thread, where Ctrl-C stops it at once.
        yield (drivers.map if count > 1 else map)(lanes.write, ids.keys(), ids.values())


def _concurrency(on_gpu: bool, many: bool) -> tuple[int, bool]:
    """Return the number of lanes, and whether to fork. Only a GPU outruns the threads of one process."""
    return GPU_LANES if on_gpu else 1, on_gpu and many and sys.platform == "linux"


class _Stages:
    """What workers do. An object's arrays stay at one (lane, row) of memory that all of them share."""

    def __init__(self, job: Job, lanes: int, rows: int) -> None:
        self.job, self.config = job, job.featuriser.encoder.config
        self.groups = shared_array((lanes, rows, self.config.patches, self.config.group_size, 6))
        self.centers = shared_array((lanes, rows, self.config.patches, 3))
        self.features = shared_array((lanes, rows, 1 + self.config.patches, self.config.width))
        self.encoder_name = str(job.featuriser.signature["encoder"])

    def warm_up(self) -> None:
        """Load or compile the kernels once, for forks to inherit."""
        patches = patches_for(
            self.config, Cloud(np.random.default_rng(0).random((self.config.points + 1, 3)))
        )
        patches.groups()
        self.job.featuriser.partitioned(patches.centers, np.ones_like(self.features[0, 0]))

    def read(self, place: tuple[int, int], object_id: str) -> tuple[str, Any] | ShapeError:
        """Return the shape's stamp and the visitor's findings."""
        job = self.job
        try:
            shape = job.shapes.read(object_id)
            patches = patches_for(self.config, shape.cloud, job.up or shape.up)
            if len(patches.center_rows) < self.config.patches:
                raise ShapeError(f"{shape.name}: stored features need {self.config.patches} distinct points")
            findings = job.visitor and job.visitor.inspect(object_id, shape, patches)
        except ShapeError as error:
            return error
        self.groups[place], self.centers[place] = patches.groups(), patches.centers
        return shape.stamp or job.shapes.stamp(object_id), findings

    def partition(self, place: tuple[int, int]) -> Regions:
        return self.job.featuriser.partitioned(self.centers[place], self.features[place]).regions

    def write_pack(self, place: tuple[int, int], object_id: str) -> None:
        path = self.job.folder / f"{object_id}{PACK_SUFFIX}"
        packs.write_pack(path, self.centers[place], self.features[place], self.encoder_name)

    def write_shard(self, name: str, stamps: dict[str, str], regions: dict[tuple[int, int], Regions]) -> None:
        encodings = [Encoding(self.features[at], self.centers[at], each) for at, each in regions.items()]
        store.write_shard(self.job.folder, name, stamps, encodings)


class _Lanes:
    """Takes shards through the stages, each on a thread and in a lane of its own."""

    def __init__(self, stages: _Stages, spread: Map, encoder: BulkEncoder) -> None:
        self._stages, self._spread, self._encoder, self._job = stages, spread, encoder, stages.job
        self._free = SimpleQueue[int]()
        for lane in range(len(stages.groups)):
            self._free.put(lane)

    def write(self, name: str, ids: Sequence[str]) -> Shard:
        lane = self._free.get()
        try:
            return self._write(lane, name, ids)
        finally:
            self._free.put(lane)

    def _write(self, lane: int, name: str, ids: Sequence[str]) -> Shard:
        job, stages, spread, shard = self._job, self._stages, self._spread, Shard()
        places, findings = {each: (lane, row) for row, each in enumerate(ids)}, {}
        for object_id, outcome in zip(ids, spread(_Stages.read, places.values(), ids), strict=True):
            if isinstance(outcome, ShapeError):
                shard.failures[object_id] = str(outcome)
                del places[object_id]
            else:
                shard.stamps[object_id], findings[object_id] = outcome
        if not places:
            return shard
        # The row of a shape that failed holds an earlier shape, or zeros, and is encoded for nothing.
        arrays = (
            torch.from_numpy(each[lane, : len(ids)])
            for each in (stages.groups, stages.centers, stages.features)
        )
        self._encoder.encode(*arrays)
        if job.as_packs:
            spread(_Stages.write_pack, places.values(), places)
            write_json(job.folder / f"{name}{store.INDEX}", shard.stamps)
            return shard
        regions = dict(zip(places.values(), spread(_Stages.partition, places.values()), strict=True))
        spread(_Stages.write_shard, [name], [shard.stamps], [regions])
        if job.visitor:
            for row, object_id in enumerate(places):
                job.visitor.accept(object_id, findings[object_id], store.read_record(job.folder, name, row))
        return shard
