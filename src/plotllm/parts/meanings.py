"""Which part names a noun, a synonym or a description by function may stand for."""

from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch

from plotllm.parts.eyes import Impression
from plotllm.parts.knowledge import TAUGHT
from plotllm.parts.phrases import ANY_PART, FUNCTION_WORDS, is_noun
from plotllm.parts.vocabulary import singular

SENSES = 6
SHARPNESS = 16  # from MiniLM's cosine to log odds
UNRELATED = 0.42  # a description no closer than this to any part is not understood
UNEXPECTED = 0.05  # the chance of a part that nothing suggests the object has
LIKELY = 0.15  # from this chance on, a part counts as expected
HEAD_NOUN = 0.2  # added to the likeness of the name that a description starts with


class Sense(NamedTuple):
    name: str
    chance: float  # of being meant; only ratios matter
    is_word: bool = True  # false for letters that make no known word


def senses(seen: Impression, text: str) -> list[Sense]:
    """Return the likeliest first, and none if the text says nothing about any part."""
    eyes, expected, known = seen.eyes, seen.expected, seen.eyes.knowledge
    name = next((each for each in (singular(text), text) if each in known.rows), singular(text))
    likely = {singular(part): part for part, chance in expected.parts.items() if chance >= LIKELY}
    if singular(name) in expected.taught:
        return [Sense(singular(name), 1)]
    if singular(name) in likely:
        return [Sense(likely[singular(name)], 1)]
    if is_noun(text) or text in known.rows:
        # The lexicon's own word for the part is the one that the head knows best.
        same = [Sense(part, 1) for form, part in likely.items() if form in known.lexicon.same_as(name)]
        if name in known.rows:
            return [Sense(name, 1), *same]
        if same:
            return [*same, Sense(name, 0.5)]

    meaning = eyes.towers.minilm.read([text])[0]
    rows = torch.tensor([known.rows[part] for _, part in known.lexicon.wordings], device=meaning.device)
    by_name, by_wording = known.name_meanings @ meaning, known.wording_meanings @ meaning
    likeness = by_name.scatter_reduce(0, rows, by_wording, "amax").cpu().numpy()
    lead = list(takewhile(lambda word: word not in FUNCTION_WORDS, text.split()))[-1:]
    if lead and not ANY_PART.fullmatch(lead[0]) and singular(lead[0]) in known.rows:
        likeness[known.rows[singular(lead[0])]] += HEAD_NOUN
    priors = np.array(
        [expected.parts.get(each, 0) + UNEXPECTED * (not each.endswith(TAUGHT)) for each in known.names]
    )
    odds = np.exp(SHARPNESS * (likeness - likeness.max())) * priors
    best = [Sense(known.names[row], odds[row] / odds.max()) for row in np.argsort(-odds)[:SENSES]]
    if is_noun(text):
        is_word = eyes.towers.minilm.knows(text) or likeness.max() > 0.65
        near = [each._replace(chance=each.chance / 2) for each in best if each.name in likely.values()]
        return [Sense(name, 1, is_word), *(near if likeness.max() > 0.6 else [])]
    return best if likeness.max() > UNRELATED else []
