"""Selecting parts: find, parts and regions."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from plotllm.cli import options as o
from plotllm.cli.job import EXPORTING, LOADING, READING, SHOWING, Job, with_job
from plotllm.errors import SettingError

if TYPE_CHECKING:
    from plotllm import Object, Selection, Selections


@with_job(*READING, *SHOWING, *EXPORTING, *LOADING)
def find(
    job: Job,
    arguments: Annotated[
        list[str], Argument(metavar="FILE... TEXT...", help="Files or folders, then phrases.")
    ],
    instances: o.Instances = False,
) -> None:
    """Select the part that each phrase describes.

    Many files, or a folder, give JSON Lines. With --out X.jsonl or --out FOLDER, an interrupted run resumes.
    """
    from plotllm.cli.batch import is_batch, run_batch
    from plotllm.progress import note

    paths, phrases = _split_arguments(arguments)

    def answer(opened: "Object") -> "Selection | Selections":
        if instances:
            return opened.find(phrases).instances
        return opened.find(phrases) if len(phrases) > 1 else opened.find(phrases[0])

    if is_batch(paths, job):
        question = ["find", phrases, "instances"] if instances else ["find", phrases]
        return run_batch(paths, job, question, answer)
    found = answer(job.open(paths[0]))
    from plotllm.inference.results import reading_note  # not before a bad file has been refused

    selections = found if isinstance(found, list) else [found]
    job.show(found, "\n".join(map(_summary, selections)))
    for each in selections:
        if instances:
            remark = each.place
        else:
            remark = reading_note(each.name, each.meaning, each.confidence) if each.slots else ""
        if remark:
            note(f"{each.name}: {remark}")
    if found.unsure:
        note(found.object.doubt)


@with_job(*READING, *SHOWING, *EXPORTING, *LOADING)
def parts(
    job: Job,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Files or folders.")],
    names: Annotated[
        str | None, Option(help="Share the object out among these, such as frame,wheel. [default: its own]")
    ] = None,
    instances: o.Instances = False,
) -> None:
    """Split objects into named parts.

    Many files, or a folder, give JSON Lines. With --out X.jsonl or --out FOLDER, an interrupted run resumes.
    """
    from plotllm.cli.batch import is_batch, run_batch
    from plotllm.progress import note

    given = None if names is None else [name.strip() for name in names.split(",") if name.strip()]
    if given == []:
        raise SettingError("--names takes names with commas between them, such as frame,wheel,saddle")

    def answer(opened: "Object") -> "Selections":
        return opened.parts(given).instances if instances else opened.parts(given)

    if is_batch(files, job):
        return run_batch(files, job, ["parts", given, instances], answer)
    found = answer(job.open(files[0]))
    job.show(found, None if job.as_json else "\n".join(map(_measured, found)) or "no parts found")
    if found.unsure:
        note(found.object.doubt)


@with_job(*READING, *SHOWING, "upright", "cap", *LOADING)
def regions(job: Job, file: o.File) -> None:
    """Show or export the regions that <part_0>, <part_1>, ... stand for."""
    opened = job.open(file)
    table = opened.to_dict()
    lines = [
        f"{'<part_{slot}>'.format(**row):<10}{row['count']:>9} {table['unit']}, "
        f"touches {', '.join(map(str, row['neighbours'])) or 'none'}"
        for row in table["regions"]
    ]
    job.show(opened, "\n".join(lines))


def _split_arguments(arguments: Sequence[str]) -> tuple[list[Path], list[str]]:
    """The first is a file; so are those after it that end in a 3D suffix or are folders of such files."""
    from plotllm.files import SUFFIXES
    from plotllm.files.listing import shape_files

    def is_input(text: str) -> bool:
        return Path(text).suffix.lower() in SUFFIXES or any(shape_files(Path(text)) if text.strip() else [])

    count = next((i for i in range(1, len(arguments) - 1) if not is_input(arguments[i])), len(arguments) - 1)
    if count == 0 or Path(arguments[-1]).suffix.lower() in SUFFIXES:
        raise SettingError(
            "give the files first and then what to find: plotllm find chair.glb 'the backrest'"
        )
    return [Path(each) for each in arguments[:count]], list(arguments[count:])


def _summary(selection: "Selection") -> str:
    from plotllm.model.tokenizer import part_token

    if selection.meaning == "" and not selection.slots:
        return f"{selection.name}: not understood ({selection.text})"
    if not selection.slots:
        reason = f" ({selection.text})" if selection.text else ""
        return f"{selection.name}: not found{reason}"
    return f"{selection.name}: {' '.join(map(part_token, selection.slots))}"


def _measured(part: "Selection") -> str:
    if part.size is None:
        return f"{part.name}: not found"
    place, size = f"{part.place}, " if part.place else "", " x ".join(f"{each:.3g}" for each in part.size)
    return f"{part.name}: {place}{part.share:.1%} of the surface, {size}"
