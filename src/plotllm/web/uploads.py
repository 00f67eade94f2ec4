"""Uploaded files, each set in a folder of its own."""

import shutil
import tempfile
import unicodedata
import weakref
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from plotllm.errors import OutputError, ShapeError
from plotllm.files.formats.archive import unpacked_bytes
from plotllm.files.kinds import main_file
from plotllm.files.reading import explained
from plotllm.files.source import is_side_file
from plotllm.web.refusals import MB, TooLargeError

MAX_NAME_BYTES = 200


@dataclass(frozen=True, eq=False)
class Stored:
    """A 3D file on the server."""

    path: Path
    disk_bytes: int = 0  # of the upload; nothing for the server's own files
    completed: bool = False  # it is an earlier upload with more side files


def save_upload(
    files: Sequence[tuple[str, BinaryIO]], root: Path, limit_mb: int, beside: Stored | None = None
) -> Stored:
    """Write (name, content) pairs to a new folder, which lasts as long as the result is referred to.

    Readers reach no further than the parent of a 3D file's folder, and fall back on a reference's last part.
    So names lose their folders here, and lie two levels down, where an upload can reach only itself.
    Materials, textures and buffers that come without a 3D file join a copy of the upload `beside`.
    """
    names = [_plain_name(name) for name, _ in files]
    if len({name.casefold() for name in names}) < len(names):
        raise ShapeError("two of the files have the same name; rename one, or pack them as a GLB or a zip")
    with ExitStack() as failing:
        try:
            private = Path(tempfile.mkdtemp(dir=root))
            failing.callback(shutil.rmtree, private, ignore_errors=True)
            paths = [private / "upload" / name for name in names]
            paths[0].parent.mkdir()
            for path, (_, content) in zip(paths, files, strict=True):
                with path.open("xb") as file:
                    shutil.copyfileobj(content, file)
            if beside and beside.disk_bytes and all(map(is_side_file, paths)):
                earlier = [each for each in beside.path.parent.iterdir() if each.name not in names]
                paths += [Path(shutil.copy(each, paths[0].parent)) for each in earlier]
        except OSError as error:
            raise OutputError(f"the upload cannot be stored: {error.strerror}") from error
        stored = Stored(
            _main_file(paths), sum(path.stat().st_size for path in paths), len(paths) > len(names)
        )
        if stored.disk_bytes > limit_mb * MB:
            raise TooLargeError(f"the upload is over this server's limit of {limit_mb} MB")
        _check_unpacked(paths, limit_mb)
        weakref.finalize(stored, failing.pop_all().close)
    return stored


def _plain_name(given: str) -> str:
    name = PureWindowsPath(given).name  # which splits at both kinds of slash
    has_controls = any(unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") for letter in name)
    if not name.strip(". ") or has_controls or len(name.encode()) > MAX_NAME_BYTES:
        raise ShapeError(f"{given[:60]!r} is not a usable file name: give 1 to {MAX_NAME_BYTES} plain bytes")
    return name


def _main_file(paths: Sequence[Path]) -> Path:
    if all(map(is_side_file, paths)):
        raise ShapeError(
            f"this upload holds no 3D file: {paths[0].name} only belongs to one. Open both together"
        )
    try:
        # The reader knows best what to say about a lone file of another kind.
        return paths[0] if len(paths) == 1 else main_file(paths, paths[0].parent)
    except ShapeError as error:
        raise ShapeError(f"an upload is one 3D file with its side files, but this {error}") from None


def _check_unpacked(paths: Sequence[Path], limit_mb: int) -> None:
    total = 0
    for path in filter(zipfile.is_zipfile, paths):
        with explained(f"{path.name} is a damaged archive"):
            total += unpacked_bytes(path)
    if total > limit_mb * MB:
        raise TooLargeError(
            f"the upload unpacks to {total / MB:.0f} MB, over this server's {limit_mb} MB; simplify it, "
            "or raise --upload-mb"
        )
