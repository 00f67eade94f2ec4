"""From shapes to a trained model: prepare, build-qa, train and export."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from plotllm.cli import options as o
from plotllm.cli.startup import preload

if TYPE_CHECKING:
    from plotllm.model.featuriser import Featuriser
    from plotllm.ranks import Ranks

Folder = Annotated[Path, Option("--out", help="The folder to write.", show_default=False)]


def prepare(
    shapes: Annotated[Path, Argument(help="A folder of 3D files, or a 3DCoMPaT HDF5 file.")],
    out: Folder,
    model: o.PaperModel = None,
    k: o.K = None,
    partition: o.Recipe = None,
    up: o.Up = None,
    columns: o.Columns = None,
    packs: Annotated[bool, Option("--packs", help="Write the release's .pack.npz files.")] = False,
    device: o.Device = None,
) -> None:
    """Compute features and partitions for many shapes. Run it again to resume."""
    preload("plotllm.model.checkpoints.encoders")
    from plotllm.data.prepare import prepare as run
    from plotllm.data.shapes import open_shapes

    collection = open_shapes(shapes, columns)
    featuriser, ranks = _featuriser(model, device, k, partition)
    done = run(collection, featuriser, out, ranks, up=up, as_packs=packs)
    if ranks.leads:
        _finish(f"{done.encoded} encoded, {done.reused} already in {out}", done.failures)


def build_qa(
    source: Annotated[
        Path, Argument(help="Meshes with named parts, raw PartVerse, or part-labelled shards.")
    ],
    out: Folder,
    model: o.PaperModel = None,
    clouds: Annotated[Path | None, Option(help="For PartVerse: the folder of PointLLM's clouds.")] = None,
    features: Annotated[Path | None, Option(help="Packs or a store to use. [default: made in OUT]")] = None,
    k: o.K = None,
    partition: o.Recipe = None,
    up: o.Up = None,
    held_out: Annotated[
        int | None, Option(help="Objects to hold out. [default: a tenth, at most 200]")
    ] = None,
    seen: Annotated[list[Path] | None, Option(help="Dialogues whose objects are never held out.")] = None,
    base: Annotated[Path | None, Option(help="Dialogues to mix with, for the scaling subsets.")] = None,
    device: o.Device = None,
) -> None:
    """Build part questions in PartVerse-QA's layout from labelled shapes."""
    preload("plotllm.model.checkpoints.encoders")
    from plotllm.data.questions.build import build_questions
    from plotllm.data.questions.sources import open_labelled

    labelled = open_labelled(source, clouds)
    featuriser, ranks = _featuriser(model, device, k, partition)
    statistics, failures = build_questions(
        labelled,
        featuriser,
        out,
        ranks,
        features=features,
        up=up,
        held_out=held_out,
        seen=seen or [],
        base=base,
    )
    if ranks.leads:
        _finish(json.dumps(statistics["summary"], indent=1), failures)


def train(
    recipe: Annotated[str, Argument(help="A TOML file, or a built-in recipe's name.")],
    data: Annotated[Path, Option(help="The folder that the recipe's data paths start from.")] = Path(),
    out: Annotated[Path, Option(help="Each recipe gets a folder in here.")] = Path("runs"),
    changes: Annotated[
        list[str] | None, Option("--set", help="key=value, or name:key=value for an earlier recipe.")
    ] = None,
    device: o.Device = None,
) -> None:
    """Train a recipe, after those that it starts from. Run it again to resume."""
    from plotllm.ranks import Ranks
    from plotllm.training.run import train as run

    folder = run(recipe, data, out, changes or [], device)
    if Ranks.join(device).leads:
        print(folder)


def export(
    model: Annotated[str, Argument(help="A model's folder or hub id.")],
    out: Folder,
    dtype: Annotated[str, Option(help="Of the language model's weights.")] = "bfloat16",
    group_patches: o.GroupPatches = False,
) -> None:
    """Write a model in the layout that the authors' code loads."""
    import plotllm
    from plotllm.model.checkpoints.released_layout import export_network

    export_network(plotllm.load(model, "cpu", dtype, group_patches=group_patches).network, out)
    print(out)


def _featuriser(
    model: str | None, device: str | None, k: int | None, partition: str | None
) -> tuple["Featuriser", "Ranks"]:
    from plotllm.model.checkpoints.encoders import load_featuriser
    from plotllm.model.checkpoints.locating import Source
    from plotllm.progress import note
    from plotllm.ranks import Ranks

    source, ranks = Source.find(model), Ranks.join(device)
    featuriser = load_featuriser(source, ranks.device, k, partition)
    if ranks.leads:
        note(f"encoder: {source.name} ({ranks.device}), K = {featuriser.k}, {featuriser.recipe} partition")
    return featuriser, ranks


def _finish(result: str, failures: dict[str, str]) -> None:
    from plotllm.progress import note

    for reason in failures.values():
        note(f"error: {reason}")
    print(result)
    if failures:
        note(f"{len(failures)} shapes failed and were left out")
        raise Exit(1)
