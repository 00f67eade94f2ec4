"""The held-out objects, the data-scaling subsets, and the statistics of Figures 4 and 5."""

from collections import Counter
from collections.abc import Collection, Sequence
from fractions import Fraction
from random import Random
from typing import Any

import numpy as np

SEED = 42
MOST_HELD_OUT = 200

Record = dict[str, Any]


def draw_held_out(objects: Collection[str], seen: Collection[str], count: int | None) -> list[str]:
    eligible = sorted(set(objects) - set(seen))
    Random(SEED).shuffle(eligible)
    if count is None:
        count = min(MOST_HELD_OUT, max(round(len(objects) / 10), 1), len(objects) - 1)
    return sorted(eligible[:count])


def scaling_mixes(base: Sequence[Record], pool: Sequence[Record]) -> dict[str, list[Record]]:
    """Mix `base` with the best-aligned part of `pool`, at the sizes that the release calls 0% to 75%."""
    best_first = sorted(pool, key=lambda row: (-row["meta"]["union_iou"], row["object_id"]))
    # "16%" and "30%" were made as shares of the mix, the others as shares of the pool.
    of_mix = {
        name: int(len(base) * share / (1 - share))
        for name, share in [(16, Fraction(3, 20)), (30, Fraction(1, 4))]
    }
    sizes = {0: 0, **of_mix, 50: round(len(pool) * 0.5), 75: round(len(pool) * 0.75)}
    mixes = {f"train_stage2_pv{name}.json": [*base, *best_first[:size]] for name, size in sizes.items()}
    mixes["train_stage2.json"] = [*base, *pool]
    for rows in mixes.values():
        Random(SEED).shuffle(rows)
    return mixes


def statistics(lines: Sequence[Record], train: Sequence[Record], held_out: Sequence[Record]) -> Record:
    parts = np.array([line["num_semantic_parts_labeled"] for line in lines])
    slots = np.array([len(row["meta"]["bcp_group_ids"]) for row in train or held_out])
    ious = [row["meta"]["union_iou"] for row in (*train, *held_out)]
    return {
        "summary": {
            "aligned_objects": len(lines),
            "parts": int(parts.sum()),
            "kept_parts": len(ious) // 3,
            "train_rows": len(train),
            "held_out_rows": len(held_out),
            "median_union_iou": round(float(np.median(ious)), 3),
            "mean_union_iou": round(float(np.mean(ious)), 3),
        },
        "parts_per_object": _distribution(parts)
        | {f"share_at_most_{n}": float((parts <= n).mean()) for n in (10, 16)},
        "slots_per_query": _distribution(slots) | {"share_single": float((slots == 1).mean())},
    }


def _distribution(counts: np.ndarray) -> Record:
    median, p90, p95 = np.percentile(counts, [50, 90, 95]).tolist()
    return {
        "histogram": dict(sorted(Counter(counts.tolist()).items())),
        "median": median,
        "p90": p90,
        "p95": p95,
    }
