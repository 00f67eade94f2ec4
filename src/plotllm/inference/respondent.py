"""From questions about one encoded object to the tokens of their answers."""

from collections.abc import Iterator, Sequence

from plotllm.errors import PromptError
from plotllm.inference.decoding import Request, generate
from plotllm.inference.prefix import Prefix
from plotllm.inference.sampling import Decoding
from plotllm.model.encoding import Encoding
from plotllm.model.network import Network
from plotllm.model.text import PART, cited_slots
from plotllm.model.tokenizer import part_token

MAX_CHARACTERS_PER_TOKEN = 32  # lets a huge text be refused without tokenising it


class Respondent:
    def __init__(self, network: Network, encoding: Encoding) -> None:
        self.network, self.encoding = network, encoding
        self._room = network.context - len(network.text.prefix(len(encoding.centers))) - 1
        self._prefix: Prefix | None = None

    @property
    def prefix(self) -> Prefix:
        if self._prefix is None:
            self._prefix = Prefix.compute(self.network, self.encoding)
        return self._prefix

    @property
    def cache_bytes(self) -> int:
        return 0 if self._prefix is None else self._prefix.nbytes

    def check_slots(self, slots: Sequence[int]) -> None:
        k = self.network.config.k
        if wrong := [slot for slot in slots if not 0 <= slot < k]:
            raise PromptError(f"there is no {part_token(wrong[0])}: this model's slots are 0 to {k - 1}")

    def request(self, turns: Sequence[str], decoding: Decoding) -> Request:
        """Check and encode a dialogue that ends in a question."""
        question = turns[-1]
        if not isinstance(question, str) or not question.strip():
            raise PromptError(f"a question must be some text, not {question!r}")
        too_long = (
            f"the {'conversation' if len(turns) > 1 else 'question'} is too long: this model's context of "
            f"{self.network.context} tokens leaves {max(self._room, 0)} after the object"
        )
        if sum(map(len, turns)) > self._room * MAX_CHARACTERS_PER_TOKEN:
            raise PromptError(too_long)
        if self.network.config.part_tokens:
            self.check_slots(cited_slots(question))
        try:
            prompt = self.network.text.dialogue([self._respell_parts(turn) for turn in turns]).ids
        except UnicodeEncodeError as error:
            raise PromptError("the question is not valid Unicode text") from error
        if len(prompt) > self._room:
            raise PromptError(f"{too_long}, and it has {len(prompt)}")
        return Request(tuple(prompt), decoding)

    def tokens(self, requests: Sequence[Request]) -> Iterator[tuple[int, int]]:
        """Yield (request number, token) as they are chosen."""
        return generate(self.network, self.prefix, requests)

    def answers(self, requests: Sequence[Request]) -> list[list[int]]:
        answers: list[list[int]] = [[] for _ in requests]
        for number, token in self.tokens(requests):
            answers[number].append(token)
        return answers

    def _respell_parts(self, text: str) -> str:
        """`<PART_03>` means `<part_3>`, and would otherwise be read as plain text."""
        text.encode()  # the tokenizers reject a lone surrogate with errors that name nothing
        return (
            PART.sub(lambda found: part_token(int(found[1])), text)
            if self.network.config.part_tokens
            else text
        )
