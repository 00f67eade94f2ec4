"""A workload shaped like PartVerse-QA, against the authors' protocol of one full prefill for each answer."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.answers import answers_limit, check_greedy, plain_answers
from benchmarks.models import answering_network, random_encoding, random_words
from benchmarks.timing import row, seconds
from plotllm.data.annotations import Row
from plotllm.engines.pytorch import TorchEngine
from plotllm.engines.respondent import Respondent
from plotllm.evaluation.answering import Question, answer, decoding_for
from plotllm.evaluation.benchmarks import C2S, S2C
from plotllm.model.config import Prompts
from plotllm.model.featuriser import Encoding
from plotllm.model.network import Network
from plotllm.model.prompting import list_slots
from plotllm.ranks import Ranks

# A part has two greedy questions and a sampled one: 4.7 and 2.3 to an object, against the real 4.7 and 2.4.
PARTS = (2, 3, 2)
RUNS = 5
CAPTION_TOKENS = (10, 35)  # the short caption and the long one
# Random weights never stop, so answers get typical lengths: four slots with their commas, and a sentence.
NEW_TOKENS = {C2S: 8, S2C: 14}


class Encodings(dict[str, Encoding]):
    path = Path("memory")

    def is_released(self, object_id: str) -> bool:
        return False


def workload() -> list[Question]:
    rng, prompts, source = np.random.default_rng(0), Prompts(), Encodings()
    questions: list[Question] = []
    for seed, parts in enumerate(PARTS):
        source[str(seed)] = random_encoding(seed)
        for _ in range(parts):
            asked = [(C2S, prompts.find.format(text=random_words(rng, count))) for count in CAPTION_TOKENS]
            asked.append((S2C, prompts.describe.format(parts=list_slots(sorted(rng.permutation(16)[:4])))))
            for benchmark, text in asked:
                line = Row(str(seed), benchmark.types, (text, ""), {}, source.path, len(questions))
                for run in range(RUNS if benchmark.sampled else 1):
                    decoding = decoding_for(benchmark, line, run, 0, NEW_TOKENS[benchmark])
                    questions.append(Question(benchmark, line, source, decoding))
    return questions


def our_answers(network: Network, questions: Sequence[Question]) -> dict[Question, list[int]]:
    with tempfile.TemporaryDirectory() as cache:
        return answer(TorchEngine(network), "benchmark", questions, Path(cache), Ranks(network.device))


def run(size: str = "small") -> tuple[list[dict[str, object]], float]:
    network, questions = answering_network(size), workload()
    encodings = {each: each.source[each.row.object_id] for each in questions}
    requests = {each: each.request(Respondent(TorchEngine(network), encodings[each])) for each in questions}
    ours, plain = our_answers(network, questions), {}

    def baseline(asked: Sequence[Question]) -> None:
        for each in asked:
            decoding = replace(each.decoding, max_new_tokens=len(ours[each]))
            (plain[each],) = plain_answers(network, encodings[each], [requests[each].prompt], decoding)

    baseline(questions[:1])  # so that both sides start warm
    plain_seconds = seconds(lambda: baseline(questions), 1, warm=False)
    our_seconds = seconds(lambda: our_answers(network, questions), warm=False)
    assert all(len(ours[each]) == len(plain[each]) for each in questions), "token counts differ"
    for each in (each for each in questions if each.benchmark is C2S):
        check_greedy(network, encodings[each], requests[each].prompt, ours[each], plain[each])
    objects = [list(group) for _, group in groupby(questions, encodings.get)]
    limit = sum(
        answers_limit(
            network, [requests[each] for each in group], [len(ours[each]) for each in group], new=True
        )
        for group in objects
    )
    label = f"{len(questions)} answers about {len(PARTS)} objects, {sum(map(len, ours.values()))} new tokens"
    return [row(label, plain_seconds, our_seconds) | {"limit ms": limit * 1e3}], plain_seconds / our_seconds
