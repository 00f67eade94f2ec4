"""Choosing output files, and keeping them away from the input."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from plotllm.atomic import atomic_path, writing
from plotllm.errors import OutputError
from plotllm.files.picture.layout import draw_cut
from plotllm.files.shape import Part, Shape
from plotllm.geometry.cloud import Up, up_axis, z_up_rotation
from plotllm.records import file_digest

if TYPE_CHECKING:
    from plotllm.files.cutting import Cut

OUTPUT_SUFFIXES = (".glb", ".obj", ".stl", ".ply", ".json", ".png")
_MAX_NAME_BYTES = 80


def check_output(path: str | os.PathLike[str], shape: Shape | None = None) -> None:
    """Raise `OutputError` if parts cannot be saved at `path`, or if that would replace an input."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in OUTPUT_SUFFIXES:
        raise OutputError(f"cannot write {target}: its name must end in one of {', '.join(OUTPUT_SUFFIXES)}")
    if target.suffix.lower() == ".stl" and shape is not None and shape.kind == "points":
        raise OutputError(
            f"cannot write {target}: STL holds faces, and {shape.name} has only points; use .ply"
        )
    _check_place(target, shape)


def _check_place(target: Path, shape: Shape | None) -> None:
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
    shape: Shape, parts: Iterable[Part], path: str | os.PathLike[str], **options: Any
) -> list[Path]:
    """Cut the shape into its parts and save them. The options are those of `save_cut`."""
    from plotllm.files.cutting import Cut  # reading a file should not wait for numba

    return save_cut(Cut.of(shape, parts), path, **options)


def save_cut(
    cut: "Cut",
    path: str | os.PathLike[str],
    *,
    up: Up,
    title: str = "",
    info: Mapping[str, Any] | None = None,
    facts: Sequence[Mapping[str, Any]] = (),
    separate: bool = False,
    rest: bool | None = None,
    upright: bool = False,
    cap: bool = False,
) -> list[Path]:
    """Write the parts in the format of the path's suffix, and return the files written, `path` first.

    With `separate`, each part that is not empty is also written alone, as `<stem>-<name><suffix>`,
    in place of the parts last saved with `path` and of no other file.
    `title` heads a picture. `info`, and `facts` about each part, go into JSON.
    """
    from plotllm.files.export.glb import write_glb
    from plotllm.files.export.labelled_ply import write_ply
    from plotllm.files.export.plain_meshes import MaterialLibrary, placed_parts, write_obj, write_stl
    from plotllm.files.export.report import write_json

    target, shape = Path(path).expanduser(), cut.shape
    check_output(target, shape)
    suffix, lost = target.suffix.lower(), set[str]()
    rest = suffix != ".stl" if rest is None else rest  # in STL nothing would tell the parts from the rest
    if not rest and not cut.found.any() and suffix not in (".json", ".png"):
        return []
    turn = _turn(up, "z" if suffix == ".stl" else "y") if upright else None
    library = MaterialLibrary(target, shape, cap) if suffix == ".obj" else None

    def write(file: Path, part: int | None) -> None:
        own, has_rest = (cut, rest) if part is None else (cut.alone(part), False)
        # "rest" always means the remainder, so a part never takes it.
        names = [*_distinct(["rest", *(each.title or "part" for each in own.headings)])[1:], "rest"]
        if suffix == ".glb":
            lost.update(write_glb(file, own, names, rest=has_rest, cap=cap, turn=turn))
        elif library is not None:
            write_obj(file, placed_parts(own, has_rest, cap, turn), names, library)
        elif suffix == ".stl":
            write_stl(file, placed_parts(own, has_rest, cap, turn))
        elif suffix == ".ply":
            write_ply(file, own, has_rest)
        elif suffix == ".json":
            write_json(file, own, up_axis(up), info or {}, facts if part is None else facts[part : part + 1])
        else:
            draw_cut(own, up=up_axis(up), title=title).save(file, "PNG")

    singles = np.flatnonzero(cut.found).tolist() if separate else []
    stems = _distinct(f"{target.stem}-{_file_name(cut.headings[part].name)}" for part in singles)
    jobs = {target: None} | dict(zip(map(target.with_stem, stems), singles, strict=True))
    side_files = library.files if library else {}
    for file in [*jobs, *side_files]:
        _check_place(file, shape)
    record = _PartRecord(target, shape)
    # No file takes its place until all are written, so that a failure leaves an earlier set whole.
    with ExitStack() as stack:
        written = {file: stack.enter_context(atomic_path(file)) for file in [*jobs, *side_files]}
        for file, scratch in written.items():
            with writing(file):
                if file in side_files:
                    scratch.write_bytes(side_files[file])
                else:
                    write(scratch, jobs[file])
        if separate:
            record.claim({file: written[file] for file in jobs if file != target})
    if separate:
        record.remove_earlier()
    if lost:
        warnings.warn(f"{target.name} lacks some of {shape.name}: {'; '.join(sorted(lost))}", stacklevel=3)
    return list(written)


def _turn(up: Up, wanted: str) -> np.ndarray | None:
    """Return the rotation that takes `up` to the wanted axis, if it is not there already."""
    turn = z_up_rotation(wanted).T @ z_up_rotation(up)
    return None if np.allclose(turn, np.eye(3)) else turn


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
