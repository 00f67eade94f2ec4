"""Choosing output files, and keeping them away from the input."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.atomic import atomic_path
from plotllm.errors import OutputError
from plotllm.files.export.glb import write_glb
from plotllm.files.export.ply import write_ply
from plotllm.files.export.report import write_json
from plotllm.files.picture.layout import draw
from plotllm.files.shape import Part, Shape, part_labels
from plotllm.geometry.cloud import up_axis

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

    With `separate`, each part that is not empty is also written alone, as `<stem>-<name><suffix>`.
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
    for file, chosen in jobs.items():
        with atomic_path(file) as scratch:
            match file.suffix.lower():
                case ".glb":
                    write_glb(scratch, shape, _nodes(shape, chosen, rest=file == target))
                case ".ply":
                    write_ply(scratch, shape, chosen, rest=file == target)
                case ".json":
                    write_json(scratch, shape, chosen, up, info or {})
                case _:
                    draw(shape, chosen, up=up, title=title).save(scratch, "PNG")
    return list(jobs)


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
