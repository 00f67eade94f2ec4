"""Means over runs, Welch's test (Appendix C) and the bootstrap over objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

# For each metric: runs, then rows. None is a row without a score, and a note always counts those.
Scores = dict[str, list[list[float | None]]]
RESAMPLES = 4999


@dataclass(frozen=True)
class Estimate:
    mean: float
    deviation: float | None = None  # of the runs' means; one run has none
    runs: int = 1
    interval: tuple[float, float] | None = None  # 95%, over objects


def estimates(scores: Scores, objects: Sequence[str] | None = None) -> dict[str, Estimate]:
    """Average each run over its rows, then the runs. With each row's object, add an interval."""
    found = {}
    for metric, runs in scores.items():
        if not (scored := [values for run in runs if (values := [each for each in run if each is not None])]):
            continue
        means = np.array([np.mean(run) for run in scored])
        deviation = float(means.std(ddof=1)) if len(means) > 1 else None
        interval = None if objects is None else bootstrap(row_means(runs), objects)
        found[metric] = Estimate(float(means.mean()), deviation, len(means), interval)
        if metric == "mesh_iou":
            found["mesh_iou_median"] = Estimate(float(np.median(np.concatenate(scored))))
    return found


def row_means(runs: Sequence[Sequence[float | None]]) -> np.ndarray:
    """Return each row's mean over the runs that scored it, or NaN."""
    return np.ma.masked_invalid(np.array(runs, float)).mean(axis=0).filled(np.nan)


def welch(first: Estimate, second: Estimate) -> float | None:
    """Return the two-sided p-value, if both have several runs and some spread."""
    if first.deviation is None or second.deviation is None or not (first.deviation or second.deviation):
        return None
    test = stats.ttest_ind_from_stats(
        first.mean, first.deviation, first.runs, second.mean, second.deviation, second.runs, equal_var=False
    )
    return float(test.pvalue)


def summary(rows: Sequence[tuple[str, str, float]]) -> dict[str, Any]:
    """Return the mean of rows of (object, source, value), with its count, interval and mean by source."""
    objects, sources, values = map(np.array, zip(*rows, strict=True))
    return {
        "mean": values.mean(),
        "count": len(values),
        "interval": bootstrap(values, objects.tolist()),
        "sources": {str(source): values[sources == source].mean() for source in np.unique(sources)},
    }


def bootstrap(values: np.ndarray, objects: Sequence[str]) -> tuple[float, float] | None:
    """Return a 95% interval for the mean of rows. Whole objects are drawn, as their rows are not independent.

    Given the differences between two models' rows, this is the paired bootstrap.
    """
    scored = ~np.isnan(values)
    names, owners = np.unique(np.array(objects)[scored], return_inverse=True)
    if len(names) < 2:
        return None
    low, high = stats.bootstrap(
        (np.bincount(owners, values[scored]), np.bincount(owners)),
        lambda totals, rows, axis: totals.sum(axis) / rows.sum(axis),
        paired=True,
        n_resamples=RESAMPLES,
        batch=500,
        method="percentile",
        random_state=0,
    ).confidence_interval
    return float(low), float(high)
