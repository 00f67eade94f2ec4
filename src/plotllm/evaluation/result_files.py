"""Result files in the layouts of the authors' release."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from plotllm.evaluation.benchmark_results import Item
from plotllm.evaluation.benchmarks import C2S, GRIN, OBJAVERSE, S2C, Benchmark
from plotllm.evaluation.judge import Judge, Verdict

Record = dict[str, Any]
Columns = Mapping[str, Sequence[Any]]

TRADITIONAL = "traditional"
INVALID = -1
JUDGE_KEY = "gpt_model"  # only our files have it
# A row's field, and the summary's name for its mean.
_MEANS = {
    "jaccard_tokens": "mean_jaccard",
    "exact_set_match": "exact_set_match_rate",
    "geometric_iou_points": "mean_geometric_iou_points",
    "geometric_iou_patches": "mean_geometric_iou_patches",
    "word_f1": "mean_word_f1",
    "exact_norm_match": "exact_norm_match_rate",
}


def predictions_name(benchmark: Benchmark, questions: Path, run: int) -> str:
    number = f"_run{run}" if benchmark.sampled else ""
    return f"{questions.stem}_{benchmark.ending}{number}.json"


def evaluated_path(predictions: Path, by: str) -> Path:
    """`by` is "traditional" or a judge's model."""
    stem, name = predictions.stem.removesuffix(f"_evaluated_{TRADITIONAL}"), re.sub(r"[^\w.-]", "_", by)
    return predictions.with_name(f"{stem}_evaluated_{name}.json")


def predictions(
    benchmark: Benchmark, items: Sequence[Item], answers: Sequence[str], columns: Columns, settings: Record
) -> Record:
    """`columns` are the rows' further fields."""
    keys = ("gold", "prediction") if benchmark in (C2S, S2C) else ("ground_truth", "model_output")
    summary: Record = {"num_samples": len(items)}
    summary |= {_MEANS[name]: _mean(values) for name, values in columns.items() if name in _MEANS}
    if "geometric_iou_points" in columns:
        summary["num_geometric_iou_samples"] = sum(
            each is not None for each in columns["geometric_iou_points"]
        )
    prompt: dict[Benchmark, Record] = {
        OBJAVERSE: {"prompt": benchmark.prompt},
        GRIN: {"inference_prompt": inference_prompt(items)},
    }
    results = _rows(items, answers, columns, keys)
    return {**prompt.get(benchmark, {}), "summary": summary | settings, "results": results}


def slot_columns(scores: Mapping[str, Sequence[Sequence[float | None]]]) -> Columns:
    return {
        "jaccard_tokens": scores["jaccard"][0],
        "exact_set_match": list(map(bool, scores["exact_match"][0])),
    }


def traditional(items: Sequence[Item], answers: Sequence[str], scores: Columns, models: Record) -> Record:
    by_row = [dict(zip(scores, values, strict=True)) for values in zip(*scores.values(), strict=True)]
    return {
        "inference_prompt": inference_prompt(items),
        "overall_scores": {metric: f"{fmean(values):.4f}" for metric, values in scores.items()},
        "embedding_models": models,
        "results": _rows(items, answers, {"scores": by_row}),
    }


def judged(
    items: Sequence[Item], answers: Sequence[str], verdicts: Sequence[Verdict], judge: Judge
) -> Record:
    valid = [each.score for each in verdicts if each.score is not None]
    columns: Columns = {
        "gpt_score": [INVALID if each.score is None else each.score for each in verdicts],
        "gpt_reason": [each.reason for each in verdicts],
    }
    return {
        "inference_prompt": inference_prompt(items),
        JUDGE_KEY: judge.model,
        "gpt_prompt": judge.template,
        "average_score": f"{fmean(valid):.2f}" if valid else None,
        "total_score": f"{sum(valid):.2f}",
        "total_predictions": len(verdicts),
        "invalid_responses": len(verdicts) - len(valid),
        "prompt_tokens": sum(each.prompt_tokens for each in verdicts),
        "completion_tokens": sum(each.completion_tokens for each in verdicts),
        "GPT_cost": None,  # prices depend on the endpoint
        "results": _rows(items, answers, columns),
    }


def inference_prompt(items: Sequence[Item]) -> str:
    return items[0].question if len({item.question for item in items}) == 1 else "(each row's own question)"


def _rows(
    items: Sequence[Item],
    answers: Sequence[str],
    columns: Columns,
    keys: tuple[str, str] = ("ground_truth", "model_output"),
) -> list[Record]:
    names = ["object_id", *keys, *columns]
    ids, golds = [item.object_id for item in items], [item.gold for item in items]
    return [
        dict(zip(names, row, strict=True)) for row in zip(ids, golds, answers, *columns.values(), strict=True)
    ]


def _mean(values: Sequence[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return fmean(known) if known else None
