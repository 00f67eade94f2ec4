"""What answers questions: a language model behind the object's prefix, checked where it is a small one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from plotllm.engines.decoding import Decoding, Request
from plotllm.engines.respondent import Conversation, Respondent
from plotllm.geometry.colours import COLOURS
from plotllm.model.prompting import ABSENT, CITATION, COLOURLESS, UNSURE, cite
from plotllm.parts.finder import Found
from plotllm.parts.point_finder import CORNER
from plotllm.parts.selecting import Selector

COLOUR_ANSWER = re.compile(rf"The (?P<name>[\w -]+) is (?:{'|'.join(COLOURS)})\.|{re.escape(COLOURLESS)}")
LONGEST = 200  # characters of a question that the head reads, so that they fit in any context
GUESS = f"{UNSURE} Perhaps, "


class Reply(NamedTuple):
    text: str
    token_ids: list[int]


# Takes a dialogue that ends in a question, and refuses a bad one at once. Yields the reply as it grows.
Turn = Callable[[Sequence[str], Decoding], Iterator[Reply]]


class Speaker(ABC):
    @abstractmethod
    def replies(self, questions: Sequence[str], decoding: Decoding) -> list[Reply]:
        """Answer each question alone."""

    @abstractmethod
    def conversation(self) -> Turn:
        """Return what answers the turns of one chat."""


class LanguageModel(Speaker):
    """With a `checker`, answers are held to what its mask head sees.

    A small language model is good at telling what is asked, but slots and colours are better read off
    the points.
    """

    def __init__(self, respondent: Respondent, checker: Selector | None) -> None:
        self.respondent, self._checker, self._text = respondent, checker, respondent.network.text

    def replies(self, questions: Sequence[str], decoding: Decoding) -> list[Reply]:
        answers = self.respondent.answers([self.respondent.request([each], decoding) for each in questions])
        return [self._reply(*pair, decoding) for pair in zip(questions, answers, strict=True)]

    def conversation(self) -> Turn:
        cache = Conversation(self.respondent)

        def growing(question: str, request: Request) -> Iterator[Reply]:
            ids = []
            for token in cache.tokens(request):
                ids.append(token)
                if self._checker is None:
                    yield partial(self._text.tokenizer.decode(ids), ids)
            reply = self._reply(question, ids, request.decoding)
            for count in range(1, len(reply.token_ids) if self._checker else 0):
                yield partial(self._text.tokenizer.decode(reply.token_ids[:count]), reply.token_ids[:count])
            yield reply

        return lambda turns, decoding: growing(turns[-1], self.respondent.request(turns, decoding))

    def _reply(self, question: str, ids: list[int], decoding: Decoding) -> Reply:
        text = self._text.tokenizer.decode(ids)
        if self._checker is None or ids[-1] != self._text.stop_id:
            return Reply(text, ids)
        if (revised := _grounded(self._checker, question, text)) != text:
            turn = self._text.dialogue(["?", revised])
            ids = list(compress(turn.ids, turn.labelled))[: decoding.max_new_tokens]
        return Reply(self._text.tokenizer.decode(ids), ids)


def partial(text: str, ids: list[int]) -> Reply:
    """A character's bytes can span tokens, and until the last arrives it decodes as U+FFFD."""
    return Reply(text.rstrip("\ufffd").rstrip(), ids)


def colour_sentence(colours: np.ndarray | None, subject: Found | None) -> str:
    if colours is None:
        return COLOURLESS
    if subject is not None and not subject.mask.any():
        return ABSENT
    counts = np.bincount(colours if subject is None else colours[subject.mask])
    share = "mostly " if counts.max() < 0.8 * counts.sum() else ""
    return f"The {'object' if subject is None else subject.title} is {share}{COLOURS[counts.argmax()]}."


def _grounded(checker: Selector, question: str, answer: str) -> str:
    def asked() -> list[Found]:
        (found,) = checker.find([question[-LONGEST:]])
        return [found] if found.specific and found.mask.any() else []

    layout = checker.finder.layout
    if colour := COLOUR_ANSWER.fullmatch(answer):
        subjects = checker.find([colour["name"]]) if colour["name"] else asked()
        return colour_sentence(layout.surface.colours, subjects[0] if subjects else None)
    citations = [CITATION.fullmatch(each) for each in answer.removeprefix(GUESS).split("; ")]
    names = [each["name"] for each in citations if each and each["name"]]
    if len(names) < len(citations) and answer != ABSENT:
        return answer
    # The language model knows one place at a time, and sometimes overlooks a part.
    parts = asked() if not names or CORNER.search(question) else []
    parts = parts or checker.find(names)
    doubt = GUESS if answer.startswith(GUESS) else ""
    if slots := {each.title: layout.slots_of(each.mask) for each in parts if each.mask.any()}:
        return doubt + cite(slots)
    return UNSURE if doubt else ABSENT
