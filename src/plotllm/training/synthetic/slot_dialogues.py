"""Questions about one view of a labelled shape, answered in slots. The point models learn from these."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from plotllm.data.corpus import Meaning
from plotllm.data.labelled import LabelledShape
from plotllm.data.part_layout import LEAST_POINTS, Overlap, PartLayout
from plotllm.geometry.colours import COLOURS
from plotllm.geometry.surface import PLACES, Qualifiers
from plotllm.inference.wording import listed, plural, with_article
from plotllm.model.config import Prompts
from plotllm.model.prompting import ABSENT, COLOURLESS, UNSURE, cite, list_slots
from plotllm.model.tokenizer import part_token
from plotllm.training.synthetic import part_phrases as phrases
from plotllm.training.synthetic import wordings as words
from plotllm.training.synthetic.part_phrases import NOUN, Speaker, Way
from plotllm.training.synthetic.question_bank import agreeing, template

UNNAMED = "I cannot name that region."
OTHER = "I can only find, name and list parts, and say what they are for."
PLAIN = Qualifiers()
FILLERS = ("part", "bit", "piece", "thing", "section")
_FILLER = re.compile(rf"\b(?:{'|'.join(FILLERS)})(?=s?\b)")
UNANSWERED = ("unknown {x}", "unknown {x}", "unknown object", "measure {x}", "help", "thanks")
FEW = 3  # lines of each kind of question, without open wordings

Turn = tuple[str, str]


@dataclass(frozen=True)
class Facts:
    """What is true of one view, in slots."""

    source: str
    category: str
    names: tuple[str, ...]  # every labelled part, however small
    slots: dict[str, list[int]]  # of the parts large enough to ask about, largest first
    kept: list[str]  # the parts that pass PartVerse-QA's filter
    owners: list[str | None]  # each slot's part

    @classmethod
    def of(cls, shape: LabelledShape, point_slots: np.ndarray, point_parts: np.ndarray, k: int) -> "Facts":
        overlap = Overlap.count(point_slots, point_parts, k)
        slots, kept = {}, []
        owners: list[str | None] = [None] * k
        for column, found in sorted(enumerate(overlap.assign()), key=lambda pair: -pair[1].points):
            name = shape.names[found.part]
            for slot in found.slots:
                owners[slot] = name
            if found.points >= LEAST_POINTS * len(point_slots) / 8192:
                # A part too small to win a slot is still there: point at where most of it lies.
                slots[name] = found.slots or [int(overlap.shared[:, column].argmax())]
            kept += [name] * found.kept
        return cls(shape.source, shape.category, shape.names, slots, kept, owners)

    def renumbered(self, new_slot: np.ndarray) -> "Facts":
        slots = {name: sorted(new_slot[old].tolist()) for name, old in self.slots.items()}
        owners = [self.owners[old] for old in np.argsort(new_slot)]
        return Facts(self.source, self.category, self.names, slots, self.kept, owners)


@dataclass(frozen=True)
class Request:
    text: str
    is_sentence: bool
    meaning: Meaning
    found: dict[str, list[int]]  # the slots of each thing meant, under the name that the answer gives it


class Writer:
    def __init__(
        self,
        shapes: Sequence[LabelledShape],
        prompts: Prompts,
        open_wordings: bool = True,
        descriptions: bool = False,
    ) -> None:
        """A language model that is trained from scratch does better with few wordings, and parts by name."""
        self.prompts, self._open = prompts, open_wordings
        self._descriptions = words.read_tables("descriptions.toml") if descriptions else {}
        by_category: dict[str, set[str]] = defaultdict(set)
        by_source: dict[tuple[str, str], set[str]] = defaultdict(set)
        for shape in shapes:
            by_category[shape.category].update(shape.names)
            by_source[shape.source, shape.category].update(shape.names)
        definite = set().union(*by_category.values()) - set(words.PHRASES["vague"])
        # Sources label differently, so only a shape's own source says that a usual part is missing.
        self._usual = {key: sorted(names & definite) for key, names in by_source.items()}
        self._foreign = {category: sorted(definite - names) for category, names in by_category.items()}

    def absent_names(self, source: str, category: str, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Return the parts that a shape lacks: those that others of its kind have, then the rest."""
        return [name for name in self._usual[source, category] if name not in names], self._foreign[category]

    def caption(self, facts: Facts, rng: Random) -> Turn:
        question = (
            self.prompts.caption if rng.random() < 0.4 else self._question("describe object", facts, rng)
        )
        main = sorted(list(facts.slots)[:4])
        parts = f". Its main parts: {', '.join(main)}" if main else ""
        return question, words.sentence(with_article(facts.category) + parts)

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
        if request.is_sentence:
            return self._chatty(request.text, facts, rng)
        call, lines = rng.choices([("find {x}", None), ("again {x}", None), ("check {n}", FEW)], [8, 1, 1])[0]
        return self._chatty(self._question(call, facts, rng, request.text, lines), facts, rng)

    def _chatty(self, question: str, facts: Facts, rng: Random) -> str:
        return Speaker(facts.category, (), rng).chatty(question) if self._open else question

    def _exchange(self, facts: Facts, layout: PartLayout, unsure: bool, rng: Random) -> list[str]:
        """Return a question and its answer, and sometimes a follow-up."""
        if rng.random() < 0.42:
            request = self._request(facts, layout, rng)
            question, answer = self._as_question(facts, request, rng), cite(request.found) or ABSENT
            if request.meaning.anything:  # colours and places need no knowledge of the object
                return [question, answer]
            if unsure and request.found:
                return [question, f"{UNSURE} Perhaps, {answer}"]
        elif rng.random() < 0.08 and facts.slots and self._open:
            name = rng.choice(list(facts.slots))
            subject = rng.choice(
                [f"the {name}", f"the {plural(name)}", words.slot_phrase(facts.slots[name], rng)]
            )
            question, answer = self._colour(facts, layout, name, subject, rng)
        else:
            kinds: dict[Callable[[Facts, Random], Turn], float] = {
                self._describe: 50,
                self._purpose: 14,
                self.caption: 14,
                self._inventory: 14,
                self._other: 6,
            }
            question, answer = rng.choices(list(kinds), list(kinds.values()))[0](facts, rng)
            if question not in (self.prompts.caption, self.prompts.inventory) and rng.random() < 0.5:
                question = self._chatty(question, facts, rng)
        if unsure and answer != OTHER:
            return [question, UNSURE]
        return [question, answer, *(self._about_it(facts, layout, answer, rng) if rng.random() < 0.3 else [])]

    def _about_it(self, facts: Facts, layout: PartLayout, answer: str, rng: Random) -> list[str]:
        named = [name for name in facts.slots if answer.startswith((f"The {name} ", f"{name}:"))]
        choice, it = rng.random(), rng.choice(["it", "it", "that", "they", "that part", "this one"])
        if not named or ";" in answer or " and " in answer:
            return []
        name = max(named, key=len)
        if choice < 0.35 or not self._open:
            return [self._question("purpose {x}", facts, rng, it), self._explain(name)]
        if choice < 0.55:
            return list(self._colour(facts, layout, name, it, rng))
        if choice < 0.75:
            return [self._question("find {x}", facts, rng, it), self._cite(facts, [name])]
        wanted = Qualifiers(rng.choice(PLACES))
        word = rng.choice(phrases.PLACE_WORDS[str(wanted.place)][0])
        one = f"the {word} {rng.choice(['one', 'one', 'ones'])}"
        form = rng.choice(
            ["And {x}?", "Just {x}.", "Only {x}", "What about {x}?", "Show me {x}.", "Where is {x}?"]
        )
        return [form.format(x=one), cite(_found(layout, [name], wanted)) or ABSENT]

    def _colour(self, facts: Facts, layout: PartLayout, name: str, subject: str, rng: Random) -> Turn:
        question, colours = self._question("color {x}", facts, rng, subject), layout.surface.colours
        if colours is None:
            return question, COLOURLESS
        counts = np.bincount(colours[layout.named([name])], minlength=len(COLOURS))
        return question, f"The {name} is {COLOURS[counts.argmax()]}."

    def _request(self, facts: Facts, layout: PartLayout, rng: Random) -> Request:
        if not self._open:
            return self._by_name(facts, rng)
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

    def _by_name(self, facts: Facts, rng: Random) -> Request:
        usual, foreign = self.absent_names(facts.source, facts.category, facts.names)
        names = facts.kept if facts.kept and rng.random() < 0.6 else list(facts.slots)
        if rng.random() < 0.12:
            names = usual if usual and rng.random() < 0.3 else foreign
        name = rng.choice(names or facts.names)
        found = {name: facts.slots[name]} if name in facts.slots else {}
        return Request(
            words.noun_phrase(name, facts.category, rng), False, Meaning((name,), False, PLAIN), found
        )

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

    def _question(
        self, call: str, facts: Facts, rng: Random, subject: str = "", lines: int | None = None
    ) -> str:
        blanks = {
            "o": rng.choice(["it", "this", f"the {facts.category}"]),
            "c": facts.category,
            "k": rng.choice(COLOURS),
        }
        blanks |= {"m": rng.choice(phrases.FORMS["materials"]), "n": rng.choice(facts.names)}
        wording = template(call, rng, lines if self._open else FEW)
        return wording.format(
            **blanks, **agreeing(subject.endswith(("s", "they"))), **dict.fromkeys("xra", subject)
        )

    def _describe(self, facts: Facts, rng: Random) -> Turn:
        slots = self._some_slots(facts, rng)
        question = self.prompts.describe.replace("{parts}", list_slots(slots))
        if rng.random() < 0.4:
            question = self._question("describe {x}", facts, rng, words.slot_phrase(slots, rng))
        names = sorted({name for slot in slots if (name := facts.owners[slot])})
        if not names:
            return question, UNNAMED
        return question, f"The {listed(names)} of {with_article(facts.category)}."

    def _purpose(self, facts: Facts, rng: Random) -> Turn:
        slots = self._some_slots(facts, rng)
        names = {facts.owners[slot] for slot in slots}
        if len(names) > 1 or (name := names.pop()) is None:
            return self._describe(facts, rng)
        subject = words.slot_phrase(slots, rng) if rng.random() < 0.7 else f"the {name}"
        return self._question("purpose {x}", facts, rng, subject), self._explain(name)

    def _inventory(self, facts: Facts, rng: Random) -> Turn:
        question = self._question("list", facts, rng)
        if self.prompts.inventory and rng.random() < 0.5:
            question = self.prompts.inventory
        return question, self._cite(
            facts, sorted(name for name in facts.slots if name in facts.owners)
        ) or UNNAMED

    def _other(self, facts: Facts, rng: Random) -> Turn:
        if rng.random() < 0.25:
            return " ".join(words.made_up_word(rng) for _ in range(rng.randint(1, 5))) + rng.choice(
                "?."
            ), OTHER
        subject = words.noun_phrase(rng.choice(facts.names), facts.category, rng)
        if rng.random() < 0.3:
            subject = words.slot_phrase(self._some_slots(facts, rng), rng)
        return self._question(rng.choice(UNANSWERED), facts, rng, subject), OTHER

    def _some_slots(self, facts: Facts, rng: Random) -> list[int]:
        choice = rng.random()
        if choice < 0.45 or not facts.kept:
            return sorted(
                rng.sample(range(len(facts.owners)), min(rng.choice([1, 1, 1, 2]), len(facts.owners)))
            )
        slots = facts.slots[rng.choice(facts.kept)]
        return slots if choice < 0.9 else sorted(rng.sample(slots, rng.randint(1, len(slots))))

    @staticmethod
    def _cite(facts: Facts, names: Sequence[str]) -> str:
        return cite({name: facts.slots[name] for name in names})

    @staticmethod
    def _explain(name: str) -> str:
        if name in words.PURPOSES:
            return f"The {name} is the part that {words.PURPOSES[name]}."
        return f"It is the {name}; I do not know what it is for."


def _found(layout: PartLayout, names: Sequence[str] | None, wanted: Qualifiers) -> dict[str, list[int]]:
    slots = layout.slots_of(layout.narrowed(None if names is None else layout.named(names), wanted))
    return {wanted.title(names): slots} if slots else {}
