"""The wordings that `eval-parts` calls held out are not among those that `bundled` was trained on."""

import re
import tomllib

from plotllm.evaluation.part_clouds import HELD_OUT
from plotllm.training.synthetic.part_phrases import WAYS, items
from plotllm.training.synthetic.wordings import read_tables

WORDINGS = tomllib.loads(HELD_OUT.read_text(encoding="utf-8"))
DESCRIPTIONS = read_tables("descriptions.toml")


def taught_for(category, name):
    described = items(DESCRIPTIONS["parts"].get(category, {}).get(name, ""))
    phrases = [name, *described, *(way for ways in WAYS.get(name, []) for way in ways)]
    return [each.lower().removeprefix("the ").rstrip("?.") for each in phrases]


def test_no_wording_contains_a_phrase_that_was_taught_for_its_part():
    pairs = [
        (wording, taught)
        for category, parts in WORDINGS["parts"].items()
        for name, wordings in parts.items()
        for wording in wordings
        for taught in taught_for(category, name)
    ]
    assert len({wording for wording, _ in pairs}) > 200
    assert [(wording, taught) for wording, taught in pairs if taught in wording.lower()] == []


def test_no_absent_wording_names_anything_that_training_asks_for():
    parts = [name for name, ways in WAYS.items() if any(ways)]
    names = "|".join(map(re.escape, [*items(DESCRIPTIONS["absent"]), *parts]))
    absent = [wording for wordings in WORDINGS["absent"].values() for wording in wordings]
    assert len(absent) > 80
    assert [each for each in absent if re.search(rf"\b({names})(e?s)?\b", each.lower())] == []
