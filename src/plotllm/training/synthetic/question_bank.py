"""The wordings of questions, from `questions.toml`, under the calls that answer them."""

import re
from functools import cache
from random import Random

from plotllm.training.synthetic.wordings import read_tables

_CHOICE = re.compile(r"\(([^()]*)\)")
_AGREEING = {
    "is": ("is", "are"),
    "does": ("does", "do"),
    "has": ("has", "have"),
    "it": ("it", "they"),
    "them": ("it", "them"),
    "measures": ("measures", "measure"),
}
TEMPLATES = {call: text.strip().splitlines() for call, text in read_tables("questions.toml").items()}


def template(call: str, rng: Random, first: int | None = None) -> str:
    """Return one wording of a call, from its `first` lines if given, with the blanks still to fill."""
    lines = TEMPLATES[call][:first]
    # A line with many choices is drawn more often, but does not drown the others.
    (line,) = rng.choices(lines, [len(expansions(each)) ** 0.4 for each in lines])
    return rng.choice(expansions(line))


@cache
def expansions(line: str) -> list[str]:
    """Return every wording that a line's choices allow. A repeated choice makes its wordings likelier."""
    if (choice := _CHOICE.search(line)) is None:
        return [line]
    before, after = line[: choice.start()], line[choice.end() :]
    return [each for option in choice[1].split("|") for each in expansions(before + option + after)]


def agreeing(several: bool) -> dict[str, str]:
    """Return the words for the blanks that agree with the subject."""
    return {blank: forms[several] for blank, forms in _AGREEING.items()}
