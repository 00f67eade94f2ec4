"""Scores as tables of text, for standard output and for the report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rich import box, table
from rich.console import Console

from plotllm.evaluation import slot_scores
from plotllm.evaluation.benchmark_results import PAPER, Entry, Result, reported
from plotllm.evaluation.benchmarks import BENCHMARKS, Benchmark
from plotllm.evaluation.statistics import Estimate, Scores, bootstrap, estimates, row_means, welch

# Each metric's heading and number format.
METRICS = {
    "jaccard": ("Jaccard", ".3f"),
    "exact_match": ("Exact match", ".1%"),
    "mesh_iou": ("Mesh mIoU", ".3f"),
    "mesh_iou_median": ("Median mesh IoU", ".3f"),
    "names_part": ("Names the part", ".1%"),
    "word_f1": ("Word-F1", ".3f"),
    "bleu-1": ("BLEU-1", ".2f"),
    "bleu-4": ("BLEU-4", ".2f"),
    "rouge-l": ("ROUGE-L", ".2f"),
    "meteor": ("METEOR", ".2f"),
    "sbert_similarity": ("SBERT", ".2f"),
    "simcse_similarity": ("SimCSE", ".2f"),
    "judge": ("Judge", ".2f"),
}
NONE = "–"
_PAPERS_ROWS = {slot_scores.PERMUTED: "permuted", slot_scores.GOLD: "gold", slot_scores.ORACLE: "oracle"}

Kind = Literal["model", "yardstick", "paper"]
Scored = tuple[str, Kind, Mapping[str, Estimate]]

LEGEND = "± is the standard deviation over runs. Brackets are a 95% interval over objects."
_STYLES = {"model": None, "yardstick": "dim", "paper": "italic"}


class Line(NamedTuple):
    kind: Kind
    cells: list[str]


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    lines: list[Line]
    notes: list[str] = field(default_factory=list)


def tables(entries: Sequence[Entry]) -> dict[Benchmark, list[Table]]:
    """Return the tables of each benchmark that was evaluated; without any, of those that the paper has."""
    shown = [entry for entry in entries if entry.results] or entries
    found = {}
    for name, benchmark in BENCHMARKS.items():
        if any(name in entry.estimates for entry in shown):
            having = [entry for entry in entries if name in entry.estimates]
            made = (make(benchmark, having) for make in (_scores, _differences, _by_source))
            found[benchmark] = [table for table in made if table.lines]
    return found


def measured(benchmark: Benchmark, entries: Sequence[Entry]) -> list[tuple[Entry, Result]]:
    return [(entry, entry.results[benchmark.name]) for entry in entries if benchmark.name in entry.results]


def _scores(benchmark: Benchmark, entries: Sequence[Entry]) -> Table:
    results = measured(benchmark, entries)
    rows: list[Scored] = []
    for entry, result in results:
        rows.append((entry.label, "model", entry.estimates[benchmark.name]))
        for name, scores in result.probes.items():
            rows.append((f"{entry.label}, {name}", "model", estimates(scores, result.objects)))
    yardsticks = {name: scores for _, result in results for name, scores in result.yardsticks.items()}
    rows += [(name, "yardstick", estimates(scores)) for name, scores in yardsticks.items()]
    rows += [
        (entry.label, "paper", entry.estimates[benchmark.name]) for entry in entries if not entry.results
    ]
    extras = {*yardsticks, *(name for _, result in results for name in result.probes)}
    for name, key in _PAPERS_ROWS.items():
        if name in extras and len(results) < len(entries):
            rows.append((f"Paper: {name.lower()}", "paper", reported(PAPER["c2s"][key])))
    title = f"{benchmark.dataset}, as the paper reports it"
    if results:
        result = results[0][1]
        title = f"{len(result.items)} questions about {len(set(result.objects))} objects"
    return _table(title, benchmark, rows, list(_notes(benchmark, entries)))


def _notes(benchmark: Benchmark, entries: Sequence[Entry]) -> Iterator[str]:
    results = measured(benchmark, entries)
    for note in dict.fromkeys(note for _, result in results for note in result.notes):
        labels = [entry.label for entry, result in results if note in result.notes]
        yield note if len(labels) == len(results) else f"{', '.join(labels)}: {note}"
    if len(results) < len(entries) and not _as_in_paper(benchmark, entries):
        yield (
            f"The paper's numbers are for the {benchmark.rows} questions of {benchmark.dataset}. "
            "These are not those, so the two do not compare."
        )


def _as_in_paper(benchmark: Benchmark, entries: Sequence[Entry]) -> bool:
    return all(len(result.items) == benchmark.rows for _, result in measured(benchmark, entries))


def _by_source(benchmark: Benchmark, entries: Sequence[Entry]) -> Table:
    """Split the rows by the `source` of ids of the form `source/id`."""
    results = measured(benchmark, entries)
    objects = results[0][1].objects if results else []
    sources: dict[str, list[int]] = {}
    for number, object_id in enumerate(objects):
        sources.setdefault(object_id.partition("/")[0], []).append(number)
    rows: list[Scored] = []
    if len(sources) > 1 and all("/" in each for each in objects):
        for source, numbers in sorted(sources.items()):
            name, ids = f"{source} ({len(numbers)})", [objects[i] for i in numbers]
            for entry, result in results:
                label = f"{name}: {entry.label}" if len(results) > 1 else name
                rows.append((label, "model", estimates(_only(result.scores, numbers), ids)))
            if baseline := results[0][1].yardsticks.get(slot_scores.ALL_SLOTS):
                rows.append((f"{source}: all slots", "yardstick", estimates(_only(baseline, numbers))))
    return _table("By source (questions)", benchmark, rows, [])


def _differences(benchmark: Benchmark, entries: Sequence[Entry]) -> Table:
    """Test each entry against the first."""
    first, *others = (entry for entry in entries if entry.results or _as_in_paper(benchmark, entries))
    name, lines = benchmark.name, []
    for entry in others:
        base, own = first.estimates[name], entry.estimates[name]
        paired = bool(first.results and entry.results)
        for metric in (each for each in benchmark.metrics if each in base and each in own):
            heading, style = METRICS[metric]
            p, interval = welch(own[metric], base[metric]), None
            if paired and metric in (result := first.results[name]).scores:
                gaps = row_means(entry.results[name].scores[metric]) - row_means(result.scores[metric])
                interval = bootstrap(gaps, result.objects)
            if p is not None or interval:
                gap = f"{own[metric].mean - base[metric].mean:+{style}}"
                tests = (
                    _interval(interval, f"+{style}") if interval else NONE,
                    NONE if p is None else f"{p:.3g}",
                )
                lines.append(Line("model", [f"{entry.label}: {heading}", gap, *tests]))
    headings = ["", "Difference", "Paired bootstrap, 95%", "Welch's p"]
    return Table(f"Differences from {first.label}", headings, lines)


def _table(title: str, benchmark: Benchmark, rows: Sequence[Scored], notes: list[str]) -> Table:
    metrics = [metric for metric in benchmark.metrics if any(metric in found for *_, found in rows)]
    lines = [
        Line(kind, [label, *(_cell(found.get(metric), METRICS[metric][1]) for metric in metrics)])
        for label, kind, found in rows
    ]
    return Table(title, ["", *(METRICS[metric][0] for metric in metrics)], lines, notes)


def _cell(estimate: Estimate | None, style: str) -> str:
    if estimate is None:
        return NONE
    if estimate.deviation is not None:
        return f"{estimate.mean:{style}} ± {estimate.deviation:{style}}"
    return f"{estimate.mean:{style}}" + (
        f" {_interval(estimate.interval, style)}" if estimate.interval else ""
    )


def _interval(interval: tuple[float, float], style: str) -> str:
    return f"[{interval[0]:{style}}, {interval[1]:{style}}]"


def _only(scores: Scores, numbers: Sequence[int]) -> Scores:
    return {metric: [[run[i] for i in numbers] for run in runs] for metric, runs in scores.items()}


def print_tables(entries: Sequence[Entry]) -> None:
    console = _console()
    for benchmark, group in tables(entries).items():
        for each in group:
            console.print(f"{benchmark.title}: {each.title}", style="bold")
            console.print(_grid(each), *each.notes, sep="\n")
            console.print()
    console.print(LEGEND)


def print_measures(measures: Mapping[str, Mapping[str, Any]]) -> None:
    """Print what `evaluate_parts` returns."""
    sources = sorted({source for each in measures.values() for source in each["sources"]})
    grid = table.Table(
        "Measure", "Count", "All", "95% interval", *sources, box=box.SIMPLE_HEAD, show_edge=False
    )
    for name, each in measures.items():
        interval = "[{:.3f}, {:.3f}]".format(*each["interval"]) if each["interval"] else ""
        means = (f"{each['sources'][source]:.3f}" if source in each["sources"] else "" for source in sources)
        grid.add_row(name, str(each["count"]), f"{each['mean']:.3f}", interval, *means)
    _console().print(grid)


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 400  # one line for each row, for whatever reads them
    return console


def _grid(scores: Table) -> table.Table:
    columns = [
        table.Column(each, justify="right" if each else "left", overflow="fold") for each in scores.headings
    ]
    grid = table.Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for line in scores.lines:
        grid.add_row(*line.cells, style=_STYLES[line.kind])
    return grid
