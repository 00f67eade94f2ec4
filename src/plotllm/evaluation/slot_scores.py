"""Scoring slot answers by their tokens and by mesh mIoU (Appendix F), beside baselines and ceilings."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plotllm.data.annotations import Row, some_of
from plotllm.data.features import Features
from plotllm.data.part_layout import Overlap
from plotllm.data.questions.matching import Match
from plotllm.data.questions.sources import Labelled
from plotllm.errors import DataError
from plotllm.evaluation.benchmark_results import Item, Result
from plotllm.evaluation.statistics import Scores
from plotllm.metrics.overlap import (
    LEAST_SCORED_POINTS,
    exact_match,
    jaccard,
    mask_iou,
    oracle_slots,
    slot_tokens,
)
from plotllm.model.config import EncoderConfig
from plotllm.model.prompting import cited_slots
from plotllm.model.tokenizer import part_token

ALL_SLOTS, RANDOM_SLOTS = "All slots", "Random slots, as many as the gold"
GOLD, ORACLE = "Gold slots (ceiling)", "Partition oracle (ceiling)"
PERMUTED, FOLLOWED = "labels permuted", "labels and gold permuted"
DRAWS = 20


@dataclass(frozen=True)
class Mask:
    overlap: Overlap
    column: int

    def iou(self, slots: Collection[int]) -> float:
        return mask_iou(slots, self.column, self.overlap.shared, self.overlap.slot_sizes)

    def oracle(self) -> list[int]:
        return oracle_slots(self.column, self.overlap.shared, self.overlap.slot_sizes)


def stored_overlaps(file: Path) -> dict[str, Overlap]:
    """Read what `build-qa` counted. The released alignment file has no counts."""
    try:
        lines = [json.loads(line) for line in file.read_bytes().splitlines()]
        return {
            line["object_id"]: Overlap(**{name: np.array(each) for name, each in line["overlap"].items()})
            for line in lines
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"cannot read the overlap counts in {file}: {error!r}") from error


def refitted_overlaps(
    meshes: Labelled, rows: Sequence[Row], sources: Sequence[Features], config: EncoderConfig
) -> tuple[dict[str, Overlap], list[str]]:
    """Align the meshes anew, as the authors' samples of them are not released. Also name the poor fits."""
    by_object = {row.object_id: source for row, source in zip(rows, sources, strict=True)}
    if missing := sorted(by_object.keys() - set(meshes.ids)):
        raise DataError(f"{len(missing)} objects lack a PartVerse mesh or a cloud: {some_of(missing)}")
    matches = [Match.of(meshes, each, source[each], config) for each, source in by_object.items()]
    poor = [match.object_id for match in matches if not match.is_aligned]
    return {match.object_id: match.overlap for match in matches}, poor


def true_masks(rows: Sequence[Row], overlaps: Mapping[str, Overlap]) -> list[Mask | None]:
    """Return each row's mask, found by its ids; None where the paper skips it as too small."""
    if missing := [
        row.place for row in rows if row.object_id not in overlaps or "semantic_part_id" not in row.meta
    ]:
        raise DataError(f"{len(missing)} rows have no aligned part: {some_of(missing, 3)}")
    masks = []
    for row in rows:
        overlap = overlaps[row.object_id]
        large = (overlap.parts == row.meta["semantic_part_id"]) & (overlap.part_sizes >= LEAST_SCORED_POINTS)
        masks.append(Mask(overlap, int(large.argmax())) if large.any() else None)
    return masks


@dataclass(frozen=True)
class Probe:
    labels: Sequence[int]  # region k was shown as <part_{labels[k]}>
    answers: list[str]


def slot_result(
    items: list[Item],
    answers: list[str],
    k: int,
    masks: Sequence[Mask | None] = (),
    probe: Probe | None = None,
    notes: Sequence[str] = (),
) -> Result:
    golds = [item.gold for item in items]
    rng = np.random.default_rng(0)
    sizes = [len(slot_tokens(gold)) for gold in golds]
    draws = [[_text(rng.permutation(k)[:size]) for size in sizes] for _ in range(DRAWS)]
    yardsticks = {
        ALL_SLOTS: _scores([[_text(range(k))] * len(golds)], golds, masks),
        RANDOM_SLOTS: _averaged(_scores(draws, golds, masks)),
    }
    if masks:
        yardsticks[GOLD] = _scores([golds], golds, masks)
        yardsticks[ORACLE] = _scores([[_text(mask.oracle() if mask else []) for mask in masks]], golds, masks)
    probes = {}
    if probe is not None:
        moved = [_text(probe.labels[slot] for slot in cited_slots(gold)) for gold in golds]
        probes = {PERMUTED: _scores([probe.answers], golds), FOLLOWED: _scores([probe.answers], moved)}
    return Result(
        benchmark_name="c2s",
        items=items,
        answers=[answers],
        scores=_scores([answers], golds, masks),
        probes=probes,
        yardsticks=yardsticks,
        notes=list(notes),
    )


def _scores(runs: Sequence[Sequence[str]], golds: Sequence[str], masks: Sequence[Mask | None] = ()) -> Scores:
    pairs = [list(zip(map(slot_tokens, run), map(slot_tokens, golds), strict=True)) for run in runs]
    scores: Scores = {
        "jaccard": [[jaccard(*pair) for pair in run] for run in pairs],
        "exact_match": [[exact_match(*pair) for pair in run] for run in pairs],
    }
    if masks:
        scores["mesh_iou"] = [
            [mask.iou(cited_slots(text)) if mask else None for text, mask in zip(run, masks, strict=True)]
            for run in runs
        ]
    return scores


def _averaged(scores: Scores) -> Scores:
    """Make one run of each row's mean over the draws."""
    return {
        metric: [[None if row[0] is None else float(np.mean(row)) for row in zip(*runs, strict=True)]]
        for metric, runs in scores.items()
    }


def _text(slots: Iterable[int]) -> str:
    return ",".join(map(part_token, slots))
