"""The two small readers beside the head: what an object is, and which way is up."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plotllm.parts.knowledge import Knowledge
from plotllm.parts.upright import Glance
from plotllm.training.views.examples import Example

FOLDS = 4
KIND_STEPS, KIND_RESTRAINT = 60, 1.0
UP_STEPS, UP_BATCH = 400, 64


def fit_kinds(knowledge: Knowledge, examples: Sequence[Example]) -> Tensor:
    """Adapt SigLIP's reading of whole objects to our renderings, and return each example's logits.

    Those come from readers that never saw the example's kind, so the head trains on honest guesses.
    """
    rows = {
        name: row
        for row, kind in enumerate(knowledge.lexicon.kinds)
        for name in knowledge.lexicon.kind_synonyms[kind]
    }
    rows |= {kind: row for row, kind in enumerate(knowledge.lexicon.kinds)}
    summaries = torch.stack([each.summary for each in examples]).to(knowledge.kind_words.device)
    kinds = torch.tensor(
        [rows.get(each.wanted.mesh.category, -1) for each in examples], device=summaries.device
    )
    logits = summaries.new_zeros(len(examples), len(knowledge.kind_words))
    for fold in range(FOLDS):
        held = kinds % FOLDS == fold
        _fit_reader(knowledge, summaries, torch.where(held, -1, kinds))
        logits[held] = knowledge.kind_logits(summaries[held]).detach()
    _fit_reader(knowledge, summaries, kinds)
    return logits


def _fit_reader(knowledge: Knowledge, summaries: Tensor, kinds: Tensor) -> None:
    """Only the kinds that have examples compete, or every other would learn that it is never right."""
    centre, words = summaries.mean(dim=0), knowledge.kind_words
    seen, targets, counts = kinds[kinds >= 0].unique(return_inverse=True, return_counts=True)
    inputs, weights = summaries[kinds >= 0], 1 / counts[targets].sqrt()
    centred = words[seen] - words[seen].mean(dim=0)
    change = torch.zeros_like(knowledge.kind_reader.weight, requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=KIND_STEPS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = (inputs + (inputs - centre) @ change.T) @ centred.T * 100
        total = F.cross_entropy(logits, targets, reduction="none") @ weights / weights.sum()
        total = total + KIND_RESTRAINT * change.square().sum() / 100
        total.backward()
        return total

    optimiser.step(loss)
    with torch.no_grad():
        knowledge.kind_reader.weight.copy_(torch.eye(len(change), device=change.device) + change)
        knowledge.kind_biases.copy_(-100 * words @ (change @ centre))


def fit_up(knowledge: Knowledge, examples: Sequence[Example]) -> None:
    glances, ups = stacked_glances(examples, knowledge.kind_words.device)
    probe, rng = knowledge.up.train(), np.random.default_rng(0)
    optimiser = torch.optim.AdamW(probe.parameters(), 2e-3, weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=UP_STEPS)
    for _ in range(UP_STEPS):
        rows = torch.from_numpy(rng.integers(len(ups), size=UP_BATCH))
        logits, votes = probe(Glance(*(each[rows] for each in glances)))
        alone = F.cross_entropy(votes.mT, ups[rows, None].expand(-1, votes.shape[1]), label_smoothing=0.1)
        (F.cross_entropy(logits, ups[rows], label_smoothing=0.05) + alone).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    probe.eval()


def stacked_glances(examples: Sequence[Example], device: torch.device) -> tuple[Glance, Tensor]:
    pairs = [(each.glance, each.up) for each in examples if each.glance is not None]
    columns = zip(*(glance for glance, _ in pairs), strict=True)
    return Glance(*(torch.stack(each).to(device) for each in columns)), torch.tensor(
        [up for _, up in pairs], device=device
    )
