"""Dialogues in free wording, with colours, places and doubt, for a pretrained language model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from plotllm.data.corpus import Meaning
from plotllm.data.generated import phrases
from plotllm.data.generated import wordings as words
from plotllm.data.generated.dialogues import OTHER, Facts, Turn, Writer
from plotllm.data.generated.phrases import NOUN, Speaker, Way
from plotllm.data.labelled import LabelledShape
from plotllm.data.part_layout import PartLayout
from plotllm.geometry.colours import COLOURS
from plotllm.geometry.surface import PLACES, Qualifiers
from plotllm.model.config import Prompts
from plotllm.model.prompting import ABSENT, COLOURLESS, UNSURE, cite
from plotllm.model.tokenizer import part_token

PLAIN = Qualifiers()
FILLERS = ("part", "bit", "piece", "thing", "section")
_FILLER = re.compile(rf"\b(?:{'|'.join(FILLERS)})(?=s?\b)")


@dataclass(frozen=True)
class Request:
    text: str
    is_sentence: bool
    meaning: Meaning
    found: dict[str, list[int]]  # the slots of each thing meant, under the name that the answer gives it


class OpenWriter(Writer):
    questions = phrases.QUESTIONS

    def __init__(self, shapes: Sequence[LabelledShape], prompts: Prompts, descriptions: bool = False) -> None:
        super().__init__(shapes, prompts)
        self._descriptions = words.read_tables("descriptions.toml") if descriptions else {}

    def conversations(
        self, facts: Facts, layout: PartLayout, unsure: bool, turns: int, rng: Random
    ) -> tuple[list[list[str]], list[Meaning | None]]:
        """Write dialogues of about `turns` questions in all. Those that `find` could send have a meaning."""
        dialogues: list[list[str]] = []
        meanings: list[Meaning | None] = []
        while (left := turns - sum(map(len, dialogues)) // 2) > 0:
            if rng.random() < 0.62:
                request = self._request(facts, layout, rng)
                dialogues.append(list(self._selection(facts, request, rng)))
                meanings.append(request.meaning)
            else:
                length = min(rng.choices([1, 2, 4, 8, 32], [70, 18, 8, 3, 1.5])[0], left)
                dialogues.append(
                    [text for _ in range(length) for text in self._exchange(facts, layout, unsure, rng)]
                )
                meanings.append(None)
        return dialogues, meanings

    def _selection(self, facts: Facts, request: Request, rng: Random) -> Turn:
        text = self._as_question(facts, request, rng) if rng.random() < 0.3 else request.text
        template = self.prompts.find if rng.random() < 0.8 else Prompts().find  # the benchmark's
        slots = sorted({slot for each in request.found.values() for slot in each})
        question = template.replace("{text}", text + "." * (rng.random() < 0.25 and text[-1] not in ".?"))
        return question, self.prompts.slot_separator.join(map(part_token, slots)) or ABSENT

    def _as_question(self, facts: Facts, request: Request, rng: Random) -> str:
        form = "{x}" if request.is_sentence else rng.choice(self.questions["find"])
        return Speaker(facts.category, (), rng).chatty(form.format(x=request.text, c=facts.category))

    def _exchange(self, facts: Facts, layout: PartLayout, unsure: bool, rng: Random) -> list[str]:
        """Return a question and its answer, and sometimes a follow-up."""
        if rng.random() < 0.42:
            request = self._request(facts, layout, rng)
            question, answer = self._as_question(facts, request, rng), cite(request.found) or ABSENT
            if request.meaning.anything:  # colours and places need no knowledge of the object
                return [question, answer]
            if unsure and request.found:
                return [question, f"{UNSURE} Perhaps, {answer}"]
        elif rng.random() < 0.08 and facts.slots:
            name = rng.choice(list(facts.slots))
            subject = rng.choice(
                [f"the {name}", f"the {words.plural(name)}", words.slot_phrase(facts.slots[name], rng)]
            )
            question, answer = self._colour(layout, name, subject, rng)
        else:
            kinds: dict[Callable[[Facts, Random], Turn], float] = {
                self._describe: 50,
                self._purpose: 14,
                self.caption: 14,
                self._inventory: 14,
                self._other: 6,
            }
            question, answer = rng.choices(list(kinds), list(kinds.values()))[0](facts, rng)
            if question not in (self.prompts.caption, self.prompts.inventory):
                question = (
                    Speaker(facts.category, (), rng).chatty(question) if rng.random() < 0.5 else question
                )
        if unsure and answer != OTHER:
            return [question, UNSURE]
        return [question, answer, *(self._about_it(facts, layout, answer, rng) if rng.random() < 0.3 else [])]

    def _about_it(self, facts: Facts, layout: PartLayout, answer: str, rng: Random) -> list[str]:
        named = [name for name in facts.slots if answer.startswith((f"The {name} ", f"{name}:"))]
        choice, it = rng.random(), rng.choice(["it", "it", "that", "they", "that part", "this one"])
        if not named or ";" in answer or " and " in answer:
            return []
        name = max(named, key=len)
        if choice < 0.35:
            return [rng.choice(self.questions["purpose"]).format(x=it), self._explain(name)]
        if choice < 0.55:
            return list(self._colour(layout, name, it, rng))
        if choice < 0.75:
            return [rng.choice(self.questions["find"][:25]).format(x=it), self._cite(facts, [name])]
        wanted = Qualifiers(rng.choice(PLACES))
        word = rng.choice(phrases.PLACE_WORDS[str(wanted.place)][0])
        one = f"the {word} {rng.choice(['one', 'one', 'ones'])}"
        form = rng.choice(
            ["And {x}?", "Just {x}.", "Only {x}", "What about {x}?", "Show me {x}.", "Where is {x}?"]
        )
        return [form.format(x=one), cite(_found(layout, [name], wanted)) or ABSENT]

    def _colour(self, layout: PartLayout, name: str, subject: str, rng: Random) -> Turn:
        question, colours = rng.choice(self.questions["colour"]).format(x=subject), layout.surface.colours
        if colours is None:
            return question, COLOURLESS
        counts = np.bincount(colours[layout.named([name])], minlength=len(COLOURS))
        return question, f"The {name} is {COLOURS[counts.argmax()]}."

    def _request(self, facts: Facts, layout: PartLayout, rng: Random) -> Request:
        if self._descriptions and rng.random() < 0.4 and (request := self._described(facts, rng)):
            return request
        choice, present = rng.random(), list(facts.slots) or list(facts.names)
        if choice < 0.1:
            return self._any_part(facts, layout, rng)
        if choice < 0.13:
            way = Way(NOUN, rng.choice(phrases.FORMS["strangers"]))
        elif choice < 0.33:
            usual, foreign = self.absent_names(facts.source, facts.category, facts.names)
            name = rng.choice(usual if usual and rng.random() < 0.35 else foreign or present)
            way = Way(NOUN, name) if rng.random() < 0.5 else Way.to(name, rng)
        else:
            way = Way.to(rng.choice(present), rng)
        meant, wanted = way.meant(facts.category, facts.names), PLAIN
        if way.kind == NOUN and rng.random() < 0.22:
            wanted = self._qualifiers(layout, layout.named(meant), rng)
            # "Lower leg" and "back panel" are names in their own right.
            before = phrases.PLACE_WORDS[wanted.place][0] if wanted.place else []
            if any(Way(NOUN, f"{word} {way.text}").meant(facts.category, facts.names) for word in before):
                wanted = PLAIN
        others = [name for name in facts.names if name not in meant]
        text, is_sentence = Speaker(facts.category, others, rng).say(way, wanted)
        # Names that the object lacks stay possible, in case the segmenter takes its part for one of them.
        names = (*meant, *(name for name in way.names(facts.category) if name not in facts.names))
        if wanted == PLAIN:
            found = {name: facts.slots[name] for name in sorted(meant) if name in facts.slots}
        else:
            found = _found(layout, meant, wanted)
        return Request(text, is_sentence, Meaning(names, False, wanted), found)

    def _described(self, facts: Facts, rng: Random) -> Request | None:
        """Ask in a whole phrase that was written for this category, or for something that it never has."""
        if rng.random() < 0.25:
            way = Way(NOUN, rng.choice(phrases.items(self._descriptions["absent"])))
            text = Speaker(facts.category, facts.names, rng).say(way, PLAIN)[0]
            return Request(text, False, Meaning((), False, PLAIN), {})
        written = self._descriptions["parts"].get(facts.category, {})
        names = [name for name in written if name in facts.slots or rng.random() < 0.15]
        if not names:
            return None
        text = rng.choice(phrases.items(written[rng.choice(names)]))
        meant = tuple(name for name in written if text in phrases.items(written[name]))
        # Varying it keeps the model from learning the phrase by heart.
        text = _FILLER.sub(lambda _: rng.choice(FILLERS), text)
        if text.startswith(("what ", "where ")) and rng.random() < 0.5:
            text = f"the {rng.choice(FILLERS)} {text.replace('what', 'that', 1)}"
        found = {name: facts.slots[name] for name in sorted(meant) if name in facts.slots}
        return Request(text, text[-1] in "?.", Meaning(meant, False, PLAIN), found)

    def _any_part(self, facts: Facts, layout: PartLayout, rng: Random) -> Request:
        speaker = Speaker(facts.category, (), rng)
        wanted = self._qualifiers(layout, np.ones(len(layout.parts), bool), rng, colours=0.6)
        text = speaker.say(Way(NOUN, "" if wanted.half else speaker.pick("anything")), wanted)[0]
        if wanted.half:
            text += rng.choice(["", "", f" of the {facts.category}", " of it", " of the object"])
        elif rng.random() < 0.06:
            wanted, text = PLAIN, speaker.fill("everything")
        return Request(text, False, Meaning((), True, wanted), _found(layout, None, wanted))

    @staticmethod
    def _qualifiers(layout: PartLayout, mask: np.ndarray, rng: Random, colours: float = 0.35) -> Qualifiers:
        if rng.random() >= colours:
            place = rng.choice(PLACES + PLACES[:2] + PLACES[3:7])
            return Qualifiers(place, place not in ("middle", "largest", "smallest") and rng.random() < 0.15)
        seen = [] if layout.surface.colours is None else layout.surface.colours[mask]
        colour = COLOURS[rng.choice(seen)] if len(seen) and rng.random() < 0.8 else rng.choice(COLOURS)
        return Qualifiers(rng.choice(PLACES[:7]) if rng.random() < 0.08 else None, False, colour)


def _found(layout: PartLayout, names: Sequence[str] | None, wanted: Qualifiers) -> dict[str, list[int]]:
    slots = layout.slots_of(layout.narrowed(None if names is None else layout.named(names), wanted))
    return {wanted.title(names): slots} if slots else {}
