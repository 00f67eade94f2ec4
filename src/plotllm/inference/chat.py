"""A conversation about one object."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from plotllm.engines.decoding import Decoding, Request
from plotllm.engines.respondent import Conversation
from plotllm.inference.results import Answer

if TYPE_CHECKING:
    from plotllm.inference.object import Object


class Chat:
    def __init__(self, whole: "Object", history: Sequence[tuple[str, str]] = ()) -> None:
        self.object = whole
        self.history = list(history)  # (question, answer text)
        self.last: Answer | None = None
        self._conversation = Conversation(whole.respondent)

    def ask(self, question: str, max_new_tokens: int = 128, **decoding: Any) -> Answer:
        """Answer in the light of the earlier turns. Options are those of `Object.ask`."""
        request = self._request(question, Decoding(max_new_tokens, **decoding))
        return self._record(self._answer(question, request))

    def stream(self, question: str, max_new_tokens: int = 128, **decoding: Any) -> Iterator[str]:
        """Yield the answer's text piece by piece; afterwards it is `last`.

        A turn that is not read to its end is forgotten. Nothing is decoded ahead of the reader, unless the
        model's mask head has to check the whole answer first.
        """
        return self._pieces(question, self._request(question, Decoding(max_new_tokens, **decoding)))

    def _request(self, question: str, decoding: Decoding) -> Request:
        return self.object.respondent.request(
            [*(text for turn in self.history for text in turn), question], decoding
        )

    def _pieces(self, question: str, request: Request) -> Iterator[str]:
        respondent, ids, sent = self.object.respondent, [], 0
        checked = self._answer(question, request) if self.object.chooses_slots else None
        for token in checked.token_ids if checked else self._conversation.tokens(request):
            ids.append(token)
            # A character's bytes can span tokens, and until the last arrives it decodes as U+FFFD.
            text = respondent.network.text.tokenizer.decode(ids).rstrip("\ufffd").rstrip()
            if len(text) > sent:
                yield text[sent:]
                sent = len(text)
        answer = checked or self.object.read_answer(question, ids, request.decoding.max_new_tokens)
        if rest := self._record(answer).text[sent:]:
            yield rest

    def _answer(self, question: str, request: Request) -> Answer:
        return self.object.read_answer(
            question, list(self._conversation.tokens(request)), request.decoding.max_new_tokens
        )

    def _record(self, answer: Answer) -> Answer:
        self.last = answer
        self.history.append((answer.question, answer.text))
        return answer
