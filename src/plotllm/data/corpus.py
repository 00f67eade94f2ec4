"""Training examples: dialogues that share one object's point block, with the mask head's targets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from plotllm.data.annotations import CAPTION_TO_SLOTS, Row
from plotllm.data.features import Features
from plotllm.data.labelled import UNNAMED, LabelledShape, facing
from plotllm.geometry.patches import Patches
from plotllm.geometry.surface import Qualifiers
from plotllm.model.config import MaskConfig
from plotllm.model.featuriser import Encoding
from plotllm.model.mask_head import Probes
from plotllm.model.prompting import PART, cited_slots
from plotllm.model.tokenizer import part_token

PROBES = 768


class Naming(NamedTuple):
    probes: Probes
    names: np.ndarray  # (N,) of the probed points; an index into the model's names, or UNNAMED
    areas: np.ndarray  # float32 (N,) the share of the surface that each stands for
    category: int
    facing: np.ndarray

    @classmethod
    def of(cls, shape: LabelledShape, patches: Patches, config: MaskConfig, rng: Generator) -> "Naming":
        """Small parts get more than their share of the probes, or a knob would hardly ever have one."""
        names = point_names(shape, patches, config.names)
        odds = np.bincount(names + 1)[names + 1] ** -0.5
        rows = np.searchsorted(odds.cumsum(), (np.arange(PROBES) + rng.random()) * (odds.sum() / PROBES))
        rows = rows.clip(max=len(names) - 1)
        areas = (1 / odds[rows]).astype(np.float32)
        category = (*config.categories, shape.category).index(shape.category)
        return cls(Probes.of(patches, rows), names[rows], areas / areas.sum(), category, facing(shape))


def point_names(shape: LabelledShape, patches: Patches, names: tuple[str, ...]) -> np.ndarray:
    """Return the index into `names` of each point of `patches`, or UNNAMED."""
    known = np.array([*(names.index(name) if name in names else UNNAMED for name in shape.names), UNNAMED])
    return known[shape.part[patches.source_rows]]


@dataclass(frozen=True)
class Meaning:
    """What the mask head should read from a `find` prompt."""

    names: tuple[str, ...]
    anything: bool  # it names no part, as in "the red part"
    wanted: Qualifiers


@dataclass(frozen=True, eq=False)
class Example:
    dialogues: list[list[str]]
    encoding: Encoding
    meanings: Sequence[Meaning | None] = ()  # of the dialogues
    naming: Naming | None = None  # if the segmenter trains


class Corpus(Protocol):
    sequences: int  # examples in an epoch
    dialogues: int  # in all of them together

    def example(self, epoch: int, number: int) -> Example: ...

    def prepare(self, workers: int) -> None:
        """Do whatever needs the model, before examples are made in `workers` other processes."""


def shuffled_slots(encoding: Encoding, rng: Random) -> tuple[Encoding, np.ndarray]:
    """Renumber the regions at random, so that few objects cannot be learnt by their slot numbers."""
    k = len(encoding.regions.stats)
    new_slot = np.array(rng.sample(range(k), k))
    return replace(encoding, regions=encoding.regions.renumbered(new_slot)), new_slot


class AnnotatedCorpus:
    """Each epoch deals an object's rows anew into the fewest examples of at most `questions` each."""

    def __init__(
        self,
        rows: Sequence[tuple[Row, Features]],
        questions: int,
        slot_separator: str,
        seed: int = 0,
        shuffle_slots: bool = False,
    ) -> None:
        self._separator, self._seed, self._shuffle_slots = slot_separator, seed, shuffle_slots
        by_object: dict[tuple[Features, str], list[Row]] = defaultdict(list)
        for row, source in rows:
            by_object[source, row.object_id].append(row)
        self._hands = [
            (source, its_rows, hand, hands)
            for (source, _), its_rows in by_object.items()
            for hands in [-(-len(its_rows) // questions)]
            for hand in range(hands)
        ]
        self.sequences, self.dialogues = len(self._hands), len(rows)

    def example(self, epoch: int, number: int) -> Example:
        source, rows, hand, hands = self._hands[number]
        object_id = rows[0].object_id
        dealt = Random(f"{self._seed}/{epoch}/{object_id}").sample(rows, len(rows))[hand::hands]
        encoding, new_slot = source[object_id], None
        if self._shuffle_slots:
            encoding, new_slot = shuffled_slots(encoding, Random(f"{self._seed}/{epoch}/{number}"))
        return Example([self._turns(row, new_slot) for row in dealt], encoding)

    def prepare(self, workers: int) -> None:
        """The features are stored already."""

    def _turns(self, row: Row, new_slot: np.ndarray | None) -> list[str]:
        turns = list(row.turns)
        if new_slot is not None:
            turns = [PART.sub(lambda found: part_token(new_slot[int(found[1])]), turn) for turn in turns]
        if row.kind == CAPTION_TO_SLOTS:
            turns[-1] = self._separator.join(map(part_token, cited_slots(turns[-1])))
        return turns
