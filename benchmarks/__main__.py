"""Print a benchmark's table, then one line of JSON with its speedup."""

import argparse
import inspect
import json
from importlib import import_module

from rich.console import Console
from rich.table import Table

NAMES = ["geometry", "files", "commands", "questions", "prepare", "training", "evaluation", "server"]
NAMES += ["routes", "views", "chat", "masks", "exports", "decoding", "loading", "llamacpp", "accuracy"]
NAMES += ["peaks", "editing", "library"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument(
        "--size", choices=["tiny", "small", "7b"], help="of the language model, where there is one"
    )
    parser.add_argument("--model", help="a folder or hub id, for loading, llamacpp and accuracy")
    parser.add_argument(
        "--only",
        help="for loading and llamacpp: among default, float32, float16, bfloat16, int8, int4; "
        "for files: such as mesh.fbx,points.e57; for commands: such as find,eval,small; "
        "for library: among indexing, accuracy, queries, scale",
    )
    parser.add_argument("--index", help="for library: where to keep the index between runs")
    options = {key: value for key, value in vars(parser.parse_args()).items() if value}
    name = options.pop("name")
    run = import_module(f"benchmarks.{name}").run
    if unknown := options.keys() - inspect.signature(run).parameters.keys():
        parser.error(f"{name} does not take --{min(unknown)}")
    rows, speedup = run(**options)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = Table(*columns)
    for row in rows:
        cells = (row.get(column, "") for column in columns)
        table.add_row(*(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells))
    Console(width=160, markup=False).print(table)
    print(json.dumps({"benchmark": name, "speedup": round(speedup, 2), "rows": rows}))


if __name__ == "__main__":
    main()
