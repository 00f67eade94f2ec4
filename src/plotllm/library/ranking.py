"""From a query to the best assets, by three looks at ever fewer of them.

1. The signs of every summary, and the parts' sorted lists, give a shortlist.
2. Its summaries and sightings give a first score.
3. The best of those have their regions compared with the words.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plotllm.errors import PromptError
from plotllm.library.entries import Entry
from plotllm.library.signs import shortlist
from plotllm.library.store import Store
from plotllm.library.wishes import Described, Resembling, Wanted
from plotllm.parts.eyes import Eyes

SHORTLIST, SIGHTED, FINALISTS = 1000, 250, 250  # each grows with the number of hits asked for
ONE_IN = 300  # a large library adds this share of itself to the shortlist
MAY_HAVE, HAS = 0.05, 0.5  # `has` drops an asset below the first chance, and `without` above the second
FORGIVEN = 0.9  # the power of a part's chance that is taken back, where its looks are compared
SEEN = 0.2  # the least chance of a part that others are to resemble


class Ranked(NamedTuple):
    score: float
    matched: dict[str, float]


@dataclass(frozen=True, eq=False)
class Query:
    wholes: Sequence[Described | Resembling]
    has: Sequence[Wanted]
    without: Sequence[Wanted]
    example: Entry | None = None  # whose part, the first of `has`, is to be resembled

    @classmethod
    def read(cls, eyes: Eyes, text: str | None, has: Sequence[str], without: Sequence[str]) -> "Query":
        wanted, unwanted = (
            [Wanted.read(eyes, each) for each in dict.fromkeys(texts)] for texts in (has, without)
        )
        return cls([Described.read(eyes, text)] if text else [], wanted, unwanted)

    def like(
        self, eyes: Eyes, survey: Callable[[Sequence[str]], Entry], part: str | None, file: str
    ) -> "Query":
        if part is None:
            return replace(self, wholes=[*self.wholes, Resembling(survey([]))])
        wanted = Wanted.read(eyes, part)
        example = survey([wanted.name])
        if wanted.chance(example.sightings, example.regions) < SEEN:
            raise PromptError(f"no {wanted.name} is seen on {file}; it has: {', '.join(example.facts.parts)}")
        others = [each for each in self.has if each.name != wanted.name]
        return replace(self, has=[wanted, *others], example=example)

    def rank(self, store: Store, top: int) -> dict[int, Ranked]:
        """Return the best `top` assets, in order."""
        if not (candidates := self._shortlist(store, top)):
            return {}
        wholes = store.wholes(candidates)
        chances = np.prod([np.ones(len(wholes.ids)), *(each.chances(wholes) for each in self.wholes)], axis=0)
        fits = dict(zip(wholes.ids.tolist(), chances.tolist(), strict=True))
        ranked = {asset: Ranked(fit, {}) for asset, fit in fits.items()}
        if self.has or self.without:
            ranked = self._by_parts(store, fits, top)
        return dict(sorted(ranked.items(), key=lambda pair: -pair[1].score)[:top])

    def _shortlist(self, store: Store, top: int) -> set[int]:
        leads = [(each.vector, each.discount) for each in self.wholes]
        if self.example is not None:
            leads.append((self.example.summary, Resembling.discount))
        # A part that no list has may still show in a summary, and one that is absent will not.
        leads = leads or [(each.pictured, Described.discount) for each in self.has[:2]]
        leads = leads or [(-self.without[0].pictured, -Described.discount)]
        count = (SHORTLIST + store.newest() // ONE_IN if self.wholes else SIGHTED) + 4 * top
        found = {int(asset) for lead in leads for asset in shortlist(store.blocks(), *lead, count)}
        for wanted in self.has:
            for name, cost in wanted.costs.items():
                found.update(store.likeliest(name, (SIGHTED + 2 * top) // (1 + round(4 * cost))))
        return found

    def _by_parts(self, store: Store, fits: dict[int, float], top: int) -> dict[int, Ranked]:
        sightings = store.sightings(
            fits, {name for each in (*self.has, *self.without) for name in each.costs}
        )

        def estimate(asset: int) -> float:
            has, without = (
                [each.chance(sightings[asset]) for each in parts] for parts in (self.has, self.without)
            )
            return _score(fits[asset], has, without)

        finalists, ranked = sorted(fits, key=estimate, reverse=True)[: FINALISTS + 2 * top], {}
        model = None if self.example is None else self.has[0].appearance(self.example)
        for asset, regions in store.regions(finalists):
            has, without = (
                [each.chance(sightings[asset], regions) for each in parts]
                for parts in (self.has, self.without)
            )
            if min(has, default=1) < MAY_HAVE or max(without, default=0) > HAS:
                continue
            score = _score(fits[asset], has, without)
            if model is not None:
                score *= (
                    max(float(self.has[0].appearance(store.entry(asset)) @ model), 0) / has[0] ** FORGIVEN
                )
            ranked[asset] = Ranked(
                score, {each.text: round(p, 3) for each, p in zip(self.has, has, strict=True)}
            )
        return ranked


def _score(fit: float, has: Sequence[float], without: Sequence[float]) -> float:
    return fit * math.prod(has) * math.prod(1 - each for each in without)
