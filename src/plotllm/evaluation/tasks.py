"""A question set made ready for one model: the rows to ask, their features and their true masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from plotllm.data.annotations import Row, some_of
from plotllm.data.features import Features
from plotllm.data.questions.matching import WORST_RMSE
from plotllm.data.questions.sources import Labelled
from plotllm.data.slots import Overlap
from plotllm.errors import DataError
from plotllm.evaluation.benchmarks import C2S, Benchmark
from plotllm.evaluation.dataset import QuestionSet
from plotllm.evaluation.meshes import LEAST_POINTS, Mask, refitted_overlaps, stored_overlaps, true_masks
from plotllm.evaluation.results import Item
from plotllm.metrics.slots import slot_tokens
from plotllm.model.encoding import Featuriser
from plotllm.records import digest


@dataclass(eq=False)
class Task:
    questions: QuestionSet
    rows: list[Row]
    sources: list[Features]
    notes: list[str] = field(default_factory=list)
    overlaps: dict[str, Overlap] = field(default_factory=dict)
    masks: list[Mask | None] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        questions: QuestionSet,
        featuriser: Featuriser,
        features: Sequence[Path],
        limit: int | None,
        meshes: Labelled | None,
    ) -> "Task":
        # Files are often sorted by source, so their first objects would be no fair sample.
        objects = set(sorted({row.object_id for row in questions.rows}, key=digest)[:limit])
        rows = [row for row in questions.rows if row.object_id in objects]
        task = cls(questions, rows, replace(questions, rows=rows).sources(featuriser, features))
        if len(rows) < len(questions.rows):
            task.notes.append(f"--limit leaves {len(rows)} of the {len(questions.rows)} questions.")
        if task.benchmark is C2S:
            if empty := [row.place for row in rows if not slot_tokens(row.turns[1])]:
                raise DataError(f"{len(empty)} rows have no slot in their answer: {some_of(empty, 3)}")
            task._find_masks(featuriser, meshes)
        return task

    @property
    def benchmark(self) -> Benchmark:
        return self.questions.benchmark

    @property
    def items(self) -> list[Item]:
        return [
            Item(object_id=row.object_id, question=self.benchmark.question(row), gold=row.turns[1])
            for row in self.rows
        ]

    def _find_masks(self, featuriser: Featuriser, meshes: Labelled | None) -> None:
        if self.questions.manifest:
            self.overlaps = stored_overlaps(self.questions.file.with_name(f"alignment_k{featuriser.k}.jsonl"))
        elif meshes is not None:
            self.overlaps, poor = refitted_overlaps(
                meshes, self.rows, self.sources, featuriser.encoder.config
            )
            self.notes.append(
                "Mesh mIoU comes from our own samples of the meshes, so it approximates the paper's."
            )
            if poor:
                self.notes.append(
                    f"{len(poor)} meshes lie over {WORST_RMSE} from their clouds: {some_of(poor, 3)}."
                )
        else:
            self.notes.append("Mesh mIoU needs the meshes and clouds: give --partverse and --clouds.")
            return
        self.masks = true_masks(self.rows, self.overlaps)
        if small := self.masks.count(None):
            self.notes.append(
                f"As in the paper, mesh mIoU leaves out parts of under {LEAST_POINTS} points: "
                f"{small} of the {len(self.rows)} questions."
            )
