"""The vocabulary that generated dialogues need."""

import re
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from plotllm.data.labelled import LabelledShape, vocabulary_of
from plotllm.data.part_layout import PartLayout
from plotllm.geometry.surface import FILE_DIRECTIONS, Surface
from plotllm.inference.wording import plural
from plotllm.model.config import ModelConfig, Prompts
from plotllm.model.prompting import ABSENT, PART, UNSURE
from plotllm.model.tokenizer import JsonPieces
from plotllm.training.synthetic import part_phrases as phrases
from plotllm.training.synthetic import wordings as words
from plotllm.training.synthetic.question_bank import TEMPLATES
from plotllm.training.synthetic.slot_dialogues import OTHER, UNNAMED, Facts, Writer


def learn_vocabulary(shapes: Sequence[LabelledShape], config: ModelConfig, size: int) -> JsonPieces:
    """Learn byte-level pieces, so that any text can be encoded, from the dialogues that training will see."""
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Whitespace(), pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)]
    )
    pieces.decoder = decoders.Sequence(
        [
            decoders.ByteLevel(),
            *(decoders.Replace(f" {mark}", mark) for mark in ",.;:?!'-"),
            decoders.Replace("- ", "-"),
        ]
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    pieces.train_from_iterator(_texts(shapes, config), trainer)
    # The long, fixed end of the `find` prompt would otherwise be most of what the model reads.
    ending = config.prompts.find.partition("{text}")[2]
    if ending:
        pieces.add_tokens([AddedToken(ending.lower() if config.template.lowercase_questions else ending)])
    return JsonPieces(pieces.to_str().encode())


def open_texts(shapes: Sequence[LabelledShape], config: ModelConfig) -> Iterator[str]:
    """Yield the words of the open wordings and of the answers."""
    names, categories = vocabulary_of(shapes).values()
    nouns = [*names, *categories, *(noun for ways in phrases.WAYS.values() for noun in ways[phrases.NOUN])]
    tables = phrases.FORMS, TEMPLATES, phrases.PLACE_WORDS, phrases.COLOUR_WORDS, phrases.WAYS, words.PHRASES
    asked = [nouns, list(map(plural, nouns)), tables, config.prompts, Prompts(), config.template]
    yield from (f" {word}" for word in re.findall(r"[a-z]+(?:['-][a-z]+)*", str(asked).lower()))
    yield from (
        f" {text}" for text in (ABSENT, UNSURE, OTHER, UNNAMED, "The A An Its It This Perhaps", *categories)
    )
    yield from (f" {words.sentence(category)}" for category in categories)


def _texts(shapes: Sequence[LabelledShape], config: ModelConfig) -> Iterator[str]:
    writer, rng = Writer(shapes, config.prompts, open_wordings=False), Random(0)
    for shape in {(shape.category, shape.names): shape for shape in shapes}.values():
        slots = np.maximum(shape.part, 0) % config.k
        surface = Surface(shape.cloud.xyz, None, FILE_DIRECTIONS)
        layout = PartLayout(surface, shape.names, shape.part, slots, config.k)
        dialogues, _ = writer.conversations(
            Facts.of(shape, slots, shape.part, config.k), layout, False, 250, rng
        )
        for dialogue in dialogues:
            for i, text in enumerate(dialogue):
                lowered = config.template.lowercase_questions and i % 2 == 0
                yield PART.sub(" ", text.lower() if lowered else text)
