"""Scoring captions: the paper's metrics, the judge, and whether a description names its part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from plotllm.errors import OutputError
from plotllm.evaluation import result_files
from plotllm.evaluation.benchmark_results import Item, Result
from plotllm.evaluation.benchmarks import S2C, Benchmark
from plotllm.evaluation.judge import Judge
from plotllm.evaluation.statistics import Scores
from plotllm.metrics import captions
from plotllm.metrics.captions import named_parts, same_words, word_f1
from plotllm.records import read_json, write_json

PAPERS_SCORERS = {captions.SBERT, captions.SIMCSE, "gpt-4o-2024-08-06"}
_PLAIN_NAME = re.compile(r"The ([^.]+)\.")  # how `build-qa` captions a part that has only a name


@dataclass(frozen=True)
class Scoring:
    """What captions are scored with."""

    metrics: Sequence[str] = captions.DEFAULT
    sbert: str | None = None
    simcse: str | None = None
    judge: Judge | None = None

    def scorer(self, device: str) -> captions.CaptionScorer:
        return captions.CaptionScorer(self.metrics, device, self.sbert, self.simcse)


@dataclass
class Captions:
    """The runs of one benchmark, as their scores come in."""

    benchmark: Benchmark
    items: list[Item]
    runs: list[list[str]]
    notes: list[str] = field(default_factory=list)
    scores: Scores = field(default_factory=dict)
    scorers: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.benchmark is S2C:
            for metric, score in (("word_f1", word_f1), ("exact_norm_match", same_words)):
                self.scores[metric] = [list(map(score, run, self.golds)) for run in self.runs]

    @property
    def golds(self) -> list[str]:
        return [item.gold for item in self.items]

    def score_naming(self, all_golds: Sequence[str]) -> None:
        """If every reference of the set is a plain name, score whether each answer gives it."""
        found = {gold: match[1].lower() for gold in all_golds if (match := _PLAIN_NAME.fullmatch(gold))}
        if len(found) == len(set(all_golds)):
            self.scores["names_part"] = [
                [
                    found[gold] in named_parts(text, found.values())
                    for text, gold in zip(run, self.golds, strict=True)
                ]
                for run in self.runs
            ]

    def score(self, scorer: captions.CaptionScorer, files: Sequence[Path]) -> None:
        """Score each run, and write it to its file."""
        for file, run in zip(files, self.runs, strict=True):
            columns = scorer(run, self.golds)
            write_json(file, result_files.traditional(self.items, run, columns, scorer.models))
            for metric, values in columns.items():
                self.scores.setdefault(metric, []).append(list(values))
        self.scorers |= scorer.models

    def judge(self, judge: Judge, predictions: Sequence[Path], folder: Path) -> None:
        """Judge each run, and write it to `folder`, named after its file of predictions."""
        invalid = []
        for source, run in zip(predictions, self.runs, strict=True):
            file = folder / result_files.evaluated_path(source, judge.name).name
            if file.exists() and result_files.JUDGE_KEY not in read_json(
                file
            ):  # ours can be rebuilt from the cache
                raise OutputError(f"{file} holds another program's verdicts; choose another --out")
            pairs = list(zip(self.golds, run, strict=True))
            verdicts = judge.verdicts(file.name, pairs, folder / "cache" / "verdicts")
            write_json(file, result_files.judged(self.items, run, verdicts, judge))
            self.scores.setdefault("judge", []).append([verdict.score for verdict in verdicts])
            invalid += [verdict.reason for verdict in verdicts if verdict.score is None]
        self.scorers["judge"] = judge.name
        example = f" and are left out of its mean, such as {invalid[0][:80]!r}" if invalid else ""
        total = len(self.runs) * len(self.items)
        self.notes.append(f"{len(invalid)} of the judge's {total} replies were invalid{example}.")

    def result(self) -> Result:
        others = [name for name in self.scorers.values() if name not in PAPERS_SCORERS]
        return Result(
            benchmark_name=self.benchmark.name,
            items=self.items,
            answers=self.runs,
            scores=self.scores,
            scorers=self.scorers,
            notes=self.notes + [f"Scored with {name}, in place of the paper's scorer." for name in others],
        )
