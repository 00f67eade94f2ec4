"""From the small language model's calls to the statements that answer them, by way of the tools."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from plotllm.inference import script
from plotllm.inference.results import Selection
from plotllm.inference.script import Call, Statement
from plotllm.inference.tools import OF_PART, Tools, tokens
from plotllm.inference.wording import is_plural, listed, plural, with_article
from plotllm.model.prompting import cited_slots
from plotllm.model.tokenizer import part_token
from plotllm.parts.phrases import Both, Plain, bare, is_noun, parse, take_apart, tidy
from plotllm.parts.vocabulary import singular

# For each way of comparing: what is measured, and the word for the winner among all parts.
COMPARED: dict[str, tuple[Callable[[dict[str, Any]], float], str]] = {
    "larger": (lambda facts: facts["area"], "largest"),
    "smaller": (lambda facts: -facts["area"], "smallest"),
    "longer": (lambda facts: facts["size"][0], "longest"),
    "taller": (lambda facts: facts["height"], "tallest"),
}
ABOUT_EQUAL = 0.05  # the difference, as a share, within which neither wins
MOST_NEIGHBOURS = 4
NEED_A_PART = ("find", "check", "count", "above", "below", "touch", "relate")  # the whole object will not do
_OTHER = re.compile(r"(?:other|opposite|remaining|second)s?(?: (?P<noun>.+))?")
_REST = re.compile(
    r"rest|everything else|"
    r"(?:everything|all) (?:but|except|except for|apart from|other than) (?:it|them|that|those|this|these)"
)
_ONE = re.compile(r"\bones?\b")


class Unresolved(Exception):
    """The question points at a part, and the conversation has none."""


class Briefing:
    """Gathers one answer. `topics` yields the parts that each earlier turn was about, latest first."""

    def __init__(self, tools: Tools, topics: Callable[[], Iterator[Sequence[Selection]]]) -> None:
        self.statements: list[Statement] = []
        self.cited: list[Selection] = []
        self.topic: list[Selection] | None = None  # what "it", and then "the other one", mean after this
        self._tools, self._earlier, self._doubts = tools, topics, list[str]()

    def add(self, call: Call) -> None:
        try:
            if call.verb in ("help", "thanks"):
                self._say(call.verb)
            elif call.verb == "list":
                self._list()
            elif call.verb in COMPARED or call.verb == "relate":
                self._pair(call)
            elif call.parts[:1] == (script.REST,) and len(call.parts) > 1:
                self._all_but(call.parts[1])
            else:
                parts = [
                    self._meant(each) for words in call.parts or [script.IT] for each in _members(words, call)
                ]
                for part in parts:
                    self._single(call.verb, part, call.parts in ((), (script.IT,)))
                self.topic = [each for each in parts if each in self.cited or not self._tools.is_whole(each)]
        except Unresolved:
            self._say("unclear", script.NOT_UNDERSTOOD)

    def finished(self, is_sure: bool) -> list[Statement]:
        """Add the one doubt that matters most, if there is any."""
        doubts = self._doubts + ([] if is_sure else ["doubt"])
        if self.cited and self._tools.whole.unsure:
            doubts = ["strange"]
        return [
            *dict.fromkeys(self.statements),
            *(Statement(each, (script.NOT_SURE,)) for each in doubts[:1]),
        ]

    def _single(self, verb: str, part: Selection, is_pointed: bool = False) -> None:
        tools = self._tools
        if tools.is_whole(part) and verb in ("describe", "purpose", "unknown"):
            if verb != "unknown":
                self._caption(with_parts=verb == "describe")
            if verb != "describe":
                self._say("unknown", script.CANNOT)
            return
        if tools.is_whole(part) and part.name == script.IT and verb in NEED_A_PART:
            raise Unresolved
        if verb == "count" and is_pointed and len(part.instances) == 1:
            part = self._family(part)  # "How many are there?", of the one leg that was clicked
        tool = {"describe": tools.name, "purpose": tools.name, "count": tools.count, "color": tools.colour}
        tool |= {"measure": tools.measure} | dict.fromkeys(["above", "below", "touch"], tools.relate)
        use = tool.get(verb, tools.find)(part)
        if not self._is_there(part, facts := use.result, "no" if verb == "check" else "absent"):
            return
        if verb in ("above", "below", "touch"):
            return self._neighbours(verb, part, facts, use.parts[1:])
        if verb == "describe" and (facts["is"] != [facts["part"]] or not part.text):
            return self._say("name", listed([f"the {each}" for each in facts["is"]]).removeprefix("the "))
        if verb == "purpose" and len(facts["is"]) > 1:  # a region, whose main part's purpose is given
            facts = facts | {"part": facts["is"][0]}
        named = facts["part"] if tools.is_whole(part) and verb != "find" else self._cite(part, facts)
        match verb:
            case "describe" | "purpose" if facts["usually"]:
                self._say("purpose", named, facts["usually"])
            case "purpose":
                self._say("purposeless", named, script.CANNOT)
            case "count":
                self._say("count", f"{facts['count']} {named}")
                if not facts["alike"] or (facts["count"] == 1 and is_plural(part.name)):
                    self._doubts.insert(0, "uneven")
            case "color" if facts["colour"]:
                self._say("colour", named, facts["colour"])
            case "color":
                self._say("colourless", script.CANNOT, named)
            case "measure":
                self._size(part, named, facts)
            case "unknown":
                self._say("beyond", named, script.CANNOT)
            case "check":
                self._say("yes", named)
            case _ if facts["part"].startswith("everything"):
                self._say("selected", named)
            case _ if "place" in facts and " and " not in named and " except " not in named:
                self._say("placed", named, facts["place"])
            case _:
                self._say("here", named)

    def _all_but(self, words: str) -> None:
        part = self._meant(words)
        if self._is_there(part, self._tools.find(part).result):
            self.topic = [self._without(self._tools.resolve("the object"), part)]
            self._single("find", self.topic[0])

    def _caption(self, with_parts: bool) -> None:
        facts = self._tools.parts().result
        colour = facts["colour"] if " " not in (facts["colour"] or " ") else ""
        kind = with_article(f"{colour} {facts['kind']}".strip())
        if not facts["sure"]:
            kind = f"{'perhaps' if self._tools.whole.unsure else 'probably'} {kind}"
        if facts["or_else"]:
            self._say("guess", kind, listed([*map(with_article, facts["or_else"])], "or"))
        else:
            self._say("kind", kind)
        if with_parts:
            self._say("parts", ", ".join(each["part"] for each in facts["parts"]))

    def _list(self) -> None:
        parts = self._tools.parts().parts
        self.cited, self.topic = self.cited + parts, []
        amount = f"{len(parts)} {'kind' if len(parts) == 1 else 'kinds'} of part"
        self._say("list", amount, ", ".join(f"{each.name} {tokens(each)}" for each in parts))

    def _size(self, part: Selection, named: str, facts: dict[str, Any]) -> None:
        size = " by ".join(f"{each:g}" for each in facts["size"])
        share = (
            f"{facts['share']:.0%} of the surface" if facts["share"] >= 0.01 else "under 1% of the surface"
        )
        if facts["instances"] > 1:
            self._say("each", named, share, size)
        else:
            self._say(
                "size", named, size, f"{facts['height']:g} high" if self._tools.is_whole(part) else share
            )

    def _neighbours(
        self, verb: str, part: Selection, facts: dict[str, Any], others: Sequence[Selection]
    ) -> None:
        relation = "joined to" if verb == "touch" else verb
        opposite = {"above": "below", "below": "above"}.get(verb)
        pairs = [
            (other, each)
            for other, each in zip(others, facts["others"], strict=True)
            if (each["the_part_is"] == opposite if opposite else each["joined"])
        ]
        pairs = sorted(pairs, key=lambda pair: not pair[1]["joined"])[:MOST_NEIGHBOURS]
        if not pairs:
            return self._say("nothing", f"nothing {relation}", self._cite(part, facts))
        named = listed([f"the {self._cite(*pair)}" for pair in pairs]).removeprefix("the ")
        self._say(
            "relation", *((named, verb, facts["part"]) if opposite else (facts["part"], relation, named))
        )

    def _pair(self, call: Call) -> None:
        tools, phrases = self._tools, [each for words in call.parts for each in _members(words, call)]
        if len(phrases) == 1 and len(slots := cited_slots(phrases[0])) == 2:
            phrases = list(map(part_token, slots))
        if not phrases and call.verb in COMPARED:
            return self._most(call.verb, tools.parts().parts)
        if phrases == [script.IT, script.OTHER] and len(two := _members(self._focus().name, call)) == 2:
            phrases = two  # "Which is larger?", after "Find the legs and the seat"
        if len(phrases) == 1 and call.verb in COMPARED and len(own := self._meant(phrases[0]).instances) > 1:
            return self._most(call.verb, own)
        parts = [self._meant(each) for each in [*phrases, script.OTHER][:2]]
        self.topic = parts
        if call.verb == "relate":
            facts = tools.relate(*parts).result
            both = [facts, *facts.get("others", [])]
        else:
            both = [tools.measure(each).result for each in parts]
        present = [self._is_there(*pair) for pair in zip(parts, both, strict=False)]
        if not all(present):
            return
        if call.verb == "relate":
            relation = f"{both[1]['the_part_is']} and {'joined to' if both[1]['joined'] else 'apart from'}"
        else:
            first, second = map(COMPARED[call.verb][0], both)
            if second > first:
                parts, both = parts[::-1], both[::-1]
                self.topic = parts
            is_tie = abs(first - second) <= ABOUT_EQUAL * max(abs(first), abs(second))
            as_much = {"longer": "long", "taller": "tall"}.get(call.verb, "large")
            relation = f"about as {as_much} as" if is_tie else f"{call.verb} than"
        self._say("relation", self._cite(parts[0], both[0]), relation, self._cite(parts[1], both[1]))

    def _most(self, verb: str, parts: Sequence[Selection]) -> None:
        amount, word = COMPARED[verb]
        uses = [self._tools.measure(each) for each in parts]
        best = max(uses, key=lambda each: amount(each.result))
        self.topic = best.parts
        if best.parts[0].among:  # "Which leg is the longest?"
            self._say("here", f"{word} {self._cite(best.parts[0], best.result)}")
        else:
            self._say("most", self._cite(best.parts[0], best.result), word)

    def _is_there(self, part: Selection, facts: dict[str, Any], denial: str = "absent") -> bool:
        """Reject a false premise, and own up to having taken a word for another."""
        if facts.get("understood") is False:
            raise Unresolved
        self._doubts += [] if facts["sure"] else ["doubt"]
        if not part.slots:
            self._say(denial, f"no {facts['part']}")
            return False
        if "taken_from" in facts:
            self._say("meant", facts["taken_from"], facts["part"])
        return True

    def _cite(self, part: Selection, facts: dict[str, Any]) -> str:
        self.cited.append(part)
        self._doubts += [] if facts["sure"] else ["doubt"]
        return f"{facts['part']} {facts['tokens']}"

    def _say(self, kind: str, *facts: str) -> None:
        self.statements.append(Statement(kind, facts))

    def _topics(self) -> Iterator[Sequence[Selection]]:
        if self.topic is not None:  # an earlier call of this very question
            yield self.topic
        yield from self._earlier()

    def _focus(self) -> Selection:
        if not (topic := next(self._topics(), [])):
            raise Unresolved
        return topic[0]

    def _meant(self, words: str) -> Selection:
        """Return the part that some words mean, here and now."""
        tools, noun = self._tools, bare(words)
        if words == script.OBJECT or (words == script.THIS and tools.selection is None):
            return tools.resolve("the object")
        if words in (script.IT, script.THIS):
            topic = next(self._topics(), [])
            return topic[0] if topic else replace(tools.resolve("the object"), name=script.IT)
        if other := _OTHER.fullmatch(noun):
            return self._other(None if _ONE.fullmatch(other["noun"] or "one") else other["noun"])
        if _REST.fullmatch(noun):
            return self._without(tools.resolve("the object"), self._focus())
        if noun == "first one":
            return self._focus()
        if _ONE.search(noun) and is_noun(take_apart(noun).whole):  # "the left one"
            family = self._family(self._focus()).meaning or ""
            return tools.resolve(_ONE.sub(lambda one: family if one[0] == "one" else plural(family), words))
        return tools.resolve(words)

    def _other(self, noun: str | None) -> Selection:
        """It is the other of two parts just named, else the rest of this one's kind, else the part before."""
        topics = self._topics()
        if not (latest := next(topics, [])):
            if noun is None:
                raise Unresolved
            return self._tools.resolve(noun)
        if noun is None and len(latest) > 1:
            return latest[1]
        family = self._family(latest[0]) if noun is None else self._tools.resolve(noun)
        if not family.slots:
            return family
        if (rest := self._without(family, latest[0])).slots:
            return rest
        earlier = (each for topic in topics for each in topic if each.slots != latest[0].slots)
        if noun is not None or (before := next(earlier, None)) is None:
            return Selection(f"other {singular(family.meaning or '')}", [], family.object)
        return before

    def _family(self, part: Selection) -> Selection:
        """Return all the wheels, for "the left wheel" or for one that was picked by hand."""
        title = self._tools.title(part)
        family = self._tools.resolve(take_apart(re.sub(r"^other |(?:,| and) .*", "", title)).noun or title)
        return family if family.slots else part

    def _without(self, whole: Selection, part: Selection) -> Selection:
        """Return the rest of the object, or a part's other instances."""
        tools = self._tools
        if tools.is_whole(whole):
            mask, title = whole.mask & ~part.mask, f"everything except the {tools.title(part)}"
        else:
            kept = [
                each
                for each in whole.instances
                if (each.points & part.points).sum() < OF_PART * min(each.points.sum(), part.points.sum())
            ]
            mask, title = sum((each.mask for each in kept), whole.mask & False), f"other {whole.meaning}"
        marked = tools.whole.mark(mask, title)
        assert marked.found is not None
        found = replace(marked.found, confidence=whole.confidence or 1)
        return replace(marked, text=tokens(marked), found=found)


def _members(words: str, call: Call) -> list[str]:
    """Split "the legs and the wings", since each has its own count and colour, and one may be absent."""
    phrase = parse(tidy(words))
    if call.verb == "find" or not isinstance(phrase, Both) or cited_slots(words):
        return [words]
    texts = [each.text for each in phrase.members if isinstance(each, Plain)]
    return texts if len(texts) == len(phrase.members) else [words]
