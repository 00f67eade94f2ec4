"""`plotllm eval`: from a model and a dataset to result files and a report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from plotllm.atomic import locked
from plotllm.data.questions.sources import PartVerse
from plotllm.errors import OutputError, SettingError
from plotllm.evaluation import result_files
from plotllm.evaluation.answering import Question, answer, decoding_for
from plotllm.evaluation.benchmark_results import Entry, Evaluation, Result
from plotllm.evaluation.benchmarks import C2S, GRIN, S2C
from plotllm.evaluation.caption_scores import Captions, Scoring
from plotllm.evaluation.html_report import write_report
from plotllm.evaluation.judge import Judge
from plotllm.evaluation.question_sets import QuestionSet, Task, find_question_sets
from plotllm.evaluation.sketches import save_sketches
from plotllm.evaluation.slot_scores import Probe, slot_result
from plotllm.inference.model import Model
from plotllm.metrics.captions import CaptionScorer
from plotllm.metrics.overlap import union_iou
from plotllm.model.prompting import cited_slots
from plotllm.progress import note
from plotllm.ranks import Ranks
from plotllm.records import digest, read_json, write_json
from plotllm.settings import Settings

Run = Sequence[Question]

SETTINGS = "settings.json"
DEFAULT_FOLDER = Path("runs/evaluation")


@dataclass(frozen=True)
class Recorder:
    folder: Path
    model: Model
    seed: int
    tokens: Mapping[Question, list[int]]

    def slots(self, task: Task, run: Run, probed: Run | None) -> Result:
        answers, notes = self._texts(run), self._notes(task, [run])
        probe = Probe(probed[0].labels or (), self._texts(probed)) if probed else None
        if probe:
            notes.append(f"The probe labels the regions, in order, {', '.join(map(str, probe.labels))}.")
        result = slot_result(task.items, answers, self.model.config.k, task.masks, probe, notes)
        self._write(task, run, 1, {**result_files.slot_columns(result.scores), **_geometric(task, answers)})
        return result

    def captions(self, task: Task, runs: Sequence[Run], scorer: CaptionScorer, judge: Judge | None) -> Result:
        captions = Captions(task.benchmark, task.items, list(map(self._texts, runs)), self._notes(task, runs))
        if task.benchmark is S2C and task.questions.manifest:
            captions.score_naming([row.turns[1] for row in task.questions.rows])
        paths = [self._write(task, run, i + 1, _columns(task, captions, i)) for i, run in enumerate(runs)]
        captions.score(
            scorer, [result_files.evaluated_path(path, result_files.TRADITIONAL) for path in paths]
        )
        if judge is not None:
            captions.judge(judge, paths, self.folder)
        return captions.result()

    def _texts(self, run: Run) -> list[str]:
        return [self.model.network.text.tokenizer.decode(self.tokens[each]) for each in run]

    def _notes(self, task: Task, runs: Sequence[Run]) -> list[str]:
        ends = [self.tokens[each][-1] for run in runs for each in run]
        cut = len(ends) - ends.count(self.model.network.text.stop_id)
        if not cut:
            return list(task.notes)
        return [*task.notes, f"{cut} of the {len(ends)} answers were cut at the token limit."]

    def _write(self, task: Task, run: Run, number: int, columns: result_files.Columns) -> Path:
        path = self.folder / result_files.predictions_name(task.benchmark, task.questions.file, number)
        settings = {
            "model": self.model.name,
            "annotations": str(task.questions.file),
            "k": self.model.config.k,
            **vars(run[0].decoding),
            "seed": self.seed,
            "run_id": number,
        }
        write_json(
            path, result_files.predictions(task.benchmark, task.items, self._texts(run), columns, settings)
        )
        return path


def _columns(task: Task, captions: Captions, run: int) -> result_files.Columns:
    if task.benchmark is S2C:
        return {name: captions.scores[name][run] for name in ("word_f1", "exact_norm_match")}
    if task.benchmark is GRIN:
        rows = task.rows
        return {
            "human_prompt": [row.turns[0] for row in rows],
            "conversation_type": [row.kind for row in rows],
        }
    return {}


def _geometric(task: Task, answers: Sequence[str]) -> result_files.Columns:
    """The release's IoU between the predicted and the gold slots, in which bare numbers count as slots."""
    sources = {row.object_id: source for row, source in zip(task.rows, task.sources, strict=True)}
    patch_counts = {each: np.bincount(source[each].regions.labels) for each, source in sources.items()}
    points, patches = [], []
    for row, text in zip(task.rows, answers, strict=True):
        pair = (
            cited_slots(text) or list(map(int, re.findall(r"\b\d{1,9}\b", text))),
            cited_slots(row.turns[1]),
        )
        overlap = task.overlaps.get(row.object_id)
        points.append(union_iou(*pair, overlap.slot_sizes) if overlap else None)
        patches.append(union_iou(*pair, patch_counts[row.object_id]))
    assignment = ["pointbert_group"] * len(answers)
    return {
        "geometric_iou_points": points,
        "geometric_iou_patches": patches,
        "point_patch_assign": assignment,
    }


class Options(Settings):
    only: tuple[str, ...] = ()  # benchmarks; by default, all that the data has
    runs: PositiveInt = 5
    seed: NonNegativeInt = 0
    limit: PositiveInt | None = None  # objects of each benchmark
    max_new_tokens: PositiveInt | None = None
    probe: bool = False
    features: tuple[Path, ...] = ()
    clouds: Path | None = None
    partverse: Path | None = None


def evaluate(
    model: Model,
    data: Path,
    out: Path | None = None,
    options: Options | None = None,
    scoring: Scoring | None = None,
    ranks: Ranks | None = None,
) -> Entry | None:
    """Run or resume an evaluation. Every rank answers; the first scores, and the others return None."""
    options, scoring, ranks = options or Options(), scoring or Scoring(), ranks or Ranks(model.network.device)
    sets = find_question_sets(data)
    settings = _settings(model, sets, options)
    out = out or default_folder(model, data, settings)
    check_folder(out, settings)
    tasks = _tasks(model, sets, options)
    scores_captions = ranks.leads and any(task.benchmark is not C2S for task in tasks)
    scorer = scoring.scorer(model.device) if scores_captions else None
    with locked(out, leads=ranks.leads):
        check_folder(out, settings)  # another evaluation may have run meanwhile
        ranks.wait()
        if ranks.leads:
            write_json(out / SETTINGS, settings)
            note(f"{model.name} ({model.engine.summary}) -> {out}")

        labels = tuple(np.random.default_rng(options.seed).permutation(model.config.k).tolist())
        runs = {task: _runs(task, options) for task in tasks}
        probes = {
            task: [replace(each, labels=labels) for each in runs[task][0]]
            for task in tasks
            if options.probe and task.benchmark is C2S
        }
        questions = [
            each for run in [*(run for task in tasks for run in runs[task]), *probes.values()] for each in run
        ]
        identity = [settings[key] for key in ("weights", "dtype", "device")]
        tokens = answer(model.engine, identity, questions, out / "cache" / "answers", ranks)
        if not ranks.leads:
            return None

        recorder = Recorder(out, model, options.seed, tokens)
        results = [
            recorder.slots(task, runs[task][0], probes.get(task))
            if scorer is None or task.benchmark is C2S
            else recorder.captions(task, runs[task], scorer, scoring.judge)
            for task in tasks
        ]
        Evaluation(settings={"model": model.name, "data": str(data), **settings}, results=results).write(out)
        save_sketches(out, tasks, results, model.config.encoder, options.clouds)
        entry = Entry.of(model.name, results, out)
        write_report(out / "report.html", [entry, Entry.from_paper()])
        return entry


def _settings(model: Model, sets: list[QuestionSet], options: Options) -> dict[str, Any]:
    """What decides the answers. Anything else may be added to a folder later."""
    return {
        "format_version": 1,
        "weights": model.fingerprint(),
        "dtype": model.dtype,
        "device": model.device.partition(":")[0],
        "questions": {each.file.stem + ":" + each.benchmark.name: each.fingerprint for each in sets},
        **options.model_dump(mode="json", include={"seed", "runs", "limit", "max_new_tokens", "features"}),
    }


def default_folder(model: Model, data: Path, settings: dict[str, Any]) -> Path:
    name = re.sub(r"[^\w.-]+", "_", "-".join(Path(each).resolve().name for each in (model.name, data)))
    return DEFAULT_FOLDER / f"{name}-{digest(settings)[:8]}"


def check_folder(out: Path, settings: dict[str, Any]) -> None:
    before = read_json(out / SETTINGS) if (out / SETTINGS).is_file() else None
    if not isinstance(before, dict):
        if out.is_file() or any(out.glob("[!.]*")):
            raise OutputError(f"{out} holds something other than an evaluation; choose another --out")
    elif changed := [key for key, value in settings.items() if before.get(key) != value]:
        raise OutputError(f"{out} holds an evaluation with other {', '.join(changed)}; choose another --out")


def _tasks(model: Model, sets: list[QuestionSet], options: Options) -> list[Task]:
    """Check all the data before the first answer."""
    present = [each.benchmark.name for each in sets]
    if absent := [name for name in options.only if name not in present]:
        raise SettingError(f"the data has no benchmark {absent[0]!r}; it has {', '.join(present)}")
    chosen = [each for each in sets if each.benchmark.name in (options.only or present)]
    if not model.config.part_tokens and any(each.benchmark in (C2S, S2C) for each in chosen):
        raise SettingError(f"{model.name} has no part tokens, so it cannot take c2s or s2c; see --only")
    if options.probe and not any(each.benchmark is C2S for each in chosen):
        raise SettingError("--probe needs caption-to-slots questions")
    if options.partverse and not (options.clouds and (options.partverse / "anno_infos").is_dir()):
        raise SettingError("--partverse is raw PartVerse's folder, with anno_infos, and needs --clouds too")
    meshes = PartVerse(options.partverse, options.clouds) if options.partverse and options.clouds else None
    return [
        Task.of(each, model.network.featuriser, options.features, options.limit, meshes) for each in chosen
    ]


def _runs(task: Task, options: Options) -> list[list[Question]]:
    benchmark = task.benchmark
    return [
        [
            Question(
                benchmark,
                row,
                source,
                decoding_for(benchmark, row, run, options.seed, options.max_new_tokens),
            )
            for row, source in zip(task.rows, task.sources, strict=True)
        ]
        for run in range(options.runs if benchmark.sampled else 1)
    ]
