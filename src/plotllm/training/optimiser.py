"""Optimisers and their learning-rate schedules."""

import math
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import nn

from plotllm.settings import Settings


class OptimiserSettings(Settings):
    rate: PositiveFloat
    # "deepspeed" is what the release's Stage 2 really ran: logarithmic warm-up, linear decay.
    schedule: Literal["cosine", "linear", "deepspeed"] = "cosine"
    warmup: float = Field(0.03, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.0
    clip: PositiveFloat = 1.0
    # Muon for the hidden matrices, AdamW for the rest: small models trained from scratch learn sooner.
    muon: bool = False

    def rate_at(self, step: int, steps: int) -> float:
        warm = math.ceil(self.warmup * steps)
        if step < warm:
            if self.schedule == "deepspeed":
                return self.rate * math.log(step + 1) / math.log(max(warm, 2))
            return self.rate * (step + 1) / warm
        done = (step - warm) / max(steps - warm, 1)
        return self.rate * ((1 + math.cos(math.pi * done)) / 2 if self.schedule == "cosine" else 1 - done)

    def build(self, module: nn.Module) -> list[torch.optim.Optimizer]:
        hidden: list[nn.Parameter] = []
        matrices: list[nn.Parameter] = []
        vectors: list[nn.Parameter] = []
        for name, parameter in module.named_parameters():
            if not parameter.requires_grad:
                continue
            in_block = any(piece.isdecimal() for piece in name.split(".")[:-2])
            if self.muon and parameter.ndim == 2 and in_block:
                hidden.append(parameter)
            else:
                (matrices if parameter.ndim > 1 else vectors).append(parameter)
        groups = [
            {"params": matrices, "weight_decay": self.weight_decay},
            {"params": vectors, "weight_decay": 0},
        ]
        optimisers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, self.rate, fused=True)]
        if hidden:
            decay = self.weight_decay
            optimisers.append(torch.optim.Muon(hidden, self.rate, decay, adjust_lr_fn="match_rms_adamw"))
        return optimisers
