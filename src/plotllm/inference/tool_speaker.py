"""`general`'s answers: facts from the tools, and words from its small language model."""

import re
from collections.abc import Callable, Iterator, Sequence

from plotllm.errors import PromptError
from plotllm.inference import script
from plotllm.inference.briefing import Briefing
from plotllm.inference.results import Selection
from plotllm.inference.script import Call, Question
from plotllm.inference.speakers import Conversation, Reply, Speaker, Turn, partial
from plotllm.inference.talker import Plan, Talker
from plotllm.inference.tools import Tools
from plotllm.model.config import Prompts
from plotllm.model.prompting import CITATION, check_question, check_slots, cited_slots
from plotllm.parts.phrases import LONGEST_PHRASE, Everything, Without, parse, tidy

_PROMPTS = Prompts()
# The paper's prompts are sent by `describe` and by benchmarks, so what they ask for is known.
_FIXED = {
    re.compile(re.sub(r"\\{\w+\\}", "(.+)", re.escape(prompt)), re.DOTALL): verb
    for prompt, verb in [
        (_PROMPTS.find, "find"),
        (_PROMPTS.describe, "describe"),
        (_PROMPTS.caption, "describe"),
    ]
}
_BEFORE_NAME = re.compile(r"[.,;>]|: |\b[Tt]he |\d ")
_UNCITED = re.compile(r"I see no (?P<name>[^.]+)\.|^The (?P<named>[^.<]+)\.")
LOOKED_BACK = 6  # turns, for the question that "And the legs?" repeats


class ToolSpeaker(Speaker):
    def __init__(self, talker: Talker, between_tokens: Callable[[], None] | None) -> None:
        self._talker, self._between_tokens = talker, between_tokens

    def conversation(self) -> Conversation:
        def checked(turn: Turn) -> Iterator[Reply]:
            check_question(turn.question)
            if len(turn.question) > LONGEST_PHRASE:
                raise PromptError(
                    f"the question is too long: this model reads up to {LONGEST_PHRASE} characters"
                )
            tools = Tools(turn.whole, turn.selection)
            check_slots(cited_slots(turn.question), tools.whole.k)
            return self._growing(turn, tools)

        return checked

    def _growing(self, turn: Turn, tools: Tools) -> Iterator[Reply]:
        def topics() -> Iterator[Sequence[Selection]]:
            for topic in reversed(turn.topics):
                if (parts := _recalled(tools, *topic) if isinstance(topic, tuple) else topic) is not None:
                    yield parts

        plan, briefing = self._plan(turn.question), Briefing(tools, topics)
        for call in plan.calls:
            briefing.add(self._repeated(call, turn) if call.verb == "again" else call)
        ids: list[int] = []
        for ids in self._talker.say(briefing.finished(plan.sure), turn.decoding):
            if self._between_tokens is not None:
                self._between_tokens()
            yield partial(self._talker.decode(ids), ids)
        yield Reply(
            self._talker.decode(ids), ids, tools=tools.uses, parts=briefing.cited, topic=briefing.topic
        )

    def _plan(self, written: str) -> Plan:
        for prompt, verb in _FIXED.items():
            if found := prompt.fullmatch(written):
                return Plan([Call(verb, found.groups() or (script.OBJECT,))])
        if tidy(written).startswith("everything") and isinstance(parse(written), Everything | Without):
            return Plan([Call("find", (tidy(written),))])  # `find` reads such a request as it stands
        question = Question.of(written)

        def phrase(words: str) -> str:
            if words == script.ASKED:
                return written
            words = words.removesuffix("'s")
            has_article = words not in script.POINTERS and f"the {words}" in question.text
            return question.restored(f"the {words}" if has_article else words)

        calls, is_sure = self._talker.plan(question.text)
        return Plan([Call(each.verb, tuple(map(phrase, each.parts))) for each in calls], is_sure)

    def _repeated(self, call: Call, turn: Turn) -> Call:
        """Ask the last real question again, perhaps of another part."""
        earlier = (
            each
            for question, _ in reversed(turn.history[-LOOKED_BACK:])
            for each in self._plan(question[:LONGEST_PHRASE]).calls
        )
        last = next((each for each in earlier if each.verb not in ("again", "help", "thanks")), None)
        if not call.parts:
            return last or Call("help")
        if last is None or len(last.parts) != 1 or last.verb in ("describe", "unknown"):
            return Call("describe" if cited_slots(call.parts[0]) else "find", call.parts)
        return Call(last.verb, call.parts)


def _recalled(tools: Tools, question: str, answer: str) -> list[Selection] | None:
    """Return the parts that a turn was about, of which only the text is known; None if it was small talk."""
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
    if not parts and (uncited := _UNCITED.search(answer)):
        return [tools.resolve((uncited["name"] or uncited["named"].partition(" is ")[0])[:LONGEST_PHRASE])]
    return parts or ([] if answer.startswith("This is") else None)
