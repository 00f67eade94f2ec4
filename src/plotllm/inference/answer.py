"""What a question returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from plotllm.inference.placement import Divided
from plotllm.inference.results import Selection, Selections, Showable
from plotllm.inference.speakers import Reply
from plotllm.inference.tools import ToolUse
from plotllm.model.prompting import ABSENT


@dataclass(frozen=True)
class Answer(Showable):
    text: str
    slots: list[int]  # those that the text cites, sorted
    # The tokens of `written`. The last is the stop token unless a limit came first. An endpoint gives none.
    token_ids: list[int]
    question: str
    object: Divided = field(repr=False, compare=False)
    _reply: Reply = field(repr=False, compare=False)
    _citations: Callable[[str], list[Selection]] = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    @property
    def unsure(self) -> bool:
        return self.object.unsure

    @property
    def written(self) -> str:
        """The model's own words. They are `text`, unless that is `corrected`."""
        return self._reply.text

    @property
    def corrected(self) -> bool:
        """Whether a mask head overruled the model's words, as that of `bundled` can."""
        return self._reply.correction is not None

    @property
    def tools(self) -> list[ToolUse]:
        """The calls that gave the facts, in order."""
        return list(self._reply.tools)

    @cached_property
    def parts(self) -> Selections:
        """The part behind each run of part tokens in the answer."""
        if (found := self._reply.parts) is None:
            return Selections(self.object, self._citations(self.text), self.question)
        # A limit on tokens may have ended the text before some were cited.
        return Selections(
            self.object, [each for each in found if set(each.slots) <= set(self.slots)], self.question
        )

    @property
    def selection(self) -> Selection | None:
        """The part that the answer is about, if it is about one. It has no slots if that part is absent."""
        if self._reply.parts is not None:
            return next(iter(self._reply.topic or []), None)
        if self.text == ABSENT:
            return Selection(self.question, [], self.object, self.text)
        return self.parts[0] if len(self.parts) == 1 else None

    def to_dict(self) -> dict[str, Any]:
        said = {"question": self.question, "text": self.text, "slots": self.slots}
        how = {"tools": [each.to_dict() for each in self.tools], "corrected": self.corrected}
        return {**self.object.provenance(), **said, **how}

    def _showing(self) -> tuple[Divided, Sequence[Selection], str]:
        about = [self.selection] if self.selection and self.selection.slots else []
        parts = self.parts or about or self._citations(self.question)
        return self.object, parts, f"{self.question}\n{self.text}"
