"""Questions and answers about one view of a labelled shape."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from plotllm.data.generated import wordings as words
from plotllm.data.labelled import LabelledShape
from plotllm.data.part_layout import LEAST_POINTS, Overlap
from plotllm.model.config import Prompts
from plotllm.model.prompting import ABSENT, cite, list_slots
from plotllm.model.tokenizer import part_token

UNKNOWN = "I do not know that word."
UNNAMED = "I cannot name that region."
OTHER = "I can only find, name and list parts, and say what they are for."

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


class Writer:
    """Keeps to few wordings, which suits a language model that is trained from scratch."""

    questions = words.QUESTIONS

    def __init__(self, shapes: Sequence[LabelledShape], prompts: Prompts) -> None:
        self.prompts = prompts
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
        question = self.prompts.caption if rng.random() < 0.4 else rng.choice(self.questions["caption"])
        main = sorted(list(facts.slots)[:4])
        parts = f". Its main parts: {', '.join(main)}" if main else ""
        return question, words.sentence(words.with_article(facts.category) + parts)

    def dialogue(self, facts: Facts, rng: Random) -> list[str]:
        """Return alternating questions and answers; mostly one of each."""
        kinds: dict[Callable[[Facts, Random], Turn], float] = {
            self._find: 50,
            self._absent: 7,
            self._describe: 22,
            self._purpose: 5,
            self.caption: 5,
            self._inventory: 4,
            self._other: 2,
        }
        turns: list[str] = []
        for _ in range(rng.choices([1, 2, 4, 16], [88, 8, 3, 1])[0]):
            turns += rng.choices(list(kinds), list(kinds.values()))[0](facts, rng)
            if rng.random() < 0.08:
                turns += self._follow_up(facts, turns[-1], rng)
        return turns

    def _find(self, facts: Facts, rng: Random) -> Turn:
        if not facts.slots:
            return self.caption(facts, rng)
        name = rng.choice(facts.kept if facts.kept and rng.random() < 0.6 else list(facts.slots))
        if name in words.PURPOSES and rng.random() < 0.06:
            meant = [each for each in facts.slots if words.PURPOSES.get(each) == words.PURPOSES[name]]
            phrase = rng.choice(words.PHRASES["purpose"]).format(p=words.PURPOSES[name])
        else:
            word = rng.choice(words.SYNONYMS.get(name) or [name]) if rng.random() < 0.25 else name
            meant = words.names_meant(word, list(facts.slots))
            phrase = words.noun_phrase(word, facts.category, rng)
        if rng.random() < 0.3:
            return rng.choice(self.questions["find"]).format(x=phrase), self._cite(facts, sorted(meant))
        slots = sorted({slot for each in meant for slot in facts.slots[each]})
        return self._find_prompt(phrase, rng), self.prompts.slot_separator.join(map(part_token, slots))

    def _absent(self, facts: Facts, rng: Random) -> Turn:
        usual, foreign = self.absent_names(facts.source, facts.category, facts.names)
        pool = usual if usual and rng.random() < 0.3 else foreign
        word, answer = words.made_up_word(rng), UNKNOWN
        if pool and rng.random() < 0.88:
            word, answer = rng.choice(pool), ABSENT
        if words.names_meant(word, facts.names):
            return self._find(facts, rng)
        phrase = words.noun_phrase(word, facts.category, rng)
        if rng.random() < 0.3:
            return rng.choice(self.questions["find"]).format(x=phrase), answer
        return self._find_prompt(phrase, rng), answer

    def _describe(self, facts: Facts, rng: Random) -> Turn:
        slots = self._some_slots(facts, rng)
        question = self.prompts.describe.replace("{parts}", list_slots(slots))
        if rng.random() < 0.4:
            question = rng.choice(self.questions["describe"]).format(x=words.slot_phrase(slots, rng))
        names = sorted({name for slot in slots if (name := facts.owners[slot])})
        if not names:
            return question, UNNAMED
        return question, f"The {words.listed(names)} of {words.with_article(facts.category)}."

    def _purpose(self, facts: Facts, rng: Random) -> Turn:
        slots = self._some_slots(facts, rng)
        names = {facts.owners[slot] for slot in slots}
        if len(names) > 1 or (name := names.pop()) is None:
            return self._describe(facts, rng)
        subject = words.slot_phrase(slots, rng) if rng.random() < 0.7 else f"the {name}"
        return rng.choice(self.questions["purpose"]).format(x=subject), self._explain(name)

    def _inventory(self, facts: Facts, rng: Random) -> Turn:
        question = rng.choice(self.questions["inventory"]).format(c=facts.category)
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
        return rng.choice(self.questions["other"]).format(x=subject), OTHER

    def _follow_up(self, facts: Facts, answer: str, rng: Random) -> list[str]:
        """Ask about "it", if the last answer named one part."""
        named = [name for name in facts.slots if answer.startswith((f"The {name} of", f"{name}:"))]
        if not named or ";" in answer:
            return []
        subject = rng.choice(["it", "that", "they", "that part", "this part"])
        if rng.random() < 0.6:
            return [rng.choice(self.questions["purpose"]).format(x=subject), self._explain(named[0])]
        return [rng.choice(self.questions["find"][:8]).format(x=subject), self._cite(facts, named[:1])]

    def _some_slots(self, facts: Facts, rng: Random) -> list[int]:
        choice = rng.random()
        if choice < 0.45 or not facts.kept:
            return sorted(
                rng.sample(range(len(facts.owners)), min(rng.choice([1, 1, 1, 2]), len(facts.owners)))
            )
        slots = facts.slots[rng.choice(facts.kept)]
        return slots if choice < 0.9 else sorted(rng.sample(slots, rng.randint(1, len(slots))))

    def _find_prompt(self, phrase: str, rng: Random) -> str:
        return self.prompts.find.replace("{text}", phrase + "." * (rng.random() < 0.25))

    @staticmethod
    def _cite(facts: Facts, names: Sequence[str]) -> str:
        return cite({name: facts.slots[name] for name in names})

    @staticmethod
    def _explain(name: str) -> str:
        if name in words.PURPOSES:
            return f"The {name} is the part that {words.PURPOSES[name]}."
        return f"It is the {name}; I do not know what it is for."
