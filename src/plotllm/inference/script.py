"""What the small language model reads and writes. Training and talking both take it from here.

It has two jobs. It turns a question into calls, such as `count legs`, and it turns each statement that
the tools then make into a sentence. It never sees a question and a fact together, so no wording of the
question can change a fact.
"""

import re
from typing import NamedTuple

from plotllm.model.prompting import PART

# Each is one token. `larger` to `taller` compare; `check` asks whether; `again` repeats the last question.
VERBS = (
    *("describe", "list", "find", "check", "count", "color", "measure", "purpose"),
    *("larger", "smaller", "longer", "taller", "above", "below", "touch", "relate"),
    *("unknown", "again", "help", "thanks"),
)
# What a call may name without copying it from the question. `asked` is the part that the question describes.
# `find rest | legs` is everything but the legs.
IT, THIS, OTHER, OBJECT, ASKED, REST = POINTERS = "it", "this", "other", "object", "asked", "rest"
ADAPTER = "talker.safetensors"  # in a model's folder
AND, THEN = "|", ";"  # between the parts of a call, and between calls
STATEMENT, QUESTION, END = 0, 1, 2  # the special tokens that open each job's text, and that end any text
# The facts that admit a limit.
CANNOT, NOT_SURE, NOT_UNDERSTOOD = "cannot tell", "not sure", "do not understand"

_SPELT_SLOT = re.compile(r"(?<![<\w])(?:part|region|slot)[ _]?(\d{1,2})\b", re.IGNORECASE)
_RUN = re.compile(rf"(?:(?:region|part|slot)s? )?{PART.pattern}(?:[\s,]*(?:and\s*)?{PART.pattern})*")
_MARK = re.compile(r"#(\d+)")


class Call(NamedTuple):
    verb: str
    parts: tuple[str, ...] = ()


class Statement(NamedTuple):
    """Something to say. Its facts must stand in the sentence as they are, and in this order."""

    kind: str
    facts: tuple[str, ...] = ()

    def brief(self) -> str:
        return " " + f" {AND} ".join([self.kind, *self.facts])


class Question(NamedTuple):
    """As the model reads it: in lower case, with #1, #2, ... for each run of part tokens."""

    text: str
    runs: list[str]

    @classmethod
    def of(cls, written: str) -> "Question":
        runs: list[str] = []

        def marked(run: re.Match[str]) -> str:
            runs.append(" ".join(each[0] for each in PART.finditer(run[0])))
            return f" #{len(runs)}"

        text = re.sub(r"[\"“”`*()#|;]|(?<!\w)['‘]|['’](?!\w)", " ", written.lower()).replace("’", "'")
        text = _RUN.sub(marked, _SPELT_SLOT.sub(r"<part_\1>", text))
        return cls(" ".join(re.sub(r"([,:?!/]|\.(?!\d))", r" \1 ", text).split()).rstrip(" .?!") or "?", runs)

    def restored(self, words: str) -> str:
        """Put the part tokens back."""
        return _MARK.sub(lambda mark: "".join(self.runs[int(mark[1]) - 1 : int(mark[1])]), words)


def read_calls(text: str) -> list[Call]:
    calls = [each.strip().partition(" ") for each in text.split(THEN) if each.strip()]
    return [Call(verb, tuple(filter(None, map(str.strip, rest.split(AND))))) for verb, _, rest in calls]
