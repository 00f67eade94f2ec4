"""`general`'s language model at work: it reads a question as calls, and puts statements into words.

Both are decoded under constraints, as a JSON schema constrains a larger model. A call can name only words of
the question. A sentence can hold only the words that the model has learnt to put around such facts, and
each fact whole. Nothing is changed once it is written.
"""

import threading
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from plotllm.engines.decoding import Decoding, Sampler, next_tokens
from plotllm.engines.small_llama import Adapter, Cache, SmallLlama
from plotllm.inference import script
from plotllm.inference.script import END, Call, Statement
from plotllm.parts.looking import SMOLLM, hub_folder

MOST_CALLS, LONGEST_PLAN = 4, 48  # of one question; and their tokens
SURE_OF_VERB = 0.6
REMEMBERED = 1024  # questions


class Plan(NamedTuple):
    calls: Sequence[Call]
    sure: bool = True  # that this is what was asked


class Talker:
    """One serves every object and thread. It loads at its first word, so finding parts never waits for it."""

    def __init__(self, adapter: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.adapter, self._device, self._dtype = adapter, device, dtype
        self._loaded: tuple[SmallLlama, dict[str, list[int]]] | None = None
        self._loading, self.plan = threading.Lock(), lru_cache(REMEMBERED)(self._plan)

    def fingerprint(self) -> int:
        return zlib.crc32(self.adapter.read_bytes())

    def load(self) -> tuple[SmallLlama, dict[str, list[int]]]:
        """Return the model, and the tokens that it may put around the facts of each kind of statement."""
        with self._loading:
            if self._loaded is None:
                adapter = Adapter.load(self.adapter)
                model = SmallLlama(hub_folder(SMOLLM), self._device, self._dtype)
                model.merge(adapter)
                self._loaded = model, adapter.words
            return self._loaded

    def decode(self, ids: Sequence[int]) -> str:
        return self.load()[0].decode(ids).strip()

    def say(self, statements: Sequence[Statement], decoding: Decoding) -> Iterator[list[int]]:
        """Yield the answer's tokens, as they grow."""
        said: list[int] = []
        for chunk in chain(*(self._sentence(each, decoding) for each in statements), [[END]]):
            said = (said + chunk)[: decoding.max_new_tokens]
            yield said
            if len(said) == decoding.max_new_tokens:
                return

    @torch.no_grad()
    def _sentence(self, statement: Statement, decoding: Decoding) -> Iterator[list[int]]:
        """Yield a word at a time or, once the model has begun a fact, all of that."""
        (model, words), cache = self.load(), Cache()
        unread = [script.STATEMENT, *model.encode(statement.brief()), END]
        facts, sampler = (
            [*(model.encode(f" {fact}") for fact in statement.facts), [END]],
            Sampler(decoding, unread),
        )
        while True:
            allowed = sorted({*words[statement.kind], facts[0][0]})
            (choice,) = next_tokens(self._logits(model.read(unread, cache), allowed)[None], [sampler])
            unread = facts.pop(0) if allowed[choice] == facts[0][0] else [allowed[choice]]
            if not facts:
                return
            yield unread

    @torch.no_grad()
    def _plan(self, question: str) -> Plan:
        """`question` is the text of a `script.Question`."""
        model, cache, written, is_sure = self.load()[0], Cache(), list[int](), True
        verbs, pointers, (joint, then) = (
            model.encode(f" {' '.join(each)}")
            for each in (script.VERBS, script.POINTERS, (script.AND, script.THEN))
        )
        words, copied = [model.encode(f" {word}") for word in question.split()], 0
        unread = [script.QUESTION, *model.encode(f" {question}"), END]
        while len(written) < LONGEST_PLAN and unread != [END]:
            at_verb = not written or written[-1] == then
            marks = [END, joint, then] if written.count(then) + 1 < MOST_CALLS else [END, joint]
            starts = {word[0] for word in words if word != unread}  # no word twice running
            allowed = verbs if at_verb else sorted({*pointers, *marks, *starts})
            chances = self._logits(model.read(unread, cache), allowed).softmax(dim=0)
            is_sure &= not at_verb or float(chances.max()) >= SURE_OF_VERB
            unread = [allowed[int(chances.argmax())]]
            # A word is copied whole. Of several that start alike, it is the next after the last one copied.
            if not at_verb and (alike := [at for at, word in enumerate(words) if word[0] == unread[0]]):
                at = next((each for each in alike if each >= copied), alike[0])
                unread, copied = words[at], at + 1
            written += unread
        return Plan(script.read_calls(model.decode(written)), is_sure)

    def _logits(self, hidden: Tensor, tokens: Sequence[int]) -> Tensor:
        return self.load()[0].logits(hidden, torch.tensor(tokens, device=self._device))
