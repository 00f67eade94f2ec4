"""Converted weights, kept in the user's cache for the next load."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from plotllm.atomic import atomic_path
from plotllm.errors import OutputError
from plotllm.model.checkpoints.source import Source
from plotllm.model.checkpoints.tensor_files import Stored
from plotllm.progress import note
from plotllm.records import digest


def kept_path(name: str, source: Source, stored: Mapping[str, Stored], kernels: str, makers: object) -> Path:
    """Return the place for a file like `name`: one for each model and kind of `kernels`.

    It moves when the model's files or `makers` change.
    """
    model = source.name if source.on_hub else str(source.folder.resolve())
    files = {str(each.file.resolve()): each.stamp for each in stored.values()}
    mode, suffix = name.split(".")
    return _folder() / f"{mode}-{digest([model, kernels])}-{digest([files, makers])}.{suffix}"


@contextmanager
def replacing(path: Path, size: int) -> Iterator[Path]:
    """Yield where to write `size` bytes, which then take the place of `path` and its outdated versions."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for version in path.parent.glob(f"{path.stem.rpartition('-')[0]}-*{path.suffix}"):
            if version != path:  # another process may just have written that one
                version.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write in {path.parent}: {error.strerror}") from error
    if size > shutil.disk_usage(path.parent).free:
        raise OutputError(f"{path.parent} has no room for {size / 1e9:.1f} GB")
    with atomic_path(path) as scratch:
        yield scratch


def note_not_kept(error: Exception) -> None:
    note(f"the converted weights are not kept ({error}); PLOTLLM_CACHE can name another folder")


def _folder() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Unlike pathlib's, this `expanduser` does not fail for a user without a home.
    return Path(os.path.expanduser(os.environ.get("PLOTLLM_CACHE") or f"{caches}/plotllm"), "quantized")  # noqa: PTH111
