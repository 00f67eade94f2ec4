"""Tables on standard output."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box, table
from rich.console import Console

from plotllm.evaluation.entries import Entry
from plotllm.evaluation.tables import Table, tables

LEGEND = "± is the standard deviation over runs. Brackets are a 95% interval over objects."
_STYLES = {"model": None, "yardstick": "dim", "paper": "italic"}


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
