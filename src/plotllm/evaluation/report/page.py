"""Filling in the report's page."""

import io
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from plotllm.atomic import atomic_path
from plotllm.evaluation.benchmarks import C2S, S2C, Benchmark
from plotllm.evaluation.entries import Entry
from plotllm.evaluation.report.curve import scaling_curve
from plotllm.evaluation.report.examples import extremes, ranking_metric
from plotllm.evaluation.report.sketches import Sketch
from plotllm.evaluation.results import Item, Result
from plotllm.evaluation.tables import METRICS, measured, tables
from plotllm.evaluation.terminal import LEGEND
from plotllm.extras import require
from plotllm.files import part_colour
from plotllm.model.text import cited_slots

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
    page = templates.get_template("page.html").render(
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
    whose = f" of {first.label}" * (len(results) > 1)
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
    return Example(
        item, _embedded(sketch.picture([cited_slots(item.question)] * (benchmark is S2C))), replies
    )


def _embedded(image: Image.Image) -> str:
    image.save(data := io.BytesIO(), "webp", quality=82)
    return _data_url("webp", data.getvalue())


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{b64encode(data).decode()}"
