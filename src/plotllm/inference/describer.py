"""The `general` model's answers. It has no language model: each sentence states what the finder sees."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from plotllm.engines.decoding import Decoding
from plotllm.errors import PromptError
from plotllm.geometry.colours import COLOURS
from plotllm.inference.speakers import Reply, Speaker, Turn, colour_sentence, partial
from plotllm.model.prompting import (
    CITATION,
    NOT_UNDERSTOOD,
    PART,
    check_question,
    check_slots,
    cite,
    cited_slots,
)
from plotllm.model.tokenizer import part_token
from plotllm.parts.eyes import Impression
from plotllm.parts.finder import Found
from plotllm.parts.phrases import LONGEST_PHRASE, WHOLE, bare, is_noun, tidy
from plotllm.parts.selecting import Selector
from plotllm.parts.towers import END

SURE, RIVAL = 0.8, 0.04  # the chance at which a kind is simply stated, and at which another is mentioned
MOST_KINDS = 3
MAIN_COLOUR = 0.7  # of the surface
OF_SLOTS, OF_PART = 0.15, 0.5  # slots cover a part if it is this much of them, or they this much of it
CANNOT = (
    "I cannot answer that from the shape. I can say what the object is, list its parts, "
    "and say where a part is, what it is, what colour it has and how many there are."
)
_IT = r"(?:it|this|that|they|them|these|those)"
_OBJECT = rf"(?:{_IT}|(?:the|this) (?:3d )?(?:object|model|shape|thing))"
_WHAT = re.compile(
    rf"(?:caption|describe|tell me about|summari[sz]e)(?: {_OBJECT}(?: in detail| briefly)?)?"
    rf"|what(?:'s| is) {_OBJECT}|what (?:(?:kind|type|sort) of )?\w+ is (?:it|this)|what do you see"
)
_LIST = re.compile(
    r"(?:name|list|what|which|show|how many)\b.*\b(?:parts|components|pieces)\b(?: (?:\w+ ){0,4}\w+)?"
)
_PURPOSE = re.compile(
    r"what(?:'s| is| are) (.+?) (?:used )?for|what (?:does|do) (.+) do|.*(?:purpose|function) of (.+)"
)
_COLOUR = re.compile(r"what(?:'s| is the)? colou?rs? (?:is|are|of) (.+)")
_COUNT = re.compile(r"how many (.+?)(?: (?:are|is|does|do|has|can)\b.*)?")
_HAS = re.compile(r"(?:(?:does|do) \w+(?: \w+)? have|has it(?: got)?|is there|are there)(?: any)? (.+)")
_WHERE = re.compile(r"(?:where|which (?:part|region)s?|find|select|show|highlight|locate)\b", re.I)


class Describer(Speaker):
    def __init__(self, selector: Selector, seen: Impression) -> None:
        self._selector, self._seen, self._layout = selector, seen, selector.finder.layout

    def replies(self, questions: Sequence[str], decoding: Decoding) -> list[Reply]:
        return [self._reply([question], decoding) for question in questions]

    def conversation(self) -> Turn:
        def growing(reply: Reply) -> Iterator[Reply]:
            for word in list(re.finditer(r"\S+", reply.text))[:-1]:
                yield partial(reply.text[: word.end()], [])
            yield reply

        return lambda turns, decoding: growing(self._reply(turns, decoding))

    def _reply(self, turns: Sequence[str], decoding: Decoding) -> Reply:
        check_question(turns[-1])
        if len(turns[-1]) > LONGEST_PHRASE:
            raise PromptError(f"the question is too long: this model reads up to {LONGEST_PHRASE} characters")
        check_slots(cited_slots(turns[-1]), self._layout.k)
        text = self._answer(turns[-1], turns[:-1])
        kept = [*self._tokens(text), ("", END)][: decoding.max_new_tokens]
        return Reply("".join(piece for piece, _ in kept).strip(), [token for _, token in kept])

    def _tokens(self, text: str) -> Iterator[tuple[str, int]]:
        """Split text by SigLIP's vocabulary, after which the part tokens are numbered."""
        vocabulary = self._seen.eyes.towers.siglip.vocabulary
        for place, words in enumerate(PART.split(text)):
            if place % 2:
                yield part_token(int(words)), len(vocabulary) + int(words)
            else:
                ids = vocabulary.encode(words)
                ends = [len(vocabulary.decode(ids[:count])) for count in range(len(ids))]
                yield from (
                    (words[start:end], token)
                    for start, end, token in zip(ends, [*ends[1:], None], ids, strict=False)
                )

    def _answer(self, question: str, history: Sequence[str]) -> str:
        text, slots = tidy(question), cited_slots(question)
        if found := _PURPOSE.fullmatch(text):
            return self._purpose(self._subject(next(filter(None, found.groups())), history))
        if found := _COLOUR.fullmatch(text):
            return colour_sentence(self._layout.surface.colours, self._subject(found[1], history))
        if slots and not _WHERE.match(text):
            return self._region(slots) if re.match(r"describe|what|name|tell|<part", text) else CANNOT
        if _WHAT.fullmatch(text):
            return self._caption()
        if _LIST.fullmatch(text):
            return self._cited(self._selector.inventory)
        if found := _COUNT.fullmatch(text):
            return self._count(self._selector.find([found[1]])[0])
        if (found := _HAS.fullmatch(text)) and is_noun(found[1]):
            (part,) = self._selector.find([found[1]])
            return f"Yes. {self._cited([part])}" if part.mask.any() else _missing(part)
        if _WHERE.search(question) or is_noun(text):
            sought = self._subject(re.sub(r"^which (?:part|region)s? (?:is |are )?", "", text), history)
            return CANNOT if sought is None else self._cited([sought])
        return CANNOT

    def _subject(self, text: str, history: Sequence[str]) -> Found | None:
        """Return the part that some words refer to, or None for the whole object."""
        if re.fullmatch(_IT, text):
            earlier = [list(CITATION.finditer(turn)) for turn in history]
            last = next((each for each in reversed(earlier) if each), [])
            if len(last) != 1:
                return None
            text = last[0]["name"] or last[0]["run"]
        if WHOLE.fullmatch(text) or bare(text) == next(iter(self._seen.expected.kinds)):
            return None
        slots = cited_slots(text)
        return self._covered(slots)[0] if slots else self._selector.find([text])[0]

    def _caption(self) -> str:
        kinds = [kind for kind, chance in self._seen.expected.kinds.items() if chance >= RIVAL][:MOST_KINDS]
        kind, chance = next(iter(self._seen.expected.kinds.items()))
        colours = self._layout.surface.colours
        counts = np.zeros(1) if colours is None else np.bincount(colours, self._seen.areas)
        colour = f"{COLOURS[counts.argmax()]} " if counts.max() > MAIN_COLOUR else ""
        opening = _with_article(colour + kind)
        if chance < SURE:
            opening = f"{'perhaps' if self._selector.finder.doubt else 'probably'} {opening}"
            opening += f", or else {_listed([*map(_with_article, kinds[1:])], 'or')}" if kinds[1:] else ""
        return f"{opening.capitalize()}. Its parts: {', '.join(self._selector.finder.names)}."

    def _covered(self, slots: Sequence[int]) -> list[Found]:
        """Return the parts that the slots substantially cover, most covered first."""
        within = np.isin(self._layout.slots, slots)
        shared = {part: (part.mask & within).sum() for part in self._selector.inventory}
        ranked = sorted(shared, key=lambda part: -shared[part])
        least = {part: max(min(OF_SLOTS * within.sum(), OF_PART * part.mask.sum()), 1) for part in ranked}
        return [part for part in ranked if shared[part] >= least[part]] or ranked[:1]

    def _region(self, slots: Sequence[int]) -> str:
        names = _listed([f"the {each.title}" for each in self._covered(slots)], "and")
        return f"{names.capitalize()}."

    def _purpose(self, part: Found | None) -> str:
        if part is None:
            return CANNOT
        if not part.mask.any():
            return _missing(part)
        eyes = self._seen.eyes
        if not (purposes := eyes.knowledge.lexicon.purposes.get(part.title)):
            return f"{self._cited([part])}. I cannot tell what it is for."
        # A word has several senses, and the lexicon lists the commonest first.
        meanings = eyes.towers.minilm.read([next(iter(self._seen.expected.kinds)), *purposes]).cpu().numpy()
        best = (meanings[1:] @ meanings[0] - 0.05 * np.arange(len(purposes))).argmax()
        return f"{self._cited([part])}. Usually that is {purposes[best]}."

    def _count(self, part: Found) -> str:
        if not part.mask.any():
            return _missing(part)
        count = self._selector.pieces(part).max() + 1
        return f"I count {count} separate {'piece' if count == 1 else 'pieces'}. {self._cited([part])}"

    def _cited(self, parts: Sequence[Found]) -> str:
        slots = {each.title: self._layout.slots_of(each.mask) for each in parts if each.mask.any()}
        return cite(slots) if slots else _missing(parts[0])


def _missing(part: Found) -> str:
    return f"I see no {part.title}." if part.title else NOT_UNDERSTOOD


def _with_article(noun: str) -> str:
    if re.search(r"[^su]s$", noun) and not noun.endswith("lens"):
        return noun
    return f"{'an' if noun[0] in 'aeio' or noun.startswith(('um', 'up', 'ur')) else 'a'} {noun}"


def _listed(items: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
