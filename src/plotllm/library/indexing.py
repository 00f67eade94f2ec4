"""Bringing an index up to date with its folder. Nothing here imports torch until a file needs the model."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from plotllm.atomic import locked, writing
from plotllm.errors import DataError, OutputError, ShapeError
from plotllm.files import read_shape
from plotllm.files.listing import is_pack, shape_files
from plotllm.files.source import file_stamp, is_unchanged, legible, searched_again
from plotllm.geometry.cloud import Up, parse_up
from plotllm.library.entries import Entry
from plotllm.library.origins import check_model, folders_of, identify, load_model
from plotllm.library.store import Contents, Store, create, is_index, opened
from plotllm.progress import note, progress
from plotllm.records import digest, file_digest

if TYPE_CHECKING:
    from plotllm.inference.model import GeneralModel
    from plotllm.ranks import Ranks

MOST_THREADS = 6  # more would only wait for the interpreter's lock
ROUND = 2  # files for each thread between two writes
Surveyed = tuple[Contents, Entry] | str  # or why the file cannot be read


@dataclass
class Changes:
    """What an update did, in numbers of files."""

    added: int = 0  # new, or changed and so looked at again
    moved: int = 0  # moved, copied or touched, and recognised by their contents
    removed: int = 0
    unchanged: int = 0
    problems: list[str] = field(default_factory=list)  # files and folders that could not be read

    def report(self, problem: str) -> None:
        self.problems.append(legible(problem))
        note(f"error: {self.problems[-1]}")


def update_index(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    model: str | os.PathLike[str] | None = None,
    device: str | None = None,
    up: Up | None = None,
) -> Changes:
    """Index the 3D files below `folder`, or catch up with what has changed there. Bad files are reported.

    `up` is for files that declare none. It and `model` are recorded, and later updates use them unasked.
    Under `torchrun` every process must call this. The first does the writing, and returns the changes.
    """
    folder, out, changes = Path(folder).expanduser(), Path(out).expanduser(), Changes()
    ranks, up = _joined(device), None if up is None else parse_up(up)
    leads, todo = ranks is None or ranks.leads, list[str]()
    with ExitStack() as stack:
        if leads:
            names = _listed(folder, changes)
            model, up = _prepare(stack, folder, out, model, up)
            store = stack.enter_context(opened(out))
            todo = _catch_up(store, folder, names, changes)
            if len(todo) < len(names):  # an update, where all that is left may be bad files
                todo = _from_first_readable(folder, todo, changes)
        if ranks is not None:
            todo, model, up = ranks.gather((todo, model, up))[0]
        if todo:
            loaded = load_model(model, device if ranks is None else str(ranks.device))
            # NumPy's own threads would spin on the cores that the other files need.
            stack.enter_context(threadpool_limits(1, "blas"))
            with progress("Files", len(todo), show=leads) as advance:
                for done in _rounds(loaded, folder, todo, up, ranks):
                    if leads:
                        _write(store, done, changes)
                    advance(len(done))
    return changes


def _joined(device: str | None) -> "Ranks | None":
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return None
    from plotllm.ranks import Ranks

    return Ranks.join(device)


def _listed(folder: Path, changes: Changes) -> list[str]:
    if not os.path.isdir(folder):  # noqa: PTH112, which raises for a path that may not be looked at
        raise ShapeError(f"{folder} is not a folder")
    names = [name for name in shape_files(folder, changes.report) if not is_pack(name)]
    if not names:  # such as a disk that is not mounted, which must not empty the index
        raise ShapeError(f"{folder} has no 3D files")
    return names


def _prepare(
    stack: ExitStack, folder: Path, out: Path, model: str | os.PathLike[str] | None, up: Up | None
) -> tuple[str, Up | None]:
    """Lock the index, and make or check it. Return the model and the up axis to use."""
    named = None if model is None else identify(model)
    with writing(out):
        is_taken = out.exists() and (not out.is_dir() or any(out.glob("[!.]*")))
    if is_taken and not is_index(out):
        raise OutputError(f"{out} exists and is not an index; choose another --out")
    stack.enter_context(locked(out))
    real = Path(os.path.realpath(folder))
    is_same_drive = real.drive == Path(os.path.realpath(out)).drive
    relative = Path(os.path.relpath(real, os.path.realpath(out))).as_posix() if is_same_drive else None
    place = {"folder": str(real), "relative": relative}
    if not is_index(out):
        create(out, (named or identify(None)) | place | {"up": up})
    with opened(out) as store:
        settings = store.settings()
        named = named or identify(settings["model"])
        check_model(out, settings, named)
        recorded = settings["up"] and parse_up(settings["up"])
        if up not in (None, recorded):
            made = "without --up" if recorded is None else f"with --up {recorded}"
            raise DataError(f"{out} was made {made}. Leave out --up, or index again with another --out")
        folders = folders_of(out, settings)
        if real not in folders and folders[-1].is_dir():
            raise OutputError(
                f"{out} is the index of {folders[-1]}, and holds one folder; choose another --out"
            )
        if settings | named | place != settings:
            with store.writing():
                store.record(named | place)
    return named["model"], recorded


def _catch_up(store: Store, folder: Path, names: Sequence[str], changes: Changes) -> list[str]:
    """Do all that needs no model. Return the files that do."""
    stale = [
        name for name in names if not ((known := store.file(name)) and is_unchanged(folder / name, known[0]))
    ]
    changes.unchanged, present = len(names) - len(stale), set(names)
    gone = [name for name, _ in store.files() if name not in present]
    if changes.problems:  # a folder that cannot be listed today may still hold its files
        gone = [name for name in gone if _is_gone(folder, name)]
    twins = {}
    if store.count():
        with progress("Comparing", len(stale)) as advance:
            for name in stale:
                if twin := _twin(store, folder / name):
                    twins[name] = twin
                advance(1)
    outdated = {name: known[1] for name in (*gone, *stale) if (known := store.file(name))}
    if outdated or twins:
        with store.writing():
            for name in outdated:
                store.unlink(name)
            for name, (stamp, asset) in twins.items():
                store.link(name, stamp, asset)
            store.prune()
    moved = {asset for _, asset in twins.values()}
    changes.moved, changes.removed = len(twins), sum(outdated[name] not in moved for name in gone)
    return [name for name in stale if name not in twins]


def _from_first_readable(folder: Path, names: list[str], changes: Changes) -> list[str]:
    """Bad files are tried on every run, as an extra or a permission may mend them, but load no model."""
    for start, name in enumerate(names):
        try:
            read_shape(folder / name)
            return names[start:]
        except ShapeError as error:
            changes.report(str(error))
    return []


def _is_gone(folder: Path, name: str) -> bool:
    """Whether the nearest folder above that can be listed lacks the way to the file."""
    path = folder / name
    try:
        return path.name not in os.listdir(path.parent)  # noqa: PTH208
    except OSError:
        return "/" in name and _is_gone(folder, name.rpartition("/")[0])


def _twin(store: Store, file: Path) -> tuple[str, int] | None:
    """Return the file's stamp, and the asset with its contents, if there is one."""
    try:
        own = file_stamp(file)
        for asset, known in store.twins(_digest(file)):
            if (now := _contents(file, known.digest, own, known.stamp)).sides == known.sides:
                return now.stamp, asset
    except (OSError, ShapeError):  # reading the file will report it
        pass
    return None


def _digest(file: Path) -> str:
    if not file.is_file():  # a pipe would never end
        raise FileNotFoundError(file)
    return file.suffix.lower() + file_digest(file)


def _contents(file: Path, own_digest: str, own_stamp: str, stamp: str) -> Contents:
    source, sides = searched_again(file, stamp)
    return Contents(
        own_digest, digest([each and file_digest(each) for each in sides]), source.stamp(own_stamp)
    )


def _rounds(
    model: "GeneralModel", folder: Path, names: Sequence[str], up: Up | None, ranks: "Ranks | None"
) -> Iterator[list[tuple[str, Surveyed]]]:
    """Yield a few files' results at a time, in the order of `names`, whichever process looked at them."""
    import torch

    model.download(talking=False)
    rank, size = (ranks.rank, ranks.size) if ranks else (0, 1)
    threads = torch.get_num_threads()
    # A file on each core is faster than all cores on each file, and rounds alike however many there are.
    workers = min(threads, MOST_THREADS)
    step = ROUND * (max(ranks.gather(workers)) if ranks else workers)
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,))
    started = (pool.submit(_survey, model, folder / name, up) for name in names[rank::size])
    try:
        running = list(islice(started, step))
        for start in range(0, len(names), step * size):
            mine, running = running, list(islice(started, step))
            results = [each.result() for each in mine]
            everyone = ranks.gather(results) if ranks else [results]
            batch = names[start : start + step * size]
            yield [(name, everyone[at % size][at // size]) for at, name in enumerate(batch)]
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _survey(model: "GeneralModel", file: Path, up: Up | None) -> Surveyed:
    from plotllm.library.surveying import survey

    try:
        shape = read_shape(file)
    except ShapeError as error:
        return str(error)
    try:
        stamp = str(shape.stamp)
        contents = _contents(file, _digest(file), file_stamp(file), stamp)
        if not is_unchanged(file, stamp):
            return f"{file}: changed while it was read; index again when it is whole"
        return contents, survey(model, shape, up=up)
    except ShapeError as error:
        return f"{file}: {error}"
    except Exception as error:  # one odd file must not stop every run at the same place
        return f"{file}: could not be indexed ({error!r})"


def _write(store: Store, done: Sequence[tuple[str, Surveyed]], changes: Changes) -> None:
    with store.writing():
        for name, result in done:
            if isinstance(result, str):
                changes.report(result)
            else:
                store.add(name, *result)
                changes.added += 1
