"""The memory that a chain of recipes will take, worked out from shapes before any of it trains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
import torch
from accelerate import init_empty_weights
from transformers import PreTrainedModel

from plotllm.devices import CPU, free_bytes
from plotllm.errors import TrainingError
from plotllm.model.backbone import new_language_model
from plotllm.model.checkpoints.locating import Source
from plotllm.model.checkpoints.memory import SMALL, parameter_count
from plotllm.model.quantized import quantizable
from plotllm.ranks import Ranks, local_size
from plotllm.training.recipe_files import Link, read_chain
from plotllm.training.stage_recipe import StageRecipe
from plotllm.training.start import starting_dtype, starting_language_config

TRAINED_BYTES = 16  # for each parameter: itself, its gradient and Adam's two moments, in float32
NF4_BYTES = 0.53
LAYER_ACTIVATIONS = 16  # what a layer keeps for the backward pass, for each token, in widths
MORE_RANKS = 2, 4, 8


@dataclass(frozen=True)
class Budget:
    """Estimates for one stage. They leave out the small modules and the data."""

    name: str
    recipe: StageRecipe
    llm: PreTrainedModel  # without weights
    device: torch.device
    ranks: int = 1
    local_ranks: int = 1

    @property
    def device_bytes(self) -> float:
        """For each rank, while it trains."""
        recipe, config = self.recipe, self.llm.config
        frozen: float = 0 if recipe.language == "full" else parameter_count(self.llm) * self._itemsize
        if recipe.language == "lora4":
            frozen -= sum(map(parameter_count, quantizable(self.llm).values())) * (self._itemsize - NF4_BYTES)
        if recipe.only_masks:  # no gradient passes through the language model
            widths = LAYER_ACTIVATIONS
        elif recipe.gradient_checkpointing:
            widths = LAYER_ACTIVATIONS + config.num_hidden_layers
        else:
            widths = LAYER_ACTIVATIONS * config.num_hidden_layers
        activations = recipe.tokens_per_pass * widths * config.hidden_size * self._itemsize
        return (frozen + self._trained * TRAINED_BYTES) / self.ranks + activations

    @property
    def host_bytes(self) -> float:
        """Every rank builds the whole model on the CPU, and the first builds it again to save it."""
        count = parameter_count(self.llm)
        saved_size = 4 if self.recipe.save_dtype in ("float32", "int8") else self._itemsize
        return max(count * self._itemsize * self.local_ranks, count * saved_size + self._trained * 4)

    def shortage(self) -> str | None:
        on_device = self.device_bytes * (self.local_ranks if self.device == CPU else 1)
        on_host = free_bytes(CPU) + psutil.swap_memory().free
        places = [
            (on_device, f"on {self.device}", free_bytes(self.device)),
            (self.host_bytes, "of main memory to start and to save", on_host),
        ]
        for need, where, free in places:
            if need > free:
                return f"{self.name} needs about {need / 1e9:.1f} GB {where}, but {free / 1e9:.1f} GB is free"
        return None

    @property
    def _itemsize(self) -> int:
        return starting_dtype(self.recipe, self.device).itemsize

    @property
    def _trained(self) -> int:
        if self.recipe.only_masks or self.recipe.language == "frozen":
            return 0
        if self.recipe.language == "full":
            return parameter_count(self.llm)
        sides = sum(sum(layer.get_parameter("weight").shape) for layer in quantizable(self.llm).values())
        return sides * self.recipe.lora.rank


def check_memory(waiting: Sequence[Link], earlier: Path | None, ranks: Ranks) -> None:
    """Refuse a chain with a stage that cannot fit. `earlier` is the model that it goes on from, if any."""
    stages = [(link.name, link.recipe) for link in waiting if isinstance(link.recipe, StageRecipe)]
    if not stages:
        return
    # Later stages add only a few tokens to the first one's language model.
    first = stages[0][1]
    start = Source.find(earlier or first.start) if first is waiting[0].recipe else None
    with init_empty_weights(include_buffers=False):
        llm = new_language_model(starting_language_config(first, start))
    llm.tie_weights()
    budgets = [Budget(name, recipe, llm, ranks.device, ranks.size, local_size()) for name, recipe in stages]
    if refusals := [each for each in ranks.gather(_refusal(budgets)) if each]:
        raise TrainingError(refusals[0])


def _refusal(budgets: Sequence[Budget]) -> str | None:
    if not (short := [each for each in budgets if each.shortage()]):
        return None
    worst = max(short, key=lambda each: each.device_bytes)
    fitting = [
        f"{change} ({max(each.device_bytes for each in chain) / 1e9:.0f} GB)"
        for change, chain in _alternatives(budgets, worst)
        if not any(each.shortage() for each in chain)
    ]
    if parameter_count(worst.llm) >= SMALL:
        fitting.append("the recipe finetune, from the bundled model")
    if not fitting:
        return f"{worst.shortage()}. Free some memory, or choose another --device"
    return f"{worst.shortage()}. What would fit: {'; or '.join(fitting)}"


def _alternatives(budgets: Sequence[Budget], worst: Budget) -> Iterator[tuple[str, list[Budget]]]:
    """Yield what a user could change, and the chain that would result."""
    recipe, others = worst.recipe, [each for each in budgets if each is not worst]
    if worst.device.type == "cuda" and recipe.language != "lora4":
        for count in MORE_RANKS:
            spread = [replace(each, ranks=count) for each in budgets]
            if not any(each.shortage() for each in spread):
                yield f"torchrun on {count} such cards", spread
                break
    changes: list[tuple[str, object]] = []
    if recipe.language == "full":
        changes.append(("language", "lora"))
    if recipe.language in ("full", "lora") and worst.ranks == 1:
        changes.append(("language", "lora4"))
    changes.append(("tokens_per_pass", max(recipe.tokens_per_pass // 4, 1)))
    for key, value in changes:
        changed = replace(worst, recipe=recipe.model_copy(update={key: value}))
        yield f"--set {worst.name}:{key}={value}", [changed, *others]
    light = read_chain("finetune_7b")[-1]
    if parameter_count(worst.llm) >= SMALL and isinstance(light.recipe, StageRecipe):
        alone = Budget(light.name, light.recipe, worst.llm, worst.device)
        yield f"the recipe {light.name}, from the released model", [alone]
