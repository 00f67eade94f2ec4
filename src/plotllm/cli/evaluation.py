"""Measuring models: eval, score, compare and ablate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from plotllm.cli import options as o
from plotllm.errors import OutputError, SettingError

if TYPE_CHECKING:
    from plotllm.evaluation.judge import Judge

METRICS = "bleu,rouge,meteor,sbert"
Metrics = Annotated[str, Option(help="Among bleu, rouge, meteor, sbert and simcse; or all.")]
Sbert = Annotated[str | None, Option(help="A folder or hub id. [default: the paper's]")]
Simcse = Annotated[str | None, Option(help="A folder or hub id. [default: the paper's]")]
JudgeName = Annotated[
    str | None, Option(help="Send the captions to this model; the paper's is gpt-4o-2024-08-06.")
]
JudgeUrl = Annotated[str | None, Option(help="Any OpenAI-compatible endpoint. [default: OpenAI's]")]
JudgeKey = Annotated[
    str | None,
    Option("--judge-key-variable", help="The environment variable that holds that endpoint's key."),
]
JudgeTemplate = Annotated[Path | None, Option(help="A prompt with {ground_truth} and {model_output}.")]
JudgeWorkers = Annotated[int, Option(min=1, help="Requests at a time.")]
JudgeRetries = Annotated[int, Option(min=0, help="For each request.")]


def evaluate(
    data: Annotated[
        Path, Argument(help="A dataset's folder, one file of questions, or part-labelled meshes.")
    ],
    model: o.PaperModel = None,
    out: Annotated[Path | None, Option(help="The folder to write. [default: one in runs/evaluation]")] = None,
    only: Annotated[str, Option(help="Among c2s, s2c, objaverse and grin. [default: all present]")] = "",
    metrics: Metrics = METRICS,
    probe: Annotated[bool, Option("--probe", help="Also run the label-permutation probe.")] = False,
    runs: Annotated[int, Option(help="Of each benchmark that samples.")] = 5,
    seed: o.Seed = 0,
    limit: Annotated[int | None, Option(help="Use only this many objects of each benchmark.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest answer. [default: the paper's]")] = None,
    features: Annotated[
        list[Path] | None, Option(help="Packs, a store or clouds. [default: found beside the questions]")
    ] = None,
    partverse: Annotated[Path | None, Option(help="Raw PartVerse, for PartVerse-QA's mesh mIoU.")] = None,
    clouds: Annotated[Path | None, Option(help="The objects' clouds, for mesh mIoU and pictures.")] = None,
    sbert_model: Sbert = None,
    simcse_model: Simcse = None,
    judge: JudgeName = None,
    judge_url: JudgeUrl = None,
    judge_key: JudgeKey = None,
    judge_template: JudgeTemplate = None,
    judge_workers: JudgeWorkers = 8,
    judge_retries: JudgeRetries = 10,
    device: o.Device = None,
    dtype: o.Dtype = None,
    quantize: o.Quantize = None,
    engine: o.Engine = None,
    group_patches: o.GroupPatches = False,
) -> None:
    """Evaluate a model on a dataset, beside the paper's numbers. Run it again to resume."""
    import plotllm
    from plotllm.data.part_meshes import has_face_labels
    from plotllm.evaluation import evaluate as run
    from plotllm.evaluation.benchmark_results import Entry
    from plotllm.evaluation.caption_scores import Scoring
    from plotllm.evaluation.mesh_questions import evaluate_on_meshes
    from plotllm.evaluation.question_sets import find_question_sets
    from plotllm.evaluation.tables import print_tables
    from plotllm.progress import note
    from plotllm.ranks import Ranks

    values = {"only": _listed(only), "runs": runs, "seed": seed, "limit": limit, "probe": probe}
    paths = {"features": features or (), "clouds": clouds, "partverse": partverse}
    options = run.Options.parse({**values, **paths, "max_new_tokens": max_new_tokens}, "options")
    judging = _judge(judge, judge_url, judge_template, judge_workers, judge_retries, judge_key)
    scoring = Scoring(_listed(metrics), sbert_model, simcse_model, judging)
    if not (is_meshes := has_face_labels(data)):
        find_question_sets(data)  # a wrong folder should not have to wait for a 7B model
    ranks = Ranks.join(device)
    # One process leaves an unnamed device to `load`, which knows what the model fits on.
    wanted = ranks.device if ranks.size > 1 else device
    loaded = plotllm.load(
        model or "bundled", wanted, dtype, quantize, engine=engine, group_patches=group_patches
    )
    if is_meshes:
        entry = evaluate_on_meshes(loaded, data, out, options, scoring) if ranks.leads else None
    else:
        entry = run.evaluate(loaded, data, out, options, scoring, ranks)
    if entry:
        print_tables([entry, Entry.from_paper()])
        note(f"result files and report.html are in {entry.folder}")


def score(
    results: Annotated[Path, Argument(help="A result file of `plotllm eval`, or of the authors' code.")],
    out: Annotated[Path, Option(help="The file to write.", show_default=False)],
    metrics: Metrics = METRICS,
    questions: Annotated[Path | None, Option(help="Check that the rows are exactly this file's.")] = None,
    sbert_model: Sbert = None,
    simcse_model: Simcse = None,
    judge: JudgeName = None,
    judge_url: JudgeUrl = None,
    judge_key: JudgeKey = None,
    judge_template: JudgeTemplate = None,
    judge_workers: JudgeWorkers = 8,
    judge_retries: JudgeRetries = 10,
    device: o.Device = None,
) -> None:
    """Score one run's answers."""
    from plotllm.devices import pick_device
    from plotllm.evaluation.benchmark_results import Entry
    from plotllm.evaluation.caption_scores import Scoring
    from plotllm.evaluation.rescoring import score_file
    from plotllm.evaluation.tables import print_tables

    judging = _judge(judge, judge_url, judge_template, judge_workers, judge_retries, judge_key)
    scoring = Scoring(_listed(metrics), sbert_model, simcse_model, judging)
    result = score_file(results, out, scoring, questions, str(pick_device(device)))
    print_tables([Entry.of("This run", [result]), Entry.from_paper()])


def compare(
    evaluations: Annotated[
        list[str], Argument(help="Folders that `eval` wrote, or the paper's models, as in paper:full.")
    ],
    out: Annotated[Path | None, Option(help="Write a report, with the answers side by side (.html).")] = None,
    shares: Annotated[
        str, Option(help="Each one's percentage of the training questions, for the report's scaling curve.")
    ] = "",
) -> None:
    """Compare evaluations with the first: Welch's test over runs, and a paired bootstrap over objects."""
    from plotllm.evaluation.benchmark_results import read_entries
    from plotllm.evaluation.html_report import write_report
    from plotllm.evaluation.tables import print_tables

    if (out or shares) and not (out and out.suffix.lower() == ".html"):
        raise OutputError("the report needs an --out that ends in .html")
    if not all(each.replace(".", "", 1).isdecimal() for each in _listed(shares)):
        raise SettingError(f"--shares must be numbers, as in 0,16,100, not {shares!r}")
    entries = read_entries(evaluations)
    if out:
        write_report(out, entries, [float(each) for each in _listed(shares)])
    print_tables(entries)


def ablate(
    parts: Annotated[Path, Argument(help="A folder of part-labelled shards.")],
    out: Annotated[Path, Option(help="The folder to write.")] = Path("runs/ablation"),
    encoder: Annotated[str | None, Option(help="A model or an encoder. [default: the bundled one]")] = None,
    changes: Annotated[list[str] | None, Option("--set", help="key=value, for every variant.")] = None,
    metrics: Metrics = METRICS,
    device: o.Device = None,
) -> None:
    """Train and compare small versions of the paper's variants. Run it again to resume."""
    from plotllm.evaluation import ablation, caption_scores, tables

    scoring = caption_scores.Scoring(_listed(metrics))
    tables.print_tables(ablation.ablate(parts, out, encoder, changes or [], scoring, device))


def _judge(
    model: str | None,
    url: str | None,
    template: Path | None,
    workers: int,
    retries: int,
    key_variable: str | None,
) -> "Judge | None":
    from plotllm.evaluation.judge import Judge

    if (url or template or key_variable) and not model:
        raise SettingError("the judge's options need --judge, the name of the judge's model")
    return Judge(model, url, template, workers, retries, key_variable) if model else None


def _listed(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()
