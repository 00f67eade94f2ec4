"""Augmented views of labelled shapes, with freshly written dialogues each time one is used."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from random import Random

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from plotllm.data.ahead import Ahead
from plotllm.data.augment import Augmenter
from plotllm.data.built_shapes import built_shapes
from plotllm.data.corpus import Example, shuffled_slots
from plotllm.data.labelled import LabelledShape
from plotllm.geometry.partition import Regions
from plotllm.model.config import ModelConfig
from plotllm.model.featuriser import Encoding
from plotllm.model.network import Network
from plotllm.model.tokenizer import part_token
from plotllm.settings import Settings
from plotllm.training.synthetic.encoded_views import Sketch
from plotllm.training.synthetic.slot_dialogues import Facts, Writer

CHUNK = 64  # views that are encoded together
DOUBTED = 0.06  # the share of examples that are marked unfamiliar, to teach the answer to that


class GeneratedData(Settings):
    """Dialogues written from the part names of labelled shards."""

    parts: str
    views: PositiveInt  # augmented objects in an epoch; they are kept in memory
    captions_only: bool = False
    built: NonNegativeInt = 0  # shapes of each kind that are built from boxes and rods
    open_wordings: bool = False  # synonyms, sentences, colours and places; for a pretrained language model
    descriptions: bool = False  # with those, also whole phrases that were written for each category

    def with_built(self, shapes: Sequence[LabelledShape], seed: int) -> list[LabelledShape]:
        return [*shapes, *built_shapes(self.built, seed)]


@dataclass
class KeptViews:
    """What a stage has encoded. Stages may share it if their data, seed, encoder and prompts are the same."""

    training: dict[int, tuple[Sketch, Encoding, Facts]] = field(default_factory=dict)
    validation: list[Example] | None = None


class GeneratedCorpus:
    """Each view is encoded when first needed, and then kept in memory."""

    def __init__(
        self,
        network: Network,
        shapes: Sequence[LabelledShape],
        data: GeneratedData,
        questions: int,
        seed: int,
        kept: KeptViews | None = None,
    ) -> None:
        self.network, self.data, self.questions, self.seed = network, data, questions, seed
        self.sequences, self.dialogues = data.views, data.views * questions
        self._augmenter = Augmenter(shapes)
        self._writer = Writer(shapes, network.config.prompts, data.open_wordings, data.descriptions)
        self._naming = network.masks is not None and network.masks.segmenter.names.weight.requires_grad
        self._views = (kept or KeptViews()).training

    def example(self, epoch: int, number: int) -> Example:
        if number not in self._views:
            sketch, patches = Sketch.of(*self._drawn(number))
            encoding = self.network.featuriser.encode(patches)
            encoding = replace(encoding, features=encoding.features.astype(np.float16))
            self._views[number] = sketch, encoding, sketch.facts(encoding)
        sketch, encoding, facts = self._views[number]
        rng = Random(f"{self.seed}/{epoch}/{number}")
        encoding, new_slot = shuffled_slots(encoding, rng)
        facts, writer = facts.renumbered(new_slot), self._writer
        if self.data.captions_only:
            return Example([list(writer.caption(facts, rng)) for _ in range(self.questions)], encoding)
        unsure = self.network.config.doubts and rng.random() < DOUBTED
        dialogues, meanings = writer.conversations(
            facts, sketch.layout(encoding), unsure, self.questions, rng
        )
        return Example(dialogues, replace(encoding, unsure=unsure), meanings, sketch.naming)

    @torch.no_grad()
    def prepare(self, workers: int) -> None:
        """Encode every view now, so that other processes can write examples without the model."""
        if len(self._views) == self.sequences:
            return
        chunks = [
            range(start, min(start + CHUNK, self.sequences)) for start in range(0, self.sequences, CHUNK)
        ]
        featuriser = self.network.featuriser

        def sketched(chunk: int) -> tuple[list[Sketch], Tensor]:
            sketches, patches = zip(
                *(Sketch.of(*self._drawn(number)) for number in chunks[chunk]), strict=True
            )
            return list(sketches), torch.from_numpy(np.stack([each.groups() for each in patches]))

        first, encoded = Ahead(sketched, len(chunks), workers), []
        for sketches, groups in map(first.take, range(len(chunks))):
            centers = torch.from_numpy(np.stack([sketch.centers for sketch in sketches]))
            features = featuriser.encoder(groups.to(self.network.device), centers.to(self.network.device))
            encoded.append(list(zip(sketches, features.half().cpu().numpy(), strict=True)))

        def partitioned(chunk: int) -> list[tuple[Regions, Facts]]:
            found = []
            for sketch, features in encoded[chunk]:
                encoding = featuriser.partitioned(sketch.centers, features.astype(np.float32))
                found.append((encoding.regions, sketch.facts(encoding)))
            return found

        second = Ahead(partitioned, len(chunks), workers)
        for chunk, numbers in enumerate(chunks):
            for number, (sketch, features), (regions, facts) in zip(
                numbers, encoded[chunk], second.take(chunk), strict=True
            ):
                self._views[number] = sketch, Encoding(features, sketch.centers, regions), facts

    def _drawn(self, number: int) -> tuple[LabelledShape, ModelConfig, np.random.Generator, bool]:
        rng = np.random.default_rng([self.seed, number])
        return self._augmenter.draw(rng), self.network.config, rng, self._naming


def benchmark_examples(network: Network, shapes: Sequence[LabelledShape]) -> list[Example]:
    """Ask for each part that passes PartVerse-QA's filter by its bare name, on the shapes as they are."""
    prompts, examples = network.config.prompts, []
    for shape in shapes:
        sketch, patches = Sketch.of(shape, network.config, np.random.default_rng(0))
        encoding = network.featuriser.encode(patches)
        facts = sketch.facts(encoding)
        dialogues = [
            [
                prompts.find.replace("{text}", name),
                prompts.slot_separator.join(map(part_token, facts.slots[name])),
            ]
            for name in facts.kept
        ]
        if dialogues:
            examples.append(Example(dialogues, encoding))
    return examples
