"""Ways of saying things about parts, from `wordings.toml`."""

import string
import tomllib
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any

from plotllm.inference.wording import plural
from plotllm.model.prompting import list_slots
from plotllm.model.tokenizer import part_token


def read_tables(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


_TABLES = read_tables("wordings.toml")
PHRASES: dict[str, list[str]] = _TABLES["phrases"]
PURPOSES: dict[str, str] = {name: entry[0] for name, entry in _TABLES["parts"].items()}
SYNONYMS: dict[str, list[str]] = {name: entry[1:] for name, entry in _TABLES["parts"].items()}


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def made_up_word(rng: Random) -> str:
    """Stands for any word outside the model's vocabulary."""
    vowels = "aeiou"
    syllables = (rng.choice(string.ascii_lowercase) + rng.choice(vowels) for _ in range(rng.randint(2, 4)))
    return "".join(each + rng.choice(["", "", "n", "r", "l", "t", "s", "ck"]) for each in syllables)


def noun_phrase(word: str, category: str, rng: Random) -> str:
    noun = plural(word) if rng.random() < 0.25 else word
    if rng.random() < 0.12:
        noun = f"{rng.choice(PHRASES['adjectives']) if rng.random() < 0.7 else made_up_word(rng)} {noun}"
    return rng.choice(PHRASES["noun"]).format(n=noun, c=category if rng.random() < 0.9 else made_up_word(rng))


def slot_phrase(slots: Sequence[int], rng: Random) -> str:
    return list_slots(slots) if rng.random() < 0.6 else rng.choice([", ", " "]).join(map(part_token, slots))
