"""Talking about an object: ask, describe and chat."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from plotllm.cli import options as o
from plotllm.cli.job import ENDPOINT, LOADING, READING, SHOWING, Job, with_job
from plotllm.errors import ModelError, PromptError, SettingError

if TYPE_CHECKING:
    from plotllm import Answer, Object


@with_job(*READING, *SHOWING, *LOADING, *ENDPOINT)
def ask(
    job: Job,
    file: o.File,
    question: Annotated[str, Argument(help="It may cite regions as <part_3>.", show_default=False)],
    max_new_tokens: o.MaxNewTokens = 128,
    temperature: o.Temperature = 0,
    seed: o.Seed = 0,
) -> None:
    """Ask one question about a 3D file."""

    answer = job.open(file).ask(question, max_new_tokens, temperature, seed)
    job.show(answer, answer.text)
    _note_how(answer)


@with_job(*READING, *SHOWING, *LOADING, *ENDPOINT)
def describe(
    job: Job,
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Files or folders.")],
    parts: Annotated[str | None, Option(help="Slots, such as 1,4. [default: the whole object]")] = None,
    max_new_tokens: o.MaxNewTokens = 128,
    temperature: o.Temperature = 0,
    seed: o.Seed = 0,
) -> None:
    """Describe an object, or some of its regions.

    Many files, or a folder, give JSON Lines; with --out X.jsonl an interrupted run resumes.
    """
    from plotllm.cli.batch import is_batch, run_batch

    slots = None if parts is None else _parse_slots(parts)

    def answer(opened: "Object") -> "Answer":
        return opened.ask(opened.describing(slots), max_new_tokens, temperature, seed)

    if is_batch(files, job):
        return run_batch(files, job, ["describe", slots, max_new_tokens, temperature, seed], answer)
    description = answer(job.open(files[0]))
    job.show(description, description.text)


@with_job(*READING, *SHOWING, *LOADING, *ENDPOINT)
def chat(
    job: Job,
    file: o.File,
    max_new_tokens: o.MaxNewTokens = 128,
    temperature: o.Temperature = 0,
    seed: o.Seed = 0,
) -> None:
    """Talk about a 3D file, one question a line.

    /find PHRASE selects a part, /new forgets the conversation and /quit ends it.
    --out holds the latest answer.
    """
    from plotllm.progress import note

    opened = job.open(file)
    job.model.warm_up()
    conversation = opened.chat()
    # Words that may be corrected are not shown as they come.
    streams = not (job.as_json or opened.speaker.corrects)
    for question in _questions():
        try:
            if question == "/new":
                conversation = opened.chat()
            elif question.startswith("/find "):
                job.show(conversation.find(question.removeprefix("/find ")), conversation.history[-1][1])
            else:
                for piece in conversation.stream(
                    question, max_new_tokens, temperature=temperature, seed=seed
                ):
                    print(piece if streams else "", end="", flush=True)
                assert conversation.last is not None
                job.show(conversation.last, "" if streams else conversation.last.text)
                _note_how(conversation.last)
        except (PromptError, ModelError) as error:
            if not sys.stdin.isatty():
                raise
            hint = " (/new starts afresh)" if conversation.history else ""
            note(f"error: {error}{hint}")


def _note_how(answer: "Answer") -> None:
    from plotllm.progress import note

    if answer.tools:
        note(f"tools: {', '.join(dict.fromkeys(map(str, answer.tools)))}")
    if answer.corrected:
        note(f'corrected by the mask head; the language model wrote "{answer.written}"')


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
