"""From phrases to selections, through the mask head if the model has one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from plotllm.inference.decoding import BATCH_ANSWERS
from plotllm.inference.respondent import Respondent
from plotllm.inference.results import Selection
from plotllm.inference.sampling import Decoding
from plotllm.inference.segmentation import Segmentation
from plotllm.model.backbone import hidden_states
from plotllm.model.masks import MaskHead, Readings
from plotllm.model.text import ABSENT, UNSURE
from plotllm.model.tokenizer import part_token

if TYPE_CHECKING:
    from plotllm.inference.object import Object

AGREEMENT = 0.5  # the share of a mask that must lie in the language model's slots


def find(whole: "Object", phrases: Sequence[str]) -> list[Selection]:
    config = whole.respondent.network.config
    if whole.segmentation is not None and whole.chooses_slots:
        scored = zip(phrases, _point_scores(whole, whole.segmentation, phrases), strict=True)
        return [_chosen(whole, whole.segmentation, *pair) for pair in scored]
    answers = whole.ask_many(config.prompts.find.replace("{text}", phrase) for phrase in phrases)
    pairs = zip(phrases, answers, strict=True)
    return refined(whole, [Selection(phrase, answer.slots, whole, answer.text) for phrase, answer in pairs])


def refined(whole: "Object", selections: Sequence[Selection]) -> list[Selection]:
    """Give named slots a finer mask. A large language model knows more words, so it overrules the head."""
    if (segmentation := whole.segmentation) is None:
        return list(selections)
    found = []
    for each, scores in zip(
        selections, _point_scores(whole, segmentation, [each.name for each in selections]), strict=True
    ):
        within = np.isin(segmentation.layout.slots[scores > 0.5], each.slots)
        agrees = within.size and (whole.chooses_slots or within.mean() >= AGREEMENT)
        found.append(Selection(each.name, each.slots, whole, each.text, scores) if agrees else each)
    return found


def _chosen(whole: "Object", segmentation: Segmentation, phrase: str, scores: np.ndarray) -> Selection:
    slots = segmentation.layout.slots_of(scores > 0.5)
    text = whole.respondent.network.config.prompts.slot_separator.join(map(part_token, slots)) or ABSENT
    return Selection(phrase, slots, whole, f"{text} {UNSURE}" if whole.unsure else text, scores)


def _point_scores(whole: "Object", segmentation: Segmentation, phrases: Sequence[str]) -> list[np.ndarray]:
    """A name that the head itself gives to one of the object's parts needs no reading."""
    network, own = whole.respondent.network, segmentation.names
    scores = {phrase: segmentation.named(phrase.lower()) for phrase in phrases if phrase.lower() in own}
    rest = [phrase for phrase in dict.fromkeys(phrases) if phrase not in scores]
    assert network.masks is not None
    for start in range(0, len(rest), BATCH_ANSWERS):
        some = rest[start : start + BATCH_ANSWERS]
        readings = _read(whole.respondent, network.masks, some)
        scores |= {phrase: segmentation.select(phrase, readings, row) for row, phrase in enumerate(some)}
    return [scores[phrase] for phrase in phrases]


@torch.no_grad()
def _read(respondent: Respondent, head: MaskHead, phrases: Sequence[str]) -> Readings:
    """One pass of the language model reads every phrase, each as a branch behind the object's prefix."""
    network, prefix = respondent.network, respondent.prefix
    questions = (network.config.prompts.find.replace("{text}", phrase) for phrase in phrases)
    prompts = [respondent.request([question], Decoding()).prompt for question in questions]
    positions = [len(prefix) + place for prompt in prompts for place in range(len(prompt))]
    branches = [number for number, prompt in enumerate(prompts, 1) for _ in prompt]
    layout = prefix.layout.extended(positions, branches, branches)
    ids = torch.tensor([[token for prompt in prompts for token in prompt]], device=network.device)
    hidden = hidden_states(network.llm, network.embed_text(ids, prefix.pointer_keys), layout, prefix.fork())
    numbers = torch.arange(1, len(prompts) + 1, device=network.device)
    return head.read(hidden[0], layout.branches[:, len(prefix) :] == numbers[:, None])
