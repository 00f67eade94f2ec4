"""A workload shaped like PartVerse-QA, against the authors' protocol of one full prefill for each answer."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.models import random_encoding, random_words, released_network
from benchmarks.timing import row, seconds
from plotllm.data.annotations import Row
from plotllm.devices import pick_device
from plotllm.evaluation.answering import Question, answer, decoding_for
from plotllm.evaluation.benchmarks import C2S, S2C
from plotllm.model.config import Prompts
from plotllm.model.encoding import Encoding, PointBatch
from plotllm.model.network import Network
from plotllm.model.text import list_slots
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
        return answer(network, "benchmark", questions, Path(cache), Ranks(network.device))


@torch.no_grad()
def plain_answer(network: Network, question: Question, count: int) -> list[int]:
    encoding, decoding = question.source[question.row.object_id], question.decoding
    prompt = network.text.prefix(len(encoding.centers)) + network.text.dialogue(question.row.turns[:1]).ids
    ids = torch.tensor([prompt], device=network.device)
    sampling = {"do_sample": True, "top_k": decoding.top_k, "top_p": decoding.top_p}
    llm: Any = network.llm
    return llm.generate(
        inputs_embeds=network.embed(ids, PointBatch.of([encoding], network.device)),
        attention_mask=torch.ones_like(ids),
        max_new_tokens=count,
        eos_token_id=None,
        pad_token_id=0,
        **(sampling if decoding.temperature else {}),
    )[0].tolist()


def run(size: str = "small") -> tuple[list[dict[str, object]], float]:
    network, questions = released_network(size).to(pick_device()), workload()
    ours, plain = our_answers(network, questions), {}
    plain_answer(network, questions[0], 2)  # so that both sides start warm

    def baseline() -> None:
        plain.update({each: plain_answer(network, each, len(ours[each])) for each in questions})

    plain_seconds = seconds(baseline, 1, warm=False)
    our_seconds = seconds(lambda: our_answers(network, questions), warm=False)
    assert all(len(ours[each]) == len(plain[each]) for each in questions), "token counts differ"
    assert all(ours[each] == plain[each] for each in questions if each.benchmark is C2S), (
        "greedy answers differ"
    )
    label = f"{len(questions)} answers about {len(PARTS)} objects, {sum(map(len, ours.values()))} new tokens"
    return [row(label, plain_seconds, our_seconds)], plain_seconds / our_seconds
