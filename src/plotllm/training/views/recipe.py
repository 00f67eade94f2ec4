"""The recipe that makes the `general` model."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from plotllm.atomic import atomic_path
from plotllm.data.part_meshes import read_part_meshes
from plotllm.parts.head import HeadConfig
from plotllm.parts.knowledge import KIND_PROMPT, Knowledge, Words
from plotllm.parts.looking import Towers
from plotllm.parts.vocabulary import Lexicon
from plotllm.progress import progress
from plotllm.ranks import Ranks
from plotllm.records import write_json
from plotllm.training.loop import LoopSettings, fit
from plotllm.training.views.lessons import Lessons, marks
from plotllm.training.views.muon import HeadOptimiser
from plotllm.training.views.probes import fit_kinds, fit_second_look, fit_up, stacked_glances
from plotllm.training.views.sightings import Example, Wanted, examples_of, model_labelled, plan

TEXTS_AT_ONCE = 16


class ViewsRecipe(LoopSettings):
    """Paths are relative to the data folder."""

    kind: Literal["views"]
    optimiser: HeadOptimiser
    meshes: str  # labelled faces, with a train and a val split
    # The meshes of the model-labelled set: game art, and Sweet Home 3D's .sh3f archives. Both or neither.
    library: str = ""
    furniture: str = ""
    head: HeadConfig = HeadConfig()
    steps: PositiveInt
    batch: PositiveInt  # objects
    main_weight: PositiveFloat = 1.0  # how much more often one of `meshes` is drawn than a model-labelled one


class HeadTraining:
    module: nn.Module

    def __init__(
        self, recipe: ViewsRecipe, lessons: Lessons, odds: np.ndarray, score: Callable[[], dict[str, float]]
    ) -> None:
        self.module, self.steps = lessons.knowledge.head.train(), recipe.steps
        self._recipe, self._lessons, self._odds, self._score = recipe, lessons, odds / odds.sum(), score

    def losses(self, step: int) -> Iterator[Tensor]:
        rng = np.random.default_rng([self._recipe.seed, step])
        for number in rng.choice(len(self._odds), self._recipe.batch, p=self._odds):
            yield self._lessons.loss(number, rng) / self._recipe.batch

    def validate(self) -> dict[str, float]:
        self.module.eval()
        scores = self._score()
        self.module.train()
        return scores


def train_views(recipe: ViewsRecipe, data: Path, folder: Path, ranks: Ranks) -> None:
    towers = Towers.load(ranks.device, torch.float32)
    main, held_out = (read_part_meshes(data / recipe.meshes, split) for split in ("train", "val"))
    sources = data / recipe.library, data / recipe.furniture
    extra = model_labelled(*sources, folder / "furniture") if recipe.library else []
    examples = examples_of(plan(main, extra), towers, folder / "examples")
    validation = examples_of([Wanted(mesh) for mesh in held_out], towers, folder / "examples")
    knowledge, scores = fit_views(recipe, examples, validation, TextReader(towers, folder), folder, ranks)
    write_json(folder / "scores.json", scores)
    knowledge.save(folder / "model")


def fit_views(
    recipe: ViewsRecipe,
    examples: Sequence[Example],
    validation: Sequence[Example],
    reader: "TextReader",
    folder: Path,
    ranks: Ranks,
) -> tuple[Knowledge, dict[str, float]]:
    torch.manual_seed(recipe.seed)
    knowledge = _untrained(recipe.head, examples, reader).to(ranks.device)
    lessons = Lessons(knowledge, examples, list(map(knowledge.expect, fit_kinds(knowledge, examples))))
    fit_up(knowledge, examples)
    fit_second_look(knowledge, examples)
    # A main mesh is there in three forms, of which the mesh itself matters most.
    forms = [each.wanted for each in examples]
    odds = np.array(
        [recipe.main_weight * (1.5 if each.all_views else 0.4) if each.is_main else 1 for each in forms]
    )
    reader.words([name for each in validation for name in each.names])  # all at once
    task = HeadTraining(
        recipe, lessons, odds, lambda: marks(knowledge, validation, lambda names, _: reader.words(names))
    )
    torch.set_flush_denormal(True)  # sharp attention makes many, and each is slow
    try:
        scores = fit(task, recipe, folder, ranks)
    finally:
        torch.set_flush_denormal(False)  # it holds for all of the caller's arithmetic too
    glances, ups = stacked_glances(validation, ranks.device)
    return knowledge, scores | {
        "up axis, at a glance": (knowledge.up(glances)[0].argmax(dim=1) == ups).float().mean().item()
    }


class TextReader:
    """SigLIP takes minutes over the lexicon, so what it has read is kept in the run's folder."""

    def __init__(self, towers: Towers, folder: Path) -> None:
        self._towers, self._file = towers, folder / "texts.safetensors"
        self._read = load_file(self._file) if self._file.exists() else {}

    def siglip(self, texts: Sequence[str]) -> Tensor:
        return self._kept("", self._towers.siglip.read, texts)

    def minilm(self, texts: Sequence[str]) -> Tensor:
        return self._kept("meaning of ", self._towers.minilm.read, texts)

    def words(self, texts: Sequence[str]) -> Words:
        return Words(texts, self.siglip(texts), self.minilm(texts))

    def _kept(self, prefix: str, read: Callable[[Sequence[str]], Tensor], texts: Sequence[str]) -> Tensor:
        if new := [text for text in dict.fromkeys(texts) if prefix + text not in self._read]:
            self._read |= {
                prefix + text: row.clone() for text, row in zip(new, _in_turns(read, new).cpu(), strict=True)
            }
            with atomic_path(self._file) as scratch:
                save_file(self._read, scratch)
        return torch.stack([self._read[prefix + text] for text in texts]).to(self._towers.device)


def _in_turns(read: Callable[[Sequence[str]], Tensor], texts: Sequence[str]) -> Tensor:
    rows = []
    with progress("Texts", len(texts), show=len(texts) > TEXTS_AT_ONCE) as advance:
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            rows.append(read(texts[start : start + TEXTS_AT_ONCE]))
            advance(len(rows[-1]))
    return torch.cat(rows)


def _untrained(config: HeadConfig, examples: Sequence[Example], reader: TextReader) -> Knowledge:
    lexicon = Lexicon.built_in()
    names = sorted({*lexicon.part_names(), *(name for each in examples for name in each.names)})
    knowledge = Knowledge(config, lexicon, names)
    knowledge.kind_words.copy_(reader.siglip([KIND_PROMPT.format(kind) for kind in lexicon.kinds]))
    knowledge.name_words.copy_(reader.siglip(names))
    knowledge.name_meanings.copy_(reader.minilm(names))
    knowledge.wording_meanings.copy_(reader.minilm([way for way, _ in lexicon.wordings]))
    head = knowledge.head
    head.centres[0] = torch.stack([each.sights[0].words.float().mean(dim=0) for each in examples]).mean(dim=0)
    head.centres[1] = knowledge.name_words.mean(dim=0)
    head.bank.copy_(knowledge.known(list(lexicon.synonyms)[: len(head.bank)]).words - head.centres[1])
    return knowledge
