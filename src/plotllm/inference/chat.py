"""A conversation about one object."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from plotllm.engines.decoding import Decoding
from plotllm.errors import PromptError
from plotllm.inference.answer import Answer
from plotllm.inference.results import Selection
from plotllm.inference.speakers import Conversation, Reply, Topic, Turn
from plotllm.inference.tools import Findable
from plotllm.model.prompting import cite


class Chat:
    """Made by `Object.chat`."""

    def __init__(
        self,
        whole: Findable,
        conversation: Conversation,
        read: Callable[[str, Reply], Answer],
        history: Sequence[tuple[str, str]],
        selection: Selection | None,
    ) -> None:
        self.history = list(history)  # (question, answer text)
        self.last: Answer | None = None
        self._whole, self._conversation, self._read = whole, conversation, read
        # Text cannot hold a mask, so what each turn was about is kept beside it.
        self._topics: dict[tuple[int, str, str], Topic] = {}
        self._selection: Selection | None = None
        self._selected_after = 0  # turns
        self.selection = selection

    @property
    def selection(self) -> Selection | None:
        """What "this" and "it" mean, until a later turn is about another part."""
        return self._selection

    @selection.setter
    def selection(self, selection: Selection | None) -> None:
        if selection is not None and getattr(selection, "object", None) is not self._whole:
            raise PromptError("a chat's selection must be a Selection of the object that it is about")
        if selection is not None and not isinstance(selection, Selection):
            raise PromptError(
                "a chat's selection is one Selection; find takes 'the legs and the seat' as one"
            )
        if selection is not self._selection:
            self._selection, self._selected_after = selection, len(self.history)

    def find(self, text: str) -> Selection:
        """Run `Object.find` as a turn of the conversation, and make its result the selection."""
        if not isinstance(text, str):
            raise PromptError(f"a chat finds one phrase, such as 'the legs and the seat', not {text!r}")
        found = self._whole.find(text)
        said = cite({found.meaning or text: found.slots}) if found.slots else found.text
        self._remember(f"Find {text}.", said, [found])
        self.selection = found
        return found

    def ask(self, question: str, max_new_tokens: int = 128, **decoding: Any) -> Answer:
        """Answer in the light of the earlier turns. Options are those of `Object.ask`."""
        *_, reply = self._replies(question, Decoding(max_new_tokens, **decoding), streaming=False)
        return self._record(question, reply)

    def stream(self, question: str, max_new_tokens: int = 128, **decoding: Any) -> Iterator[str]:
        """Yield the model's words piece by piece; afterwards the answer is `last`.

        A turn that is not read to its end is forgotten, and nothing is decoded ahead of the reader. If `last`
        is `corrected`, its text differs from these words.
        """
        replies = self._replies(question, Decoding(max_new_tokens, **decoding), streaming=True)
        return self._pieces(question, replies)

    def _replies(self, question: str, decoding: Decoding, streaming: bool) -> Iterator[Reply]:
        history = [(asked, said) for asked, said in self.history]
        topics = [self._topics.get((number, *turn), turn) for number, turn in enumerate(history)]
        if self._selection is not None:
            topics.insert(self._selected_after, [self._selection])
        turn = Turn(self._whole, question, decoding, history, topics, self._selection, streaming)
        return self._conversation(turn)

    def _pieces(self, question: str, replies: Iterator[Reply]) -> Iterator[str]:
        sent = 0
        for reply in replies:
            if len(reply.text) > sent:
                yield reply.text[sent:]
                sent = len(reply.text)
        self._record(question, reply)

    def _record(self, question: str, reply: Reply) -> Answer:
        self.last = self._read(question, reply)
        self._remember(question, self.last.text, reply.topic)
        return self.last

    def _remember(self, question: str, answer: str, topic: Topic) -> None:
        self._selected_after = min(self._selected_after, len(self.history))  # it may have been cut short
        self._topics[len(self.history), question, answer] = topic
        self.history.append((question, answer))
