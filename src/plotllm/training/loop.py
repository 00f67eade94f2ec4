"""The training loop that every kind of recipe shares, with its notes and TensorBoard logs."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Literal, Protocol

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from plotllm.devices import has_fast_bfloat16
from plotllm.errors import TrainingError
from plotllm.extras import require
from plotllm.progress import note
from plotllm.ranks import Ranks
from plotllm.settings import Settings
from plotllm.training.optimiser import OptimiserSettings
from plotllm.training.resuming import Checkpoints

SECONDS_BETWEEN_NOTES = 20

# Not cuDNN's: it plans anew for each sequence length, which took longer than the rest of a step.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Report:
    def __init__(self, folder: Path, first: int, steps: int, leads: bool) -> None:
        self._name, self._first, self._steps = folder.name, first, steps
        self._started = self._noted = time.monotonic()
        self._losses: list[float] = []
        board = require("torch.utils.tensorboard", "train")
        # Purging hides what a killed run logged after its last checkpoint.
        self._board = board.SummaryWriter(folder / "tensorboard", purge_step=first + 1) if leads else None
        if leads and first:
            note(f"{self._name}: resuming after step {first} of {steps}")

    def step(self, step: int, loss: float, rate: float) -> None:
        if self._board is None:
            return
        self._board.add_scalar("train/loss", loss, step)
        self._board.add_scalar("train/rate", rate, step)
        self._losses.append(loss)
        now = time.monotonic()
        if now - self._noted >= SECONDS_BETWEEN_NOTES or step == self._steps:
            left = timedelta(
                seconds=round((now - self._started) / (step - self._first) * (self._steps - step))
            )
            note(f"{self._name}: step {step}/{self._steps}, loss {fmean(self._losses):.4f}, {left} left")
            self._losses, self._noted = [], now

    def scores(self, step: int, scores: dict[str, float]) -> None:
        if self._board is None or not scores:
            return
        for name, score in scores.items():
            self._board.add_scalar(f"validation/{name}", score, step)
        listed = ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
        note(f"{self._name}: validation at step {step}: {listed}")

    def flush(self) -> None:
        if self._board is not None:
            self._board.flush()

    def close(self) -> None:
        if self._board is not None:
            self._board.close()


class LoopSettings(Settings):
    optimiser: OptimiserSettings
    seed: NonNegativeInt = 0
    # bfloat16 computes in 16 bits where the hardware has them; what trains is kept in float32.
    precision: Literal["float32", "bfloat16"] = "bfloat16"
    validations: PositiveInt = 5  # spread evenly over the run
    checkpoint_minutes: NonNegativeFloat = 10
    workers: NonNegativeInt | None = None  # processes that make batches; by default, the spare cores of a GPU
    # Ends the run early: between these two steps the rate is taken down to zero. It can be set on resuming.
    cooldown: tuple[NonNegativeInt, PositiveInt] | None = None

    def last_step(self, planned: int) -> int:
        return planned if self.cooldown is None else min(planned, self.cooldown[1])

    def rate_at(self, step: int, planned: int) -> float:
        start, end = self.cooldown or (planned, planned)
        return self.optimiser.rate_at(step, planned) * ((end - step) / (end - start) if step > start else 1)


class Task(Protocol):
    module: nn.Module
    steps: int

    def losses(self, step: int) -> Iterator[Tensor]:
        """Yield this rank's shares of the step's loss. They depend on nothing but `step` and the weights."""

    def validate(self) -> dict[str, float]: ...


def fit(task: Task, settings: LoopSettings, folder: Path, ranks: Ranks) -> dict[str, float]:
    """Train, going on from `folder`'s checkpoint if it has one. Return the last validation scores."""
    optimisers = settings.optimiser.build(task.module)
    checkpoints = Checkpoints(folder / "checkpoints", task.module, optimisers, ranks)
    first, last = checkpoints.restore(), settings.last_step(task.steps)
    validate_at = {last * i // settings.validations for i in range(1, settings.validations)}
    saved = time.monotonic()
    with closing(Report(folder, first, last, ranks.leads)) as report:
        for step in range(first, last):
            rate = settings.rate_at(step, task.steps)
            report.step(step + 1, take_step(task, step, settings, optimisers, rate, ranks), rate)
            if step + 1 in validate_at:
                report.scores(step + 1, task.validate())
            if any(ranks.gather(time.monotonic() - saved >= settings.checkpoint_minutes * 60)):
                report.flush()
                checkpoints.save(step + 1)
                saved = time.monotonic()
        scores = task.validate()
        report.scores(last, scores)
    return scores


def computes_in_bfloat16(settings: LoopSettings, device: torch.device) -> bool:
    """Emulated bfloat16 is several times slower than float32, so it is used only where it is native."""
    return settings.precision == "bfloat16" and has_fast_bfloat16(device)


def autocast(settings: LoopSettings, device: torch.device) -> AbstractContextManager[object]:
    return (
        torch.autocast(device.type, torch.bfloat16)
        if computes_in_bfloat16(settings, device)
        else nullcontext()
    )


def take_step(
    task: Task,
    step: int,
    settings: LoopSettings,
    optimisers: list[torch.optim.Optimizer],
    rate: float,
    ranks: Ranks,
) -> float:
    torch.manual_seed(int(np.random.default_rng([settings.seed, step, ranks.rank]).integers(2**62)))
    shares, total = task.losses(step), 0.0
    while True:
        with sdpa_kernel(ATTENTION):  # the backward pass too, which may recompute activations
            with autocast(settings, ranks.device):
                share = next(shares, None)
            if share is None:
                break
            (share * ranks.size).backward()  # ranks average their gradients
        total += share.item()
    loss = sum(ranks.gather(total))
    norm = nn.utils.clip_grad_norm_(task.module.parameters(), settings.optimiser.clip)
    size = float(norm.full_tensor() if isinstance(norm, DTensor) else norm)
    if not math.isfinite(loss + size):
        raise TrainingError(
            f"step {step + 1} gave a loss of {loss} and a gradient norm of {size}, so training stopped. "
            "The last checkpoint is untouched; try a lower optimiser.rate or precision = 'float32'"
        )
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.step()
        optimiser.zero_grad()
    return loss
