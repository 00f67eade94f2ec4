"""From questions about one encoded object to the tokens of their answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from plotllm.engines.decoding import Decoding, Request, generate
from plotllm.engines.engine import Engine, Prefix, Reader
from plotllm.errors import PromptError
from plotllm.model.featuriser import Encoding
from plotllm.model.prompting import PART, check_question, check_slots, check_unicode, cited_slots
from plotllm.model.tokenizer import part_token

MAX_CHARACTERS_PER_TOKEN = 32  # lets a huge text be refused without tokenising it


class Respondent:
    def __init__(
        self, engine: Engine, encoding: Encoding, between_tokens: Callable[[], None] | None = None
    ) -> None:
        """`between_tokens` may raise, to stop an answer that nobody waits for."""
        self._between_tokens = between_tokens
        self.engine, self.network, self.encoding = engine, engine.network, encoding
        self._room = self.network.context - len(self.network.text.prefix(len(encoding.centers))) - 1
        self._prefix: Prefix | None = None

    @property
    def prefix(self) -> Prefix:
        if self._prefix is None:
            self._prefix = self.engine.prefix(self.encoding)
        return self._prefix

    @property
    def cache_bytes(self) -> int:
        return 0 if self._prefix is None else self._prefix.nbytes

    def request(self, turns: Sequence[str], decoding: Decoding) -> Request:
        """Check and encode a dialogue that ends in a question."""
        check_question(question := turns[-1])
        too_long = (
            f"the {'conversation' if len(turns) > 1 else 'question'} is too long: this model's context of "
            f"{self.network.context} tokens leaves {max(self._room, 0)} after the object"
        )
        if sum(map(len, turns)) > self._room * MAX_CHARACTERS_PER_TOKEN:
            raise PromptError(too_long)
        if self.network.config.part_tokens:
            check_slots(cited_slots(question), self.network.config.k)
        prompt = self.network.text.dialogue([self._respell_parts(turn) for turn in turns]).ids
        if len(prompt) > self._room:
            raise PromptError(f"{too_long}, and it has {len(prompt)}")
        return Request(tuple(prompt), decoding)

    def tokens(self, requests: Sequence[Request]) -> Iterator[tuple[int, int]]:
        """Yield (request number, token) as they are chosen."""
        prefix = self.prefix
        for token in generate(lambda: self.engine.reader(prefix), requests):
            if self._between_tokens is not None:
                self._between_tokens()
            yield token

    def answers(self, requests: Sequence[Request]) -> list[list[int]]:
        answers: list[list[int]] = [[] for _ in requests]
        for number, token in self.tokens(requests):
            answers[number].append(token)
        return answers

    def hidden_states(self, questions: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Read n questions in one pass. Return the final states (T, H), and which are whose (n, T)."""
        prompts = [self.request([question], Decoding()).prompt for question in questions]
        hidden = self.engine.hidden_states(self.prefix, prompts)
        lengths = torch.tensor([len(prompt) for prompt in prompts], device=hidden.device)
        spans = torch.eye(len(prompts), dtype=torch.bool, device=hidden.device)
        return hidden, spans.repeat_interleave(lengths, dim=1)

    def _respell_parts(self, text: str) -> str:
        """`<PART_03>` means `<part_3>`, and would otherwise be read as plain text."""
        check_unicode(text)
        return (
            PART.sub(lambda found: part_token(int(found[1])), text)
            if self.network.config.part_tokens
            else text
        )


class KeptCache:
    """Keeps the cache of a dialogue between its turns, so that the earlier ones are not read again."""

    def __init__(self, respondent: Respondent) -> None:
        self._respondent = respondent
        self._idle: list[Reader] = []  # the cache of the dialogue so far, unless a turn has it

    def tokens(self, request: Request) -> Iterator[int]:
        """Yield one answer. The request holds the whole dialogue, which may differ from the last turn's."""
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = self._respondent.engine.reader(self._respondent.prefix)
        for _, token in self._respondent.tokens([replace(request, reader=reader)]):
            yield token
        self._idle = [reader]
