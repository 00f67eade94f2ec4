"""What a run shows while it trains: notes with the time left, and TensorBoard logs."""

import time
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from plotllm.extras import require
from plotllm.progress import note

SECONDS_BETWEEN_NOTES = 20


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
