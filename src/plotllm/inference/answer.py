"""What a question returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from plotllm.inference.placement import Divided
from plotllm.inference.results import Selection, Selections, Showable


@dataclass(frozen=True)
class Answer(Showable):
    text: str
    slots: list[int]  # those that the text cites, sorted
    token_ids: list[int]  # new tokens only; the last is the stop token unless a limit came first
    question: str
    object: Divided = field(repr=False, compare=False)
    _citations: Callable[[str], list[Selection]] = field(repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    @property
    def unsure(self) -> bool:
        return self.object.unsure

    @cached_property
    def parts(self) -> Selections:
        """Each run of part tokens in the answer, under the name before it if it reads "name: <part_k>"."""
        return Selections(self.object, self._citations(self.text), self.question)

    def to_dict(self) -> dict[str, Any]:
        return {**self.object.provenance(), "question": self.question, "text": self.text, "slots": self.slots}

    def _showing(self) -> tuple[Divided, Sequence[Selection], str]:
        parts = self.parts or self._citations(self.question)
        return self.object, parts, f"{self.question}\n{self.text}"
