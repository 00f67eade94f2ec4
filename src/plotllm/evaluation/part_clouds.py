"""`plotllm eval-parts`: `find` and `describe` on part-labelled shapes, down to single points."""

import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from plotllm.data.labelled import LabelledShape, vocabulary_of
from plotllm.evaluation.statistics import summary
from plotllm.geometry.cloud import Cloud
from plotllm.inference.model import Model
from plotllm.inference.object import Object
from plotllm.metrics.captions import named_parts
from plotllm.metrics.overlap import LEAST_SCORED_POINTS, jaccard, point_iou
from plotllm.progress import progress
from plotllm.training.synthetic.slot_dialogues import Facts, Writer

HELD_OUT = Path(__file__).with_name("held_out.toml")
Score = tuple[str, float]


def _turned(shape: LabelledShape, rng: Generator) -> LabelledShape:
    xyz = Rotation.from_rotvec([0, 0, rng.uniform(0, 2 * np.pi)]).apply(shape.cloud.xyz)
    return replace(shape, cloud=Cloud(xyz, shape.cloud.rgb))


def _thinned(shape: LabelledShape, rng: Generator) -> LabelledShape:
    rows, rgb = rng.permutation(len(shape.part))[:1000], shape.cloud.rgb
    return replace(
        shape, cloud=Cloud(shape.cloud.xyz[rows], None if rgb is None else rgb[rows]), part=shape.part[rows]
    )


CHANGES: dict[str, Callable[[LabelledShape, Generator], LabelledShape]] = {
    "turned": _turned,
    "without colour": lambda shape, _: replace(shape, cloud=Cloud(shape.cloud.xyz)),
    "1000 points": _thinned,
}


def evaluate_parts(
    model: Model, shapes: Sequence[LabelledShape], changes: bool = True
) -> dict[str, dict[str, Any]]:
    """Return each measure's mean, count, 95% interval over objects, and mean for each source."""
    wordings = tomllib.loads(HELD_OUT.read_text(encoding="utf-8"))
    writer = Writer(shapes, model.config.prompts)
    names = vocabulary_of(shapes)["names"]
    rows: dict[str, list[tuple[str, str, float]]] = defaultdict(list)
    with progress("Objects", len(shapes)) as advance:
        for number, shape in enumerate(shapes):
            rng, opened = np.random.default_rng(number), model.open(shape.cloud, "z")
            large = [
                name for i, name in enumerate(shape.names) if (shape.part == i).sum() >= LEAST_SCORED_POINTS
            ]
            facts = _facts(opened, shape)
            scores = [
                *_found(opened, shape, facts, large),
                *_talked(opened, shape, facts, names),
                *_reworded(opened, facts, wordings["parts"].get(shape.category, {})),
                *_absent(opened, shape, writer, wordings["absent"].get(shape.category, []), rng),
                *_painted(model, shape, large, rng),
            ]
            for name, change in CHANGES.items() if changes else ():
                changed = change(shape, rng)
                other = model.open(changed.cloud, "z")
                scores += [
                    (f"{key}, {name}", value)
                    for key, value in _found(other, changed, _facts(other, changed), large)
                ]
            for measure, value in scores:
                rows[measure].append((f"{shape.source}/{shape.id}", shape.source, float(value)))
            advance(1)
    return {measure: summary(rows[measure]) for measure in sorted(rows, key=str.lower)}


def _facts(opened: Object, shape: LabelledShape) -> Facts:
    kept = opened.labels >= 0
    return Facts.of(shape, opened.labels[kept], shape.part[kept], opened.k)


def _found(opened: Object, shape: LabelledShape, facts: Facts, large: Sequence[str]) -> Iterator[Score]:
    for name, found in zip(shape.names, opened.find([f"the {name}" for name in shape.names]), strict=True):
        if name in facts.kept:
            yield "Jaccard", jaccard(found.slots, facts.slots[name])
        if name in large:
            yield "Mask mIoU", point_iou(found.mask, shape.part == shape.names.index(name))


def _talked(opened: Object, shape: LabelledShape, facts: Facts, names: Sequence[str]) -> Iterator[Score]:
    yield "Objects flagged as unfamiliar", opened.unsure
    yield "Captions that name the category", facts.category in opened.describe().lower()
    listed = {each.name for each in opened.ask("Name all the parts.").parts}
    yield from (("Listed parts that are there", name in facts.names) for name in listed)
    yield from (("Parts that are listed", name in listed) for name in facts.slots)
    descriptions = opened.ask_many(opened.describing(facts.slots[name]) for name in facts.kept)
    answers = opened.ask_many(f"Where is the {name}?" for name in facts.kept)
    for name, description, answer in zip(facts.kept, descriptions, answers, strict=True):
        yield "Descriptions that name the part", name in named_parts(description.text, names)
        yield "Jaccard, asked in a chat", jaccard(answer.slots, facts.slots[name])
        mask = np.any([part.mask for part in answer.parts], axis=0)
        yield "Mask mIoU, asked in a chat", point_iou(mask, shape.part == shape.names.index(name))


def _reworded(opened: Object, facts: Facts, wordings: dict[str, list[str]]) -> Iterator[Score]:
    for name in (name for name in facts.kept if name in wordings):
        for found in opened.find(wordings[name]):
            yield "Jaccard, held-out wordings", jaccard(found.slots, facts.slots[name])


def _absent(
    opened: Object, shape: LabelledShape, writer: Writer, held_out: Sequence[str], rng: Generator
) -> Iterator[Score]:
    usual, foreign = writer.absent_names(shape.source, shape.category, shape.names)
    kinds = {
        "names from other categories": [f"the {name}" for name in rng.permutation(foreign)[:6]],
        "held-out wordings": held_out,
        "names that others of its kind have": [f"the {name}" for name in usual],
    }
    for kind, asked in kinds.items():
        for found in opened.find(asked):
            yield f"Absent parts left empty: {kind}", not found.slots and not found.mask.any()


def _painted(model: Model, shape: LabelledShape, large: Sequence[str], rng: Generator) -> Iterator[Score]:
    """Paint one part of a grey object, and ask for it by its colour."""
    paints = {
        "red": (0.8, 0.1, 0.1),
        "green": (0.15, 0.6, 0.2),
        "blue": (0.15, 0.25, 0.8),
        "yellow": (0.9, 0.85, 0.2),
    }
    if large:
        colour, truth = rng.choice(list(paints)), shape.part == shape.names.index(rng.choice(large))
        rgb = np.where(truth[:, None], paints[colour], 0.6).astype(np.float32)
        found = model.open(Cloud(shape.cloud.xyz, rgb), "z").find(f"the {colour} part")
        yield "Mask mIoU of a painted part, asked by colour", point_iou(found.mask, truth)
