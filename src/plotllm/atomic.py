"""Outputs that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from plotllm.errors import OutputError


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at; it becomes `target` if the block succeeds.

    A file replaces an existing file. A folder replaces only an empty folder.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".plotllm-") as scratch:
            path = Path(scratch) / target.name
            yield path
            for file in (each for each in Path(scratch).rglob("*") if each.is_file()):
                with file.open("rb+") as written:  # or a power cut could keep the rename and lose the data
                    os.fsync(written.fileno())
            path.replace(target)
    except OSError as error:
        raise OutputError(f"cannot write {target}: {error.strerror or error}") from error


def check_new_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OutputError(f"{folder} exists and is not an empty folder; a model is never overwritten")
