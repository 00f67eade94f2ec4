"""The models that a table sets side by side: evaluated ones, and the paper's."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plotllm.errors import DataError, SettingError
from plotllm.evaluation.results import Evaluation, Result
from plotllm.evaluation.statistics import Estimate

PAPER = tomllib.loads(Path(__file__).with_name("paper.toml").read_text(encoding="utf-8"))
PAPER_RUNS = 5


@dataclass(frozen=True)
class Entry:
    label: str
    estimates: dict[str, dict[str, Estimate]]  # by benchmark, then metric
    results: dict[str, Result] = field(default_factory=dict)  # the paper's entries have none
    folder: Path | None = None

    @classmethod
    def of(cls, label: str, results: Sequence[Result], folder: Path | None = None) -> "Entry":
        by_name = {result.benchmark_name: result for result in results}
        return cls(label, {name: result.estimates() for name, result in by_name.items()}, by_name, folder)

    @classmethod
    def from_paper(cls, model: str = "full") -> "Entry":
        if model not in PAPER["models"]:
            raise SettingError(f"the paper has no model {model!r}; choose from {', '.join(PAPER['models'])}")
        return cls(f"Paper: {model}", {name: reported(each) for name, each in PAPER["models"][model].items()})


def reported(values: Mapping[str, Any]) -> dict[str, Estimate]:
    return {
        metric: Estimate(value[0], value[1], PAPER_RUNS) if isinstance(value, list) else Estimate(value)
        for metric, value in values.items()
    }


def read_entries(names: Sequence[str]) -> list[Entry]:
    """Each name is an evaluation's folder, or `paper:MODEL`. Scores that do not compare are refused."""
    short = [Path(name).resolve().name for name in names]
    entries = [
        Entry.from_paper(name.removeprefix("paper:"))
        if name.startswith("paper:")
        else Entry.of(
            label if short.count(label) == 1 else name, Evaluation.read(Path(name)).results, Path(name)
        )
        for name, label in zip(names, short, strict=True)
    ]
    for number, first in enumerate(entries):
        for second in entries[number + 1 :]:
            for name in first.results.keys() & second.results.keys():
                if fault := _difference(first.results[name], second.results[name]):
                    raise DataError(f"{first.label} and {second.label} do not compare on {name}: {fault}")
    return entries


def _difference(first: Result, second: Result) -> str | None:
    if first.items != second.items:
        return "they answered different questions"
    for metric, scorer in first.scorers.items():
        if (other := second.scorers.get(metric, scorer)) != scorer:
            return f"one was scored with {scorer}, the other with {other}"
    return None
