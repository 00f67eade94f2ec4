"""The `plotllm` command. Each command imports what it needs when it runs, so `--help` is instant."""

import os
import sys
import warnings

import typer

from plotllm.cli import asking, assisting, evaluation, library, parts, talking, training, view
from plotllm.errors import PlotLLMError

app = typer.Typer(
    help="Talk about the parts of a 3D object.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    talking.ask,
    asking.find,
    asking.parts,
    talking.describe,
    talking.chat,
    asking.regions,
    view.view,
    library.index,
    library.search,
    library.catalogue,
    library.duplicates,
    assisting.mcp,
    training.prepare,
    training.build_qa,
    training.train,
    training.export,
):
    app.command()(command)
app.command("eval")(evaluation.evaluate)
app.command()(parts.eval_parts)
app.command()(parts.eval_chat)
app.command()(evaluation.score)
app.command()(evaluation.compare)
app.command()(evaluation.ablate)


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    warnings.filterwarnings("ignore", "loadtxt: ")  # a truncated file gets a message of our own
    try:
        app(prog_name="plotllm")
    except PlotLLMError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
