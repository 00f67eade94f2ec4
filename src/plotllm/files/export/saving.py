"""Choosing output files, and keeping them away from the input."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.atomic import atomic_path, writing
from plotllm.errors import OutputError
from plotllm.files.export.glb import write_glb
from plotllm.files.export.ply import write_ply
from plotllm.files.export.report import write_json
from plotllm.files.picture.layout import draw
from plotllm.files.shape import Part, Shape, part_labels
from plotllm.geometry.cloud import up_axis
from plotllm.records import file_digest

OUTPUT_SUFFIXES = (".glb", ".ply", ".json", ".png")
_MAX_NAME_BYTES = 80


def check_output(path: str | os.PathLike[str], shape: Shape | None = None) -> None:
    """Raise `OutputError` if parts cannot be saved at `path`, or if that would replace an input."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in OUTPUT_SUFFIXES:
        raise OutputError(f"cannot write {target}: its name must end in one of {', '.join(OUTPUT_SUFFIXES)}")
    try:
        # Resolved, because "new/../chair.glb" is the input as soon as the folder is made.
        existing = Path(os.path.realpath(target))
        if existing.is_dir():
            raise OutputError(f"cannot write {target}: it is a folder")
        parent = next(folder for folder in existing.parents if folder.exists())
        if not parent.is_dir():
            raise OutputError(f"cannot write {target}: {parent} is not a folder")
        inputs = shape.inputs if shape and existing.exists() else ()
        if any(each.exists() and each.samefile(existing) for each in inputs):
            raise OutputError(f"cannot write {target}: that would overwrite an input; choose another name")
    except (OSError, ValueError) as error:
        raise OutputError(f"cannot write {target}: {error}") from error


def save_parts(
    shape: Shape,
    parts: Sequence[Part],
    path: str | os.PathLike[str],
    *,
    up: str,
    title: str = "",
    info: Mapping[str, Any] | None = None,
    separate: bool = False,
) -> list[Path]:
    """Write the shape with its parts as GLB, PLY, JSON or PNG, and return the files written, `path` first.

    With `separate`, each part that is not empty is also written alone, as `<stem>-<name><suffix>`,
    in place of the parts last saved with `path` and of no other file.
    `title` heads a picture and `info` goes into JSON.
    """
    target, up = Path(path).expanduser(), up_axis(up)
    check_output(target, shape)
    singles = [part for part in parts if separate and part.mask.any()]
    names = _distinct(_file_name(part.name) for part in singles)
    jobs = {target: list(parts)} | {
        target.with_stem(f"{target.stem}-{name}"): [part] for name, part in zip(names, singles, strict=True)
    }
    for file in jobs:
        check_output(file, shape)
    record = _PartRecord(target, shape)
    # No file takes its place until all are written, so that a failure leaves an earlier set whole.
    with ExitStack() as stack:
        written = {file: stack.enter_context(atomic_path(file)) for file in jobs}
        for file, chosen in jobs.items():
            with writing(file):
                _write(written[file], shape, chosen, up, title, info or {}, rest=file == target)
        if separate:
            record.claim({file: scratch for file, scratch in written.items() if file != target})
    if separate:
        record.remove_earlier()
    return list(jobs)


def _write(
    path: Path, shape: Shape, parts: list[Part], up: str, title: str, info: Mapping[str, Any], rest: bool
) -> None:
    match path.suffix.lower():
        case ".glb":
            write_glb(path, shape, _nodes(shape, parts, rest))
        case ".ply":
            write_ply(path, shape, parts, rest=rest)
        case ".json":
            write_json(path, shape, parts, up, info)
        case _:
            draw(shape, parts, up=up, title=title).save(path, "PNG")


class _PartRecord:
    """A hidden list of the part files written beside a target. Only those, unchanged, are ours to replace."""

    def __init__(self, target: Path, shape: Shape) -> None:
        self.target, self.inputs = target, shape.inputs
        self.file = target.with_name(f".{target.name}.parts")
        self.earlier: dict[Path, str] = {}
        self.current: dict[Path, str] = {}

    def claim(self, scratches: Mapping[Path, Path]) -> None:
        """Refuse to replace anyone else's file, and record the new ones before they appear."""
        lines = self.file.read_text("utf-8", "replace").splitlines() if self.file.exists() else []
        for content, _, name in (line.partition(" ") for line in lines):
            file = self.target.parent / Path(name).name
            if name.startswith(f"{self.target.stem}-") and _content(file) == content:
                self.earlier[file] = content
        self.current = {file: file_digest(scratch) for file, scratch in scratches.items()}
        for file, content in self.current.items():
            if os.path.lexists(file) and _content(file) not in (content, *self.earlier.values()):
                raise OutputError(
                    f"cannot write {file}: it exists, and is not a part as it was saved with "
                    f"{self.target.name}; move it, or choose another name"
                )
        self._save([*self.earlier.items(), *self.current.items()])

    def remove_earlier(self) -> None:
        """Remove the parts of the last run that this one has not, which would look current."""
        for file in self.earlier.keys() - self.current.keys():
            # Where names ignore case, a new part may have taken its place.
            is_replaced = any(file.samefile(each) for each in self.current)
            if not is_replaced and file.resolve() not in self.inputs:
                with writing(file):
                    file.unlink()
        self._save(self.current.items())

    def _save(self, entries: Iterable[tuple[Path, str]]) -> None:
        with atomic_path(self.file) as scratch:
            text = "".join(f"{content} {file.name}\n" for file, content in entries)
            scratch.write_text(text, "utf-8", "replace")


def _content(file: Path) -> str | None:
    return file_digest(file) if file.is_file() and not file.is_symlink() else None


def _nodes(shape: Shape, parts: list[Part], rest: bool) -> dict[str, np.ndarray]:
    """Return the mask of each GLB node. "rest" always means the remainder, so a part never takes it."""
    names = _distinct(["rest", *(part.name or "part" for part in parts)])[1:]
    nodes = {name: part.mask for name, part in zip(names, parts, strict=True)}
    if rest:
        nodes["rest"] = part_labels([part.mask for part in parts], len(shape.anchors)) < 0
    return nodes


def _file_name(text: str) -> str:
    words = "-".join(re.findall(r"\w+", text))
    return words.encode()[:_MAX_NAME_BYTES].decode(errors="ignore").strip("-") or "part"


def _distinct(names: Iterable[str]) -> list[str]:
    """Number repeated names, ignoring case as many file systems do."""
    chosen: dict[str, str] = {}
    for name in names:
        candidate, number = name, 1
        while candidate.casefold() in chosen:
            number += 1
            candidate = f"{name}-{number}"
        chosen[candidate.casefold()] = candidate
    return list(chosen.values())
