"""The general model's answers, against `transformers` writing as much with the same language model."""

import time
from statistics import median

import torch
import trimesh

import plotllm
from benchmarks.timing import row, seconds
from plotllm import examples
from plotllm.parts.looking import SMOLLM

QUESTIONS = [
    "What is this?",
    "Where are the wheels?",
    "How many are there?",
    "What colour is the frame?",
    "What is the saddle for?",
    "How big is it?",
    "What is it joined to?",
    "Which is larger, the frame or the saddle?",
    "What are the wings for?",
    "Select everything but the wheels.",
    "Name all the parts.",
]
CALL_TOKENS = 3


def timed(chat: plotllm.Chat, question: str) -> tuple[float, float]:
    """Return the seconds until the first words, and until the last."""
    start = time.perf_counter()
    times = [time.perf_counter() - start for _ in chat.stream(question)]
    return times[0], time.perf_counter() - start


@torch.no_grad()
def baseline(model: plotllm.Model, lengths: list[int]) -> float:
    """Time only the writing of a typical answer: no tool runs."""
    from transformers import AutoModelForCausalLM

    theirs = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=getattr(torch, model.dtype)).to(model.device)

    def write(read: int, written: int) -> None:
        ids = torch.arange(100, 100 + read, device=model.device)[None]
        theirs.generate(ids, min_new_tokens=written, max_new_tokens=written, do_sample=False)

    typical = int(median(lengths))
    return seconds(lambda: (write(10, CALL_TOKENS), write(typical, typical)))


def run() -> tuple[list[dict[str, object]], float]:
    bicycle = trimesh.util.concatenate(examples.bicycle().dump())
    sources = {
        "bicycle": examples.bicycle(),
        "bicycle, a million points": trimesh.sample.sample_surface(bicycle, 10**6, seed=0)[0],
    }
    measured, lengths = {}, []
    for name, source in sources.items():
        model = plotllm.load()  # afresh, so that no question has been read before
        chat, times = model.open(source, up="y").chat(), []
        for question in QUESTIONS:
            times.append(timed(chat, question))
            lengths.append(len(chat.last.token_ids))
        measured[name] = list(zip(*times, strict=True))
    theirs = baseline(model, lengths)
    rows = [
        row(name, theirs, median(last))
        | {"slowest ms": 1e3 * max(last), "first words ms": 1e3 * median(first)}
        | {"slowest first words ms": 1e3 * max(first[1:]), "first words with loading ms": 1e3 * first[0]}
        for name, (first, last) in measured.items()
    ]
    return rows, rows[0]["speedup"]
