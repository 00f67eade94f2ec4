"""One of the paper's training stages (§3.4), as a task for the loop."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from plotllm.data.ahead import Ahead, worker_count
from plotllm.data.corpus import Corpus, Example
from plotllm.engines.decoding import Decoding
from plotllm.engines.pytorch import TorchEngine
from plotllm.engines.respondent import Respondent
from plotllm.metrics.slots import jaccard
from plotllm.model.network import Network
from plotllm.model.text import PART, cited_slots
from plotllm.ranks import Ranks
from plotllm.training.batches import Pass, plan_passes
from plotllm.training.loop import autocast
from plotllm.training.settings import StageRecipe


class Stage:
    def __init__(
        self,
        recipe: StageRecipe,
        network: Network,
        corpus: Corpus,
        validation: Sequence[Example],
        ranks: Ranks,
    ) -> None:
        self.recipe, self.network, self.corpus, self.validation, self.ranks = (
            recipe,
            network,
            corpus,
            validation,
            ranks,
        )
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
        finds = [
            turns
            for turns in example.dialogues
            if cited_slots(turns[-1]) and not PART.sub("", turns[-1]).strip(", ")
        ]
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
