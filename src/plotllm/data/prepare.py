"""Encoding many shapes ahead of time, into a feature store or a folder of packs."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plotllm.atomic import locked
from plotllm.data import store
from plotllm.data.shapes import Shapes
from plotllm.data.shards import Job, Visitor, written_shards
from plotllm.errors import DataError, SettingError
from plotllm.geometry.cloud import up_axis
from plotllm.model.encoding import Featuriser
from plotllm.progress import progress
from plotllm.ranks import Ranks
from plotllm.records import write_json

SHARD_OBJECTS = 64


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
        return _encode(Job(shapes, featuriser, up, folder, as_packs, visitor), signature, ids, ranks)


def _encode(job: Job, signature: Mapping[str, Any], ids: Collection[str] | None, ranks: Ranks) -> Prepared:
    shapes, folder = job.shapes, job.folder
    wanted, before = sorted(shapes.ids if ids is None else ids), store.FeatureStore(folder, signature)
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
        store.FeatureStore(folder, signature).remove_superseded_shards()
    ranks.wait()
    return Prepared(len(todo) - len(failures), len(wanted) - len(todo), failures)


@contextmanager
def _claimed(folder: Path, signature: Mapping[str, Any], ranks: Ranks) -> Iterator[None]:
    is_ours = (folder / store.MANIFEST).exists()
    if not is_ours and folder.exists() and (not folder.is_dir() or any(folder.glob("[!.]*"))):
        raise DataError(f"{folder} is not empty and is not a feature store; prepare into a new folder")
    ranks.wait()
    with locked(folder, wait=True, leads=ranks.leads):  # training runs share their stores
        if ranks.leads and not (folder / store.MANIFEST).exists():
            write_json(folder / store.MANIFEST, {"format_version": store.FORMAT_VERSION, **signature})
        ranks.wait()
        yield
