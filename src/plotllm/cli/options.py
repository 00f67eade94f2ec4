"""Options that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Command = Callable[..., None]

File = Annotated[Path, Argument(help="A 3D file, or a released .pack.npz.", show_default=False)]
GeneralModel = Annotated[str | None, Option("--model", help="general, or a folder taught from it.")]
PaperModel = Annotated[str | None, Option("--model", help="A folder or hub id. [default: bundled]")]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. [default: the best present]")]
Dtype = Annotated[str | None, Option(help="float32, bfloat16 or float16. [default: the fastest that fits]")]
Quantize = Annotated[
    str | None, Option(help="int8 or int4: less memory, at a cost in accuracy. [default: neither]")
]
Engine = Annotated[
    str | None,
    Option(help="torch or llamacpp. [default: torch; with --quantize, the faster]"),
]
GroupPatches = Annotated[bool, Option("--group-patches", help="For the paper's grouping-only checkpoint.")]
Up = Annotated[
    str | None,
    Option("--up", help="x, y, z, -x, -y, -z, or a vector such as 0,1,0.2. [default: the file's own]"),
]
Columns = Annotated[
    str | None, Option(help="A text cloud's x,y,z and perhaps r,g,b, by name or by number from 1: 2,3,4.")
]
Instances = Annotated[bool, Option("--instances", help="Split each part into its separate pieces.")]
MaxNewTokens = Annotated[int, Option(help="The longest answer.")]
Temperature = Annotated[float, Option(help="0 is greedy; above that, answers are sampled.")]
Seed = Annotated[int, Option(help="Makes sampling repeatable.")]
K = Annotated[int | None, Option("--k", help="The number of regions. [default: the model's]")]
Recipe = Annotated[str | None, Option("--partition", help="released or paper. [default: the model's]")]


def gathered(parameter: str, make: Callable[..., object], *names: str) -> Callable[[Command], Command]:
    """Give a command the options that `make` declares, or only those named, in place of one parameter.

    That parameter receives what `make` returns for them.
    """
    declared = inspect.signature(make).parameters
    added = [declared[name].replace(kind=inspect.Parameter.KEYWORD_ONLY) for name in names or declared]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            made = make(**{each.name: given.pop(each.name) for each in added})
            command(**given, **{parameter: made})

        own = [each for each in inspect.signature(command).parameters.values() if each.name != parameter]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return run

    return decorate
