"""Running a recipe, and those that it starts from, each in its own folder."""

import gc
import shutil
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from plotllm.atomic import locked
from plotllm.data.label_folders import Splits, label_files, read_splits
from plotllm.data.labelled import LabelledShape, read_part_shards
from plotllm.errors import SettingError, TrainingError
from plotllm.extras import require
from plotllm.model.backbone import recompute_activations
from plotllm.model.checkpoints.encoders import is_whole_model, save_encoder
from plotllm.model.checkpoints.loading import describe
from plotllm.model.checkpoints.locating import Source
from plotllm.model.checkpoints.native import save_network
from plotllm.model.checkpoints.weights import compacted, distinct_state
from plotllm.model.network import Network
from plotllm.progress import note
from plotllm.ranks import Ranks
from plotllm.records import digest, file_digest, read_json, write_json
from plotllm.training.adapters import import_peft, make_trainable
from plotllm.training.budget import check_memory
from plotllm.training.chat_adapter import TalkRecipe, train_talker
from plotllm.training.datasets import input_files, load_data
from plotllm.training.dialogue_stage import Stage
from plotllm.training.loop import computes_in_bfloat16, fit
from plotllm.training.pretraining import EncoderRecipe, Pretraining
from plotllm.training.recipe_files import RUN_FILE, Link, parse_recipe, read_chain, recorded_recipe
from plotllm.training.sharding import distribute, trained_weights
from plotllm.training.stage_recipe import StageRecipe
from plotllm.training.start import starting_dtype, starting_network
from plotllm.training.synthetic.generated_corpus import GeneratedData, KeptViews
from plotllm.training.views.recipe import ViewsRecipe, train_views
from plotllm.training.views.teaching import TeachingRecipe, teach

# These change how a run is carried out, not what it computes.
FREE_TO_CHANGE = {"checkpoint_minutes", "validations", "tokens_per_pass", "gradient_checkpointing", "workers"}


def train(
    recipe: str,
    data: Path = Path(),
    out: Path = Path("runs"),
    overrides: Sequence[str] = (),
    device: str | None = None,
    views: KeptViews | None = None,
) -> Path:
    """Run or resume a recipe, after any that it starts from. Return the trained model's folder.

    Runs that differ only in the model behind the encoder can pass the same `views`, to encode them once.
    """
    require("tensorboard", "train")
    chain, ranks = read_chain(recipe, overrides), Ranks.join(device)
    identities: list[dict[str, Any]] = []
    wishes = []
    for link in chain:  # so that a late stage's missing data shows before an early stage's days of work
        wishes.append(_identity(link, data, digest(identities[-1]) if identities else None))
        identities.append(_checked_folder(out / link.name, wishes[-1]))
    _check_chain(chain, out, ranks)
    ranks.wait()

    earlier: Path | None = None
    for link, wanted, identity in zip(chain, wishes, identities, strict=True):
        folder = out / link.name
        with locked(folder, leads=ranks.leads and not (folder / "model").exists()):
            _checked_folder(folder, wanted)  # another run may have used it meanwhile
            ranks.wait()
            if (folder / "model").exists():
                if ranks.leads:
                    note(f"{link.name}: already trained")
            else:
                if ranks.leads:
                    write_json(folder / RUN_FILE, identity)
                if isinstance(link.recipe, EncoderRecipe):
                    _pretrain(link.recipe, data, folder, ranks)
                elif isinstance(link.recipe, ViewsRecipe):
                    train_views(link.recipe, data, folder, ranks)
                elif isinstance(link.recipe, TeachingRecipe):
                    teach(link.recipe, str(earlier or link.recipe.start), data, folder, ranks)
                elif isinstance(link.recipe, TalkRecipe):
                    train_talker(link.recipe, folder, ranks)
                else:
                    start = Source.find(earlier or link.recipe.start)
                    _run_stage(link.recipe, start, data, folder, ranks, views if link is chain[-1] else None)
                if ranks.leads:
                    shutil.rmtree(folder / "checkpoints", ignore_errors=True)
                ranks.wait()
        earlier = folder / "model"
    return out / chain[-1].name / "model"


def _check_chain(chain: Sequence[Link], out: Path, ranks: Ranks) -> None:
    """Refuse now what would stop a later stage on this machine."""
    waiting = [link for link in chain if not (out / link.name / "model").exists()]
    for recipe in (link.recipe for link in waiting):
        if not isinstance(recipe, StageRecipe):
            if ranks.size > 1:
                raise TrainingError(
                    "encoders and view finders train in one process; run that recipe without torchrun first"
                )
        elif recipe.language == "lora4" and ranks.size > 1:
            raise TrainingError("4-bit weights cannot be sharded; use one process, or language = 'lora'")
        elif recipe.language in ("lora", "lora4"):
            import_peft()
            if recipe.language == "lora4":
                require("bitsandbytes", "train")
    if waiting:
        done = chain[: chain.index(waiting[0])]
        check_memory(waiting, out / done[-1].name / "model" if done else None, ranks)


def _identity(link: Link, data: Path, earlier: str | None) -> dict[str, Any]:
    recipe = link.recipe
    if isinstance(recipe, EncoderRecipe):
        files = sorted((data / recipe.parts).glob("*.json"))
    elif isinstance(recipe, ViewsRecipe):
        files = sorted((data / recipe.meshes).glob("*.json"))
    elif isinstance(recipe, TeachingRecipe):
        files = label_files(data)
    elif isinstance(recipe, TalkRecipe):
        files = []
    else:
        files = input_files(recipe.data, data)
    settings = recipe.model_dump(mode="json", exclude=FREE_TO_CHANGE)
    return {**settings, "data files": [file_digest(file) for file in files], "earlier run": earlier}


def _checked_folder(folder: Path, identity: dict[str, Any]) -> dict[str, Any]:
    """Return the run's identity. Progress never mixes with other settings; without any, a run restarts."""
    if not any((folder / name).exists() for name in ("model", "checkpoints/checkpoint.json")):
        return identity
    stored = read_json(folder / RUN_FILE)
    if not (folder / "model").exists() and "cooldown" in identity:
        stored["cooldown"] = identity["cooldown"]
    # Parsing gives a setting that is newer than the run its default.
    before = stored | parse_recipe(recorded_recipe(stored), folder / RUN_FILE).model_dump(
        mode="json", exclude=FREE_TO_CHANGE
    )
    if changed := [key for key, value in before.items() if identity.get(key) != value]:
        raise TrainingError(
            f"{folder} holds a run with other {', '.join(changed)}; choose another --out, "
            f"or give {folder / RUN_FILE} as the recipe to go on with that run"
        )
    return stored


def _pretrain(recipe: EncoderRecipe, data: Path, folder: Path, ranks: Ranks) -> None:
    train_shapes, val_shapes = (read_part_shards(data / recipe.parts, split) for split in ("train", "val"))
    task = Pretraining(recipe, train_shapes, val_shapes, ranks.device)
    write_json(folder / "scores.json", fit(task, recipe, folder, ranks))
    save_encoder(task.encoder, folder / "model", task.segmenter)


def _run_stage(
    recipe: StageRecipe, start: Source, data: Path, folder: Path, ranks: Ranks, views: KeptViews | None
) -> None:
    four_bit = recipe.language == "lora4"
    bfloat16, dtype = computes_in_bfloat16(recipe, ranks.device), starting_dtype(recipe, ranks.device)

    @cache
    def labelled() -> Splits:
        return read_splits(data / _generated(recipe).parts)

    @cache
    def named_shapes() -> list[LabelledShape]:
        return _generated(recipe).with_built(labelled().named, recipe.seed)

    build = partial(starting_network, recipe, start, dtype, named_shapes)

    network = build()
    if ranks.leads and network.masks is None and is_whole_model(start) and describe(start, False)[0].masks:
        note(f"this data has no part labels, so {start.name} loses its mask head; see finetune_masks")
    make_trainable(network, recipe, ranks.device if four_bit else None)
    if recipe.gradient_checkpointing:
        recompute_activations(network.llm)
    distribute(network, ranks, bfloat16)
    corpus, validation = load_data(recipe, network, data, labelled, folder.parent / "features", ranks, views)
    scores = fit(Stage(recipe, network, corpus, validation, ranks), recipe, folder, ranks)
    weights = trained_weights(network, ranks)
    del network, corpus, validation
    gc.collect()
    if ranks.leads:
        write_json(folder / "scores.json", scores)
        _save(build, recipe, weights, folder / "model")


def _generated(recipe: StageRecipe) -> GeneratedData:
    if recipe.data.generated is None:
        raise SettingError("a new language model learns its vocabulary from data.generated, which is not set")
    return recipe.data.generated


def _save(
    build: Callable[[], Network], recipe: StageRecipe, weights: dict[str, Tensor], folder: Path
) -> None:
    """Put the trained weights into a fresh start, which is neither sharded nor quantised."""
    network = build()
    if recipe.save_dtype in ("float32", "int8"):
        network.float()  # merging adapters into 16-bit weights would round them away
    merge = make_trainable(network, recipe)
    with torch.no_grad():
        while weights:
            name, value = weights.popitem()
            network.get_parameter(name).copy_(value)
    merge()
    state = distinct_state(network)
    if recipe.save_dtype == "int8":
        state = compacted(state)
    else:
        dtype = getattr(torch, recipe.save_dtype)
        state = {
            name: value if name.startswith("encoder.") else value.to(dtype) for name, value in state.items()
        }
    save_network(network, folder, state)
