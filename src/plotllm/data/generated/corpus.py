"""Augmented views of labelled shapes, with freshly written dialogues each time one is used."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

import numpy as np

from plotllm.data.augment import Augmenter
from plotllm.data.corpus import Example, shuffled_slots
from plotllm.data.generated.dialogues import Facts, Writer
from plotllm.data.labelled import LabelledShape
from plotllm.model.encoding import Encoding, patches_for
from plotllm.model.network import Network
from plotllm.model.tokenizer import part_token


def view_of(network: Network, shape: LabelledShape) -> tuple[Encoding, Facts]:
    patches = patches_for(network.config.encoder, shape.cloud)
    encoding = network.featuriser.encode(patches)
    point_slots = encoding.regions.labels[patches.patch_of(shape.cloud.xyz[patches.source_rows])]
    facts = Facts.of(shape, point_slots, shape.part[patches.source_rows], network.config.k)
    return replace(encoding, features=encoding.features.astype(np.float16)), facts


class GeneratedCorpus:
    """Each view is encoded when first needed, and then kept in memory."""

    def __init__(
        self,
        network: Network,
        shapes: Sequence[LabelledShape],
        views: int,
        questions: int,
        captions_only: bool,
        seed: int,
    ) -> None:
        self.network, self.questions, self.captions_only, self.seed = network, questions, captions_only, seed
        self.sequences, self.dialogues = views, views * questions
        self._augmenter, self._writer = Augmenter(shapes), Writer(shapes, network.config.prompts)
        self._views: dict[int, tuple[Encoding, Facts]] = {}

    def example(self, epoch: int, number: int) -> Example:
        if number not in self._views:
            shape = self._augmenter.draw(np.random.default_rng([self.seed, number]))
            self._views[number] = view_of(self.network, shape)
        encoding, facts = self._views[number]
        rng = Random(f"{self.seed}/{epoch}/{number}")
        encoding, new_slot = shuffled_slots(encoding, rng)
        facts = facts.renumbered(new_slot)
        write = self._writer.caption if self.captions_only else self._writer.dialogue
        return Example([list(write(facts, rng)) for _ in range(self.questions)], encoding)


def benchmark_examples(network: Network, shapes: Sequence[LabelledShape]) -> list[Example]:
    """Ask for each part that passes PartVerse-QA's filter by its bare name, on the shapes as they are."""
    prompts, examples = network.config.prompts, []
    for shape in shapes:
        encoding, facts = view_of(network, shape)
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
