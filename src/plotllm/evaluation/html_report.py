"""The report: one HTML file, with its tables, scaling curve (Figure 6) and pictures inside."""

import io
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from plotllm.atomic import atomic_path
from plotllm.errors import SettingError
from plotllm.evaluation.benchmark_results import PAPER, Entry, Item, Result
from plotllm.evaluation.benchmarks import BENCHMARKS, C2S, S2C, Benchmark
from plotllm.evaluation.sketches import Sketch, extremes, ranking_metric
from plotllm.evaluation.tables import LEGEND, METRICS, measured, tables
from plotllm.extras import require
from plotllm.files import part_colour
from plotllm.model.prompting import cited_slots

SLOT_GROUPS = ("predicted, not gold", "gold, missed", "correct")  # in the palette's orange, blue and green


@dataclass(frozen=True)
class Reply:
    label: str
    text: str
    score: str
    picture: str | None


@dataclass(frozen=True)
class Example:
    item: Item
    picture: str | None
    replies: list[Reply]


def write_report(path: Path, entries: Sequence[Entry], shares: Sequence[float] = ()) -> None:
    jinja = require("jinja2", "eval")
    templates = jinja.Environment(
        loader=jinja.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja.StrictUndefined
    )
    page = templates.get_template("html_report.html").render(
        labels=[entry.label for entry in entries if entry.results] or [entry.label for entry in entries],
        legend=LEGEND,
        curve=_data_url("svg+xml", scaling_curve(entries, shares)) if shares else None,
        key=[(name, part_colour(number)) for number, name in enumerate(SLOT_GROUPS)],
        sections=[(each, made, _galleries(each, entries)) for each, made in tables(entries).items()],
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _galleries(benchmark: Benchmark, entries: Sequence[Entry]) -> dict[str, list[Example]]:
    """The first model's best and worst rows, with every model's answer to them."""
    if not (results := measured(benchmark, entries)):
        return {}
    first, result = results[0]
    whose = f" of {first.label}" if len(results) > 1 else ""
    titles = (f"{end} answers{whose}, by {METRICS[ranking_metric(result)][0]}" for end in ("Best", "Worst"))
    return {
        title: [_example(row, results) for row in rows]
        for title, rows in zip(titles, extremes(result), strict=True)
        if rows
    }


def _example(row: int, results: Sequence[tuple[Entry, Result]]) -> Example:
    first, result = results[0]
    item, benchmark = result.items[row], result.benchmark
    sketch = Sketch.read(first.folder, benchmark.name, item.object_id) if first.folder else None
    replies = []
    for entry, own in results:
        text, metric, picture = own.answers[0][row], ranking_metric(own), None
        if sketch and benchmark is C2S:
            predicted, gold = set(cited_slots(text)), set(cited_slots(item.gold))
            picture = _embedded(sketch.picture([predicted - gold, gold - predicted, predicted & gold]))
        heading, style = METRICS[metric]
        replies.append(Reply(entry.label, text, f"{heading} {own.scores[metric][0][row]:{style}}", picture))
    if sketch is None or benchmark is C2S:
        return Example(item, None, replies)
    asked_about = [cited_slots(item.question)] if benchmark is S2C else []
    return Example(item, _embedded(sketch.picture(asked_about)), replies)


def _embedded(image: Image.Image) -> str:
    image.save(data := io.BytesIO(), "webp", quality=82)
    return _data_url("webp", data.getvalue())


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(data).decode()}"


def scaling_curve(entries: Sequence[Entry], shares: Sequence[float]) -> bytes:
    """Return an SVG of each benchmark's main scores against the share of part questions trained on."""
    evaluated = [entry for entry in entries if entry.results]
    if len(shares) != len(evaluated):
        raise SettingError(f"--shares needs a number for each of the {len(evaluated)} evaluations")
    points = sorted(zip(shares, evaluated, strict=True), key=lambda point: point[0])
    panels = [
        (name, metric)
        for name, result in evaluated[0].results.items()
        for metric in (ranking_metric(result), "judge")
        if all(metric in entry.estimates.get(name, {}) for entry in evaluated)
    ]
    if not panels:
        raise SettingError("--shares needs evaluations that have a benchmark and its metrics in common")
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = require("matplotlib.figure", "eval").Figure((4.2 * columns, 3.2 * rows), layout="constrained")
    for number, (name, metric) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        found = [entry.estimates[name][metric] for _, entry in points]
        x, means = [share for share, _ in points], [each.mean for each in found]
        axes.plot(x, means, "o-", color="#0072b2", label="Measured, 95% over objects")
        bounds = zip(*(each.interval or (each.mean, each.mean) for each in found), strict=True)
        axes.fill_between(x, *bounds, color="#0072b2", alpha=0.15, linewidth=0)
        if reported := PAPER["scaling"].get(name, {}).get(metric):
            label = f"Paper, on {BENCHMARKS[name].dataset}"
            axes.plot(PAPER["scaling"]["shares"], reported, "s--", color="#888", markersize=4, label=label)
        axes.set(
            title=BENCHMARKS[name].title, xlabel="Share of the part questions (%)", ylabel=METRICS[metric][0]
        )
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8)
    figure.savefig(svg := io.BytesIO(), format="svg")
    return svg.getvalue()
