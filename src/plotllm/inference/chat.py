"""A conversation about one object."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from plotllm.engines.decoding import Decoding
from plotllm.inference.answer import Answer
from plotllm.inference.speakers import Reply, Turn


class Chat:
    """Made by `Object.chat`."""

    def __init__(
        self, turn: Turn, read: Callable[[str, Reply], Answer], history: Sequence[tuple[str, str]]
    ) -> None:
        self.history = list(history)  # (question, answer text)
        self.last: Answer | None = None
        self._turn, self._read = turn, read

    def ask(self, question: str, max_new_tokens: int = 128, **decoding: Any) -> Answer:
        """Answer in the light of the earlier turns. Options are those of `Object.ask`."""
        *_, reply = self._replies(question, Decoding(max_new_tokens, **decoding))
        return self._record(question, reply)

    def stream(self, question: str, max_new_tokens: int = 128, **decoding: Any) -> Iterator[str]:
        """Yield the answer's text piece by piece; afterwards it is `last`.

        A turn that is not read to its end is forgotten. Nothing is decoded ahead of the reader, unless the
        model's mask head has to check the whole answer first.
        """
        return self._pieces(question, self._replies(question, Decoding(max_new_tokens, **decoding)))

    def _replies(self, question: str, decoding: Decoding) -> Iterator[Reply]:
        return self._turn([*(text for turn in self.history for text in turn), question], decoding)

    def _pieces(self, question: str, replies: Iterator[Reply]) -> Iterator[str]:
        sent = 0
        for reply in replies:
            if len(reply.text) > sent:
                yield reply.text[sent:]
                sent = len(reply.text)
        self._record(question, reply)

    def _record(self, question: str, reply: Reply) -> Answer:
        self.last = self._read(question, reply)
        self.history.append((question, reply.text))
        return self.last
