"""Choosing tokens, for many answers about one object that share a single sequence behind its prefix."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real

import numpy as np
import torch
from torch import Tensor

from plotllm.engines.engine import FIRST_BRANCH, Reader, Token
from plotllm.errors import ModelError, SettingError

# The mask and the cache grow with everything decoded together, so larger sets go in turns.
BATCH_ANSWERS = 32
BATCH_PROMPT_TOKENS = 2048


@dataclass(frozen=True)
class Decoding:
    """Temperature 0 is greedy. Otherwise top-k applies, then top-p; the defaults are the paper's."""

    max_new_tokens: int = 128
    temperature: float = 0.0
    seed: int = 0
    top_k: int = 50
    top_p: float = 0.95

    def __post_init__(self) -> None:
        rules = {
            "max_new_tokens": (Integral, lambda value: value >= 1, "a whole number, 1 or more"),
            "temperature": (Real, lambda value: 0 <= value < inf, "0 or more"),
            "seed": (Integral, lambda value: value >= 0, "a whole number, 0 or more"),
            "top_k": (Integral, lambda value: value >= 1, "a whole number, 1 or more"),
            "top_p": (Real, lambda value: 0 < value <= 1, "above 0 and at most 1"),
        }
        for name, (kind, holds, expected) in rules.items():
            if not (isinstance(value := getattr(self, name), kind) and holds(value)):
                raise SettingError(f"{name} must be {expected}, not {value!r}")


class Sampler:
    """One answer's random stream. It depends on the seed and the prompt, not on what is decoded beside it."""

    def __init__(self, decoding: Decoding, prompt: Sequence[int]) -> None:
        self.decoding = decoding
        self.candidates = decoding.top_k if decoding.temperature else 1
        self._rng = np.random.default_rng([decoding.seed, *prompt]) if decoding.temperature else None

    def pick(self, logits: np.ndarray, tokens: np.ndarray) -> int:
        """Choose among `tokens`, which come in order of falling `logits`."""
        if self._rng is None:
            return int(tokens[0])
        top = logits[: self.candidates].astype(np.float64)
        mass = np.exp((top - top[0]) / self.decoding.temperature).cumsum()
        nucleus = mass[: np.searchsorted(mass, self.decoding.top_p * mass[-1]) + 1]
        return int(tokens[np.searchsorted(nucleus, self._rng.random() * nucleus[-1])])


def next_tokens(logits: Tensor, samplers: Sequence[Sampler]) -> list[int]:
    """Pick one token for each row of `logits` (n, V)."""
    count = min(max(sampler.candidates for sampler in samplers), logits.shape[1])
    best, first = logits.max(dim=1, keepdim=True)
    if not best.isfinite().all():
        raise ModelError("the model's output is not finite: its weights are damaged, or float16 overflowed")
    if count == 1:
        return first[:, 0].tolist()
    values, tokens = (each.cpu().numpy() for each in logits.topk(count))
    # `topk` breaks ties arbitrarily, and a greedy answer must not depend on its neighbours.
    greedy = first.cpu().numpy()
    return [
        sampler.pick(values[i], greedy[i] if sampler.candidates == 1 else tokens[i])
        for i, sampler in enumerate(samplers)
    ]


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]  # what follows the prefix
    decoding: Decoding
    reader: Reader | None = None  # a dialogue's own; what it has read of the prompt is not read again


def generate(new_reader: Callable[[], Reader], requests: Sequence[Request]) -> Iterator[tuple[int, int]]:
    """Yield (request number, token) as tokens are chosen. An answer's last token may be the stop token."""
    batch: dict[int, Request] = {}
    for number, request in enumerate(requests):
        if (reader := request.reader) is not None:
            yield from _generate_batch(reader, {number: request}, known=reader.rewind(request.prompt))
            continue
        prompts = {request.prompt, *(each.prompt for each in batch.values())}
        if batch and (len(batch) == BATCH_ANSWERS or sum(map(len, prompts)) > BATCH_PROMPT_TOKENS):
            yield from _generate_batch(new_reader(), batch)
            batch = {}
        batch[number] = request
    if batch:
        yield from _generate_batch(new_reader(), batch)


@torch.no_grad()
def _generate_batch(
    reader: Reader, requests: dict[int, Request], known: int = 0
) -> Iterator[tuple[int, int]]:
    network, start = reader.network, len(reader.prefix)
    # Each distinct prompt is one branch, read once. Each answer is a branch whose parent is its prompt.
    prompts = dict.fromkeys(request.prompt for request in requests.values())
    branch_of = {prompt: branch for branch, prompt in enumerate(prompts, FIRST_BRANCH)}
    new: list[Token] = []
    last_row = {}
    for prompt, branch in branch_of.items():
        new += [(token, start + i, branch, branch) for i, token in enumerate(prompt)][known:]
        last_row[prompt] = len(new) - 1

    samplers = {number: Sampler(request.decoding, request.prompt) for number, request in requests.items()}
    active, rows = list(requests), [last_row[request.prompt] for request in requests.values()]
    for made in range(1, network.context):
        tokens = next_tokens(reader.read(new, rows), [samplers[n] for n in active])
        yield from zip(active, tokens, strict=True)

        length = {n: start + len(requests[n].prompt) + made for n in active}
        going = {
            n: (token, length[n] - 1, FIRST_BRANCH + len(prompts) + n, branch_of[requests[n].prompt])
            for n, token in zip(active, tokens, strict=True)
            if token != network.text.stop_id
            and made < requests[n].decoding.max_new_tokens
            and length[n] < network.context
        }
        if not going:
            return
        active, new, rows = list(going), list(going.values()), list(range(len(going)))
