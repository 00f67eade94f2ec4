"""`plotllm eval-parts` on meshes: masks, lists and captions against each face's true part."""

import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from plotllm.data.part_meshes import CLOUD_POINTS, PartMesh, Specimen
from plotllm.errors import DataError, ShapeError
from plotllm.evaluation.statistics import summary
from plotllm.geometry.cloud import AXES
from plotllm.inference.model import Model
from plotllm.inference.object import Object
from plotllm.progress import note, progress

WORDINGS = Path(__file__).with_name("wild_wordings.toml")
LARGE = 0.01  # of the surface; smaller parts are scored apart
CAPTION_OPENING = 150  # characters
ALONE = "mIoU, one phrase at a time"
Score = tuple[str, float]


class Truth(NamedTuple):
    """A specimen's parts. Faces count by their area, and unnamed ones not at all."""

    specimen: Specimen
    weights: np.ndarray
    large: list[int]
    small: list[int]

    @classmethod
    def of(cls, specimen: Specimen) -> "Truth":
        areas, named = specimen.areas(), specimen.parts >= 0
        sizes = np.bincount(specimen.parts[named], areas[named], len(specimen.names))
        shares = sizes / (areas.sum() if specimen.shape.kind == "mesh" else max(sizes.sum(), 1))
        large, small = shares >= LARGE, (shares > 0) & (shares < LARGE)
        return cls(specimen, areas * named, np.flatnonzero(large).tolist(), np.flatnonzero(small).tolist())

    def iou(self, mask: np.ndarray, part: int) -> float:
        truth = self.specimen.parts == part
        return float(self.weights[mask & truth].sum() / self.weights[mask | truth].sum())

    def mean_iou(self, masks: Sequence[np.ndarray]) -> float:
        """Average over the large parts, given a mask for every part."""
        return float(np.mean([self.iou(masks[part], part) for part in self.large]))

    def asked(self, opened: Object) -> list[np.ndarray]:
        return [opened.find(f"the {name}").mask for name in self.specimen.names]


def evaluate_meshes(
    model: Model, meshes: Sequence[PartMesh], changes: bool = True
) -> dict[str, dict[str, Any]]:
    """Return each measure's mean, count, 95% interval over objects, and mean for each way of labelling."""
    wordings = tomllib.loads(WORDINGS.read_text(encoding="utf-8"))
    rows: dict[str, list[tuple[str, str, float]]] = defaultdict(list)
    with progress("Objects", len(meshes)) as advance:
        for number, mesh in enumerate(meshes):
            try:
                truth = Truth.of(mesh.read())
            except ShapeError as error:
                note(f"left out {error}")
                continue
            if truth.large and len(truth.specimen.names) > 1:
                scores = [
                    *_plain(
                        model, mesh, truth, wordings.get(mesh.category, {}) if mesh.faces is not None else {}
                    )
                ]
                scores += _changed(model, truth, np.random.default_rng(number)) if changes else []
                for measure, value in scores:
                    rows[measure].append((mesh.id, mesh.labelled_by, float(value)))
            advance(1)
    if not rows:
        raise DataError("none of the meshes has two named parts to score")
    return {measure: summary(each) for measure, each in rows.items()}


def _plain(model: Model, mesh: PartMesh, truth: Truth, wordings: dict[str, Any]) -> Iterator[Score]:
    names, opened = truth.specimen.names, model.open(truth.specimen.anonymous().shape)
    masks = truth.asked(opened)
    yield ALONE, truth.mean_iou(masks)
    yield "mIoU, given all the names", truth.mean_iou([each.mask for each in opened.parts(names)])
    listed = [each.mask for each in opened.parts()]
    best = [max((truth.iou(mask, part) for mask in listed), default=0) for part in truth.large]
    yield "Best IoU among parts()", float(np.mean(best))
    yield from (("IoU of parts under 1% of the area", truth.iou(masks[part], part)) for part in truth.small)
    yield from (("Present parts found", bool(masks[part].any())) for part in truth.large)
    yield from (
        ("Absent parts left empty", not opened.find(f"the {name}").slots)
        for name in wordings.get("absent", [])
    )
    for way, kind in enumerate(("a synonym", "a description") if wordings else ()):
        phrases = {
            part: wordings["parts"][names[part]][way]
            for part in truth.large
            if names[part] in wordings["parts"]
        }
        if phrases:
            yield (
                f"mIoU, asked by {kind}",
                float(np.mean([truth.iou(opened.find(phrases[part]).mask, part) for part in phrases])),
            )
    if mesh.category:
        caption = opened.describe().lower()
        yield "Captions that begin by naming the kind", mesh.category.split()[-1] in caption[:CAPTION_OPENING]
    yield "Objects flagged as unfamiliar", opened.unsure
    if mesh.faces is None:
        yield "mIoU, with the file's names", truth.mean_iou(truth.asked(model.open(truth.specimen.shape)))


def _changed(model: Model, truth: Truth, rng: Generator) -> Iterator[Score]:
    specimen, axis = truth.specimen.anonymous(), str(rng.choice(AXES))
    copies = {
        "turned onto any axis": specimen.turned(axis),
        "as a cloud": specimen.sampled(slice(CLOUD_POINTS)),
        "as a cloud on a floor with stray points": specimen.on_floor(rng),
        "scanned from one side": specimen.scanned(rng),
    }
    for name, copy in copies.items():
        changed, opened = Truth.of(copy), model.open(copy.shape)
        if changed.large:
            yield f"mIoU, {name}", changed.mean_iou(changed.asked(opened))
        if name.startswith("turned"):
            yield "Up axis found", opened.up == axis
