"""Tables on standard output."""

from collections.abc import Sequence

from rich import box, table
from rich.console import Console

from plotllm.evaluation.entries import Entry
from plotllm.evaluation.tables import tables

LEGEND = "± is the standard deviation over runs. Brackets are a 95% interval over objects."
_STYLES = {"model": None, "yardstick": "dim", "paper": "italic"}


def print_tables(entries: Sequence[Entry]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 400  # one line for each row, for whatever reads them
    for each in (each for group in tables(entries).values() for each in group):
        columns = [
            table.Column(heading, justify="right" if heading else "left", overflow="fold")
            for heading in each.headings
        ]
        grid = table.Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for line in each.lines:
            grid.add_row(*line.cells, style=_STYLES[line.kind])
        console.print(each.title, style="bold")
        console.print(grid, *each.notes, sep="\n")
        console.print()
    console.print(LEGEND)
