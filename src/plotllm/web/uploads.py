"""Uploaded files, each set in a folder of its own."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from plotllm.errors import OutputError, ShapeError
from plotllm.files import SUFFIXES

MAX_NAME_BYTES = 200


@dataclass(frozen=True, eq=False)
class Stored:
    """A 3D file on the server."""

    path: Path
    disk_bytes: int = 0  # of the upload; nothing for the server's own files


def save_upload(files: Sequence[tuple[str, BinaryIO]], root: Path) -> Stored:
    """Write (name, content) pairs to a new folder, which lasts as long as the result is referred to.

    Readers open no side file outside a 3D file's folder, and fall back on a reference's last part.
    So names lose their folders here, and an upload can reach only itself.
    """
    names = [_plain_name(name) for name, _ in files]
    if len({name.casefold() for name in names}) < len(names):
        raise ShapeError("two of the files have the same name; rename one, or pack them as a GLB")
    main = _main_file(names)
    folder = Path(tempfile.mkdtemp(dir=root))
    try:
        for name, (_, content) in zip(names, files, strict=True):
            with (folder / name).open("xb") as file:
                shutil.copyfileobj(content, file)
    except OSError as error:
        shutil.rmtree(folder)
        raise OutputError(f"the upload cannot be stored: {error.strerror}") from error
    stored = Stored(folder / main, sum(file.stat().st_size for file in folder.iterdir()))
    weakref.finalize(stored, shutil.rmtree, folder, ignore_errors=True)
    return stored


def _plain_name(given: str) -> str:
    name = PureWindowsPath(given).name  # which splits at both kinds of slash
    if not name.strip(". ") or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        raise ShapeError(f"{given[:60]!r} is not a usable file name: give 1 to {MAX_NAME_BYTES} plain bytes")
    return name


def _main_file(names: Sequence[str]) -> str:
    # The reader knows best what to say about a lone file of another kind.
    found = names if len(names) == 1 else [name for name in names if name.lower().endswith(SUFFIXES)]
    if len(found) != 1:
        held = ", ".join(found) or "none"
        raise ShapeError(f"an upload is one 3D file with its side files, but this holds {held}")
    return found[0]
