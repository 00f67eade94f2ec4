"""From the small language model's calls to the statements that answer them, by way of the tools."""

from collections.abc import Callable, Sequence
from typing import Any

from plotllm.inference import script
from plotllm.inference.references import References, Unresolved
from plotllm.inference.results import Selection
from plotllm.inference.script import Call, Statement
from plotllm.inference.tools import Tools, tokens
from plotllm.inference.wording import listed, with_article
from plotllm.model.prompting import cited_slots
from plotllm.model.tokenizer import part_token
from plotllm.parts.phrases import Both, Plain, parse, tidy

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


class Briefing:
    """Gathers one answer."""

    def __init__(self, tools: Tools, references: References) -> None:
        self.statements: list[Statement] = []
        self.cited: list[Selection] = []
        self._tools, self._references, self._doubts = tools, references, list[str]()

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
                self._each(call)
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

    def _each(self, call: Call) -> None:
        references, is_pointed = self._references, call.parts in ((), (script.IT,))
        parts = [
            references.meant(each) for words in call.parts or [script.IT] for each in _members(words, call)
        ]
        before = len(self.cited)
        for part in parts:
            self._single(call.verb, part, is_pointed)
        if call.verb in ("above", "below") and self.cited[before:]:
            references.topic = self.cited[before:]  # "it" is now what was asked for
        else:
            references.topic = [
                each for each in parts if each in self.cited or not self._tools.is_whole(each)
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
            part = self._references.family(part)  # "How many are there?", of the one leg that was clicked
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
                if not facts["alike"]:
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
        part = self._references.meant(words)
        if self._is_there(part, self._tools.find(part).result):
            self._references.topic = [self._references.without(self._tools.resolve("the object"), part)]
            self._single("find", self._references.topic[0])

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
        self.cited, self._references.topic = self.cited + parts, []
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
        if (
            phrases == [script.IT, script.OTHER]
            and len(two := _members(self._references.focus().name, call)) == 2
        ):
            phrases = two  # "Which is larger?", after "Find the legs and the seat"
        if (
            len(phrases) == 1
            and call.verb in COMPARED
            and len(own := self._references.meant(phrases[0]).instances) > 1
        ):
            return self._most(call.verb, own)
        parts = [self._references.meant(each) for each in [*phrases, script.OTHER][:2]]
        self._references.topic = parts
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
                self._references.topic = parts
            is_tie = abs(first - second) <= ABOUT_EQUAL * max(abs(first), abs(second))
            as_much = {"longer": "long", "taller": "tall"}.get(call.verb, "large")
            relation = f"about as {as_much} as" if is_tie else f"{call.verb} than"
        self._say("relation", self._cite(parts[0], both[0]), relation, self._cite(parts[1], both[1]))

    def _most(self, verb: str, parts: Sequence[Selection]) -> None:
        amount, word = COMPARED[verb]
        uses = [self._tools.measure(each) for each in parts]
        best = max(uses, key=lambda each: amount(each.result))
        self._references.topic = best.parts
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
            if Statement("no", (lacking := f"no {facts['part']}",)) not in self.statements:
                self._say(denial, lacking)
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


def _members(words: str, call: Call) -> list[str]:
    """Split "the legs and the wings", since each has its own count and colour, and one may be absent."""
    phrase = parse(tidy(words))
    if call.verb == "find" or not isinstance(phrase, Both) or cited_slots(words):
        return [words]
    texts = [each.text for each in phrase.members if isinstance(each, Plain)]
    return texts if len(texts) == len(phrase.members) else [words]
