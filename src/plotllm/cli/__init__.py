"""The `plotllm` command. Each command imports what it needs when it runs, so `--help` is instant."""

import os
import sys
import warnings

import typer

from plotllm.cli import evaluation, finding, library, serving, talking, training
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
    finding.find,
    finding.parts,
    talking.describe,
    talking.chat,
    finding.regions,
    serving.view,
    library.index,
    library.search,
    library.catalogue,
    library.duplicates,
    serving.mcp,
    training.prepare,
    training.build_qa,
    training.train,
    training.export,
):
    app.command()(command)
app.command("eval")(evaluation.evaluate)
app.command()(evaluation.eval_parts)
app.command()(evaluation.eval_chat)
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
