"""`general`'s answers: facts from the tools, and words from its small language model."""

import re
from collections.abc import Callable, Iterator

from plotllm.errors import PromptError
from plotllm.inference import script
from plotllm.inference.briefing import Briefing
from plotllm.inference.references import References
from plotllm.inference.script import Call, Question
from plotllm.inference.speakers import Conversation, Reply, Speaker, Turn, partial
from plotllm.inference.talker import Plan, Talker
from plotllm.inference.tools import Tools
from plotllm.model.config import Prompts
from plotllm.model.prompting import check_question, check_slots, cited_slots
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
        plan, references = self._plan(turn.question), References(tools, turn.topics)
        briefing = Briefing(tools, references)
        for call in plan.calls:
            briefing.add(self._repeated(call, turn) if call.verb == "again" else call)
        ids: list[int] = []
        for ids in self._talker.say(briefing.finished(plan.sure), turn.decoding):
            if self._between_tokens is not None:
                self._between_tokens()
            yield partial(self._talker.decode(ids), ids)
        yield Reply(
            self._talker.decode(ids), ids, tools=tools.uses, parts=briefing.cited, topic=references.topic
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
