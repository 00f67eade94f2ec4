"""What `general` learns from: questions with their calls, and statements with their sentences.

No object is involved. The parts are drawn from the lexicon at random, so copying is all that can work.
"""

import re
from collections import defaultdict
from random import Random
from typing import NamedTuple

from plotllm.geometry.colours import COLOURS
from plotllm.geometry.surface import PLACES
from plotllm.inference import script
from plotllm.inference.script import Question, Statement
from plotllm.inference.wording import listed, plural, with_article
from plotllm.model.tokenizer import part_token
from plotllm.parts.phrases import PLACE_WORDS, RELATIONS
from plotllm.parts.vocabulary import OPTIONAL, Lexicon
from plotllm.training.synthetic import part_phrases as phrases
from plotllm.training.synthetic import wordings as words
from plotllm.training.synthetic.question_bank import TEMPLATES, agreeing, template

SENTENCES: dict[str, str] = words.read_tables("answers.toml")
SLOTS = 16
# How often each call is asked for; the rest have 1.
ODDS = {
    **{"find {x}": 24, "check {n}": 9, "count {n}": 13, "count {x}": 2.5, "color {x}": 8, "measure {x}": 7},
    **{"purpose {x}": 8, "describe {x}": 5, "describe {r}": 4, "describe object": 4, "describe this": 1.5},
    **{"list": 4, "larger {x} | {y}": 4, "smaller {x} | {y}": 1.5, "relate {x} | {y}": 3, "again {x}": 3},
    **{"above {x}": 3, "below {x}": 3, "touch {x}": 3, "unknown {x}": 16, "unknown object": 1.5},
    **dict.fromkeys(["longer", "taller", "again", "smaller it | other", "smaller"], 0.3),
    **dict.fromkeys(["larger it | other", "color it", "measure it", "purpose it", "thanks", "find {n}"], 0.6),
    **{
        "check {n} | {b}": 1.2,
        "taller it": 0.3,
        "longer it": 0.3,
        "larger it": 0.3,
        "find {k}": 0.8,
        "describe {p}": 0.8,
        "larger {n}": 0.5,
        "longer {n}": 0.3,
        "find it": 0.4,
        "count it": 2.5,
        "describe it": 3,
        "color {n}": 0.3,
    },
}
BY_FUNCTION, TWO_AT_ONCE = 0.045, 0.035  # the shares of "What do you sit on?", and of double questions
PLAIN, PLAIN_LINES = 0.14, 2  # this share of questions is from a call's first lines, as people mostly ask
OF_THE_WHOLE = ("color", "measure", "purpose", "unknown", "describe")  # verbs that may ask about it
ONE = "it|it|it|it|it|that|that|this|that part|this part|that one|this one|that piece|this bit|that thing"
SEVERAL = "they|they|they|they|those|these|those parts|these pieces|those things|those ones"
SELECTION = (
    "the selection|my selection|the selected part|the highlighted part|the current selection|"
    "the part I selected|the highlighted area|this region|the selected region|the part I clicked|"
    "the marked bit|that same part"
)
OBJECTS = (
    "the object|this object|this model|the model|this thing|the whole thing|this shape|the item|the mesh"
)
SOMEONE = "he|she|he|she|he|she|this character|this guy"
NUMBERS = "two|three|four|five|six|eight|2|3|4|6"


class Lesson(NamedTuple):
    opening: int  # a special token
    given: str
    wanted: str


class Mention(NamedTuple):
    """A phrase for a part, as a question has it and as its call does."""

    said: str
    called: str
    several: bool = False


class ToolWriter:
    def __init__(self, lexicon: Lexicon, rng: Random) -> None:
        self._lexicon, self._rng, self._kinds = lexicon, rng, list(lexicon.kinds)
        self._strangers = phrases.FORMS["strangers"] + phrases.items(
            words.read_tables("descriptions.toml")["absent"]
        )
        self._kind = self._kinds[0]

    def question(self) -> Lesson:
        rng, self._kind = self._rng, self._rng.choice(self._kinds)
        choice = rng.random()
        if choice < BY_FUNCTION:
            text, call = self._by_function(), f"find {script.ASKED}"
        elif choice < BY_FUNCTION + TWO_AT_ONCE:
            text, call = self._asked(rng.choice(["find {x}", "count {n}", "check {n}", "describe {x}"]))
            more, second = self._asked(
                rng.choice(["color {x}", "purpose {x}", "measure {x}", "find {x}"]), self._pronoun()
            )
            joint = rng.choice([", and ", " and ", "? ", "? And "])
            text, call = text.rstrip(".?") + joint + more, f"{call} {script.THEN} {second}"
        else:
            text, call = self._asked(
                rng.choices(list(TEMPLATES), [ODDS.get(each, 1) for each in TEMPLATES])[0]
            )
        return Lesson(script.QUESTION, f" {Question.of(self._roughened(text, call)).text}", f" {call}")

    def answer(self) -> Lesson:
        rng, self._kind = self._rng, self._rng.choice(self._kinds)
        kind = rng.choice(list(SENTENCES))
        facts, several = self._facts(kind)
        sentence = SENTENCES[kind].format(*facts, **agreeing(several))
        return Lesson(script.STATEMENT, Statement(kind, facts).brief(), f" {sentence}")

    def _asked(self, call: str, subject: Mention | None = None) -> tuple[str, str]:
        rng = self._rng
        wording = template(call, rng, PLAIN_LINES if rng.random() < PLAIN else None)
        x, y = subject or self._mention(call), self._mention("", second=True)
        if "{x}'s" in wording:  # a word is copied whole
            owner = self._noun()
            x = Mention(f"the {owner}", f"{owner}'s")
        if "{y}" in call and x.called == "#1" and rng.random() < 0.7:
            y = Mention(self._slots(), "#2")
        r = Mention(self._slots(), "#1") if rng.random() < 0.6 else self._pronoun()
        noun = self._qualified(self._noun()) if rng.random() < 0.1 else self._noun()
        a = rng.choice([with_article(noun), with_article(noun), plural(noun), f"any {plural(noun)}"])
        second, colour, place = self._plain(), rng.choice(COLOURS), self._pick("top|bottom|front|back")
        in_plural = "{ns}" in wording or ("{a}" in wording and a != with_article(noun))
        blanks = {
            **agreeing(x.several != (rng.random() < 0.04)),
            **{"x": x.said, "y": y.said, "r": r.said, "n": noun, "ns": plural(noun), "a": a, "b": second},
            "o": rng.choice(
                [
                    "it",
                    "it",
                    "it",
                    "this",
                    self._pick(SOMEONE),
                    self._pick(OBJECTS),
                    f"the {self._kind}",
                    f"this {self._kind}",
                ]
            ),
            "c": self._kind,
            "k": colour,
            "p": place,
            "m": rng.choice(phrases.FORMS["materials"]),
        }
        wording = re.sub(r"\{2}", lambda _: self._pick(NUMBERS), wording)
        if rng.random() < 0.9:  # "where is they" becomes "where are they", but "select they" needs "them"
            blanks["x"] = self._in_case(x.said, wording)
        called = call.format(
            x=x.called,
            y=y.called,
            r=r.called,
            n=plural(noun) if in_plural else noun,
            b=second,
            k=colour,
            p=place,
        )
        if called == "describe it" and blanks["r" if "{r}" in call else "x"] == "this" and "{x}" in call:
            called = f"describe {script.THIS}"
        if y.called == "#2" and "{x} and {y}" in wording:  # they read as one run
            called = called.removesuffix(" | #2")
        if call.startswith("find everything"):
            called = f"find {script.REST} {script.AND} {x.called}"
        if wording == "{x}?" and x.called == "#1":
            called = "describe #1"
        return wording.format_map(defaultdict(str, blanks)), called

    def _in_case(self, said: str, wording: str) -> str:
        is_subject = re.search(r"(\{is}|\{does}|\{has}|^) ?\{x}|\{x} \{(is|does)}", wording)
        if said not in ("they", "he", "she") or is_subject:
            return said
        if said != "they":
            return "him" if said == "he" else "her"
        return self._pick("them|them|them|them all|all of them|both of them|each of them")

    def _mention(self, call: str, second: bool = False) -> Mention:
        rng, verb = self._rng, call.partition(" ")[0]
        kinds = {
            self._named: 58,
            self._pronoun: 0 if second or verb == "again" else 22,
            self._described: 6,
            self._which_one: 18 if verb == "again" else 7,
            self._combined: 22 if call == "find {x}" else 0 if second or "{y}" in call else 1.5,
            self._whole: 12 if verb in OF_THE_WHOLE else 0,
            lambda: Mention(self._slots(), "#1"): 0 if second else 14 if verb == "describe" else 5,
        }
        return rng.choices(list(kinds), list(kinds.values()))[0]()

    def _named(self) -> Mention:
        rng, several = self._rng, self._rng.random() < 0.4
        noun = plural(self._noun()) if several else self._noun()
        noun = self._qualified(noun) if rng.random() < 0.22 else noun
        forms = {"the {n}": 70, "its {n}": 9, "{n}": 5, "the {c}'s {n}": 4, "this {c}'s {n}": 1}
        forms |= {"his {n}": 2, "her {n}": 2}
        forms |= {"the {n} of the {c}": 3, "the {n} of this {c}": 3, "the {n} on this {c}": 3}
        forms |= (
            {"all the {n}": 3, "those {n}": 2, "both {n}": 1} if several else {"that {n}": 2, "each {n}": 1}
        )
        (form,) = rng.choices(list(forms), list(forms.values()))
        owner = rng.choice([self._kind, self._kind, "object", "model"])
        return Mention(form.format(n=noun, c=owner), noun, several)

    def _qualified(self, noun: str) -> str:
        rng, place = self._rng, self._rng.choice(list(PLACE_WORDS))
        forms = {
            f"{place} {noun}": 8,
            f"{rng.choice(['front', 'rear', 'back'])} {rng.choice(['left', 'right'])} {noun}": 1.5,
            f"{rng.choice(COLOURS)} {noun}": 3,
            f"{rng.choice(phrases.FORMS['adjectives'])} {noun}": 3,
            f"{noun} {rng.choice(['on the left', 'on the right', 'at the back', 'at the front'])}": 1.5,
            f"{rng.choice(['top', 'bottom', 'left', 'upper'])} half of the {noun}": 0.5,
            f"{self._pick('tip|tips|end|ends|top|bottom|base|front|middle')} of the {noun}": 2.5,
            f"{noun} {self._pick('of|of|on')} the {rng.choice([f'{place} ', ''])}{self._noun()}": 2.5,
        }
        return rng.choices(list(forms), list(forms.values()))[0]

    def _pronoun(self) -> Mention:
        (choices,) = self._rng.choices([ONE, SEVERAL, SELECTION], [50, 36, 14])
        return Mention(self._pick(choices), script.IT, choices == SEVERAL)

    def _which_one(self) -> Mention:
        rng, one = self._rng, self._pick("one|one|ones")
        if rng.random() < 0.5:
            said = rng.choice([f"other {one}", f"other {one}", "other", "others", f"other {self._noun()}"])
        else:
            which = rng.choice([*PLACE_WORDS, *COLOURS[:6], "first", "second", "opposite", "remaining"])
            said = f"{which} {one}"
            said = (
                f"{one} {self._pick('on the left|on the right|at the back')}" if rng.random() < 0.15 else said
            )
        return Mention(f"the {said}", said, said.endswith("s"))

    def _described(self) -> Mention:
        ways = self._lexicon.ways.get(self._kind) or self._lexicon.ways["chair"]
        said = self._rng.choice(list(ways.values()))[-1]
        if self._rng.random() < 0.5 or not said.startswith("the "):
            way = self._way()
            said = self._speaker().fill("does" if way.kind == phrases.DOES else "you", x=way.text)
        return Mention(said, Question.of(said.removeprefix("the ")).text)

    def _combined(self) -> Mention:
        rng, first, second = self._rng, self._plain(), self._plain()
        but = self._pick(
            "but|but|except|except for|apart from|other than|without|excluding|minus|that is not"
        )
        relation = rng.choice(rng.choice([each for each in RELATIONS.values() if "(" not in each]).split("|"))
        beside = f"{relation}|behind|in front of"
        forms = {
            f"{self._pick('everything|everything|all|all parts|the whole model')} {but} the {first}": 10,
            f"everything {but} the {first} and the {second}": 2,
            f"everything {but} {self._pick('it|them|that|those')}": 1.5,
            self._pick("the rest|everything else"): 1.5,
            f"the {first} and {self._pick('the |the |')}{second}": 4,
            f"both the {first} and the {second}": 0.7,
            f"the {first}, the {second} and the {self._plain()}": 1,
            f"the {first} {self._pick('but not|without|except')} the {second}": 1.5,
            f"the {self._pick(f'part|{first}')} {self._pick(beside)} the {second}": 4,
            f"the {rng.choice([*COLOURS, *PLACES[:7]])} {self._pick('part|parts|bit|section')}": 3,
        }
        (said,) = rng.choices(list(forms), list(forms.values()))
        return Mention(
            said, Question.of(said.removeprefix("both ").removeprefix("the ")).text, " and " in said
        )

    def _whole(self) -> Mention:
        if self._rng.random() < 0.6:
            return Mention(self._pick(f"{OBJECTS}|{SOMEONE}"), script.OBJECT)
        return Mention(f"{self._pick('the|this')} {self._kind}", self._kind)

    def _by_function(self) -> str:
        way = self._way()
        return self._speaker().say(way, phrases.Qualifiers(), asks=True)[0]

    def _way(self) -> phrases.Way:
        while True:
            kind, name = self._rng.choice([phrases.DOES, phrases.YOU]), self._rng.choice(list(phrases.WAYS))
            if ways := phrases.WAYS[name][kind]:
                return phrases.Way(kind, self._rng.choice(ways))

    def _noun(self) -> str:
        rng, choice = self._rng, self._rng.random()
        name = rng.choice(self._lexicon.kinds[self._kind]).removesuffix(OPTIONAL)
        if choice < 0.12:
            name = rng.choice(self._strangers)
        elif choice < 0.25:
            name = rng.choice(self._lexicon.synonyms.get(name) or [name])
        if rng.random() < 0.02 and len(name) > 4:  # a slip of the finger
            place = rng.randrange(1, len(name))
            name = name[:place] + name[place + 1 :]
        return Question.of(name).text

    def _plain(self) -> str:
        return plural(self._noun()) if self._rng.random() < 0.5 else self._noun()

    def _slots(self) -> str:
        return words.slot_phrase(self._rng.sample(range(SLOTS), self._rng.randint(1, 3)), self._rng)

    def _roughened(self, text: str, call: str) -> str:
        """Add chatter, and drop or swap a word, so that no single word has to be there."""
        rng, pieces = self._rng, self._speaker().chatty(text).split()
        needed = {*call.split(), *re.split("[ |]", f"{ONE}|{SEVERAL}|them|many")}
        spare = [
            at
            for at, each in enumerate(pieces)
            if each.lower().strip(".,?:!") not in needed and "<" not in each
        ]
        if len(spare) > 3 and rng.random() < 0.12:
            at = rng.choice(spare)
            filler = rng.choice([*phrases.FORMS["fillers"], pieces[at][:-1], ""])
            pieces[at] = filler if rng.random() < 0.4 else f"{filler} {pieces[at]}"
        return " ".join(pieces)

    def _facts(self, kind: str) -> tuple[tuple[str, ...], bool]:
        """Make up a statement's facts. Also say whether the first is a plural."""
        rng, several = self._rng, kind == "each" or self._rng.random() < 0.45
        part, other = self._cited(several), self._cited(rng.random() < 0.4)
        if kind in ("relation", "here", "yes") and rng.random() < 0.25:
            part, several = f"{part} and the {self._cited(False)}", True
        a_kind, others = (with_article(each) for each in rng.sample(self._kinds, 2))
        names = [self._noun() for _ in range(rng.choice([1, 2, 2, 3, 3, 4, 6]))]
        size = " by ".join(f"{10 ** rng.uniform(-1.5, 2):.2g}" for _ in range(3))
        share, count = f"{rng.randint(1, 80)}% of the surface", rng.choice([1, 2, 2, 3, 4, 4, 6, 12])
        relation = self._pick(
            "above|below|joined to|larger than|smaller than|longer than|taller than|about as large as|"
            "above and joined to|below and apart from|level with and joined to"
        )
        facts = {
            "kind": (
                rng.choice(
                    [a_kind, f"probably {a_kind}", with_article(f"{rng.choice(COLOURS)} {self._kind}")]
                ),
            ),
            "guess": (f"{self._pick('probably|perhaps')} {a_kind}", others),
            "parts": (", ".join(names),),
            "list": (
                f"{len(names)} {'kinds' if names[1:] else 'kind'} of part",
                ", ".join(self._cited(False) for _ in names),
            ),
            "placed": (part, self._pick("at the top|at the bottom|in the middle")),
            "selected": (f"{self._pick('everything except the|everything above the|the')} {part}",),
            "no": (f"no {self._plain()}",),
            "absent": (f"no {self._plain()}",),
            "count": (f"{count} {self._cited(count > 1)}",),
            "colour": (part, self._pick("|mostly |grey and ") + rng.choice(COLOURS)),
            "colourless": (script.CANNOT, part),
            "size": (part, size, rng.choice([share, f"{rng.uniform(0, 3):.2g} high"])),
            "each": (part, share, size),
            "name": (listed([f"the {each}" for each in names[:3]]).removeprefix("the "),),
            "purpose": (part, rng.choice(rng.choice(list(self._lexicon.purposes.values())))),
            "purposeless": (part, script.CANNOT),
            "relation": (part, relation, other),
            "most": (part, self._pick("largest|smallest|longest|tallest")),
            "nothing": (f"nothing {self._pick('above|below|joined to')}", part),
            "beyond": (part, script.CANNOT),
            "unknown": (script.CANNOT,),
            "meant": (self._plain(), self._plain()),
            "unclear": (script.NOT_UNDERSTOOD,),
            **dict.fromkeys(["doubt", "uneven", "strange"], (script.NOT_SURE,)),
            **dict.fromkeys(["help", "thanks"], ()),
        }
        return facts.get(kind, (part,)), several

    def _cited(self, several: bool) -> str:
        rng, noun = self._rng, self._noun()
        while noun == plural(noun):
            noun = self._noun() + self._pick("| tip")
        name = f"{rng.choice(PLACES)} {noun}" if rng.random() < 0.1 else noun
        slots = sorted(
            rng.sample(range(SLOTS), rng.choice([0, 1, 1, 1, 2, 2, 3, 4, 7, 12][: rng.randint(5, 10)]))
        )
        return " ".join([plural(name) if several else name, *map(part_token, slots)])

    def _speaker(self) -> phrases.Speaker:
        return phrases.Speaker(self._kind, (), self._rng)

    def _pick(self, choices: str) -> str:
        return self._rng.choice(choices.split("|"))
