"""Training steps, against the authors' method: a padded sequence for each example, and logits everywhere."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.models import random_encoding, random_words, released_network
from benchmarks.timing import seconds
from plotllm.data.annotations import Row
from plotllm.data.corpus import AnnotatedCorpus, Example
from plotllm.model.backbone import recompute_activations
from plotllm.model.featuriser import PointBatch
from plotllm.model.network import Network
from plotllm.model.sharing import Packed
from plotllm.ranks import Ranks
from plotllm.training.adapters import make_trainable
from plotllm.training.dialogue_stage import Stage
from plotllm.training.loop import Task, take_step
from plotllm.training.recipe_files import read_chain

# Tokens in each turn. Part questions are short and long caption-to-slots, then slots-to-caption;
# dialogues are a detailed description, three single rounds and one of three rounds.
PART = [(27, 6), (55, 6), (16, 14)]
DIALOGUE = [(12, 100), (16, 50), (16, 50), (14, 45, 14, 45, 14, 45), (16, 50)]
# 7.7 part questions or 4.7 dialogues an object, about half of the rows each, as in the release.
STAGE2 = [(PART * 3)[:count] for count in (9, 6, 8)] + [DIALOGUE[:count] for count in (5, 5, 4, 5, 5)]
STAGE1 = [[(12, 16)]] * 24
MICRO_BATCH = {"stage1": 24, "stage2": 4}  # the authors'


@dataclass
class Padded:
    module: Network
    examples: Sequence[Example]
    batch: int
    micro_batch: int

    @property
    def steps(self) -> int:
        return -(-len(self.examples) // self.batch)

    def losses(self, step: int) -> Iterator[Tensor]:
        network, batch = self.module.train(), self.examples[step * self.batch :][: self.batch]
        for start in range(0, len(batch), self.micro_batch):
            some = batch[start : start + self.micro_batch]
            rows = [[network.text.dialogue(each.dialogues[0])] for each in some]
            padded = Packed.of(network.text.prefix(512), rows, network.device)
            embeddings = network.embed(
                padded.ids, PointBatch.of([each.encoding for each in some], network.device)
            )
            labels = padded.ids.masked_fill(~padded.labelled, -100)
            yield (
                network.llm(inputs_embeds=embeddings, labels=labels, use_cache=False).loss
                * len(some)
                / len(batch)
            )

    def validate(self) -> dict[str, float]:
        return {}


class Objects:
    def __init__(self, count: int) -> None:
        self._encodings = [random_encoding(seed) for seed in range(count)]

    def __getitem__(self, object_id: str) -> object:
        return self._encodings[int(object_id)]


def compare(name: str, objects: list[list[tuple[int, ...]]], size: str) -> dict[str, object]:
    ranks, rng, source = Ranks.join(), np.random.default_rng(0), Objects(len(objects))
    recipe = read_chain(name)[-1].recipe
    network = released_network(size, **recipe.model)
    make_trainable(network, recipe)
    recompute_activations(network.to(ranks.device).llm)
    rows = [
        (Row(str(number), "", tuple(random_words(rng, count) for count in turns), {}, Path(), 0), source)
        for number, dialogues in enumerate(objects)
        for turns in dialogues
    ]
    recipe = recipe.model_copy(update={"epochs": 1})
    ours = Stage(recipe, network, AnnotatedCorpus(rows, recipe.questions_per_object, ","), [], ranks)
    alone = AnnotatedCorpus(rows, 1, ",")
    shuffled = [alone.example(0, int(number)) for number in rng.permutation(len(rows))]
    optimisers = recipe.optimiser.build(network)

    def rate(task: Task) -> float:
        def epoch() -> None:
            for step in range(task.steps):
                take_step(task, step, recipe, optimisers, 1e-6, ranks)

        return len(rows) / seconds(epoch, 1, warm=False)

    take_step(ours, 0, recipe, optimisers, 1e-6, ranks)  # allocates the optimiser's state
    fast = rate(ours)
    memory = {"our peak GB": torch.cuda.max_memory_allocated() / 1e9} if ranks.device.type == "cuda" else {}
    plain = rate(Padded(network, shuffled, recipe.batch, MICRO_BATCH[name]))
    return {
        "path": name,
        "baseline examples/s": plain,
        "our examples/s": fast,
        "speedup": fast / plain,
        **memory,
    }


def run(size: str = "small") -> tuple[list[dict[str, object]], float]:
    rows = [compare("stage2", STAGE2, size), compare("stage1", STAGE1, size)]
    return rows, float(rows[0]["speedup"])
