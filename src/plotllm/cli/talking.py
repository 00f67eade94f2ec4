"""Talking about an object: ask, describe and chat."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from plotllm.cli import options as o
from plotllm.errors import PromptError, SettingError

if TYPE_CHECKING:
    from plotllm import Answer, Object


def ask(
    file: o.File,
    question: Annotated[str, Argument(help="It may cite regions as <part_3>.", show_default=False)],
    model: o.ModelName = None,
    up: o.Up = None,
    columns: o.Columns = None,
    json: o.Json = False,
    out: o.Out = None,
    separate: o.Separate = False,
    max_new_tokens: o.MaxNewTokens = 128,
    temperature: o.Temperature = 0,
    seed: o.Seed = 0,
    device: o.Device = None,
    dtype: o.Dtype = None,
    quantize: o.Quantize = None,
    engine: o.Engine = None,
    finder: o.Finder = None,
    group_patches: o.GroupPatches = False,
) -> None:
    """Ask one question about a 3D file."""
    from plotllm.cli.job import Job

    job = Job(
        model, device, dtype, quantize, group_patches, up, json, out or [], separate, engine, finder, columns
    )
    answer = job.open(file).ask(question, max_new_tokens, temperature, seed)
    job.show(answer, answer.text)


def describe(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Files or folders.")],
    parts: Annotated[str | None, Option(help="Slots, such as 1,4. [default: the whole object]")] = None,
    model: o.ModelName = None,
    up: o.Up = None,
    columns: o.Columns = None,
    json: o.Json = False,
    out: o.Out = None,
    separate: o.Separate = False,
    max_new_tokens: o.MaxNewTokens = 128,
    temperature: o.Temperature = 0,
    seed: o.Seed = 0,
    device: o.Device = None,
    dtype: o.Dtype = None,
    quantize: o.Quantize = None,
    engine: o.Engine = None,
    finder: o.Finder = None,
    group_patches: o.GroupPatches = False,
) -> None:
    """Describe an object, or some of its regions.

    Many files, or a folder, give JSON Lines; with --out X.jsonl an interrupted run resumes.
    """
    from plotllm.cli.batch import is_batch, run_batch
    from plotllm.cli.job import Job

    job = Job(
        model, device, dtype, quantize, group_patches, up, json, out or [], separate, engine, finder, columns
    )
    slots = None if parts is None else _parse_slots(parts)

    def answer(opened: "Object") -> "Answer":
        return opened.ask(opened.describing(slots), max_new_tokens, temperature, seed)

    if is_batch(files, job):
        return run_batch(files, job, ["describe", slots, max_new_tokens, temperature, seed], answer)
    description = answer(job.open(files[0]))
    job.show(description, description.text)


def chat(
    file: o.File,
    model: o.ModelName = None,
    up: o.Up = None,
    columns: o.Columns = None,
    json: o.Json = False,
    out: o.Out = None,
    separate: o.Separate = False,
    max_new_tokens: o.MaxNewTokens = 128,
    temperature: o.Temperature = 0,
    seed: o.Seed = 0,
    device: o.Device = None,
    dtype: o.Dtype = None,
    quantize: o.Quantize = None,
    engine: o.Engine = None,
    finder: o.Finder = None,
    group_patches: o.GroupPatches = False,
) -> None:
    """Talk about a 3D file, one question a line.

    /new forgets the conversation and /quit ends it. --out holds the latest answer.
    """
    from plotllm.cli.job import Job
    from plotllm.progress import note

    job = Job(
        model, device, dtype, quantize, group_patches, up, json, out or [], separate, engine, finder, columns
    )
    conversation = job.open(file).chat()
    for question in _questions():
        if question == "/new":
            conversation.history.clear()
            continue
        try:
            for piece in conversation.stream(question, max_new_tokens, temperature=temperature, seed=seed):
                print("" if json else piece, end="", flush=True)
        except PromptError as error:
            if not sys.stdin.isatty():
                raise
            note(f"error: {error}" + " (/new starts afresh)" * bool(conversation.history))
        else:
            assert conversation.last is not None
            job.show(conversation.last, "")


def _parse_slots(text: str) -> list[int]:
    found = [re.fullmatch(r"(?:<?part_)?(\d{1,9})>?", word, re.I) for word in re.findall(r"[^\s,;]+", text)]
    if not found or not all(found):
        raise SettingError(f"--parts takes slot numbers, such as 1,4, not {text!r}")
    return [int(each[1]) for each in found if each]


def _questions() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line or line.strip() == "/quit":
            return
        if line.strip():
            yield line.strip()
