"""Encoding many shapes ahead of time, into a feature store or a folder of packs.

Shards are read, encoded and written in a pipeline, so the cores, the device and the disk all stay busy.
"""

from collections import deque
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from plotllm.atomic import locked
from plotllm.data import feature_store, packs
from plotllm.data.ahead import Ahead, usable_cores, worker_count
from plotllm.data.shapes import Shapes
from plotllm.errors import DataError, SettingError, ShapeError
from plotllm.files import Shape
from plotllm.files.listing import PACK_SUFFIX
from plotllm.geometry.cloud import up_axis
from plotllm.geometry.patches import Patches
from plotllm.model.featuriser import Encoding, Featuriser, patches_for
from plotllm.progress import progress
from plotllm.ranks import Ranks
from plotllm.records import write_json

GPU_BATCH = 32
MOST_WRITING = 5  # shards that are being partitioned and written at once

SHARD_OBJECTS = 64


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

    stamps: dict[str, str]
    failures: dict[str, str]


@dataclass(frozen=True, eq=False)
class _Read:
    """One shape, ready for the encoder."""

    stamp: str
    groups: np.ndarray
    centers: np.ndarray
    findings: Any  # the visitor's


def written_shards(job: Job, ids: Mapping[str, Sequence[str]]) -> AbstractContextManager[Iterator[Shard]]:
    """Write a shard under each name, and give them as they are done. Nothing is written after it closes."""
    return closing(_pipeline(job, ids))


def _pipeline(job: Job, ids: Mapping[str, Sequence[str]]) -> Generator[Shard, None, None]:
    """While a shard is encoded, earlier ones are partitioned and written and, for a GPU, later ones read."""
    names, workers = list(ids), worker_count(None, job.featuriser.encoder.cls_token.device)
    # Without workers, threads read: the geometry's kernels release the GIL.
    readers = 1 if workers else usable_cores()
    ahead = Ahead(lambda number: _read_all(job, ids[names[number]], readers), len(names), workers)
    writing: deque[Future[Shard]] = deque()
    with ThreadPoolExecutor(min(usable_cores(), MOST_WRITING)) as writers:
        for number, name in enumerate(names):
            shapes, failures = ahead.take(number)
            features = _encode(job.featuriser, list(shapes.values()))
            writing.append(writers.submit(_write, job, name, shapes, features, failures))
            while writing and (writing[0].done() or len(writing) > MOST_WRITING):
                yield writing.popleft().result()
        yield from (each.result() for each in writing)


def _read_all(job: Job, ids: Sequence[str], threads: int) -> tuple[dict[str, _Read], dict[str, str]]:
    """Return the shapes, and why the others failed."""
    with ThreadPoolExecutor(threads) as pool:
        outcomes = dict(zip(ids, pool.map(partial(_read, job), ids), strict=True))
    shapes = {key: each for key, each in outcomes.items() if isinstance(each, _Read)}
    return shapes, {key: str(each) for key, each in outcomes.items() if key not in shapes}


def _read(job: Job, object_id: str) -> _Read | ShapeError:
    config = job.featuriser.encoder.config
    try:
        shape = job.shapes.read(object_id)
        patches = patches_for(config, shape.cloud, job.up or shape.up)
        if len(patches.center_rows) < config.patches:
            raise ShapeError(f"{shape.name}: stored features need {config.patches} distinct points")
        findings = job.visitor and job.visitor.inspect(object_id, shape, patches)
    except ShapeError as error:
        return error
    return _Read(shape.stamp or job.shapes.stamp(object_id), patches.groups(), patches.centers, findings)


def _encode(featuriser: Featuriser, shapes: Sequence[_Read]) -> list[np.ndarray]:
    # A CPU gains nothing from batches, and alone an object gets exactly what `Model.open` gives it.
    size = 1 if featuriser.encoder.cls_token.is_cpu else GPU_BATCH
    features: list[np.ndarray] = []
    for batch in (shapes[start : start + size] for start in range(0, len(shapes), size)):
        features.extend(
            featuriser.group_features([each.groups for each in batch], [each.centers for each in batch])
        )
    return features


def _write(
    job: Job, name: str, shapes: Mapping[str, _Read], features: Sequence[np.ndarray], failures: dict[str, str]
) -> Shard:
    stamps = {object_id: each.stamp for object_id, each in shapes.items()}
    centers = [each.centers for each in shapes.values()]
    if shapes and job.as_packs:
        encoder = str(job.featuriser.signature["encoder"])
        for object_id, its_centers, its_features in zip(shapes, centers, features, strict=True):
            packs.write_pack(job.folder / f"{object_id}{PACK_SUFFIX}", its_centers, its_features, encoder)
        write_json(job.folder / f"{name}{feature_store.INDEX}", stamps)
    elif shapes:
        feature_store.write_shard(
            job.folder, name, stamps, list(map(job.featuriser.partitioned, centers, features))
        )
        if job.visitor:
            for row, (object_id, each) in enumerate(shapes.items()):
                job.visitor.accept(object_id, each.findings, feature_store.read_record(job.folder, name, row))
    return Shard(stamps, failures)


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
    visitor: Visitor | None = None,
) -> Prepared:
    """Encode the shapes that `folder` lacks or that have changed. A bad one is reported and left out.

    `visitor` sees the shapes that this rank adds to a store.
    """
    if as_packs and featuriser.recipe != "released":
        raise SettingError("packs hold the released partition only")
    up = None if up is None else up_axis(up)
    signature = {**featuriser.signature, "up": up, "layout": "packs" if as_packs else "shards"}
    with _claimed(folder, signature, ranks):
        return _bring_up_to_date(
            Job(shapes, featuriser, up, folder, as_packs, visitor), signature, ids, ranks
        )


def _bring_up_to_date(
    job: Job, signature: Mapping[str, Any], ids: Collection[str] | None, ranks: Ranks
) -> Prepared:
    shapes, folder = job.shapes, job.folder
    wanted, before = sorted(shapes.ids if ids is None else ids), feature_store.FeatureStore(folder, signature)
    todo = [each for each in wanted if each not in before or not shapes.is_current(each, before.stamp(each))]
    run = 1 + max((int(name.split("-")[0]) for name in before.shards), default=0)
    ranks.wait()  # every rank plans from the same state

    size = min(SHARD_OBJECTS, max(len(todo) // ranks.size, 1))
    mine = {
        f"{run:04d}-{start:08d}": todo[start : start + size]
        for start in range(ranks.rank * size, len(todo), ranks.size * size)
    }
    failures: dict[str, str] = {}
    with (
        written_shards(job, mine) as shards,
        progress("Encoding", sum(map(len, mine.values())), show=ranks.leads) as advance,
    ):
        for shard in shards:
            failures |= shard.failures
            advance(len(shard.stamps) + len(shard.failures))
    failures = {key: why for each in ranks.gather(failures) for key, why in each.items()}
    if ranks.leads and not job.as_packs:
        feature_store.FeatureStore(folder, signature).remove_superseded_shards()
    ranks.wait()
    return Prepared(len(todo) - len(failures), len(wanted) - len(todo), failures)


@contextmanager
def _claimed(folder: Path, signature: Mapping[str, Any], ranks: Ranks) -> Iterator[None]:
    is_ours = (folder / feature_store.MANIFEST).exists()
    if not is_ours and folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
        raise DataError(f"{folder} is not empty and is not a feature store; prepare into a new folder")
    ranks.wait()
    with locked(folder, wait=True, leads=ranks.leads):  # training runs share their stores
        if ranks.leads and not (folder / feature_store.MANIFEST).exists():
            write_json(
                folder / feature_store.MANIFEST, {"format_version": feature_store.FORMAT_VERSION, **signature}
            )
        ranks.wait()
        yield
