"""Training checkpoints: the state of a run, from which it goes on exactly as if never stopped.

A checkpoint is a folder `step-N` with one safetensors file per rank. `checkpoint.json` names the
last complete one and is replaced atomically, so a kill at any moment leaves that one whole.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer

from plotllm.atomic import atomic_path
from plotllm.errors import ModelError, TrainingError
from plotllm.model.checkpoints.tensor_files import open_tensor_file
from plotllm.ranks import Ranks
from plotllm.records import read_versioned, write_json

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    module: nn.Module
    optimisers: Sequence[Optimizer]
    ranks: Ranks

    def save(self, step: int) -> None:
        tensors = {f"value/{name}": value for name, value in self._changing().items()}
        for name, parameter in self.module.named_parameters():
            for optimiser in self.optimisers:
                tensors |= {
                    f"{key}/{name}": value for key, value in optimiser.state.get(parameter, {}).items()
                }
        with atomic_path(self._file(step)) as scratch:
            save_file({key: _local(value).detach().contiguous() for key, value in tensors.items()}, scratch)
        self.ranks.wait()
        if self.ranks.leads:
            index = {"format_version": FORMAT_VERSION, "step": step, "ranks": self.ranks.size}
            write_json(self.folder / "checkpoint.json", index)
            for older in set(self.folder.glob("step-*")) - {self._file(step).parent}:
                shutil.rmtree(older)
        self.ranks.wait()

    def restore(self) -> int:
        """Load the last complete checkpoint and return its step; 0 if there is none."""
        if not (self.folder / "checkpoint.json").exists():
            return 0
        index = read_versioned(self.folder / "checkpoint.json", FORMAT_VERSION)
        if index["ranks"] != self.ranks.size:
            raise TrainingError(
                f"{self.folder} was written by {index['ranks']} processes; resume with as many"
            )
        try:
            stored = open_tensor_file(self._file(index["step"]))
            for name, value in self._changing().items():
                _local(value.detach()).copy_(stored.pop(f"value/{name}").read())
        except (ModelError, KeyError, RuntimeError) as error:
            raise TrainingError(f"cannot resume from {self._file(index['step'])}: {error}") from error
        owners = {p: each for each in self.optimisers for group in each.param_groups for p in group["params"]}
        for entry, kept in stored.items():
            key, name = entry.split("/")
            parameter = self.module.get_parameter(name)
            if key == "step":
                state = kept.read().to(parameter.device)
            else:
                state = parameter.detach().clone()
                _local(state).copy_(kept.read())
            owners[parameter].state[parameter][key] = state
        return index["step"]

    def _file(self, step: int) -> Path:
        return self.folder / f"step-{step}" / f"rank-{self.ranks.rank}.safetensors"

    def _changing(self) -> dict[str, Tensor]:
        """Frozen weights are left out: the run's start gives them again."""
        trained = {name: value for name, value in self.module.named_parameters() if value.requires_grad}
        return {**trained, **dict(self.module.named_buffers())}


def _local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor
