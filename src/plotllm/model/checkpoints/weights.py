"""Reading tensors into a module. Nothing is ever left at a random value, and no code is run."""

import shutil
from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from plotllm.errors import ModelError
from plotllm.model.checkpoints.mapped import MappedTensors
from plotllm.progress import bytes_progress
from plotllm.records import read_json


def write_weights(state: Mapping[str, Tensor], manifest: Path) -> None:
    """Write `model.safetensors` beside a manifest, and as readable: safetensors makes its files private."""
    path = manifest.with_name("model.safetensors")
    save_file({name: tensor.detach().contiguous() for name, tensor in state.items()}, path)
    shutil.copymode(manifest, path)


def read_weights(folder: Path) -> MappedTensors:
    """Read a folder's safetensors or pickled weights, in one file or in shards."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        if (folder / name).exists():
            return MappedTensors([folder / name])
        if (index := folder / f"{name}.index.json").exists():
            try:
                shards = sorted({Path(shard).name for shard in read_json(index)["weight_map"].values()})
            except (KeyError, TypeError, AttributeError) as error:
                raise ModelError(f"{index} has no usable weight_map") from error
            return MappedTensors([folder / shard for shard in shards])
    raise ModelError(
        f"{folder} has no weights: expected model.safetensors or pytorch_model.bin, or their shards"
    )


def distinct_state(module: nn.Module) -> dict[str, Tensor]:
    """Return the state with each tied tensor once, under its first name."""
    first = {
        id(tensor): (name, tensor) for name, tensor in reversed(module.state_dict(keep_vars=True).items())
    }
    return dict(reversed(first.values()))


def copied(stored: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A mapped tensor would be read only at the first question, change with its file, and be misaligned."""
    return stored.to(device, dtype, copy=True)


def fill(
    module: nn.Module,
    stored: MutableMapping[str, Any],
    source: object,
    place: Callable[[str, Tensor], Tensor],
    stored_name: Callable[[str], str] = str,
) -> None:
    """Give every tensor of `module` its value, moving it out of `stored` and through `place`."""
    wanted = distinct_state(module)
    _check({stored_name(name): tensor for name, tensor in wanted.items()}, stored, source)
    values: dict[int, Tensor] = {}
    sizes = {name: stored[stored_name(name)].nbytes for name in wanted}
    with bytes_progress("Loading weights", sum(sizes.values())) as advance:
        for name, empty in wanted.items():
            value = place(name, stored.pop(stored_name(name)).reshape(empty.shape))
            values[id(empty)] = nn.Parameter(value) if isinstance(empty, nn.Parameter) else value
            advance(sizes[name])
    everywhere = module.state_dict(keep_vars=True)
    module.load_state_dict({name: values[id(empty)] for name, empty in everywhere.items()}, assign=True)


def _check(wanted: Mapping[str, Tensor], stored: Mapping[str, Any], source: object) -> None:
    faults = []
    for name, empty in wanted.items():
        found = stored.get(name)
        if not isinstance(found, Tensor):
            faults.append(f"{name} is missing")
        elif (tuple(found.shape) or (1,)) != (tuple(empty.shape) or (1,)):
            faults.append(f"{name} has shape {tuple(found.shape)}, expected {tuple(empty.shape)}")
        elif found.is_floating_point() != empty.is_floating_point():
            faults.append(f"{name} has type {found.dtype}")
    if faults:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise ModelError(f"the weights of {source} do not fit its config: {'; '.join(faults[:5])}{more}")
