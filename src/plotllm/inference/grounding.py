"""Holding a small language model's answers to what the mask head sees.

It is good at telling what is asked, but slots and colours are better read off the points.
"""

import re
from typing import TYPE_CHECKING

import numpy as np

from plotllm.geometry.colours import COLOURS
from plotllm.inference.finding import look_up
from plotllm.inference.results import CITATION
from plotllm.inference.segmentation import CORNER, Found, Segmentation
from plotllm.model.text import ABSENT, COLOURLESS, UNSURE, cite

if TYPE_CHECKING:
    from plotllm.inference.object import Object

COLOUR_ANSWER = re.compile(rf"The (?P<name>[\w -]+) is (?:{'|'.join(COLOURS)})\.|{re.escape(COLOURLESS)}")
LONGEST = 200  # characters of a question that the head reads, so that they fit in any context
GUESS = f"{UNSURE} Perhaps, "


def grounded(whole: "Object", segmentation: Segmentation, question: str, answer: str) -> str:
    def asked() -> list[Found]:
        (found,) = look_up(whole, segmentation, [question[-LONGEST:]])
        return [found] if found.specific and found.mask.any() else []

    if colour := COLOUR_ANSWER.fullmatch(answer):
        subjects = look_up(whole, segmentation, [colour["name"]]) if colour["name"] else asked()
        return _colour(segmentation, subjects[0] if subjects else None)
    citations = [CITATION.fullmatch(each) for each in answer.removeprefix(GUESS).split("; ")]
    names = [each["name"] for each in citations if each and each["name"]]
    if len(names) < len(citations) and answer != ABSENT:
        return answer
    # The language model knows one place at a time, and sometimes overlooks a part.
    parts = asked() if not names or CORNER.search(question) else []
    parts = parts or look_up(whole, segmentation, names)
    if slots := {each.title: segmentation.layout.slots_of(each.mask) for each in parts if each.mask.any()}:
        return GUESS * answer.startswith(GUESS) + cite(slots)
    return UNSURE if answer.startswith(GUESS) else ABSENT


def _colour(segmentation: Segmentation, subject: Found | None) -> str:
    colours = segmentation.layout.surface.colours
    if colours is None:
        return COLOURLESS
    if subject is not None and not subject.mask.any():
        return ABSENT
    counts = np.bincount(colours if subject is None else colours[subject.mask])
    share = "mostly " * bool(counts.max() < 0.8 * counts.sum())
    return f"The {'object' if subject is None else subject.title} is {share}{COLOURS[counts.argmax()]}."
