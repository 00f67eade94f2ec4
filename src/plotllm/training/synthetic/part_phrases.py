"""Free-form ways of asking for a part, from `part_phrases.toml` and `sentences.toml`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from plotllm.geometry.surface import Qualifiers
from plotllm.inference.wording import plural
from plotllm.training.synthetic import wordings as words

NOUN, DOES, YOU = range(3)


def items(text: str, separator: str = "|") -> list[str]:
    return [item.strip() for item in text.split(separator) if item]


_SENTENCES = words.read_tables("sentences.toml")
FORMS = {key: items(text) for key, text in _SENTENCES["phrases"].items()}
PLACE_WORDS = {place: [items(text) for text in texts] for place, texts in _SENTENCES["places"].items()}
COLOUR_WORDS = {colour: items(text) for colour, text in _SENTENCES["colours"].items()}

_PARTS = words.read_tables("part_phrases.toml")
WAYS: dict[str, list[list[str]]] = {}
NO_WAYS: list[list[str]] = [[], [], []]
_LISTED: dict[tuple[int, str], list[tuple[str, list[str]]]] = defaultdict(list)
for _name in sorted({*_PARTS, *words.SYNONYMS}):
    WAYS[_name] = [items(text, ",") for text in _PARTS.get(_name, [""] * 3)]
    WAYS[_name][NOUN] += words.SYNONYMS.get(_name, [])
    WAYS[_name][DOES] += [words.PURPOSES[_name]] if _name in words.PURPOSES else []
    for _kind, _ways in enumerate(WAYS[_name]):
        for _number, _way in enumerate(_ways):
            _ways[_number], *_categories = re.split(" @|/", _way)
            _LISTED[_kind, _ways[_number]].append((_name, _categories))

_SPEAKERS = [
    {"you": "I", "your": "my", "yourself": "myself", "you'd": "I'd", "you're": "I'm", "are you": "am I"},
    {"you": "people", "your": "their", "yourself": "themselves", "you'd": "they'd", "you're": "they're"},
    {"you": "someone would", "your": "the", "yourself": "oneself", "you'd": "one would"},
]
_YOU = re.compile(r"\b(?:are you|yourself|your|you'd|you're|you)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Way:
    """One way of referring to a part."""

    kind: int
    text: str

    @classmethod
    def to(cls, name: str, rng: Random) -> "Way":
        kind = rng.choices([None, NOUN, DOES, YOU], [34, 34, 19, 13])[0]
        return (
            cls(NOUN, name)
            if kind is None or not WAYS.get(name, NO_WAYS)[kind]
            else cls(kind, rng.choice(WAYS[name][kind]))
        )

    def names(self, category: str) -> list[str]:
        """Return every name that it can mean on such an object."""
        listed = [
            name for name, only in _LISTED.get((self.kind, self.text), []) if category in only or not only
        ]
        return listed + [self.text] * (self.kind == NOUN)

    def meant(self, category: str, present: Sequence[str]) -> list[str]:
        if self.kind == NOUN and self.text in present:
            return [self.text]
        return [name for name in present if name in self.names(category)]


@dataclass(frozen=True)
class Speaker:
    """Words things about one object at random."""

    category: str
    others: Sequence[str]  # parts that a phrase may mention in passing
    rng: Random

    def say(self, way: Way, wanted: Qualifiers, asks: bool = False) -> tuple[str, bool]:
        """Return a phrase, and whether it is a sentence already."""
        if way.kind == NOUN:
            return self._noun_phrase(way.text, wanted), False
        asks = asks or self.rng.random() < 0.35
        text = self.fill(("does", "you")[way.kind - DOES] + "_question" * asks, x=way.text)
        if self.rng.random() < 0.5:
            speaker = self.rng.choices(_SPEAKERS, [4, 1, 1])[0]
            text = _YOU.sub(lambda found: speaker.get(found[0].lower(), found[0]), text)
        return text, asks

    def chatty(self, sentence: str) -> str:
        if self.rng.random() < 0.15:
            sentence = f"{sentence.rstrip('.?')} {self.fill('closers')}".replace(" ,", ",") + self.rng.choice(
                ".?"
            )
        if self.rng.random() < 0.12:
            sentence = f"{self.fill('openers')} {sentence}"
        return sentence.rstrip(".?") if self.rng.random() < 0.2 else sentence

    def fill(self, kind: str, **given: str) -> str:
        return re.sub(r"\{(\w)}", lambda found: given.get(found[1]) or self._blank(found[1]), self.pick(kind))

    def pick(self, kind: str) -> str:
        return self.rng.choice(FORMS[kind])

    def _blank(self, letter: str) -> str:
        if letter == "c":
            return self.rng.choice(
                [self.category] * 5 + [self.category.split()[-1], "object", "model", "thing"]
            )
        if letter in "op":
            name = self.rng.choice(self.others or [self.category])
            name = (
                self.rng.choice(WAYS.get(name, NO_WAYS)[NOUN] or [name]) if self.rng.random() < 0.25 else name
            )
            return plural(name) if self.rng.random() < 0.2 else name
        return self.pick({"a": "adjectives", "d": "details", "m": "materials", "s": "shapes"}[letter])

    def _noun_phrase(self, word: str, wanted: Qualifiers) -> str:
        rng, many = self.rng, self.rng.random() < 0.3 and not word.endswith("s")
        noun, after = plural(word) if many else word, ""
        if rng.random() < 0.03 and len(noun) > 5:  # a slip of the finger
            place = rng.randrange(len(noun))
            noun = noun[:place] + noun[place] * rng.choice([0, 2]) + noun[place + 1 :]
        if wanted.colour is not None:
            colour = rng.choice([wanted.colour] * 8 + COLOUR_WORDS[wanted.colour])
            if rng.random() < 0.75:
                noun = f"{colour}{rng.choice([''] * 8 + ['-coloured', ' colored'])} {noun}"
            else:
                after += (
                    rng.choice([" that is ", " in ", " painted ", " which is coloured ", " that's "]) + colour
                )
        if wanted.place is not None:
            before, behind = (rng.choice(each) for each in PLACE_WORDS[wanted.place])
            if wanted.half:
                portion = rng.choice(["half", "half", "part", "portion", "end", "section"])
                return f"the {before} {portion} of the {noun}" if word else f"the {before} half"
            noun, after = (f"{before} {noun}", after) if rng.random() < 0.75 else (noun, f"{after} {behind}")
        if rng.random() < 0.65:
            noun = f"{self.pick('adjectives')} {noun}" if rng.random() < 0.1 else noun
            return rng.choice(words.PHRASES["noun"]).format(n=noun, c=self._blank("c")) + after
        adjectives = rng.choice([", ", " ", " and "]).join(
            self.pick("adjectives") for _ in range(rng.randint(0, 3))
        )
        article = self.pick("counts") if many and rng.random() < 0.6 else rng.choice(["the", "a", "an", ""])
        tails = [self.fill("tails") for _ in range(rng.choice([0, 1, 1, 1, 2]))]
        if word in WAYS and WAYS[word][DOES] and rng.random() < 0.15:
            tails.append(f"that {rng.choice(WAYS[word][DOES])}")
        owner = self._blank(rng.choice("ccm")) if rng.random() < 0.25 else ""
        return " ".join(filter(None, [article, adjectives, owner, noun + after, *tails])).replace(" ,", ",")
