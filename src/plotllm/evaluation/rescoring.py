"""`plotllm score`: scoring a result file of ours or of the authors'."""

from pathlib import Path
from typing import Any

from plotllm.data.annotations import some_of
from plotllm.errors import DataError, OutputError
from plotllm.evaluation import result_files
from plotllm.evaluation.benchmark_results import Item, Result
from plotllm.evaluation.benchmarks import C2S, GRIN, OBJAVERSE, S2C, Benchmark
from plotllm.evaluation.caption_scores import Captions, Scoring
from plotllm.evaluation.question_sets import find_question_sets
from plotllm.evaluation.slot_scores import slot_result
from plotllm.metrics.overlap import slot_tokens
from plotllm.model.config import ModelConfig
from plotllm.records import read_json, write_json


def score_file(
    path: Path, out: Path, scoring: Scoring | None = None, questions: Path | None = None, device: str = "cpu"
) -> Result:
    """Write the scores to `out`. With `questions`, first check that the file answers exactly those."""
    if out.is_dir() or (out.exists() and path.exists() and out.samefile(path)):
        raise OutputError(f"{out} is a folder or the file being scored; name another --out")
    content, scoring = read_json(path), scoring or Scoring()
    items, answers = _read_rows(content, path)
    benchmark, summary = _benchmark(content["results"][0], items), _summary(content, path)
    if questions is not None:
        _check_rows(items, benchmark, path, questions)
    if benchmark is C2S:
        result = slot_result(items, answers, k := summary.get("k", ModelConfig().k))
        write_json(
            out,
            result_files.predictions(C2S, items, answers, result_files.slot_columns(result.scores), {"k": k}),
        )
        return result
    captions = Captions(benchmark, items, [answers])
    captions.score(scoring.scorer(device), [out])
    if scoring.judge is not None:
        captions.judge(scoring.judge, [out], out.parent)
    return captions.result()


def _read_rows(content: Any, path: Path) -> tuple[list[Item], list[str]]:
    rows = content.get("results") if isinstance(content, dict) else None
    if not (rows and isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise DataError(f"{path} is not a result file: it needs a `results` array with at least one row")
    prompt = str(content.get("prompt") or content.get("inference_prompt") or "")
    texts = [
        (row.get("ground_truth", row.get("gold")), row.get("model_output", row.get("prediction")))
        for row in rows
    ]
    faults = [
        f"row {number}"
        for number, (row, pair) in enumerate(zip(rows, texts, strict=True))
        if "object_id" not in row or not all(isinstance(text, str) for text in pair)
    ]
    if faults:
        raise DataError(
            f"{len(faults)} rows of {path} lack an object_id, a ground_truth or gold text, or a model_output "
            f"or prediction text: {some_of(faults)}"
        )
    items = [
        Item(object_id=str(row["object_id"]), question=prompt, gold=gold)
        for row, (gold, _) in zip(rows, texts, strict=True)
    ]
    return items, [answer for _, answer in texts]


def _summary(content: dict[str, Any], path: Path) -> dict[str, Any]:
    summary, count = content.get("summary", {}), len(content["results"])
    if not isinstance(summary, dict) or not isinstance(summary.get("k", 0), int):
        raise DataError(f"{path} has a malformed summary")
    if summary.get("num_samples", count) != count:
        raise DataError(f"{path} has {count} rows, but its summary says {summary['num_samples']}")
    return summary


def _benchmark(row: dict[str, Any], items: list[Item]) -> Benchmark:
    if "gold" in row:
        return C2S if all(slot_tokens(item.gold) for item in items) else S2C
    return GRIN if "human_prompt" in row else OBJAVERSE


def _check_rows(items: list[Item], benchmark: Benchmark, path: Path, questions: Path) -> None:
    """The release drops rows silently and pairs the rest by position, so compare ids and references."""
    sets = find_question_sets(questions)
    rows = next((each for each in sets if each.benchmark is benchmark), sets[0]).rows
    asked = [(row.object_id, row.turns[1].strip()) for row in rows]
    given = [(item.object_id, item.gold.strip()) for item in items]
    if asked != given:
        at = next(
            (i for i, (a, b) in enumerate(zip(asked, given, strict=False)) if a != b),
            min(len(asked), len(given)),
        )
        raise DataError(
            f"{path} does not answer {rows[0].file}: it has {len(given)} rows for {len(asked)} questions, "
            f"and they differ from row {at} on"
        )
