"""Reading tensors into a module, and writing them. Nothing is left at a random value, and no code is run."""

import shutil
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from plotllm.errors import ModelError
from plotllm.model.checkpoints.tensor_files import Stored, open_tensor_file
from plotllm.progress import bytes_progress
from plotllm.records import read_json

# BatchNorm counts its batches for a kind of average that is not used here. Tools drop it, or make it float.
UNUSED = "num_batches_tracked"
SCALE = ":scale"
SMALLEST_COMPACTED = 16384  # elements; smaller tensors save little and tend to matter more


def write_weights(state: Mapping[str, Tensor], manifest: Path) -> None:
    """Write `model.safetensors` beside a manifest, and as readable: safetensors makes its files private."""
    path = manifest.with_name("model.safetensors")
    save_file({name: tensor.detach().contiguous() for name, tensor in state.items()}, path)
    shutil.copymode(manifest, path)


def read_weights(folder: Path) -> dict[str, Stored]:
    """List a folder's safetensors or pickled weights, in one file or in shards."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        if (folder / name).exists():
            return _expanded(open_tensor_file(folder / name))
        if (index := folder / f"{name}.index.json").exists():
            try:
                shards = sorted({Path(shard).name for shard in read_json(index)["weight_map"].values()})
            except (KeyError, TypeError, AttributeError) as error:
                raise ModelError(f"{index} has no usable weight_map") from error
            files = (open_tensor_file(folder / shard) for shard in shards)
            return _expanded({key: each for file in files for key, each in file.items()})
    raise ModelError(
        f"{folder} has no weights: expected model.safetensors or pytorch_model.bin, or their shards"
    )


def distinct_state(module: nn.Module) -> dict[str, Tensor]:
    """Return the state with each tied tensor once, under its first name."""
    first = {
        id(tensor): (name, tensor) for name, tensor in reversed(module.state_dict(keep_vars=True).items())
    }
    return dict(reversed(first.values()))


def read_finite(name: str, stored: Stored) -> Tensor:
    """For weights that are about to be rounded, which would turn a NaN into an ordinary number."""
    if not (value := stored.read()).isfinite().all():
        raise ModelError(f"the model's weights are damaged: {name} has values that are not finite")
    return value


def matched(
    module: nn.Module, stored: Mapping[str, Stored], source: object, stored_name: Callable[[str], str] = str
) -> dict[str, Stored]:
    """Return the stored tensors that `module` needs, under its own names, if they all fit."""
    found, faults = {}, []
    for name, empty in distinct_state(module).items():
        theirs = stored_name(name)
        each = stored.get(theirs)
        if name.endswith(UNUSED):
            if each is not None and (each.shape, each.dtype) == (empty.shape, empty.dtype):
                found[name] = each
        elif each is None:
            faults.append(f"{theirs} is missing")
        elif (each.shape or (1,)) != (tuple(empty.shape) or (1,)):
            faults.append(f"{theirs} has shape {each.shape}, expected {tuple(empty.shape)}")
        elif empty.is_floating_point() and not each.dtype.is_floating_point:
            faults.append(f"{theirs} has type {each.dtype}")
        else:
            found[name] = each
    if faults:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        raise ModelError(f"the weights of {source} do not fit its config: {'; '.join(faults[:5])}{more}")
    return found


def fill(
    module: nn.Module,
    stored: Mapping[str, Stored],
    source: object,
    place: Callable[[str, Tensor], Tensor],
    stored_name: Callable[[str], str] = str,
    but_not: Container[str] = (),
) -> None:
    """Give each tensor of `module` its stored value, passed through `place`. Those `but_not` stay empty."""
    found = matched(module, stored, source, stored_name)
    wanted = {name: empty for name, empty in distinct_state(module).items() if name not in but_not}
    values: dict[int, Tensor] = {}
    with bytes_progress("Loading weights", sum(found[n].nbytes for n in wanted if n in found)) as advance:
        for name, empty in wanted.items():
            if name in found:
                value = found[name].read().reshape(empty.shape)
                advance(found[name].nbytes)
            else:
                value = torch.zeros_like(empty, device="cpu")
            value = place(name, value) if empty.is_floating_point() else value.to(empty.dtype)
            values[id(empty)] = nn.Parameter(value) if isinstance(empty, nn.Parameter) else value
    everywhere = module.state_dict(keep_vars=True)
    state = {name: values.get(id(empty), empty) for name, empty in everywhere.items()}
    module.load_state_dict(state, assign=True)


def compacted(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Keep a model file small: replace each large matrix by int8 values and a float32 scale for each row."""
    stored = dict(state)
    for name, value in state.items():
        if value.ndim == 2 and value.is_floating_point() and value.numel() >= SMALLEST_COMPACTED:
            scale = value.float().abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 127
            stored[name], stored[name + SCALE] = (value / scale).round().to(torch.int8), scale
    return stored


def _expanded(stored: Mapping[str, Stored]) -> dict[str, Stored]:
    def product(values: Stored, scale: Stored) -> Stored:
        return replace(values, dtype=scale.dtype, fetch=lambda: values.fetch() * scale.fetch())

    return {
        name: product(each, stored[name + SCALE]) if name + SCALE in stored else each
        for name, each in stored.items()
        if not name.endswith(SCALE)
    }
