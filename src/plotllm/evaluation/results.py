"""An evaluation's answers and scores, row by row: what `evaluation.json` holds and `compare` reads."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from plotllm.errors import DataError
from plotllm.evaluation.benchmarks import BENCHMARKS, Benchmark
from plotllm.evaluation.statistics import Estimate, Scores, estimates
from plotllm.records import read_json, write_json
from plotllm.settings import Settings

FILE = "evaluation.json"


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
    format_version: Literal[1] = 1
    settings: dict[str, Any]
    results: list[Result]

    @classmethod
    def read(cls, folder: Path) -> "Evaluation":
        if not (folder / FILE).is_file() or not isinstance(values := read_json(folder / FILE), dict):
            raise DataError(f"{folder} is not the folder of a finished `plotllm eval`: it needs {FILE}")
        return cls.parse({key: value for key, value in values.items() if key != "summary"}, folder / FILE)

    def summary(self) -> dict[str, Any]:
        return {
            result.benchmark_name: {metric: asdict(each) for metric, each in result.estimates().items()}
            for result in self.results
        }

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, {"summary": self.summary(), **self.model_dump()})
