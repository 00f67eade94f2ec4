"""Text to ids and back, by the rule that the released checkpoints were trained with.

Text is split at special tokens, whitespace beside an added token is dropped, and each piece is
encoded alone. The current `AutoTokenizer` does none of this as transformers 4.28 did.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import sentencepiece
import tokenizers

from plotllm.errors import ModelError

POINT_PATCH, POINT_START, POINT_END = "<point_patch>", "<point_start>", "<point_end>"


def part_token(slot: int) -> str:
    return f"<part_{slot}>"


class Markup(str):
    """Text of our own, in which every special token counts. In any other text only `<part_k>` does."""


class Vocabulary(ABC):
    """A language model's own pieces."""

    file_name: str
    size: int
    controls: dict[str, int]
    gap_before_punctuation: bool  # "<part_1> , <part_4>", as the release decodes

    def __init__(self, data: bytes) -> None:
        self.data = data

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Never yields a control token."""

    @abstractmethod
    def decode(self, ids: list[int]) -> str: ...

    @staticmethod
    def read(path: Path) -> "Vocabulary":
        kind = SentencePieces if path.suffix == ".model" else JsonPieces
        try:
            return kind(path.read_bytes())
        except Exception as error:  # `tokenizers` raises nothing narrower
            raise ModelError(f"cannot read the tokenizer {path}: {error}") from error


class SentencePieces(Vocabulary):
    file_name = "tokenizer.model"
    gap_before_punctuation = True

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._pieces = pieces = sentencepiece.SentencePieceProcessor(model_proto=data)
        self.size = pieces.vocab_size()
        self.controls = {
            pieces.id_to_piece(i): i for i in (pieces.unk_id(), pieces.bos_id(), pieces.eos_id())
        }

    def encode(self, text: str) -> list[int]:
        return self._pieces.encode(text)

    def decode(self, ids: list[int]) -> str:
        return self._pieces.decode([i for i in ids if i < self.size])


class JsonPieces(Vocabulary):
    file_name = "tokenizer.json"
    gap_before_punctuation = False

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._pieces = pieces = tokenizers.Tokenizer.from_buffer(data)
        pieces.no_padding()
        pieces.no_truncation()
        pieces.encode_special_tokens = True
        self.size = max(pieces.get_vocab().values()) + 1
        self.controls = {
            each.content: i for i, each in pieces.get_added_tokens_decoder().items() if each.special
        }

    def encode(self, text: str) -> list[int]:
        return self._pieces.encode(text, add_special_tokens=False).ids

    def decode(self, ids: list[int]) -> str:
        return self._pieces.decode(ids).removeprefix(" ")


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary, added: Mapping[str, int]) -> None:
        self.vocabulary, self.added = vocabulary, dict(added)
        self.special = {**vocabulary.controls, **added}
        self._added_names = {i: name for name, i in added.items()}
        self._control_ids = set(vocabulary.controls.values())
        self._in_markup = _any_of(self.special)
        self._in_text = _any_of(name for name in added if name.startswith("<part_"))

    def encode(self, *texts: str) -> list[int]:
        """Encode the texts as if they were one string."""
        plain, tokens = [""], []
        for text in texts:
            pieces = (self._in_markup if isinstance(text, Markup) else self._in_text).split(text)
            plain[-1] += pieces[0]
            tokens += pieces[1::2]
            plain += pieces[2::2]
        ids: list[int] = []
        for before, piece, after in zip([None, *tokens], plain, [*tokens, None], strict=True):
            piece = piece.lstrip() if before in self.added else piece
            piece = piece.rstrip() if after in self.added else piece
            ids += self.vocabulary.encode(piece) if piece else []
            ids += [self.special[after]] if after else []
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        """Drop control tokens, and set added tokens apart with spaces."""
        text = ""
        shown = (i for i in ids if i not in self._control_ids)
        for added, group in groupby(shown, key=self._added_names.__contains__):
            run = list(group)
            piece = " ".join(self._added_names[i] for i in run) if added else self.vocabulary.decode(run)
            closed = piece.startswith(tuple(",.;:?!")) and not self.vocabulary.gap_before_punctuation
            text += piece if closed else f" {piece}"
        return text.strip()


def _any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(tokens, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
