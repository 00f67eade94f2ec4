"""What "it", "the other one" and "the rest" mean at one moment of a conversation."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from plotllm.inference import script
from plotllm.inference.results import Selection
from plotllm.inference.speakers import Topic
from plotllm.inference.tools import OF_PART, Tools, tokens
from plotllm.inference.wording import plural
from plotllm.model.prompting import CITATION, cited_slots
from plotllm.parts.phrases import LONGEST_PHRASE, bare, is_noun, take_apart
from plotllm.parts.vocabulary import singular

_BEFORE_NAME = re.compile(r"[.,;>]|: |\b[Tt]he |\d ")
# Answers that name their subject without citing it.
_UNCITED = re.compile(r"(?:I see no |^The )(?P<name>[^.<]+?)(?: (?:is|are|measures?) |\.)")
_OTHER = re.compile(r"(?:other|opposite|remaining|second)s?(?: (?P<noun>.+))?")
_REST = re.compile(
    r"rest|everything else|"
    r"(?:everything|all) (?:but|except|except for|apart from|other than) (?:it|them|that|those|this|these)"
)
_ONE = re.compile(r"\bones?\b")


class Unresolved(Exception):
    """The question points at a part, and the conversation has none."""


class References:
    def __init__(self, tools: Tools, earlier: Sequence[Topic | tuple[str, str]]) -> None:
        self.topic: list[Selection] | None = None  # of this turn so far
        self._tools, self._earlier = tools, earlier

    def _topics(self) -> Iterator[Sequence[Selection]]:
        """Yield the parts that each turn was about, latest first."""
        for topic in reversed([*self._earlier, self.topic]):
            if (parts := _recalled(self._tools, *topic) if isinstance(topic, tuple) else topic) is not None:
                yield parts

    def focus(self) -> Selection:
        if not (topic := next(self._topics(), [])):
            raise Unresolved
        return topic[0]

    def meant(self, words: str) -> Selection:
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
            return self.without(tools.resolve("the object"), self.focus())
        if noun == "first one":
            return self.focus()
        if _ONE.search(noun) and is_noun(take_apart(noun).whole):  # "the left one"
            family = self.family(self.focus()).meaning or ""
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
        family = self.family(latest[0]) if noun is None else self._tools.resolve(noun)
        if not family.slots:
            return family
        if (rest := self.without(family, latest[0])).slots:
            return rest
        earlier = (each for topic in topics for each in topic if each.slots != latest[0].slots)
        if noun is not None or (before := next(earlier, None)) is None:
            return Selection(f"other {singular(family.meaning or '')}", [], family.object)
        return before

    def family(self, part: Selection) -> Selection:
        """Return all the wheels, for "the left wheel" or for one that was picked by hand."""
        title = self._tools.title(part)
        family = self._tools.resolve(take_apart(re.sub(r"^other |(?:,| and) .*", "", title)).noun or title)
        return family if family.slots else part

    def without(self, whole: Selection, part: Selection) -> Selection:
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


def _recalled(tools: Tools, question: str, answer: str) -> list[Selection] | None:
    """Return the parts that a turn was about, of which only the text is known; None if it was small talk."""
    if (uncited := _UNCITED.search(answer)) and not cited_slots(question):
        return [tools.resolve(uncited["name"][:LONGEST_PHRASE])]
    parts, start = [], 0
    for run in CITATION.finditer(answer):
        before, slots = answer[start : run.start("run")].rstrip(": "), cited_slots(run["run"])
        names = [_BEFORE_NAME.split(before)[-1].strip(), before.partition("selected ")[2]]
        named = [tools.resolve(name[-LONGEST_PHRASE:].removeprefix("other ")) for name in names if name]
        fitting = (each for part in named for each in (part, *part.instances) if each.slots == slots)
        if max(slots) < tools.whole.k:
            parts.append(next(fitting, None) or tools.whole.select(slots))
        start = run.end()
        if len(parts) > 2:
            return []  # a list of everything
    if not parts and (slots := [slot for slot in cited_slots(question) if slot < tools.whole.k]):
        return [tools.whole.select(slots)]
    return parts or ([] if answer.startswith("This is") else None)
