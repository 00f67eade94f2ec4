"""One of the paper's training stages (§3.4): from examples to the passes of each optimiser step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from plotllm.data.ahead import Ahead, worker_count
from plotllm.data.corpus import Corpus, Example
from plotllm.devices import CPU
from plotllm.engines.decoding import Decoding
from plotllm.engines.pytorch import TorchEngine
from plotllm.engines.respondent import Respondent
from plotllm.metrics.overlap import jaccard
from plotllm.model.featuriser import PointBatch
from plotllm.model.network import Network
from plotllm.model.prompting import cited_slots, only_slots
from plotllm.model.sharing import Dialogue, Layout, Packed
from plotllm.ranks import Ranks
from plotllm.training.loop import autocast
from plotllm.training.mask_losses import NamingBatch, ReadingBatch
from plotllm.training.stage_recipe import StageRecipe

# A sequence this much shorter than its pass's longest costs less in a pass of its own.
MOST_PADDING = 0.35
READING_WEIGHT = 2  # of a `find` prompt, in labelled tokens


@dataclass(frozen=True, eq=False)
class Tokenised:
    example: Example
    prefix: list[int]
    dialogues: list[Dialogue]

    @classmethod
    def of(cls, network: Network, example: Example) -> "Tokenised":
        """Each dialogue is cut where it alone would leave the context."""
        prefix = network.text.prefix(len(example.encoding.centers))
        room = network.context - len(prefix)
        whole = map(network.text.dialogue, example.dialogues)
        return cls(example, prefix, [Dialogue(each.ids[:room], each.labelled[:room]) for each in whole])

    def __len__(self) -> int:
        return len(self.prefix) + sum(len(each.ids) for each in self.dialogues)


@dataclass(frozen=True, eq=False)
class Pass:
    """Tensors on the CPU, so that another process can make them."""

    packed: Packed
    points: PointBatch
    readings: ReadingBatch | None
    naming: NamingBatch | None
    token_weight: float
    object_weight: float

    @classmethod
    def of(
        cls, network: Network, sequences: Sequence[Tokenised], token_weight: float, object_weight: float
    ) -> "Pass":
        examples, masks = [each.example for each in sequences], network.config.masks
        packed = Packed.of(sequences[0].prefix, [each.dialogues for each in sequences], CPU)
        meanings, namings = (
            [each.meanings for each in examples],
            [each.naming for each in examples if each.naming],
        )
        return cls(
            packed,
            PointBatch.of([each.encoding for each in examples], CPU),
            ReadingBatch.of(packed, meanings, masks.names) if masks and any(meanings) else None,
            NamingBatch.of(namings) if namings else None,
            token_weight,
            object_weight * len(examples),
        )

    def loss(self, network: Network) -> Tensor:
        ids, labelled, layout = self.packed
        device, head = network.device, network.masks
        packed = Packed(ids.to(device), labelled.to(device), Layout(*(each.to(device) for each in layout)))
        points = self.points.to(device)

        def objective(losses: Tensor, hidden: Tensor) -> Tensor:
            loss = losses.sum() * self.token_weight
            if head is not None and self.readings is not None:
                loss = loss + self.readings.loss(head, hidden) * READING_WEIGHT * self.token_weight
            if head is not None and self.naming is not None:
                loss = loss + self.naming.loss(head.segmenter, points.features) * self.object_weight
            return loss

        return network(packed, points, objective)


def plan_passes(
    network: Network, examples: Sequence[Example], tokens_per_pass: int, ranks: Ranks
) -> list[Pass]:
    """Return this rank's passes. Over all ranks, their losses add up to the mean over the labelled tokens."""
    sequences = [Tokenised.of(network, example) for example in examples]
    labelled = sum(sum(dialogue.labelled) for each in sequences for dialogue in each.dialogues)
    sequences.sort(key=len, reverse=True)
    shares = [_group(sequences[rank :: ranks.size], tokens_per_pass) for rank in range(ranks.size)]
    passes = [
        Pass.of(network, group, 1 / max(labelled, 1), 1 / len(examples)) for group in shares[ranks.rank]
    ]
    # Sharded ranks exchange weights in every pass, so one with less to do keeps the others company.
    idle = max(map(len, shares)) - len(passes)
    return passes + [Pass.of(network, sequences[-1:], 0, 0) for _ in range(idle)]


def _group(longest_first: Sequence[Tokenised], tokens_per_pass: int) -> list[list[Tokenised]]:
    groups: list[list[Tokenised]] = []
    for sequence in longest_first:
        first = groups[-1][0] if groups else None
        if (
            first is not None
            and first.prefix == sequence.prefix
            and len(first) * (len(groups[-1]) + 1) <= tokens_per_pass
            and len(sequence) >= (1 - MOST_PADDING) * len(first)
        ):
            groups[-1].append(sequence)
        else:
            groups.append([sequence])
    return groups


class Stage:
    def __init__(
        self,
        recipe: StageRecipe,
        network: Network,
        corpus: Corpus,
        validation: Sequence[Example],
        ranks: Ranks,
    ) -> None:
        self.recipe, self.network, self.ranks = recipe, network, ranks
        self.corpus, self.validation = corpus, validation
        self.module: nn.Module = network
        self._per_step = max(round(recipe.batch * corpus.sequences / corpus.dialogues), 1)
        self._steps_per_epoch = math.ceil(corpus.sequences / self._per_step)
        self.steps = math.ceil(recipe.epochs * self._steps_per_epoch)
        if workers := worker_count(recipe.workers, ranks.device):
            with autocast(recipe, ranks.device):
                corpus.prepare(workers)
        self._passes = Ahead(self._plan, recipe.last_step(self.steps), workers)

    def losses(self, step: int) -> Iterator[Tensor]:
        passes = self._passes.take(step)
        self.network.train()
        for each in passes:
            yield each.loss(self.network)

    def _plan(self, step: int) -> list[Pass]:
        epoch, place = divmod(step, self._steps_per_epoch)
        order = _shuffled(self.corpus.sequences, self.recipe.seed, epoch)
        examples = [
            self.corpus.example(epoch, int(i)) for i in order[place * self._per_step :][: self._per_step]
        ]
        return plan_passes(self.network, examples, self.recipe.tokens_per_pass, self.ranks)

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        if not self.validation:
            return {}
        self.network.eval()
        with autocast(self.recipe, self.ranks.device):
            passes = plan_passes(self.network, self.validation, self.recipe.tokens_per_pass, self.ranks)
            scores = {"loss": sum(self.ranks.gather(sum(each.loss(self.network).item() for each in passes)))}
            # Decoding would make every rank wait on every token, so sharded runs report the loss alone.
            overlaps = (
                [score for each in self.validation for score in self._jaccards(each)]
                if self.ranks.size == 1
                else []
            )
        return scores | ({"jaccard": fmean(overlaps)} if overlaps else {})

    def _jaccards(self, example: Example) -> list[float]:
        """Score greedy answers to the questions whose true answer is only part tokens."""
        finds = [turns for turns in example.dialogues if only_slots(turns[-1])]
        if not finds:
            return []
        respondent = Respondent(TorchEngine(self.network), example.encoding)
        decode = self.network.text.tokenizer.decode
        decoding = Decoding(max_new_tokens=2 * self.network.config.k)
        answers = respondent.answers([respondent.request(turns[:-1], decoding) for turns in finds])
        return [
            jaccard(cited_slots(decode(ids)), cited_slots(turns[-1]))
            for ids, turns in zip(answers, finds, strict=True)
        ]


@lru_cache(maxsize=1)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
