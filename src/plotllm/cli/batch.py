"""One question put to many files, answered as JSON Lines and perhaps saved to a folder."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from plotllm.atomic import atomic_path, locked, writing
from plotllm.cli.export_folder import ExportFolder
from plotllm.cli.job import Job, print_result
from plotllm.errors import OutputError, SettingError, ShapeError
from plotllm.files.kinds import takes_columns
from plotllm.files.listing import PACK_SUFFIX, shape_files
from plotllm.files.source import file_stamp, is_unchanged
from plotllm.progress import note, progress
from plotllm.records import digest

if TYPE_CHECKING:
    from plotllm import Object
    from plotllm.inference.results import Showable

Row = dict[str, Any]

LINE_START = b'{"settings": '


def is_batch(paths: Sequence[Path], job: Job) -> bool:
    is_listed = job.folder is not None or any(out.suffix.lower() == ".jsonl" for out in job.outs)
    return is_listed or len(paths) > 1 or _is_folder(paths[0])


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112, which raises for a path that may not be looked at


def run_batch(
    paths: Sequence[Path], job: Job, question: Any, answer: Callable[["Object"], "Showable"]
) -> None:
    """Carry on past a bad file, and exit with 1 if any failed. Answers that --out has are kept."""
    saving = [job.separate, job.only, job.upright, job.cap]
    is_lines = len(job.outs) <= 1 and all(out.suffix.lower() == ".jsonl" for out in job.outs)
    if job.folder is None and (any(saving) or not is_lines):
        raise SettingError(
            "results for many files go to standard output or to one --out that ends in .jsonl; "
            "to save their parts, give --out a folder"
        )
    out, folder = job.outs[0] if job.outs else None, None
    files, unreadable = _files(paths)
    if job.folder is not None:
        folder = ExportFolder(job.folder, job, paths, files)
        out, files, question = folder.answers, folder.files, [question, saving]
    for problem in unreadable:
        note(f"error: {problem}")
    if job.model_name is None and all(file.name.lower().endswith(PACK_SUFFIX) for file in files.values()):
        job.model_name = "bundled"  # packs hold a point encoder's features
    model = job.model
    settings = digest([model.name, model.fingerprint(), model.dtype, job.up, question])
    failed = 0
    with locked(out, is_folder=False) if out else nullcontext():
        if folder is not None:
            folder.read_claims()
        done = _resume(out, settings, files, job, folder) if out else set()
        with progress("Files", len(files), len(done), show=bool(out) or not sys.stdout.isatty()) as advance:
            for place in (place for place in files if place not in done):
                row = {
                    "settings": settings,
                    **_answered(files[place], place, job, answer, folder),
                    "path": place,
                }
                _append(json.dumps(row), out)
                failed += "error" in row
                advance(1)
    earlier = f", {len(done)} of them earlier" if done else ""
    missed = f"; {len(unreadable)} of the folders could not be read" if unreadable else ""
    note(f"{len(files) - failed} of {len(files)} files answered{earlier}{missed}")
    if failed or unreadable:
        raise typer.Exit(1)


def _files(paths: Sequence[Path]) -> tuple[dict[str, Path], list[str]]:
    """Return the files by their places, and why each folder that could not be read could not."""
    files: dict[str, Path] = {}
    unreadable: list[str] = []
    for path in paths:
        inside = [path]
        if _is_folder(path):
            inside = [path / name for name in shape_files(path, unreadable.append)]
        if not inside and not unreadable:
            raise ShapeError(f"{path} has no 3D files or {PACK_SUFFIX} packs")
        for file in inside:
            files.setdefault(_place(file), file)
    if not files:
        raise ShapeError(unreadable[0])
    return files, unreadable


def _place(file: Path) -> str:
    """Name a file in a way that does not depend on the working folder."""
    return str(Path(os.path.realpath(file.parent), file.name))


def _answered(
    file: Path, place: str, job: Job, answer: Callable[["Object"], "Showable"], folder: ExportFolder | None
) -> Row:
    try:
        shape = job.read(file)
        answered = answer(job.model.open(file if shape is None else shape, job.up))
        result = answered.to_dict() | (folder.save(answered, place) if folder else {})
        chosen = {"columns": columns} if (columns := _columns(file, job)) else {}
        return {**result, **chosen, "stamp": file_stamp(file) if shape is None else shape.stamp}
    except (ShapeError, OutputError) as error:
        note(f"error: {error}")
        return {"file": str(file), "error": str(error), "stamp": None}


def _columns(file: Path, job: Job) -> str | None:
    """Choosing columns changes the answers of text clouds only, so the others are kept."""
    return job.columns if takes_columns(file) else None


def _is_current(row: Row, file: Path, job: Job) -> bool:
    is_same_reading = "error" not in row and row.get("columns") == _columns(file, job)
    return is_same_reading and is_unchanged(file, row.get("stamp"))


def _append(line: str, out: Path | None) -> None:
    if out is None:
        print_result(line)
        return
    with writing(out), out.open("a", encoding="utf-8") as file:
        file.write(line + "\n")


def _resume(
    out: Path, settings: str, files: dict[str, Path], job: Job, folder: ExportFolder | None
) -> set[str]:
    """Drop a half-written line and those of failed or changed files. Return the places that are done."""
    rows, is_whole = _read_rows(out, settings)
    kept, done = [], set()
    for row, place in zip(rows, _places(rows, files), strict=True):
        if place is None:
            kept.append(row)
        elif (
            place not in done and _is_current(row, files[place], job) and (folder is None or folder.has(row))
        ):
            kept.append(row)
            done.add(place)
    if len(kept) < len(rows) or not is_whole:
        with atomic_path(Path(os.path.realpath(out))) as scratch:
            scratch.write_text("".join(json.dumps(row) + "\n" for row in kept), encoding="utf-8")
    return done


def _read_rows(out: Path, settings: str) -> tuple[list[Row], bool]:
    """Return the finished rows, and whether the file ends with the last of them."""
    try:
        *lines, unfinished = out.read_bytes().split(b"\n") if out.exists() else [b""]
        rows = [json.loads(line) for line in lines if line.strip()]
        is_ours = LINE_START.startswith(unfinished[: len(LINE_START)])
        is_ours &= all(row["settings"] == settings and isinstance(row["file"], str) for row in rows)
    except (OSError, ValueError, KeyError, TypeError):
        is_ours = False
    if not is_ours:
        raise OutputError(
            f"{out} holds something other than answers by this model to this question; name a new file, or "
            "repeat the options that made it (for a file of plotllm 0.2.0, add --model bundled)"
        )
    return rows, not unfinished


def _places(rows: list[Row], files: dict[str, Path]) -> list[str | None]:
    """Return the place in `files` that each row is about, if any.

    A row of 0.2.0 has no "path", and one from before a folder was moved has a dead one. Such a row is known
    by its file's name, size and time, or else by where "file" leads from the working folder.
    """
    lost = [not os.path.lexists(row.get("path", "")) for row in rows]
    twins: dict[tuple[str, str], list[str]] = {}
    for place, file in files.items() if any(lost) else ():
        if os.path.isfile(file):  # noqa: PTH113
            twins.setdefault((file.name, file_stamp(file)), []).append(place)

    def recognise(row: Row) -> str:
        file = Path(row["file"])
        ending = Path(*(part for part in file.parts if part != ".."))
        alike = twins.get((file.name, str(row.get("stamp")).partition(" ")[0]), [])
        if len(alike) > 1:
            alike = [place for place in alike if Path(place).parts[-len(ending.parts) :] == ending.parts]
        return alike[0] if len(alike) == 1 else _place(file)

    places = [
        recognise(row) if is_lost and row.get("path") not in files else row["path"]
        for row, is_lost in zip(rows, lost, strict=True)
    ]
    return [place if place in files else None for place in places]
