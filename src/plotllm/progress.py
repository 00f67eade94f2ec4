"""Notes and progress bars. They go to standard error, so that results can be piped."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

# Markup is off because file names and questions are users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

NOTICEABLE_BYTES = 200_000_000


def note(text: str) -> None:
    console.print(text)


@contextmanager
def progress(
    label: str,
    total: int,
    done: int = 0,
    show: bool = True,
    counter: type[ProgressColumn] = MofNCompleteColumn,
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, which is drawn only on a terminal."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), counter()
    hidden = not (show and console.is_terminal)
    with Progress(
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=hidden,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=total, completed=done)
        yield lambda count: bar.advance(task, count)


def bytes_progress(label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    """The same for reading, where there is enough of it to wait for."""
    return progress(label, total, show=total > NOTICEABLE_BYTES, counter=DownloadColumn)
