"""What answers questions, and the point models' speaker: a language model behind the object's prefix."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plotllm.engines.decoding import Decoding, Request
from plotllm.engines.respondent import KeptCache, Respondent
from plotllm.geometry.colours import COLOURS
from plotllm.inference.results import Selection
from plotllm.inference.tools import Findable, ToolUse
from plotllm.model.prompting import ABSENT, CITATION, COLOURLESS, UNSURE, check_question, cite, list_slots
from plotllm.parts.finder import Found
from plotllm.parts.point_finder import CORNER
from plotllm.parts.selecting import Selector

COLOUR_ANSWER = re.compile(rf"The (?P<name>[\w -]+) is (?:{'|'.join(COLOURS)})\.|{re.escape(COLOURLESS)}")
LONGEST = 200  # characters of a question that the head reads, so that they fit in any context
POINTING = re.compile(
    r"\b(?:it|this|that|they|them|these|those)(?: (?:one|part)s?)?\b"
    r"(?! (?:3d|object|model|shape|thing|have|has))",
    re.IGNORECASE,
)
GUESS = f"{UNSURE} Perhaps, "


# What a turn was about: some parts, or none for the whole object, or None if it was small talk.
Topic = Sequence[Selection] | None


class Reply(NamedTuple):
    text: str  # as the model wrote it
    token_ids: list[int]
    correction: str | None = None
    tools: Sequence[ToolUse] = ()
    parts: Sequence[Selection] | None = None  # that the text cites, if the speaker knows their masks
    topic: Topic = None


class Turn(NamedTuple):
    whole: Findable
    question: str
    decoding: Decoding
    history: Sequence[tuple[str, str]] = ()
    # Of the earlier turns and the selection, in their order. A turn that is known only as text is given so.
    topics: Sequence[Topic | tuple[str, str]] = ()
    selection: Selection | None = None
    streaming: bool = False


# Refuses a bad question at once. Yields the reply as it grows.
Conversation = Callable[[Turn], Iterator[Reply]]


class Speaker(ABC):
    corrects = False  # whether an answer's text may differ from what the model wrote

    def replies(self, turns: Sequence[Turn]) -> list[Reply]:
        """Answer each question alone."""
        growing = list(map(self.conversation(), turns))
        return [list(each)[-1] for each in growing]

    @abstractmethod
    def conversation(self) -> Conversation:
        """Return what answers the turns of one chat."""


class LanguageModel(Speaker):
    """With a `checker`, answers are held to what its mask head sees.

    A small language model is good at telling what is asked, but slots and colours are better read off
    the points.
    """

    def __init__(self, respondent: Respondent, checker: Selector | None) -> None:
        self.respondent, self._checker, self._text = respondent, checker, respondent.network.text
        self.corrects = checker is not None

    def replies(self, turns: Sequence[Turn]) -> list[Reply]:
        requests = [self.respondent.request([each.question], each.decoding) for each in turns]
        answers = self.respondent.answers(requests)
        return [self._reply(turn.question, ids) for turn, ids in zip(turns, answers, strict=True)]

    def conversation(self) -> Conversation:
        cache = KeptCache(self.respondent)

        def growing(question: str, request: Request) -> Iterator[Reply]:
            ids = []
            for token in cache.tokens(request):
                ids.append(token)
                yield partial(self._text.tokenizer.decode(ids), ids)
            yield self._reply(question, ids)

        def checked(turn: Turn) -> Iterator[Reply]:
            check_question(turn.question)
            question, earlier = _pointed(turn), [text for each in turn.history for text in each]
            return growing(question, self.respondent.request([*earlier, question], turn.decoding))

        return checked

    def _reply(self, question: str, ids: list[int]) -> Reply:
        text = self._text.tokenizer.decode(ids)
        if self._checker is None or ids[-1] != self._text.stop_id:
            return Reply(text, ids, topic=[])
        revised = _grounded(self._checker, question, text)
        return Reply(text, ids, None if revised == text else revised, topic=[])


def _pointed(turn: Turn) -> str:
    """A point model knows a selection only by its tokens, so they stand in for "it" while it is the topic."""
    selection = turn.selection
    if selection is None or not selection.slots or turn.topics[-1] != [selection]:
        return turn.question
    return POINTING.sub(list_slots(selection.slots), turn.question, count=1)


def partial(text: str, ids: list[int]) -> Reply:
    """A character's bytes can span tokens, and until the last arrives it decodes as U+FFFD."""
    return Reply(text.rstrip("\ufffd").rstrip(), ids)


def _colour_sentence(colours: np.ndarray | None, subject: Found | None) -> str:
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
        return _colour_sentence(layout.surface.colours, subjects[0] if subjects else None)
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
