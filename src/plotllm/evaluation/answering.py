"""Answering a benchmark: one prefill for each object, shared out over the ranks, and resumable."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from plotllm.data.annotations import Row
from plotllm.data.features import Features
from plotllm.engines.decoding import Decoding, Request
from plotllm.engines.engine import Engine
from plotllm.engines.respondent import Respondent
from plotllm.errors import PromptError
from plotllm.evaluation.benchmarks import Benchmark
from plotllm.model.featuriser import Encoding
from plotllm.progress import progress
from plotllm.ranks import Ranks
from plotllm.records import digest, remembered


@dataclass(frozen=True, eq=False)
class Question:
    """One run of one row."""

    benchmark: Benchmark
    row: Row
    source: Features
    decoding: Decoding
    labels: tuple[int, ...] | None = None  # the probe's permutation

    def request(self, respondent: Respondent) -> Request:
        try:
            request = respondent.request([self.benchmark.question(self.row)], self.decoding)
        except PromptError as error:
            raise PromptError(f"{self.row.place}: {error}") from None
        if not self.benchmark.tokens_include_prompt:
            return request
        read = len(respondent.network.text.prefix(len(respondent.encoding.centers))) + len(request.prompt)
        most = min(self.decoding.max_new_tokens, self.benchmark.tokens - read)
        return replace(request, decoding=replace(self.decoding, max_new_tokens=most))


def decoding_for(benchmark: Benchmark, row: Row, run: int, seed: int, most: int | None) -> Decoding:
    """Rows often share a prompt, so each run of each row needs a seed of its own."""
    own_seed = int(digest([seed, run, row.object_id, row.number]), 16)
    return Decoding(most or benchmark.tokens, float(benchmark.sampled), own_seed)


def answer(
    engine: Engine, identity: object, questions: Sequence[Question], cache: Path, ranks: Ranks
) -> dict[Question, list[int]]:
    """Return each question's tokens, on every rank. `identity` names the weights and their arithmetic.

    An object's questions always go together, so neither ranks nor interruptions change even the rounding.
    """
    batches: dict[object, list[Question]] = {}
    for each in questions:
        batches.setdefault((each.source.path, each.row.object_id, each.labels), []).append(each)
    mine = list(enumerate(batches.values()))[ranks.rank :: ranks.size]
    done = {}
    with progress("Answering", len(mine), show=ranks.leads) as advance:
        for number, batch in mine:
            done[number] = _answer_batch(engine, identity, batch, cache)
            advance(1)
    done = {number: tokens for share in ranks.gather(done) for number, tokens in share.items()}
    return {
        question: tokens
        for number, batch in enumerate(batches.values())
        for question, tokens in zip(batch, done[number], strict=True)
    }


def _answer_batch(
    engine: Engine, identity: object, batch: Sequence[Question], cache: Path
) -> list[list[int]]:
    first = batch[0]
    encoding = first.source[first.row.object_id]
    if first.labels is not None:
        encoding = replace(encoding, token_labels=np.array(first.labels))
    respondent = Respondent(engine, encoding)
    requests = [each.request(respondent) for each in batch]
    asked = [(each.prompt, vars(each.decoding)) for each in requests]
    inputs = [identity, _fingerprint(encoding), first.labels, asked]
    return remembered(cache, inputs, lambda: respondent.answers(requests))


def _fingerprint(encoding: Encoding) -> str:
    arrays = encoding.features, *vars(encoding.regions).values()
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()
