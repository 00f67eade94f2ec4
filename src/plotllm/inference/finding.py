"""From phrases to selections, through the mask head if the model has one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from plotllm.engines.decoding import BATCH_ANSWERS
from plotllm.engines.respondent import Respondent
from plotllm.inference.results import Selection
from plotllm.inference.segmentation import Found, Segmentation
from plotllm.model.masks import MaskHead, Readings
from plotllm.model.text import ABSENT, PART, UNSURE, cited_slots
from plotllm.model.tokenizer import part_token

if TYPE_CHECKING:
    from plotllm.inference.object import Object

AGREEMENT = 0.5  # the share of a mask that must lie in the language model's slots


def find(whole: "Object", phrases: Sequence[str]) -> list[Selection]:
    config = whole.respondent.network.config
    if whole.segmentation is not None and whole.chooses_slots:
        scored = zip(phrases, look_up(whole, whole.segmentation, phrases), strict=True)
        return [_chosen(whole, *pair) for pair in scored]
    answers = whole.ask_many(config.prompts.find.replace("{text}", phrase) for phrase in phrases)
    pairs = zip(phrases, answers, strict=True)
    return refined(whole, [Selection(phrase, answer.slots, whole, answer.text) for phrase, answer in pairs])


def refined(whole: "Object", selections: Sequence[Selection]) -> list[Selection]:
    """Give named slots a finer mask. A large language model knows more words, so it overrules the head."""
    if whole.segmentation is None:
        return list(selections)
    finer, results = look_up(whole, whole.segmentation, [each.name for each in selections]), []
    for each, found in zip(selections, finer, strict=True):
        within = np.isin(whole.layout.slots[found.mask], each.slots)
        agrees = within.size and (whole.chooses_slots or within.mean() >= AGREEMENT)
        results.append(replace(each, point_scores=found.scores) if agrees else each)
    return results


def look_up(whole: "Object", segmentation: Segmentation, phrases: Sequence[str]) -> list[Found]:
    head = whole.respondent.network.masks
    assert head is not None
    found = {phrase: plain for phrase in phrases if (plain := segmentation.plainly(phrase))}
    rest = [phrase for phrase in dict.fromkeys(phrases) if phrase not in found]
    for start in range(0, len(rest), BATCH_ANSWERS):
        some = rest[start : start + BATCH_ANSWERS]
        readings = _read(whole.respondent, head, some)
        found |= {phrase: segmentation.select(phrase, readings, row) for row, phrase in enumerate(some)}
    return [found[phrase] for phrase in phrases]


def _chosen(whole: "Object", phrase: str, found: Found) -> Selection:
    cited = cited_slots(phrase) if not PART.sub("", phrase).strip(" ,.") else []
    slots = cited or whole.layout.slots_of(found.mask)
    text = whole.respondent.network.config.prompts.slot_separator.join(map(part_token, slots)) or ABSENT
    return Selection(
        phrase, slots, whole, f"{text} {UNSURE}" if whole.unsure else text, None if cited else found.scores
    )


@torch.no_grad()
def _read(respondent: Respondent, head: MaskHead, phrases: Sequence[str]) -> Readings:
    """One pass of the language model reads every phrase, each as a branch behind the object's prefix."""
    wording = respondent.network.config.prompts.find
    return head.read(*respondent.hidden_states([wording.replace("{text}", phrase) for phrase in phrases]))
