"""Scoring a benchmark's answers, and writing them to the release's result files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plotllm.evaluation import release
from plotllm.evaluation.answering import Question
from plotllm.evaluation.benchmarks import GRIN, S2C
from plotllm.evaluation.caption_scores import Captions
from plotllm.evaluation.judge import Judge
from plotllm.evaluation.results import Result
from plotllm.evaluation.slot_scores import Probe, slot_result
from plotllm.evaluation.tasks import Task
from plotllm.inference.model import Model
from plotllm.metrics.captions import CaptionScorer
from plotllm.metrics.masks import union_iou
from plotllm.model.text import cited_slots
from plotllm.records import write_json

Run = Sequence[Question]


@dataclass(frozen=True)
class Recorder:
    folder: Path
    model: Model
    seed: int
    tokens: Mapping[Question, list[int]]

    def slots(self, task: Task, run: Run, probed: Run | None) -> Result:
        answers, notes = self._texts(run), self._notes(task, [run])
        probe = Probe(probed[0].labels or (), self._texts(probed)) if probed else None
        if probe:
            notes.append(f"The probe labels the regions, in order, {', '.join(map(str, probe.labels))}.")
        result = slot_result(task.items, answers, self.model.config.k, task.masks, probe, notes)
        self._write(task, run, 1, {**release.slot_columns(result.scores), **_geometric(task, answers)})
        return result

    def captions(self, task: Task, runs: Sequence[Run], scorer: CaptionScorer, judge: Judge | None) -> Result:
        captions = Captions(task.benchmark, task.items, list(map(self._texts, runs)), self._notes(task, runs))
        if task.benchmark is S2C and task.questions.manifest:
            captions.score_naming([row.turns[1] for row in task.questions.rows])
        paths = [self._write(task, run, i + 1, _columns(task, captions, i)) for i, run in enumerate(runs)]
        captions.score(scorer, [release.evaluated_path(path, release.TRADITIONAL) for path in paths])
        if judge is not None:
            captions.judge(judge, paths, self.folder)
        return captions.result()

    def _texts(self, run: Run) -> list[str]:
        return [self.model.network.text.tokenizer.decode(self.tokens[each]) for each in run]

    def _notes(self, task: Task, runs: Sequence[Run]) -> list[str]:
        ends = [self.tokens[each][-1] for run in runs for each in run]
        cut = len(ends) - ends.count(self.model.network.text.stop_id)
        return [*task.notes, *[f"{cut} of the {len(ends)} answers were cut at the token limit."] * bool(cut)]

    def _write(self, task: Task, run: Run, number: int, columns: release.Columns) -> Path:
        path = self.folder / release.predictions_name(task.benchmark, task.questions.file, number)
        settings = {
            "model": self.model.name,
            "annotations": str(task.questions.file),
            "k": self.model.config.k,
            **vars(run[0].decoding),
            "seed": self.seed,
            "run_id": number,
        }
        write_json(path, release.predictions(task.benchmark, task.items, self._texts(run), columns, settings))
        return path


def _columns(task: Task, captions: Captions, run: int) -> release.Columns:
    if task.benchmark is S2C:
        return {name: captions.scores[name][run] for name in ("word_f1", "exact_norm_match")}
    if task.benchmark is GRIN:
        rows = task.rows
        return {
            "human_prompt": [row.turns[0] for row in rows],
            "conversation_type": [row.kind for row in rows],
        }
    return {}


def _geometric(task: Task, answers: Sequence[str]) -> release.Columns:
    """The release's IoU between the predicted and the gold slots, in which bare numbers count as slots."""
    sources = {row.object_id: source for row, source in zip(task.rows, task.sources, strict=True)}
    patch_counts = {each: np.bincount(source[each].regions.labels) for each, source in sources.items()}
    points, patches = [], []
    for row, text in zip(task.rows, answers, strict=True):
        pair = (
            cited_slots(text) or list(map(int, re.findall(r"\b\d{1,9}\b", text))),
            cited_slots(row.turns[1]),
        )
        overlap = task.overlaps.get(row.object_id)
        points.append(union_iou(*pair, overlap.slot_sizes) if overlap else None)
        patches.append(union_iou(*pair, patch_counts[row.object_id]))
    assignment = ["pointbert_group"] * len(answers)
    return {
        "geometric_iou_points": points,
        "geometric_iou_patches": patches,
        "point_patch_assign": assignment,
    }
