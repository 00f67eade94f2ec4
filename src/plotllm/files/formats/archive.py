"""Zip archives, as asset sites deliver them, and ZAE. They are unpacked for as long as the reading takes."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO
from xml.etree import ElementTree

from plotllm.errors import ShapeError
from plotllm.files.kinds import is_model, main_file
from plotllm.files.pieces import Piece
from plotllm.files.reading import read_pieces
from plotllm.files.source import MESHES, Source, check_limits, portable

_NESTING = 2  # Sketchfab wraps the artist's own zip in another
_NESTED = (".zip", ".zae")
_IS_ENCRYPTED, _IS_UTF8 = 0x1, 0x800


def read(source: Source) -> list[Piece]:
    with unpacked(source) as (inner, files):
        main = _named_by_manifest(inner, files) or main_file(files, inner.path.parent)
        return read_member(source, inner, main)


def read_member(source: Source, inner: Source, member: Path) -> list[Piece]:
    name, opened = member.relative_to(inner.path.parent).as_posix(), replace(inner, path=member)
    try:
        pieces = read_pieces(opened)
    except ShapeError as error:
        raise ShapeError(f"{name}: {str(error).replace(f'{inner.path.parent}/', '')}") from None
    source.up, source.suffix, source.metres = opened.up, opened.suffix, opened.metres
    return pieces


@contextmanager
def unpacked(source: Source) -> Iterator[tuple[Source, list[Path]]]:
    """Yield a source at the top of the unpacked folder, which nothing can leave, and the files in order."""
    if source.depth > _NESTING:
        raise ShapeError("is an archive within too many others; unpack it first")
    check_limits(bytes=unpacked_bytes(source.path))
    with tempfile.TemporaryDirectory(prefix="plotllm-") as scratch:
        root = Path(scratch).resolve()
        files = list(_extract(source.path, root, _NESTING))
        inner = Source(root / source.path.name, root, unpacked=True, columns=source.columns)
        yield replace(inner, notices=source.notices, depth=source.depth + 1), files


def unpacked_bytes(file: Path | IO[bytes], nesting: int = _NESTING) -> int:
    """Return the size of an archive's files, with those of the archives inside it."""
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        total = sum(member.file_size for member in members)
        check_limits(bytes=total, files=len(members))
        if any(member.flag_bits & _IS_ENCRYPTED for member in members):
            raise ShapeError("is protected by a password; unpack it first")
        for member in members:
            if nesting and member.filename.lower().endswith((*_NESTED, ".usdz")) and _parts(member):
                with archive.open(member) as inner:
                    total += unpacked_bytes(inner, nesting - 1) if zipfile.is_zipfile(inner) else 0
                check_limits(bytes=total)
    return total


def _parts(member: zipfile.ZipInfo) -> list[str]:
    """Return a member's path without any way up, or nothing for a folder or what macOS adds."""
    name = member.filename
    if not member.flag_bits & _IS_UTF8:  # macOS writes UTF-8 without saying so; zipfile assumes DOS's letters
        name = portable(name.encode("cp437", errors="replace").decode(errors="surrogateescape"))
    name = name.replace("\\", "/")
    parts = [part.replace(":", "_") for part in PurePosixPath(name).parts if part.strip("/. ")]
    is_junk = "__MACOSX" in parts or any(part.startswith(".") for part in parts)
    return [] if is_junk or name.endswith("/") else parts


def _extract(path: Path, folder: Path, nesting: int) -> Iterator[Path]:
    """Write every member as a plain file, so that no link is ever made."""
    with zipfile.ZipFile(path) as archive:
        members = {folder.joinpath(*_parts(each)): each for each in archive.infolist() if _parts(each)}
        for file, member in members.items():
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, file.open("wb") as plain:
                    shutil.copyfileobj(packed, plain)
            except (OSError, NotImplementedError) as error:
                reason = getattr(error, "strerror", None) or error
                raise ShapeError(f"cannot be unpacked at {member.filename}: {reason}") from None
    # Beside a model, an inner archive may hold its textures, or be the same model again.
    has_model = any(map(is_model, members))
    for file in members:
        if nesting and file.suffix.lower() in _NESTED and zipfile.is_zipfile(file):
            inside = list(_extract(file, file.with_name(f"{file.name}.files"), nesting - 1))
            yield from [] if has_model else inside
        else:
            yield file


def _named_by_manifest(inner: Source, files: list[Path]) -> Path | None:
    manifest = inner.path.with_name("manifest.xml")
    if manifest not in files or b"<dae_root" not in (text := manifest.read_bytes()):
        return None
    reference = "".join(next(ElementTree.fromstring(text).iter("dae_root")).itertext())
    return inner.find(reference.partition("#")[0], MESHES)
