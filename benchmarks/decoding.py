"""One stream: from a new cloud to the first token, and each token after it, against `generate`."""

from itertools import count

import numpy as np

from benchmarks.answers import answers_limit, check_greedy, pass_limit, plain_answers
from benchmarks.models import answering_network, random_cloud, random_words
from benchmarks.timing import row, seconds
from plotllm import Model
from plotllm.engines.decoding import Decoding
from plotllm.inference.model import PointModel

NEW_TOKENS = 128
REPEATS = 5


def run(size: str = "small") -> tuple[list[dict[str, object]], float]:
    return measure(PointModel(answering_network(size), size))


def measure(model: Model) -> tuple[list[dict[str, object]], float]:
    """Both sides use our geometry and encoder, which the limit leaves out."""
    network, question = model.network, random_words(np.random.default_rng(0), 16)
    clouds, turn = [random_cloud(seed) for seed in range(2 * REPEATS + 3)], count()
    opened = model.open(clouds[next(turn)])
    encoding, request = opened.respondent.encoding, opened.respondent.request([question], Decoding())

    def plain(tokens: int, new: bool = False) -> list[int]:
        about = model.open(clouds[next(turn)]).respondent.encoding if new else encoding
        return plain_answers(network, about, [request.prompt], Decoding(tokens))[0]

    def ours(tokens: int, new: bool = False) -> list[int]:
        return (model.open(clouds[next(turn)]) if new else opened).ask(question, tokens).token_ids

    answer = ours(NEW_TOKENS)
    check_greedy(network, encoding, request.prompt, answer, plain(len(answer)))
    first = [seconds(lambda side=side: side(1, new=True), REPEATS) for side in (plain, ours)]
    later = [
        (
            seconds(lambda side=side: side(len(answer)), repeats, warm=False)
            - seconds(lambda side=side: side(1))
        )
        / (len(answer) - 1)
        for side, repeats in ((plain, 1), (ours, 3))
    ]
    cached = len(opened.respondent.prefix) + len(request.prompt) + len(answer) // 2
    return [
        row("a new cloud, to the first token", *first)
        | {"limit ms": answers_limit(network, [request], [1], new=True) * 1e3},
        row(f"each further token of {len(answer)}", *later)
        | {"limit ms": pass_limit(network, 1, cached) * 1e3, "tokens/s": 1 / later[1]},
    ], later[0] / later[1]
