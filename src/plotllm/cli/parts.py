"""Scoring masks and free wordings: eval-parts."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from plotllm.cli import options as o


def eval_parts(
    parts: Annotated[Path, Argument(help="A folder of part-labelled shards.")],
    model: o.ModelName = None,
    split: str = "val",
    out: Annotated[Path | None, Option(help="Also write the scores to this JSON file.")] = None,
    changes: Annotated[bool, Option(help="Also turn each shape, drop its colour and thin it.")] = True,
    device: o.Device = None,
    dtype: o.Dtype = None,
    quantize: o.Quantize = None,
    engine: o.Engine = None,
) -> None:
    """Score `find` and `describe` against labelled points, in plain and held-out wordings."""
    import plotllm
    from plotllm.data.labelled import read_part_shards
    from plotllm.evaluation.parts import evaluate_parts
    from plotllm.evaluation.terminal import print_measures
    from plotllm.records import write_json

    shapes = read_part_shards(parts, split)
    scores = evaluate_parts(plotllm.load(model, device, dtype, quantize, engine=engine), shapes, changes)
    print_measures(scores)
    if out:
        write_json(out, scores)
