"""Choosing the best and the worst answers."""

import numpy as np

from plotllm.evaluation.results import Result
from plotllm.evaluation.statistics import row_means

EACH = 4
# The first of these that a result has ranks its rows.
RANKED_BY = ("jaccard", "sbert_similarity", "simcse_similarity", "meteor", "word_f1", "rouge-l", "bleu-1")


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
        if len(chosen) < EACH and (object_id := result.items[row].object_id) not in seen:
            seen.add(object_id)
            chosen.append(row)
    return chosen
