"""Questions about one object, against `transformers`' own `generate`."""

import numpy as np

from benchmarks.answers import answers_limit, check_greedy, plain_answers
from benchmarks.models import answering_network, random_encoding, random_words
from benchmarks.timing import row, seconds
from plotllm.engines.decoding import Decoding
from plotllm.engines.pytorch import TorchEngine
from plotllm.engines.respondent import Respondent

NEW_TOKENS = 16


def run(size: str = "small") -> tuple[list[dict[str, object]], float]:
    network, encoding, rng = answering_network(size), random_encoding(0), np.random.default_rng(0)
    questions = [random_words(rng, int(count)) for count in rng.integers(6, 24, 16)]
    opened, whole, first = Respondent(TorchEngine(network), encoding), Decoding(NEW_TOKENS), Decoding(1)
    requests = [opened.request([question], whole) for question in questions]
    prompts = [each.prompt for each in requests]

    def ours(respondent: Respondent, asked: list[str], decoding: Decoding) -> list[list[int]]:
        return respondent.answers([respondent.request([question], decoding) for question in asked])

    answers = ours(opened, questions, whole)
    for each in zip(prompts, answers, plain_answers(network, encoding, prompts, whole), strict=True):
        check_greedy(network, encoding, *each)
    plain = seconds(lambda: plain_answers(network, encoding, prompts, whole), 1, warm=False)
    shared = seconds(lambda: ours(Respondent(TorchEngine(network), encoding), questions, whole), warm=False)
    further = row(
        "a further question, to the first token",
        seconds(lambda: plain_answers(network, encoding, prompts[:1], first)),
        seconds(lambda: ours(opened, questions[:1], first)),
    )
    limit = answers_limit(network, requests, [len(each) for each in answers], new=True)
    return [
        row("16 questions on a new object", plain, shared) | {"limit ms": limit * 1e3},
        further | {"limit ms": answers_limit(network, requests[:1], [1], new=False) * 1e3},
    ], plain / shared
