"""Measuring models: eval, eval-parts, eval-chat, score, compare and ablate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from plotllm.cli import options as o
from plotllm.cli.job import ENDPOINT, Job, with_job
from plotllm.errors import OutputError, SettingError

if TYPE_CHECKING:
    from plotllm.evaluation.caption_scores import Scoring

METRICS = "bleu,rouge,meteor,sbert"
Embedder = Annotated[str | None, Option(help="A folder or hub id. [default: the paper's]")]


def _scoring(
    metrics: Annotated[str, Option(help="Among bleu, rouge, meteor, sbert and simcse; or all.")] = METRICS,
    sbert_model: Embedder = None,
    simcse_model: Embedder = None,
    judge: Annotated[
        str | None, Option(help="Send the captions to this model; the paper's is gpt-4o-2024-08-06.")
    ] = None,
    judge_url: Annotated[
        str | None, Option(help="Any OpenAI-compatible endpoint. [default: OpenAI's]")
    ] = None,
    judge_key_variable: Annotated[
        str | None, Option(help="The environment variable that holds that endpoint's key.")
    ] = None,
    judge_template: Annotated[
        Path | None, Option(help="A prompt with {ground_truth} and {model_output}.")
    ] = None,
    judge_workers: Annotated[int, Option(min=1, help="Requests at a time.")] = 8,
    judge_retries: Annotated[int, Option(min=0, help="For each request.")] = 10,
) -> "Scoring":
    from plotllm.evaluation.caption_scores import Scoring
    from plotllm.evaluation.judge import Judge

    judging = None
    if judge:
        judging = Judge(judge, judge_url, judge_template, judge_workers, judge_retries, judge_key_variable)
    elif judge_url or judge_template or judge_key_variable:
        raise SettingError("the judge's options need --judge, the name of the judge's model")
    return Scoring(_listed(metrics), sbert_model, simcse_model, judging)


@o.gathered("scoring", _scoring)
def evaluate(
    scoring: "Scoring",
    data: Annotated[
        Path, Argument(help="A dataset's folder, one file of questions, or part-labelled meshes.")
    ],
    model: o.PaperModel = None,
    out: Annotated[Path | None, Option(help="The folder to write. [default: one in runs/evaluation]")] = None,
    only: Annotated[str, Option(help="Among c2s, s2c, objaverse and grin. [default: all present]")] = "",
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
    from plotllm.evaluation.mesh_questions import evaluate_on_meshes
    from plotllm.evaluation.question_sets import find_question_sets
    from plotllm.evaluation.tables import print_tables
    from plotllm.progress import note
    from plotllm.ranks import Ranks

    values = {"only": _listed(only), "runs": runs, "seed": seed, "limit": limit, "probe": probe}
    paths = {"features": features or (), "clouds": clouds, "partverse": partverse}
    options = run.Options.parse({**values, **paths, "max_new_tokens": max_new_tokens}, "options")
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


@with_job("model_name", "finder", "device", "dtype", "quantize", "engine")
def eval_parts(
    job: Job,
    parts: Annotated[
        Path, Argument(help="A folder of part-labelled shards or meshes, or of meshes with named parts.")
    ],
    split: str = "val",
    out: Annotated[Path | None, Option(help="Also write the scores to this JSON file.")] = None,
    changes: Annotated[bool, Option(help="Also score turned, thinned and cluttered copies.")] = True,
) -> None:
    """Score `find` and `describe` against labelled points or faces, in plain and held-out wordings."""
    from plotllm.data.label_folders import has_shards
    from plotllm.data.labelled import read_part_shards
    from plotllm.data.part_meshes import read_part_meshes
    from plotllm.evaluation.part_clouds import evaluate_parts
    from plotllm.evaluation.part_masks import evaluate_meshes
    from plotllm.evaluation.tables import print_measures
    from plotllm.records import write_json

    if has_shards(parts):
        shapes = read_part_shards(parts, split)
        scores = evaluate_parts(job.model, shapes, changes)
    else:
        meshes = read_part_meshes(parts, split)
        scores = evaluate_meshes(job.model, meshes, changes)
    print_measures(scores)
    if out:
        write_json(out, scores)


@with_job("model_name", "device", "dtype", *ENDPOINT)
def eval_chat(
    job: Job,
    meshes: Annotated[
        Path, Argument(help="A folder of part-labelled meshes, or of meshes with named parts.")
    ],
    split: str = "val",
    out: Annotated[
        Path | None, Option(help="Also write the scores and every answer to this JSON file.")
    ] = None,
) -> None:
    """Score counts, places, false premises, follow-ups and names, in wordings that no model was taught."""
    from plotllm.data.part_meshes import read_part_meshes
    from plotllm.evaluation.conversation import evaluate_chat
    from plotllm.evaluation.tables import print_measures
    from plotllm.records import write_json

    labelled = read_part_meshes(meshes, split)
    scores, answers = evaluate_chat(job.model, labelled)
    print_measures(scores)
    if out:
        write_json(out, {"scores": scores, "answers": answers})


@o.gathered("scoring", _scoring)
def score(
    scoring: "Scoring",
    results: Annotated[Path, Argument(help="A result file of `plotllm eval`, or of the authors' code.")],
    out: Annotated[Path, Option(help="The file to write.", show_default=False)],
    questions: Annotated[Path | None, Option(help="Check that the rows are exactly this file's.")] = None,
    device: o.Device = None,
) -> None:
    """Score one run's answers."""
    from plotllm.devices import pick_device
    from plotllm.evaluation.benchmark_results import Entry
    from plotllm.evaluation.rescoring import score_file
    from plotllm.evaluation.tables import print_tables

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


@o.gathered("scoring", _scoring, "metrics")
def ablate(
    scoring: "Scoring",
    parts: Annotated[Path, Argument(help="A folder of part-labelled shards.")],
    out: Annotated[Path, Option(help="The folder to write.")] = Path("runs/ablation"),
    encoder: Annotated[str | None, Option(help="A model or an encoder. [default: the bundled one]")] = None,
    changes: Annotated[list[str] | None, Option("--set", help="key=value, for every variant.")] = None,
    device: o.Device = None,
) -> None:
    """Train and compare small versions of the paper's variants. Run it again to resume."""
    from plotllm.evaluation import ablation, tables

    tables.print_tables(ablation.ablate(parts, out, encoder, changes or [], scoring, device))


def _listed(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()
