"""Dialogues as token ids (Appendix D)."""

import re
from collections.abc import Iterable, Mapping, Sequence

from plotllm.errors import ModelError, PromptError
from plotllm.model.config import ModelConfig
from plotllm.model.sharing import Dialogue
from plotllm.model.tokenizer import POINT_END, POINT_PATCH, POINT_START, Markup, Tokenizer, part_token

PART = re.compile(r"<part_(\d{1,9})>", re.IGNORECASE | re.ASCII)
# Part tokens that follow one another, with the "name:" before them if there is one.
CITATION = re.compile(
    r"(?:(?<![\w-])(?P<name>\w[\w -]{0,40}):\s*)?"
    rf"(?P<run>{PART.pattern}(?:[\s,]*(?:and\s*)?{PART.pattern})*)"
)
ABSENT = "I see no such part."
NOT_UNDERSTOOD = "I do not understand that phrase. Try the name of a part, or say what it is for."
COLOURLESS = "This object has no colours."
UNSURE = (
    "I am not sure: this object is unlike those I learnt from. Try the 7B model, jintangx/3D-PLOT-LLM-7B."
)


def cited_slots(text: str) -> list[int]:
    """Return every `<part_N>` in the text, sorted, whether or not a model has such a slot."""
    return sorted({int(number) for number in PART.findall(text)})


def check_slots(slots: Iterable[int], k: int) -> None:
    if wrong := [slot for slot in slots if not 0 <= slot < k]:
        raise PromptError(f"there is no {part_token(wrong[0])}: this model's slots are 0 to {k - 1}")


def check_question(question: object) -> None:
    if not isinstance(question, str) or not question.strip():
        raise PromptError(f"a question must be some text, not {question!r}")
    check_unicode(question)


def check_unicode(text: str) -> None:
    """The tokenizers reject a lone surrogate with errors that name nothing."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise PromptError("the question is not valid Unicode text") from error


def only_slots(text: str) -> bool:
    """Whether the text is nothing but part tokens."""
    return bool(PART.search(text)) and not PART.sub("", text).strip(" ,.")


def list_slots(slots: Iterable[int]) -> str:
    """Return "A", "A and B" or "A, B, and C"."""
    *rest, last = map(part_token, slots)
    return " and ".join([*rest, last]) if len(rest) < 2 else f"{', '.join(rest)}, and {last}"


def cite(parts: Mapping[str, Iterable[int]]) -> str:
    """Return "name: <part_1> <part_4>; name: <part_2>"."""
    return "; ".join(f"{name}: {' '.join(map(part_token, slots))}" for name, slots in parts.items())


def needed_tokens(config: ModelConfig) -> list[str]:
    return [
        POINT_PATCH,
        POINT_START,
        POINT_END,
        *(part_token(k) for k in range(config.k * config.part_tokens)),
    ]


class Text:
    """A model's tokenizer together with its chat template."""

    def __init__(self, tokenizer: Tokenizer, config: ModelConfig) -> None:
        self.tokenizer, self._config, self._template = tokenizer, config, config.template
        needed = [*needed_tokens(config), config.template.end_of_turn]
        if missing := [token for token in needed if token not in tokenizer.special]:
            raise ModelError(f"the tokenizer lacks the tokens {', '.join(missing)}")
        self.patch_id = tokenizer.added[POINT_PATCH]
        self.part_ids = [tokenizer.added[token] for token in needed[3:-1]]
        self.stop_id = tokenizer.special[config.template.end_of_turn]
        self._opening = tokenizer.encode(Markup(config.template.opening + POINT_START))

    def prefix(self, patches: int) -> list[int]:
        """Return the ids that all dialogues about an object start with, placeholders included."""
        placeholders = [self.patch_id] * self._config.block_length(patches)
        return [*self._opening, *placeholders, self.tokenizer.added[POINT_END]]

    def dialogue(self, turns: Sequence[str]) -> Dialogue:
        """Encode what follows the prefix. Turns alternate; if the last is a question, this is a prompt."""
        template, encode = self._template, self.tokenizer.encode
        ids: list[int] = []
        labelled: list[bool] = []
        for i in range(0, len(turns), 2):
            # The first turn is encoded behind <point_end>, which strips the whitespace after it.
            lead, skip = (template.before_question, 0) if i else (POINT_END + template.after_block, 1)
            question = turns[i].lower() if template.lowercase_questions else str(turns[i])
            asking = Markup(lead), question, Markup(template.after_question)
            prompt = whole = encode(*asking)[skip:]
            if i + 1 < len(turns):
                answering = Markup(template.before_answer), str(turns[i + 1]), Markup(template.end_of_turn)
                whole = encode(*asking, *answering)[skip:]
            # The answer's first piece may swallow the prompt's last, and is then labelled.
            pairs = enumerate(zip(prompt, whole, strict=False))
            given = next((i for i, (asked, full) in pairs if asked != full), len(prompt))
            ids += whole
            labelled += [False] * given + [True] * (len(whole) - given)
        return Dialogue(ids, labelled)
