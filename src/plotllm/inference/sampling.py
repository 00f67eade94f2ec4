"""Choosing the next token."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real

import numpy as np
from torch import Tensor

from plotllm.errors import ModelError, SettingError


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
