"""One question put to many files, answered as JSON Lines."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from plotllm.atomic import atomic_path
from plotllm.cli.job import Job
from plotllm.errors import OutputError, SettingError, ShapeError
from plotllm.files.listing import PACK_SUFFIX, shape_files
from plotllm.files.source import file_stamp
from plotllm.progress import note, progress
from plotllm.records import digest

if TYPE_CHECKING:
    from plotllm import Object
    from plotllm.inference.results import Showable

LINE_START = b'{"settings": '


def is_batch(paths: Sequence[Path], job: Job) -> bool:
    return len(paths) > 1 or paths[0].is_dir() or any(out.suffix.lower() == ".jsonl" for out in job.outs)


def run_batch(
    paths: Sequence[Path], job: Job, question: Any, answer: Callable[["Object"], "Showable"]
) -> None:
    """Carry on past a bad file, and exit with 1 if any failed. Answers that --out has are kept."""
    if len(job.outs) > 1 or job.separate or any(out.suffix.lower() != ".jsonl" for out in job.outs):
        raise SettingError(
            "results for many files go to standard output, or to one --out that ends in .jsonl"
        )
    out = job.outs[0] if job.outs else None
    stamps = {file: file_stamp(file) if file.is_file() else None for file in _files(paths)}
    model = job.model
    settings = digest([model.name, model.fingerprint(), model.dtype, job.up, question])
    done = _resume(out, settings, stamps) if out else set()
    failed = 0
    with (
        out.open("a", encoding="utf-8") if out else nullcontext(sys.stdout) as lines,
        progress("Files", len(stamps), len(done), show=out is not None or not sys.stdout.isatty()) as advance,
    ):
        for file in (file for file in stamps if file not in done):
            try:
                result = answer(model.open(file, job.up)).to_dict()
            except ShapeError as error:
                note(f"error: {error}")
                result, failed = {"file": str(file), "error": str(error)}, failed + 1
            print(json.dumps({"settings": settings, **result, "stamp": stamps[file]}), file=lines, flush=True)
            advance(1)
    note(
        f"{len(stamps) - failed} of {len(stamps)} files answered"
        + f", {len(done)} of them earlier" * bool(done)
    )
    if failed:
        raise typer.Exit(1)


def _files(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        inside = [path / name for name in shape_files(path)] if path.is_dir() else [path]
        if not inside:
            raise ShapeError(f"{path} has no 3D files or {PACK_SUFFIX} packs")
        files += inside
    return files


def _resume(out: Path, settings: str, stamps: dict[Path, str | None]) -> set[Path]:
    """Drop a half-written line and those of failed or changed files. Return the files that are done."""
    try:
        *lines, unfinished = out.read_bytes().split(b"\n") if out.exists() else [b""]
        rows = [json.loads(line) for line in lines if line.strip()]
        is_ours = LINE_START.startswith(unfinished[: len(LINE_START)])
        is_ours &= all(row["settings"] == settings and "file" in row for row in rows)
    except (OSError, ValueError, KeyError, TypeError):
        is_ours = False
    if not is_ours:
        raise OutputError(
            f"{out} holds something other than answers by this model to this question; name a new file"
        )
    files = {file.resolve(): file for file in stamps}
    kept, done = [], set()
    for row in rows:
        file = files.get(Path(row["file"]).resolve())
        if file is None or ("error" not in row and row.get("stamp") == stamps[file]):
            kept.append(row)
            done |= {file} if file else set()
    with atomic_path(out) as scratch:
        scratch.write_text("".join(json.dumps(row) + "\n" for row in kept), encoding="utf-8")
    return done
