"""Scoring masks and conversation against labels: eval-parts and eval-chat."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from plotllm.cli import options as o


def eval_parts(
    parts: Annotated[
        Path, Argument(help="A folder of part-labelled shards or meshes, or of meshes with named parts.")
    ],
    model: o.ModelName = None,
    split: str = "val",
    out: Annotated[Path | None, Option(help="Also write the scores to this JSON file.")] = None,
    changes: Annotated[bool, Option(help="Also score turned, thinned and cluttered copies.")] = True,
    finder: o.Finder = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    quantize: o.Quantize = None,
    engine: o.Engine = None,
) -> None:
    """Score `find` and `describe` against labelled points or faces, in plain and held-out wordings."""
    import plotllm
    from plotllm.data.label_folders import has_shards
    from plotllm.data.labelled import read_part_shards
    from plotllm.data.part_meshes import read_part_meshes
    from plotllm.evaluation.part_clouds import evaluate_parts
    from plotllm.evaluation.part_masks import evaluate_meshes
    from plotllm.evaluation.tables import print_measures
    from plotllm.records import write_json

    def loaded() -> plotllm.Model:
        return plotllm.load(model, device, dtype, quantize, finder=finder)

    if has_shards(parts):
        shapes = read_part_shards(parts, split)
        scores = evaluate_parts(loaded(), shapes, changes)
    else:
        meshes = read_part_meshes(parts, split)
        scores = evaluate_meshes(loaded(), meshes, changes)
    print_measures(scores)
    if out:
        write_json(out, scores)


def eval_chat(
    meshes: Annotated[
        Path, Argument(help="A folder of part-labelled meshes, or of meshes with named parts.")
    ],
    model: o.ModelName = None,
    split: str = "val",
    out: Annotated[
        Path | None, Option(help="Also write the scores and every answer to this JSON file.")
    ] = None,
    device: o.Device = None,
    dtype: o.Dtype = None,
    endpoint: o.EndpointUrl = None,
    endpoint_model: o.EndpointModel = None,
    endpoint_key: o.EndpointKey = None,
    endpoint_images: o.EndpointImages = False,
) -> None:
    """Score counts, places, false premises, follow-ups and names, in wordings that no model was taught."""
    import plotllm
    from plotllm.cli.job import EndpointOptions
    from plotllm.data.part_meshes import read_part_meshes
    from plotllm.evaluation.conversation import evaluate_chat
    from plotllm.evaluation.tables import print_measures
    from plotllm.records import write_json

    labelled = read_part_meshes(meshes, split)
    larger = EndpointOptions(endpoint, endpoint_model, endpoint_key, endpoint_images).named()
    scores, answers = evaluate_chat(plotllm.load(model, device, dtype, endpoint=larger), labelled)
    print_measures(scores)
    if out:
        write_json(out, {"scores": scores, "answers": answers})
