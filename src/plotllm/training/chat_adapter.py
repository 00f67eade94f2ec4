"""The recipe that teaches `general`'s language model to call tools and to word what they find."""

from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from plotllm.atomic import atomic_path
from plotllm.engines.small_llama import SmallLlama
from plotllm.inference import script
from plotllm.parts.knowledge import GENERAL, Knowledge
from plotllm.parts.looking import SMOLLM, hub_folder
from plotllm.parts.vocabulary import Lexicon
from plotllm.ranks import Ranks
from plotllm.training.loop import LoopSettings, computes_in_bfloat16, fit
from plotllm.training.synthetic.question_bank import agreeing
from plotllm.training.synthetic.tool_dialogues import SENTENCES, Lesson, ToolWriter

ROW = 96  # tokens; lessons are packed into rows of this length, and cannot see each other
UNSCORED = -100
COMMON = 2000  # the commonest tokens, which compete with those of the batch


class TalkRecipe(LoopSettings):
    kind: Literal["talk"]
    steps: PositiveInt
    rows: PositiveInt  # in a step
    rank: PositiveInt
    first_layer: NonNegativeInt  # those below it are left as they are, which saves their backward pass
    answers: float = Field(gt=0, lt=1)  # the share of lessons that are answers; the rest are questions


class TalkTraining:
    module: nn.Module

    def __init__(self, recipe: TalkRecipe, model: SmallLlama) -> None:
        self._recipe, self._model, self._lexicon, self.steps = recipe, model, Lexicon.built_in(), recipe.steps
        words = {kind: _words_of(sentence, model) for kind, sentence in SENTENCES.items()}
        self.module = self.adapter = model.new_adapter(recipe.rank, recipe.first_layer, words)

    def losses(self, step: int) -> Iterator[Tensor]:
        logits, wanted, is_call = self._scored(f"{self._recipe.seed}/{step}")
        # A call has few tokens, and they are the hard ones.
        weights = torch.where(is_call, 1, 0.5)
        yield F.cross_entropy(logits, wanted, reduction="none") @ weights / weights.sum()

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """On new draws from the same wordings, so this shows only that they were learnt."""
        logits, wanted, _ = self._scored("validation")
        return {"tokens right": (logits.argmax(dim=1) == wanted).float().mean().item()}

    def _scored(self, seed: str) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits of the wanted tokens, which of them is right, and whether it is a call's."""
        rows = torch.tensor(self._packed(Random(seed)), device=self._model.device)
        ids, labels, positions, openings = rows.unbind(dim=2)
        lessons, order = (positions == 0).cumsum(dim=1), torch.arange(ROW, device=ids.device)
        sees = (lessons[:, :, None] == lessons[:, None]) & (order[:, None] >= order)
        scored = labels != UNSCORED
        rivals = torch.cat([ids.flatten(), labels[scored], torch.arange(COMMON, device=ids.device)]).unique()
        with torch.autocast(ids.device.type, enabled=False):  # the model is already in its precision
            hidden = self._model.hidden(ids, positions, sees[:, None])
            logits = self._model.logits(hidden[scored], rivals)
        return logits, torch.searchsorted(rivals, labels[scored]), openings[scored] == script.QUESTION

    def _packed(self, rng: Random) -> list[list[tuple[int, int, int, int]]]:
        writer = ToolWriter(self._lexicon, rng)
        rows: list[list[tuple[int, int, int, int]]] = [[] for _ in range(self._recipe.rows)]
        misses = 0
        while misses < 10:
            tokens = self._tokens(
                writer.answer() if rng.random() < self._recipe.answers else writer.question()
            )
            row = next((each for each in rows if len(each) + len(tokens) <= ROW), None)
            if row is None:
                misses += 1
            else:
                row += tokens
        return [row + [(script.END, UNSCORED, 0, script.END)] * (ROW - len(row)) for row in rows]

    def _tokens(self, lesson: Lesson) -> list[tuple[int, int, int, int]]:
        """Each token, the one to predict there, its position and its lesson's opening."""
        given = [lesson.opening, *self._model.encode(lesson.given), script.END]
        wanted = self._model.encode(lesson.wanted)
        labels = [UNSCORED] * (len(given) - 1) + [*wanted, script.END]
        return [(token, labels[at], at, lesson.opening) for at, token in enumerate(given + wanted)]


def _words_of(sentence: str, model: SmallLlama) -> list[int]:
    forms = (sentence.format(*"@@@", **agreeing(several)) for several in (False, True))
    return sorted(
        {token for each in forms for piece in f" {each}".split(" @") for token in model.encode(piece)}
    )


def train_talker(recipe: TalkRecipe, folder: Path, ranks: Ranks) -> None:
    torch.manual_seed(recipe.seed)
    dtype = torch.bfloat16 if computes_in_bfloat16(recipe, ranks.device) else torch.float32
    task = TalkTraining(recipe, SmallLlama(hub_folder(SMOLLM), ranks.device, dtype))
    fit(task, recipe, folder, ranks)
    with atomic_path(folder / "model") as scratch:
        Knowledge.load(GENERAL).save(scratch)
        task.adapter.save(scratch / script.ADAPTER)
