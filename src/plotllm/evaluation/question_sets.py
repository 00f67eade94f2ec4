"""Finding a dataset's questions, and making them ready for one model with features and true masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from plotllm.data.annotations import Row, read_rows, some_of
from plotllm.data.features import Features, open_features, pair
from plotllm.data.part_layout import Overlap
from plotllm.data.questions import build
from plotllm.data.questions.matching import WORST_RMSE
from plotllm.data.questions.sources import Labelled
from plotllm.errors import DataError
from plotllm.evaluation.benchmark_results import Item
from plotllm.evaluation.benchmarks import BENCHMARKS, C2S, Benchmark, benchmark_of
from plotllm.evaluation.slot_scores import Mask, refitted_overlaps, stored_overlaps, true_masks
from plotllm.metrics.overlap import LEAST_SCORED_POINTS, slot_tokens
from plotllm.model.featuriser import Featuriser
from plotllm.records import digest, read_json, read_versioned

# In order of preference: the paper's numbers come from packs.
FEATURE_NAMES = ("packs_k{k}", "packs", "features", "objaverse_data", "8192_npy", "clouds", "valid*.hdf5")


@dataclass(frozen=True, eq=False)
class QuestionSet:
    benchmark: Benchmark
    rows: list[Row]
    manifest: dict[str, Any]  # empty unless `build-qa` made the set

    @property
    def file(self) -> Path:
        return self.rows[0].file

    @property
    def fingerprint(self) -> str:
        return digest([(row.object_id, row.turns, row.meta) for row in self.rows])

    def sources(self, featuriser: Featuriser, given: Sequence[Path]) -> list[Features]:
        """Return each row's features. One that is missing, damaged or of another partition is an error."""
        opened = [open_features(path, featuriser) for path in given or self._feature_paths(featuriser.k)]
        return [source for source in pair(self.rows, opened, featuriser.k) if source is not None]

    def _feature_paths(self, k: int) -> list[Path]:
        folder = self.file.resolve().parent
        if self.manifest:
            return [self.file.parent / self.manifest["features"]]
        names = [name.format(k=k) for name in FEATURE_NAMES]
        for place in (folder, folder.parent):
            if paths := [path for name in names for path in sorted(place.glob(name))]:
                return paths
        raise DataError(
            f"found no objects for {self.file}: name their packs, store or clouds with --features, "
            f"or keep them beside it as one of {', '.join(names)}"
        )


def find_question_sets(data: Path) -> list[QuestionSet]:
    """Read one file of questions, or the benchmarks' files in a folder and the folders directly in it."""
    grouped: dict[Benchmark, list[Row]] = {}
    for file in _question_files(data) if data.is_dir() else [data]:
        for row in read_rows(file):
            rows = grouped.setdefault(benchmark_of(row), [])
            if rows and rows[0].file != file:
                raise DataError(
                    f"{rows[0].file} and {file} are the same benchmark; name one of their folders"
                )
            rows.append(row)
    if not grouped:
        names = ", ".join(each.file for each in BENCHMARKS.values())
        raise DataError(f"{data} has no questions to evaluate; expected rows in one of {names}")
    return [
        QuestionSet(benchmark, rows, _manifest(rows[0].file.parent)) for benchmark, rows in grouped.items()
    ]


def _question_files(folder: Path) -> list[Path]:
    patterns = [f"{above}{each.file}" for each in BENCHMARKS.values() for above in ("", "*/")]
    return [file for pattern in patterns for file in sorted(folder.glob(pattern))]


def _manifest(folder: Path) -> dict[str, Any]:
    if not (file := folder / build.MANIFEST).exists():
        return {}
    if not isinstance(read_json(file), dict):  # the user's own questions may have this name
        return {}
    manifest = read_versioned(file, build.FORMAT_VERSION)
    if not {"features", "shapes"} <= manifest.keys():
        raise DataError(f"{file} is damaged: it does not say where its features and shapes are")
    return manifest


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
                f"As in the paper, mesh mIoU leaves out parts of under {LEAST_SCORED_POINTS} points: "
                f"{small} of the {len(self.rows)} questions."
            )
