"""What the head is asked about each example in training, and how its answers are marked."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from plotllm.parts.head import Grouping, Sight
from plotllm.parts.knowledge import Expectation, Knowledge, Words
from plotllm.parts.vocabulary import OPTIONAL, singular
from plotllm.training.views.sightings import Example

CELLS_SHOWN = 176
MOST_NAMES, ABSENT_NAMES = 7, 3
SCORED_AREA = 0.01
LEAST_AREA = 0.001
BORDERLESS = 0.17  # how often a mesh is shown as a single surface
TOGETHER = 0.35  # how often all the names are given
RENAMED = 0.08  # how often a part is asked for by a synonym
# Nearly anything can be said to have these, so they are never asked for as absent.
VAGUE = {
    "body",
    "base",
    "frame",
    "top",
    "bottom",
    "side",
    "panel",
    "housing",
    "surface",
    "shell",
    "case",
    "casing",
}


class Lessons:
    def __init__(
        self,
        knowledge: Knowledge,
        examples: Sequence[Example],
        expectations: Sequence[Expectation],
        read: Callable[[Sequence[str]], Words] | None = None,
    ) -> None:
        """With `read`, it is the names that learn, so they are never swapped for synonyms."""
        self._read, self._renamed = read or knowledge.known, 0 if read else RENAMED
        self.knowledge, self.examples, self.expectations = knowledge, examples, expectations
        counts = Counter(name for example in examples for name in example.names if name not in VAGUE)
        self._names, odds = list(counts), np.array(list(counts.values())) ** 0.8
        self._odds = odds / odds.sum()

    def loss(self, number: int, rng: Generator) -> Tensor:
        example, expected, head = self.examples[number], self.expectations[number], self.knowledge.head
        which = int(len(example.sights) > 1 and rng.random() < BORDERLESS)
        sight, truth = _thinned(example.sights[which], example.truths[which], rng)
        sight, truth = sight.to(head.bank.device), truth.to(head.bank.device)
        grouping, weights = head.group(sight), sight.areas * truth.sum(dim=1)
        truth = truth / truth.sum(dim=1, keepdim=True).clamp(min=1e-6)
        there = np.flatnonzero((weights @ truth).cpu() > LEAST_AREA).tolist()
        loss = _grouping_loss(grouping, truth, weights)
        if not len(there):
            return loss
        if rng.random() < TOGETHER and len(there) > 1:
            asked = self._read([self._worded(example, each, rng) for each in there])
            logits = head(grouping, expected.together(asked)).logits
            return loss + _mask_loss(logits.log_softmax(dim=1), None, truth.T[there], weights)[0]

        there = rng.permutation(there)[:MOST_NAMES].tolist()
        absent = self.absent(example, rng)
        asked = self._read([*(self._worded(example, each, rng) for each in there), *absent])
        verdict = head(grouping, expected.alone(asked))
        logits = verdict.logits[:, : len(there)]
        masks, overlaps = _mask_loss(F.logsigmoid(logits), F.logsigmoid(-logits), truth.T[there], weights)
        presence = F.softplus(-verdict.presence[: len(there)]).mean()
        presence = presence + F.softplus(verdict.presence[len(there) : len(asked.texts)]).sum() / ABSENT_NAMES
        quality = F.binary_cross_entropy_with_logits(verdict.quality[: len(there)], overlaps)
        return loss + masks + 0.2 * presence + 0.2 * quality

    def absent(self, example: Example, rng: Generator) -> list[str]:
        """Choose other objects' parts, and sometimes one that others of this kind have."""
        lexicon = self.knowledge.lexicon
        usual = lexicon.kinds.get(example.wanted.mesh.category, ())
        # A usual part may well be there without a label of its own.
        own = [*example.names, *(part for part in usual if not part.endswith(OPTIONAL))]
        taken = {each for name in own for each in (singular(name), *lexicon.related(name))}
        optional = [part.removesuffix(OPTIONAL) for part in usual if part.endswith(OPTIONAL)]
        if not self._names:
            return []
        drawn = [self._names[each] for each in rng.choice(len(self._names), 2 * ABSENT_NAMES, p=self._odds)]
        if self._renamed and optional and rng.random() < 0.3:
            drawn.insert(0, str(rng.choice(optional)))
        free = [
            name for name in drawn if name not in VAGUE and not taken & {singular(name), name.split()[-1]}
        ]
        return free[:ABSENT_NAMES]

    def _worded(self, example: Example, part: int, rng: Generator) -> str:
        name = example.names[part]
        if rng.random() >= self._renamed:
            return name
        others = self.knowledge.lexicon.synonyms.get(name, ())[:3]
        others = [each for each in others if each in self.knowledge.rows and each not in example.names]
        return str(rng.choice(others)) if others else name


@torch.no_grad()
def marks(
    knowledge: Knowledge, examples: Sequence[Example], read: Callable[[Sequence[str], set[str]], Words]
) -> dict[str, float]:
    """Score the head on cells. `plotllm eval-parts` scores the whole model, on faces."""
    alone, together, device = list[float](), list[float](), knowledge.kind_words.device
    for example in examples:
        sight, truth = example.sights[0].to(device), example.truths[0].to(device)
        areas = (truth * sight.areas[:, None]).T
        if not (scored := areas.sum(dim=1) >= SCORED_AREA).any():
            continue
        expected = knowledge.expect(knowledge.kind_logits(example.summary.to(device)))
        grouping, asked = knowledge.head.group(sight), read(example.names, expected.taught)
        logits = knowledge.head(grouping, expected.alone(asked)).logits[-1, : len(areas)]
        shared = knowledge.head(grouping, expected.together(asked)).logits[-1]
        for scores, masks in (
            (alone, logits > (logits.amax(1, keepdim=True) - 1).clamp(max=0)),
            (together, shared == shared.amax(dim=0)),
        ):
            right = (areas * masks).sum(dim=1)
            overlaps = right / (masks.float() @ areas.sum(dim=0) + areas.sum(dim=1) - right)
            scores.append(overlaps[scored].mean().item())
    return {
        "mIoU, one name at a time": float(np.mean(alone)),
        "mIoU, given all the names": float(np.mean(together)),
    }


def _thinned(sight: Sight, truth: Tensor, rng: Generator) -> tuple[Sight, Tensor]:
    """Show only some of the cells, for speed. Small parts keep more than their share."""
    parts = torch.where(truth.sum(dim=1) > 0.5, truth.argmax(dim=1) + 1, 0).numpy()
    odds = np.bincount(parts)[parts] ** -0.4
    chances = (odds / odds.sum() * CELLS_SHOWN).clip(max=1)
    rows = torch.from_numpy(np.flatnonzero(rng.random(len(parts)) < chances))
    return sight.take(rows, torch.from_numpy(1 / chances).float()), truth[rows]


def _mask_loss(
    inside: Tensor, outside: Tensor | None, truth: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Mark log chances (layers, T, C). Also return each name's IoU."""
    weights = weights / weights.sum()
    sizes = truth @ weights
    if outside is None:
        balanced = truth * weights * sizes[:, None] ** -0.4
        entropy = -(inside * balanced).sum(dim=(1, 2)) / balanced.sum()
    else:
        each = -(inside * truth + outside * (1 - truth)) @ weights
        entropy = (each * (sizes + 0.03) ** -0.4).mean(dim=1) * 0.7

    def overlap(chances: Tensor) -> Tensor:
        shared = (chances * truth) @ weights
        return shared / (chances @ weights + sizes - shared)

    matters = (sizes / 0.01).clamp(max=1)
    soft = 1 - overlap(inside.exp()) @ matters / matters.sum()
    depth = torch.ones(len(inside), device=inside.device) * 0.2
    depth[-1] = 1
    return (0.6 * entropy + 1.5 * soft) @ depth, overlap((inside[-1].detach().exp() > 0.5).float())


def _grouping_loss(grouping: Grouping, truth: Tensor, weights: Tensor) -> Tensor:
    weights = weights * (truth @ (weights @ truth) + 0.01) ** -0.5
    weights = weights / weights.sum().clamp(min=1e-9)
    same = (truth @ truth.T).clamp(max=1)
    return weights @ F.binary_cross_entropy_with_logits(grouping.together, same, reduction="none") @ weights
