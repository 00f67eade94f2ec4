"""Teaching a views model the names in some meshes.

Only each name's own embedding is learnt. The head stays as it is, so no other word or object is forgotten.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from plotllm.data.part_meshes import PartMesh, read_part_meshes
from plotllm.errors import DataError, ShapeError
from plotllm.parts.eyes import Eyes
from plotllm.parts.knowledge import TAUGHT, Knowledge, Words, knowledge_folder
from plotllm.parts.vocabulary import OPTIONAL, singular
from plotllm.progress import note, progress
from plotllm.ranks import Ranks
from plotllm.records import write_json
from plotllm.settings import Settings
from plotllm.training.views.lessons import Lessons, marks
from plotllm.training.views.sightings import Example, Wanted, keep_example

PULL = 0.25  # how far a name starts out towards what its parts look like
KIND_SHARE = 0.15  # a kind that a mesh resembles this much gets its parts


class TeachingRecipe(Settings):
    kind: Literal["teaching"]
    start: str = "general"  # or the folder of a model that was taught before
    held_out: float = Field(0.2, ge=0, lt=1)  # the share of the meshes that a trial run is scored on
    passes: PositiveInt = 40  # over the meshes
    rate: PositiveFloat = 0.002


def teach(recipe: TeachingRecipe, start: str, data: Path, folder: Path, ranks: Ranks) -> None:
    eyes = Eyes(Knowledge.load(knowledge_folder(start)), ranks.device, torch.float32)
    examples = _examples(read_part_meshes(data), eyes)
    order = np.random.default_rng(0).permutation(len(examples))
    count = min(max(round(recipe.held_out * len(examples)), recipe.held_out > 0), len(examples) - 1)
    held, rest = ([examples[each] for each in some] for some in (order[:count], order[count:]))

    def scored(label: str, knowledge: Knowledge, some: Sequence[Example]) -> dict[str, float]:
        scores = marks(knowledge, some, Eyes(knowledge, eyes.device, eyes.dtype, eyes.towers).words)
        return {f"{label}: {name}": score for name, score in scores.items()}

    scores: dict[str, float] = {"meshes": len(examples), "meshes held out of the trial": count}
    if held:
        scores |= scored("held out, before", eyes.knowledge, held)
        scores |= scored("held out, after", _taught(eyes, rest, recipe), held)
    knowledge = _taught(eyes, examples, recipe)
    scores |= scored("all, before", eyes.knowledge, examples) | scored("all, after", knowledge, examples)
    for name, score in scores.items():
        note(f"{name}: {score:.3g}")
    write_json(folder / "scores.json", scores)
    knowledge.save(folder / "model")


def _examples(meshes: Sequence[PartMesh], eyes: Eyes) -> list[Example]:
    examples = []
    with tempfile.TemporaryDirectory() as scratch, progress("Meshes", len(meshes)) as advance:
        for mesh in meshes:
            try:
                specimen = mesh.read()
                if len(np.unique(specimen.parts)) < 2:
                    raise ShapeError(f"{mesh.file}: its groups do not name a part of it")
                up = specimen.shape.up if specimen.shape.up_declared else eyes.up_axis(specimen.shape, None)
                keep_example(wanted := Wanted(replace(mesh, upright=False)), eyes.towers, Path(scratch), up)
                examples.append(Example.load(wanted, Path(scratch)))
            except ShapeError as error:
                note(f"left out {error}")
            advance(1)
    if not examples:
        raise DataError("none of the meshes has nodes or groups that are named after its parts")
    return examples


def _taught(eyes: Eyes, examples: Sequence[Example], recipe: TeachingRecipe) -> Knowledge:
    knowledge, names = _extended(eyes, examples), sorted({name for each in examples for name in each.names})
    rows = [knowledge.rows[singular(name) + TAUGHT] for name in names]
    start = knowledge.name_words[rows] + PULL * torch.stack(
        [_appearance(name, examples) for name in names]
    ).to(eyes.device)
    learnt = [F.normalize(each, dim=1).requires_grad_() for each in (start, knowledge.name_meanings[rows])]

    def read(texts: Sequence[str]) -> Words:
        own = [names.index(text) for text in texts]
        return Words(texts, *(F.normalize(each[own], dim=1) for each in learnt))

    summaries = torch.stack([each.summary for each in examples]).to(eyes.device)
    lessons = Lessons(
        knowledge, examples, list(map(knowledge.expect, knowledge.kind_logits(summaries))), read
    )
    optimiser, rng = torch.optim.Adam(learnt, recipe.rate), np.random.default_rng(0)
    with progress("Teaching", recipe.passes) as advance:
        for done in range(recipe.passes):
            optimiser.param_groups[0]["lr"] = recipe.rate * (1 - done / recipe.passes)
            for number in range(len(examples)):
                if (loss := lessons.loss(number, rng)).requires_grad:
                    loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            advance(1)
    with torch.no_grad():
        _, knowledge.name_words[rows], knowledge.name_meanings[rows] = read(names)
    return knowledge


def _appearance(name: str, examples: Sequence[Example]) -> Tensor:
    """Return the direction in SigLIP's space from the rest of these objects to their parts of this name."""
    differences = []
    for example in (each for each in examples if name in each.names):
        sight, truth = example.sights[0].to("cpu"), example.truths[0][:, example.names.index(name)]
        inside, outside = (F.normalize(each * sight.areas, p=1, dim=0) for each in (truth, 1 - truth))
        differences.append((inside - outside) @ sight.words)
    return F.normalize(torch.stack(differences).mean(dim=0), dim=0)


def _extended(eyes: Eyes, examples: Sequence[Example]) -> Knowledge:
    """Return a copy that expects the new names on objects like these, and has a row for each."""
    old = eyes.knowledge
    kinds, taught = {kind: list(parts) for kind, parts in old.lexicon.kinds.items()}, dict(old.taught)
    for example in examples:
        likely = old.expect(old.kind_logits(example.summary.to(eyes.device))).kinds
        names = [singular(name) for name in example.names]
        for kind, chance in likely.items():
            # A word that the model had keeps its old sense, except on the very kinds that were shown.
            is_shown = chance >= min(KIND_SHARE, max(likely.values()))
            own = [name for name in dict.fromkeys(names) if is_shown or name not in old.singulars]
            listed = {singular(part.removesuffix(OPTIONAL)) for part in kinds[kind]}
            kinds[kind] += [name + OPTIONAL for name in own if name not in listed]
            taught[kind] = sorted({*taught.get(kind, ()), *own})
    names = sorted({singular(name) for each in examples for name in each.names})
    new = [row for name in names for row in (name, name + TAUGHT) if row not in old.rows]
    knowledge = Knowledge(old.head.config, replace(old.lexicon, kinds=kinds), [*old.names, *new], taught)
    state = dict(old.state_dict())
    if new:
        _, words, meanings = eyes.words([each.removesuffix(TAUGHT) for each in new])
        state["name_words"] = torch.cat([old.name_words, words])
        state["name_meanings"] = torch.cat([old.name_meanings, meanings])
    knowledge.load_state_dict(state)
    return knowledge.to(eyes.device).eval().requires_grad_(False)
