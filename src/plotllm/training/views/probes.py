"""The two small readers beside the head: what an object is, and which way is up."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from plotllm.parts.knowledge import Knowledge
from plotllm.parts.upright import Glance
from plotllm.training.views.sightings import Example

POPULARITY = 0.45  # how much of a kind's mean logit over all objects is taken off
HINT = 3.0
UP_STEPS, UP_BATCH = 400, 64
UPRIGHT_DECAY = 1e-4


def fit_kinds(knowledge: Knowledge, examples: Sequence[Example]) -> Tensor:
    """Set each kind's bias, and return each example's logits.

    An example with half the views is recognised less often than a user's object, so some get a hint.
    """
    lexicon = knowledge.lexicon
    rows = {name: row for row, kind in enumerate(lexicon.kinds) for name in lexicon.kind_synonyms[kind]}
    rows |= {kind: row for row, kind in enumerate(lexicon.kinds)}
    summaries = torch.stack([each.summary for each in examples]).to(knowledge.kind_words.device)
    knowledge.kind_biases.zero_().sub_(POPULARITY * knowledge.kind_logits(summaries).mean(dim=0))
    logits = knowledge.kind_logits(summaries)
    for number, wanted in list(enumerate(each.wanted for each in examples))[::2]:
        if not wanted.all_views and wanted.mesh.category in rows:
            logits[number, rows[wanted.mesh.category]] += HINT
    return logits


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


def fit_second_look(knowledge: Knowledge, examples: Sequence[Example]) -> None:
    """Fit a linear probe that picks the upright picture among the six."""
    pairs = [(each.second_look, each.up) for each in examples if each.second_look is not None]
    looks, ups = torch.stack([look for look, _ in pairs]), torch.tensor([up for _, up in pairs])
    weights = torch.zeros(looks.shape[-1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = F.cross_entropy(looks @ weights, ups) + UPRIGHT_DECAY * weights.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    knowledge.up.upright.copy_(weights.detach())


def stacked_glances(examples: Sequence[Example], device: torch.device) -> tuple[Glance, Tensor]:
    pairs = [(each.glance, each.up) for each in examples if each.glance is not None]
    columns = zip(*(glance for glance, _ in pairs), strict=True)
    return Glance(*(torch.stack(each).to(device) for each in columns)), torch.tensor(
        [up for _, up in pairs], device=device
    )
