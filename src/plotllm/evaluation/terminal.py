"""Tables on standard output."""

from collections.abc import Sequence

from rich import box, table
from rich.console import Console

from plotllm.evaluation.entries import Entry
from plotllm.evaluation.tables import Table, tables

LEGEND = "± is the standard deviation over runs. Brackets are a 95% interval over objects."
_STYLES = {"model": None, "yardstick": "dim", "paper": "italic"}


def print_tables(entries: Sequence[Entry]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 400  # one line for each row, for whatever reads them
    for benchmark, group in tables(entries).items():
        for each in group:
            console.print(f"{benchmark.title}: {each.title}", style="bold")
            console.print(_grid(each), *each.notes, sep="\n")
            console.print()
    console.print(LEGEND)


def _grid(scores: Table) -> table.Table:
    columns = [
        table.Column(each, justify="right" if each else "left", overflow="fold") for each in scores.headings
    ]
    grid = table.Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for line in scores.lines:
        grid.add_row(*line.cells, style=_STYLES[line.kind])
    return grid
