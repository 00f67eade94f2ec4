"""The best and the worst answers, with their objects' points and slots.

These are kept with the results, so `compare` needs no model or data.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from PIL import Image

from plotllm.atomic import atomic_path
from plotllm.data.features import EncodedShapes, Features
from plotllm.data.questions.sources import open_labelled
from plotllm.data.shapes import Shapes
from plotllm.errors import DataError, ShapeError
from plotllm.evaluation.benchmark_results import Result
from plotllm.evaluation.question_sets import Task
from plotllm.evaluation.statistics import row_means
from plotllm.files import Part, point_shape
from plotllm.files.cutting import Cut
from plotllm.files.picture.views import render_views
from plotllm.geometry.patches import claiming_patches
from plotllm.model.config import EncoderConfig
from plotllm.model.featuriser import patches_for
from plotllm.records import digest

SHOWN = 4  # of the best answers, and of the worst
# The first of these that a result has ranks its rows.
RANKED_BY = ("jaccard", "sbert_similarity", "simcse_similarity", "meteor", "word_f1", "rouge-l", "bleu-1")

WIDTH, HEIGHT, GAP = 1300, 300, 30  # of four views; pictures keep the first two, front and back


def ranking_metric(result: Result) -> str:
    return next(metric for metric in RANKED_BY if metric in result.scores)


def extremes(result: Result) -> tuple[list[int], list[int]]:
    """Return the rows with the best and the worst first run, which is the run shown; no object twice."""
    order = np.argsort(-row_means(result.scores[ranking_metric(result)][:1]), kind="stable").tolist()
    half = (len(order) + 1) // 2
    best = _varied(order[:half], result, set())
    return best, _varied(order[half:][::-1], result, {result.items[row].object_id for row in best})


def _varied(rows: list[int], result: Result, seen: set[str]) -> list[int]:
    chosen: list[int] = []
    for row in rows:
        if len(chosen) < SHOWN and (object_id := result.items[row].object_id) not in seen:
            seen.add(object_id)
            chosen.append(row)
    return chosen


@dataclass(frozen=True, eq=False)
class Sketch:
    xyz: np.ndarray  # (N, 3), +Z up
    rgb: np.ndarray  # (N, 3)
    slots: np.ndarray  # (N,)

    @classmethod
    def read(cls, folder: Path, benchmark: str, object_id: str) -> "Sketch | None":
        if not (file := _file(folder, benchmark, object_id)).exists():
            return None
        try:
            with np.load(file) as arrays:
                return cls(arrays["xyz"], arrays["rgb"], arrays["slots"])
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise DataError(f"{file} is damaged; run the evaluation again to rewrite it: {error}") from error

    def picture(self, groups: Sequence[Collection[int]] = ()) -> Image.Image:
        """Draw each group of slots in its colour of the palette; without any, the object in its own."""
        shape = point_shape(self.xyz, self.rgb if self.rgb.any() else None, name="example")
        masks = [np.isin(self.slots, list(group)) for group in groups]
        cut = Cut.of(shape, [Part("", (), mask, mask) for mask in masks])
        views = render_views(cut, "z", WIDTH, HEIGHT, count=2)
        page = Image.new("RGB", (sum(view.image.width for view in views) + GAP, HEIGHT), "white")
        for view, left in zip(views, (0, views[0].image.width + GAP), strict=True):
            page.paste(view.image, (left, (HEIGHT - view.image.height) // 2))
        return page


def save_sketches(
    folder: Path, tasks: Sequence[Task], results: Sequence[Result], config: EncoderConfig, clouds: Path | None
) -> None:
    @cache
    def shapes_in(path: Path | None) -> Shapes | None:
        with suppress(DataError):  # a question set may have moved away from its shapes
            return open_labelled(path).shapes if path else None
        return None

    for task, result in zip(tasks, results, strict=True):
        manifest = task.questions.manifest
        shapes = shapes_in(clouds or (Path(manifest["shapes"]) if manifest else None))
        for row in (row for rows in extremes(result) for row in rows):
            object_id, source = task.rows[row].object_id, task.sources[row]
            own = source.shapes if isinstance(source, EncodedShapes) else shapes
            sketch = _sketch(object_id, source, own, config, manifest.get("up"))
            with atomic_path(_file(folder, task.benchmark.name, object_id)) as scratch:
                np.savez_compressed(scratch, **vars(sketch))


def _sketch(
    object_id: str, source: Features, shapes: Shapes | None, config: EncoderConfig, up: str | None
) -> Sketch:
    """Use the object's cloud if it is at hand, and otherwise its patches' centres."""
    encoding = source[object_id]
    if shapes is not None and object_id in shapes.ids:
        with suppress(ShapeError):
            shape = shapes.read(object_id)
            patches = patches_for(config, shape.cloud, up or shape.up)
            owners = claiming_patches(patches.xyz, encoding.centers, config.group_size)
            return Sketch(patches.xyz, patches.rgb, encoding.regions.labels[owners])
    return Sketch(encoding.centers, np.zeros_like(encoding.centers), encoding.regions.labels)


def _file(folder: Path, benchmark: str, object_id: str) -> Path:
    return folder / "examples" / f"{benchmark}-{digest(object_id)}.npz"
