"""What a search asks for, and the chance that an asset is or has that. No file is opened."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from plotllm.errors import PromptError
from plotllm.geometry.colours import COLOURS, similar_colours
from plotllm.library.entries import Entry, Regions, Sighting
from plotllm.library.store import Wholes
from plotllm.parts.eyes import Eyes
from plotllm.parts.knowledge import KIND_PROMPT, TAUGHT
from plotllm.parts.phrases import COLOUR_WORDS, FUNCTION_WORDS, LONGEST_PHRASE, bare, is_noun, tidy
from plotllm.parts.vocabulary import INCLUDES, singular

# A whole asset. Some pictures match every text, so each is measured against its own baseline.
DISCOUNT, SOFTNESS, ALLOWANCE = 0.8, 2.0, 3.0
USUAL_BASELINE = 15.0
COLOUR_ODDS, ENOUGH_COLOUR = 1.0, 0.4  # the log odds at stake, and the share of the surface that earns them
NEAR_COLOUR = 0.2  # what a neighbouring colour counts for
# A part: log odds from the head's presence and quality, and from the region that looks most like the word.
# Logistic regression on training objects set these, then raised a little, as their labels leave parts out.
PRESENCE, QUALITY, PEAK, BIAS = 0.5, 1.5, 0.3, -1.8
UNASKED = -1.0  # added to that region's own log odds, where the head was not asked
USUAL_PEAK = -4.0
# The log odds that are lost when the head was asked by another name.
NARROWER, SYNONYM, AKIN = 1.0, 2.0, 2.5
MEANT, LEAST_LIKENESS = 4, 0.5  # the names that may stand for an unknown wording, and their least cosine
LIT_WITHIN = 1.0  # of the best region's log odds

# "Small black and white dog", but not "orange" or "car with black wheels".
_COLOUR = rf"\b(?:{'|'.join(COLOUR_WORDS)})\b"
_WORD = rf"(?!(?:{'|'.join(sorted(FUNCTION_WORDS))}) )\w+"
_COLOURED = re.compile(
    rf"(?P<before>(?:{_WORD},? )??)(?:dark |light |bright |pale )?"
    rf"(?P<colours>{_COLOUR}(?:(?:,? and |, | |-){_COLOUR})*) (?P<noun>{_WORD}.*)"
)


@dataclass(frozen=True, eq=False)
class Described:
    """A whole asset, in words."""

    vector: np.ndarray
    colours: list[int]
    discount = DISCOUNT / 100

    @classmethod
    def read(cls, eyes: Eyes, text: str) -> "Described":
        subject = re.sub(r"^(?:an?|the|some) ", "", _checked(text))
        if not (found := _COLOURED.fullmatch(subject)) or subject in eyes.knowledge.lexicon.kinds:
            return cls(_pictured(eyes, subject), [])
        # SigLIP makes too much of a colour: for "a blue car" it ranks a blue rug above a green car.
        vector = _pictured(eyes, subject, found["before"] + found["noun"])
        named = {COLOUR_WORDS[word] for word in re.findall(_COLOUR, found["colours"])}
        return cls(vector, sorted(map(COLOURS.index, named)))

    def chances(self, wholes: Wholes) -> np.ndarray:
        odds = (
            100 * _products(wholes.summaries, self.vector)
            - DISCOUNT * wholes.baselines
            - (1 - DISCOUNT) * USUAL_BASELINE
        )
        for colour in self.colours:
            near = wholes.colours[:, similar_colours(COLOURS[colour])].sum(axis=1)
            share = (1 - NEAR_COLOUR) * wholes.colours[:, colour] + NEAR_COLOUR * near
            odds += COLOUR_ODDS * ((share * len(self.colours) / ENOUGH_COLOUR).clip(max=1) - 1)
        return expit((odds + ALLOWANCE) / SOFTNESS)


@dataclass(frozen=True, eq=False)
class Resembling:
    """A whole asset, by example."""

    example: Entry
    discount = 0.0

    @property
    def vector(self) -> np.ndarray:
        return self.example.summary

    def chances(self, wholes: Wholes) -> np.ndarray:
        """Any two renderings have a cosine of over a half in SigLIP's space."""
        words, looks = _products(wholes.summaries, self.vector), _products(wholes.looks, self.example.look)
        return ((2 * words - 1 + looks) / 2).clip(0, 1)


@dataclass(frozen=True, eq=False)
class Wanted:
    """A part, in any words."""

    text: str  # as it was typed
    name: str  # as the model spells it
    key: str  # in the singular, as sightings are named
    vector: np.ndarray  # centred, as the regions are
    pictured: np.ndarray  # comparable with summaries
    costs: dict[str, float]  # the names that may stand for it

    @classmethod
    def read(cls, eyes: Eyes, text: str) -> "Wanted":
        known, words = eyes.knowledge, bare(_checked(text)) or text
        name = next((each for each in (singular(words), singular(words) + "s") if each in known.rows), words)
        read, key = eyes.words([name]), singular(name)
        costs = dict.fromkeys((each for each in known.singulars if each.endswith(f" {key}")), AKIN)
        if key not in known.singulars:
            best = known.likeness(read.meanings[0]).topk(MEANT)
            for alike, row in zip(best.values.tolist(), best.indices.tolist(), strict=True):
                if alike > LEAST_LIKENESS:
                    meant = singular(known.names[row].removesuffix(TAUGHT))
                    costs[meant] = NARROWER + AKIN * (1 - alike) / (1 - LEAST_LIKENESS)
            if is_noun(key):  # "front wheel"
                costs[key.rpartition(" ")[2]] = NARROWER
        costs |= dict.fromkeys(sorted(known.lexicon.same_as(key)), SYNONYM)
        costs |= dict.fromkeys(INCLUDES.get(key, ()), SYNONYM) | {key: 0.0}
        vector = read.words[0]
        return cls(
            text, name, key, (vector - known.head.centres[1]).cpu().numpy(), vector.cpu().numpy(), costs
        )

    def chance(self, sightings: Mapping[str, Sighting], regions: Regions | None = None) -> float:
        """Without `regions`, it is an estimate that is quicker to make."""
        peak = USUAL_PEAK if regions is None else float(regions.matches(self.vector).max())
        return float(expit(self._best(sightings, peak)[0]))

    def cells(self, entry: Entry) -> np.ndarray:
        """Return where the part is, if the asset has it."""
        matches = entry.regions.matches(self.vector)
        if (name := self._best(entry.sightings, float(matches.max()))[1]) is not None:
            return entry.masks[list(entry.sightings).index(name)]
        return (matches > matches.max() - LIT_WITHIN)[entry.regions.of_cell]

    def appearance(self, entry: Entry) -> np.ndarray:
        """Return a unit vector for how the part looks on an asset, to both image models alike."""
        regions, weights = entry.regions, entry.regions.weights(self.cells(entry))
        looks = weights / np.linalg.norm(entry.looks, axis=1).clip(1) @ entry.looks
        halves = weights * regions.scales @ regions.words, looks
        return np.concatenate([each / max(np.linalg.norm(each), 1e-9) for each in halves]) / 2**0.5

    def _best(self, sightings: Mapping[str, Sighting], peak: float) -> tuple[float, str | None]:
        """Return the best log odds, and the sighting that they rest on, if any."""
        best, source = -np.inf if self.key in sightings else peak + UNASKED, None
        for name in sorted(each for each in sightings if each in self.costs):
            seen = sightings[name]
            odds = PRESENCE * seen.presence + QUALITY * seen.quality + PEAK * peak + BIAS - self.costs[name]
            if odds > best:
                best, source = odds, name
        return best, source


def _products(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Not `@`, which wakes threads that then spin, and slow the next text's reading."""
    return np.einsum("ad,d->a", rows, vector)


def _pictured(eyes: Eyes, *subjects: str) -> np.ndarray:
    """Return the mean of SigLIP's readings. The lexicon's kinds are stored; the rest share a pass."""
    kinds = list(eyes.knowledge.lexicon.kinds)
    vectors = [eyes.knowledge.kind_words[kinds.index(each)] for each in subjects if each in kinds]
    if new := [KIND_PROMPT.format(each) for each in subjects if each not in kinds]:
        vectors += eyes.towers.siglip.read(new).unbind()
    return np.mean([each.cpu().numpy() for each in vectors], axis=0)


def _checked(text: str) -> str:
    if len(text) > LONGEST_PHRASE:
        raise PromptError(f"the phrase is too long: a search reads up to {LONGEST_PHRASE} characters")
    if not (words := tidy(text.encode(errors="replace").decode())):
        raise PromptError(f"there is nothing to search for in {text!r}")
    return words
