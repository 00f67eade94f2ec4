"""Finding the questions, features and shapes in a dataset's folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plotllm.data.annotations import Row, read_rows
from plotllm.data.features import Features, open_features, pair
from plotllm.data.questions import build
from plotllm.errors import DataError
from plotllm.evaluation.benchmarks import BENCHMARKS, Benchmark, benchmark_of
from plotllm.model.encoding import Featuriser
from plotllm.records import digest, read_json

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
    manifest = read_json(file)
    if not isinstance(manifest, dict):  # the user's own questions may have this name
        return {}
    if (
        manifest.get("format_version") != build.FORMAT_VERSION
        or not {"features", "shapes"} <= manifest.keys()
    ):
        raise DataError(f"{file} is damaged, or was written by a newer plotllm")
    return manifest
