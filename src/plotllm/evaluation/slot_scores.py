"""Scoring slot answers, beside trivial baselines and the ceilings of Table 6."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from plotllm.evaluation.meshes import Mask
from plotllm.evaluation.results import Item, Result
from plotllm.evaluation.statistics import Scores
from plotllm.metrics.slots import exact_match, jaccard, slot_tokens
from plotllm.model.text import cited_slots
from plotllm.model.tokenizer import part_token

ALL_SLOTS, RANDOM_SLOTS = "All slots", "Random slots, as many as the gold"
GOLD, ORACLE = "Gold slots (ceiling)", "Partition oracle (ceiling)"
PERMUTED, FOLLOWED = "labels permuted", "labels and gold permuted"
DRAWS = 20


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
