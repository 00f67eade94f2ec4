"""Answers and scores, row by row: what `evaluation.json` holds and tables set beside the paper's."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from plotllm.errors import DataError, SettingError
from plotllm.evaluation.benchmarks import BENCHMARKS, Benchmark
from plotllm.evaluation.statistics import Estimate, Scores, estimates
from plotllm.records import read_versioned, write_json
from plotllm.settings import Settings

FILE = "evaluation.json"
FORMAT_VERSION = 1

PAPER = tomllib.loads(Path(__file__).with_name("paper.toml").read_text(encoding="utf-8"))
PAPER_RUNS = 5


class Item(Settings):
    object_id: str
    question: str
    gold: str


class Result(Settings):
    """One model on one benchmark."""

    benchmark_name: str
    items: list[Item]
    answers: list[list[str]]  # runs, then rows
    scores: Scores
    probes: dict[str, Scores] = {}  # noqa: RUF012
    yardsticks: dict[str, Scores] = {}  # noqa: RUF012  (baselines and ceilings, which need no model)
    scorers: dict[str, str] = {}  # noqa: RUF012  (the model behind each metric that has one)
    notes: list[str] = []  # noqa: RUF012

    @model_validator(mode="after")
    def _no_row_is_missing(self) -> Self:
        tables = [self.scores, *self.probes.values(), *self.yardsticks.values()]
        runs: list[list[Any]] = [
            *self.answers,
            *(run for table in tables for runs in table.values() for run in runs),
        ]
        if self.benchmark_name not in BENCHMARKS:
            raise ValueError(f"there is no benchmark {self.benchmark_name!r}")
        if not (self.items and self.answers) or any(len(run) != len(self.items) for run in runs):
            raise ValueError("every run needs an answer and scores for every row")
        return self

    @property
    def benchmark(self) -> Benchmark:
        return BENCHMARKS[self.benchmark_name]

    @property
    def objects(self) -> list[str]:
        return [item.object_id for item in self.items]

    def estimates(self) -> dict[str, Estimate]:
        return estimates(self.scores, self.objects)


class Evaluation(Settings):
    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    results: list[Result]

    @classmethod
    def read(cls, folder: Path) -> "Evaluation":
        if not (folder / FILE).is_file():
            raise DataError(f"{folder} is not the folder of a finished `plotllm eval`: it needs {FILE}")
        values = read_versioned(folder / FILE, FORMAT_VERSION)
        return cls.parse({key: value for key, value in values.items() if key != "summary"}, folder / FILE)

    def summary(self) -> dict[str, Any]:
        return {
            result.benchmark_name: {metric: asdict(each) for metric, each in result.estimates().items()}
            for result in self.results
        }

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, {"summary": self.summary(), **self.model_dump()})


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
