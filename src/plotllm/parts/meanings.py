"""Which part a noun, a synonym or a description by function means on one object."""

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from torch import Tensor

from plotllm.parts.eyes import Impression
from plotllm.parts.phrases import ANY_PART, FUNCTION_WORDS, is_noun
from plotllm.parts.vocabulary import singular

KINDS, LEAST_KIND = 3, 0.03  # the likeliest kinds, whose own wordings are heard
CANDIDATES, LEAST_EXPECTED = 16, 0.04
LIKELY = 0.15  # from this chance on, a part counts as expected
PRESENT = 0.35  # the chance from which a part that is asked for counts as there
UNRELATED = 0.34  # a description no closer than this to any part is not understood
OTHER_PART = 0.27  # one that is this much closer to a part that the object lacks means that part


class Evidence(NamedTuple):
    """For each of the object's likely parts, that a text means it. Likenesses are MiniLM's cosines."""

    on_this_kind: np.ndarray  # likeness to how people speak of it on this kind of object
    anywhere: np.ndarray  # likeness to its name, synonyms and purposes in general
    called_so: np.ndarray  # 1 if the text's noun is one of its names on this kind of object
    synonym: np.ndarray  # 1 if that noun is one of its names elsewhere
    presence: np.ndarray
    quality: np.ndarray


# Fitted by logistic regression, on wordings of training objects that the head had not seen.
WEIGHTS = (9.8, 6.2, 2.6, 1.2, 3.5, 1.7)
# What a candidate must score to be meant by a noun: an unknown one, and the name of another part.
RENAMED, RENAMED_KNOWN = 11.5, 15.5


class Way(NamedTuple):
    part: str
    text: str
    kind_chance: float  # against the likeliest kind's


@dataclass(frozen=True, eq=False)
class Meanings:
    seen: Impression

    @cached_property
    def candidates(self) -> list[str]:
        """The parts that an object of this kind might have."""
        expected = self.seen.expected.parts
        return [name for name in expected if expected[name] >= LEAST_EXPECTED][:CANDIDATES] or [*expected][:1]

    def is_name(self, text: str) -> bool:
        """Whether the text is a known name for some part."""
        known = self.seen.eyes.knowledge
        return (
            singular(text) in known.singulars or bool(known.lexicon.same_as(text)) or self.is_local_name(text)
        )

    def is_local_name(self, text: str) -> bool:
        """Whether it is what people call a part of this kind of object."""
        return any(singular(text) == singular(way.text) for way in self._ways)

    def is_kind(self, text: str) -> bool:
        """Whether it is what the whole object might be called."""
        synonyms = self.seen.eyes.knowledge.lexicon.kind_synonyms
        kinds = [kind for kind, chance in self.seen.expected.kinds.items() if chance >= LEAST_KIND]
        names = [name for kind in kinds for name in (kind, *synonyms.get(kind, ()))]
        return any(singular(text) in (name, name.split()[-1]) for name in names)

    def spelling(self, text: str) -> str:
        """Return the form of a noun whose embedding is stored, if there is one."""
        rows = self.seen.eyes.knowledge.rows
        return next(
            (each for each in (singular(text), singular(text) + "s", text) if each in rows), singular(text)
        )

    def name_for(self, text: str, given: bool = False) -> str | None:
        """Return the name to look for, or None if the text says nothing about any part.

        A name that is `given` is there for certain, so it is kept if the model knows it.
        """
        name, known, expected = self.spelling(text), self.seen.eyes.knowledge, self.seen.expected
        if singular(name) in expected.taught:
            return singular(name)
        is_there = name in known.rows and (given or self.seen.guess([name])[0].presence >= PRESENT)
        if is_there and (given or expected.parts.get(name, 0) >= LIKELY or not self.is_local_name(text)):
            return name
        evidence, likeness = self.evidence(text)
        scores = np.array(WEIGHTS) @ evidence
        best = self.candidates[scores.argmax()]
        if name in known.rows or (is_noun(text) and len(text.split()) <= 2):
            if scores.max() > (RENAMED_KNOWN if name in known.rows else RENAMED):
                return best
            return name if self.is_name(text) or self.seen.eyes.towers.minilm.knows(text) else None
        lead = self.spelling(" ".join(_lead(text)[-1:]))
        if scores.max() < RENAMED and lead in known.rows and not ANY_PART.fullmatch(lead):
            return lead  # "the wings that it flies with"
        closest = max(evidence.on_this_kind.max(), evidence.anywhere.max())
        if likeness.max() > closest + OTHER_PART:
            return known.names[likeness.argmax()] if likeness.max() > UNRELATED + OTHER_PART else None
        return best if closest > UNRELATED else None

    def evidence(self, text: str) -> tuple[Evidence, np.ndarray]:
        """Also return the text's likeness to every part in the lexicon."""
        known, meaning = self.seen.eyes.knowledge, self.seen.eyes.towers.minilm.read([text])[0]
        likeness = known.likeness(meaning).cpu().numpy()
        anywhere = likeness[[known.rows[name] for name in self.candidates]]

        lead = _lead(text)
        nouns = {singular(" ".join(lead[start:])) for start in range(len(lead))}
        on_this_kind, called_so = (
            anywhere - 0.05,
            np.array([float(singular(name) in nouns) for name in self.candidates]),
        )
        for way, alike in zip(self._ways, (self._way_meanings @ meaning).tolist(), strict=True):
            place = self.candidates.index(way.part)
            on_this_kind[place] = max(on_this_kind[place], alike + 0.03 * np.log(way.kind_chance))
            if singular(way.text) in nouns:
                called_so[place] = max(called_so[place], way.kind_chance**0.2)
        synonym = np.array([not nouns.isdisjoint(known.lexicon.same_as(name)) for name in self.candidates])
        _, presence, quality = zip(*self.seen.guess(self.candidates), strict=True)
        return Evidence(
            on_this_kind, anywhere, called_so, synonym, np.array(presence), np.array(quality)
        ), likeness

    @cached_property
    def _ways(self) -> list[Way]:
        kinds, lexicon = self.seen.expected.kinds, self.seen.eyes.knowledge.lexicon
        chances = {kind: kinds[kind] / max(kinds.values()) for kind in list(kinds)[:KINDS]}
        ways = {
            (part, text): Way(part, text, chance)
            for kind, chance in reversed(chances.items())
            for part, texts in lexicon.ways.get(kind, {}).items()
            for text in texts
            if chance >= LEAST_KIND and part in self.candidates
        }
        return list(ways.values())

    @cached_property
    def _way_meanings(self) -> Tensor:
        known = self.seen.eyes.knowledge
        return (
            self.seen.eyes.towers.minilm.read([way.text for way in self._ways])
            if self._ways
            else known.name_meanings[:0]
        )


def _lead(text: str) -> list[str]:
    """Return "long bar" for "long bar that you hold"."""
    return list(takewhile(lambda word: word not in FUNCTION_WORDS, text.split()))
