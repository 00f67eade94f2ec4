"""Choosing a model's engine, device and precision before any weight is read, and loading it there."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch

from plotllm.devices import (
    CPU,
    DTYPES,
    free_bytes,
    has_fast_bfloat16,
    has_fast_quantized_products,
    pick_device,
)
from plotllm.engines.engine import Engine
from plotllm.engines.pytorch import TorchEngine
from plotllm.errors import ModelError, PlotLLMError, SettingError
from plotllm.extras import require
from plotllm.model.checkpoints.loading import Checkpoint
from plotllm.model.checkpoints.locating import Source
from plotllm.model.checkpoints.memory import is_large, other_bytes, weight_bytes
from plotllm.model.network import Network
from plotllm.model.quantized import MODES, kinds_for
from plotllm.progress import note
from plotllm.settings import one_of

if TYPE_CHECKING:
    from plotllm.engines.llamacpp import LlamaEngine

TORCH, LLAMACPP = "torch", "llamacpp"


@dataclass(frozen=True)
class Wishes:
    """The options of `plotllm.load`. None leaves the choice open."""

    device: torch.device | None = None
    dtype: str | None = None
    quantize: str | None = None
    engine: str | None = None


@dataclass(frozen=True)
class Plan:
    """One way to run a model."""

    engine: str
    device: torch.device
    dtype: str
    need: float  # bytes


def load_engine(
    source: Source,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    quantize: str | None = None,
    engine: str | None = None,
    group_patches: bool = False,
) -> Engine:
    wishes = Wishes(
        None if device is None else pick_device(device),
        one_of("dtype", dtype, list(DTYPES)),
        one_of("quantize", quantize, MODES),
        one_of("engine", engine, [TORCH, LLAMACPP]),
    )
    checkpoint = Checkpoint(source, group_patches)
    plan = choose(checkpoint.network, source.name, wishes)
    if plan.engine == LLAMACPP:
        return _llama()(checkpoint, plan.device, plan.dtype, wishes.quantize)
    if plan.device == CPU and is_large(checkpoint.network) and (advice := _cpu_advice(wishes)):
        note(advice)
    kind = kinds_for(plan.device)[wishes.quantize] if wishes.quantize else None
    return TorchEngine(checkpoint.load(plan.device, DTYPES[plan.dtype], kind))


def choose(network: Network, name: str, wishes: Wishes) -> Plan:
    """Return the fastest plan that fits in the free memory. `network` needs no weights."""
    if wishes.engine == LLAMACPP and (obstacle := _llama().obstacle(network.llm)):
        raise SettingError(f"llama.cpp cannot run {name}: {obstacle}. Use engine torch")
    if not (plans := list(_plans(network, wishes))):
        raise SettingError(_unsupported(wishes))
    best_device = plans[0].device
    smallest = min((each for each in plans if each.device == best_device), key=lambda each: each.need)
    chosen = _first_fitting(plans)
    if chosen is not None and chosen.device == best_device:
        return chosen
    shortage = (
        f"{name} needs {smallest.need / 1e9:.1f} GB in {wishes.quantize or smallest.dtype}, "
        f"but {free_bytes(best_device) / 1e9:.1f} GB is free on {best_device}"
    )
    if chosen is None:
        others = [*_what_fits(network, wishes), "the bundled model"]
        raise ModelError(f"{shortage}. What would fit: {', or '.join(others)}")
    note(f"{shortage}, so it runs on the CPU")
    if others := _what_fits(network, replace(wishes, device=best_device), elsewhere=False):
        note(f"what would fit on {best_device}: {', or '.join(others)}")
    return chosen


def _first_fitting(plans: Iterable[Plan]) -> Plan | None:
    return next((each for each in plans if each.need <= free_bytes(each.device)), None)


def _plans(network: Network, wishes: Wishes) -> Iterator[Plan]:
    """Yield those that work here, the fastest first."""
    for device in [wishes.device] if wishes.device else dict.fromkeys([pick_device(), CPU]):
        for engine in _engines(network, device, wishes):
            for dtype in _dtypes(network, engine, device, wishes):
                if engine == LLAMACPP:
                    weights: float = _llama().weight_bytes(network.llm, dtype, wishes.quantize)
                else:
                    weights = weight_bytes(network.llm, dtype, kinds_for(device).get(wishes.quantize or ""))
                yield Plan(engine, device, dtype, weights + other_bytes(network, dtype))


def _engines(network: Network, device: torch.device, wishes: Wishes) -> list[str]:
    if wishes.engine == LLAMACPP:
        return [LLAMACPP] if _llama().runs_on(device) else []
    if wishes.quantize is None:
        return [TORCH]
    engines = [TORCH] if wishes.quantize in kinds_for(device) else []
    # A recent NVIDIA card has torch's own four-bit kernels, and CUDA graphs.
    if wishes.engine is None and not (device.type == "cuda" and has_fast_bfloat16(device)):
        with suppress(PlotLLMError):  # the extra is absent or broken
            if _llama().runs_on(device) and not _llama().obstacle(network.llm):
                return [LLAMACPP, *engines]
    return engines


def _dtypes(network: Network, engine: str, device: torch.device, wishes: Wishes) -> list[str]:
    """The fastest first."""
    if wishes.dtype:
        return [wishes.dtype]
    if not is_large(network):
        return ["float32", "bfloat16"]
    if engine == LLAMACPP:
        return ["float16"]
    if has_fast_bfloat16(device):
        return ["bfloat16"]
    if device.type != "cpu":
        return ["float16"]
    # Quantised layers do nearly all the work, so float32 would only add memory.
    return ["bfloat16"] if wishes.quantize else ["float32", "bfloat16"]


def _what_fits(network: Network, wishes: Wishes, elsewhere: bool = True) -> list[str]:
    """Name the changes of one option that would make the model fit."""
    changes = {f"quantize {mode}": replace(wishes, quantize=mode, dtype=None) for mode in MODES}
    if elsewhere:
        changes["device cpu"] = replace(wishes, device=CPU)
    fitting = []
    if plan := _first_fitting(_plans(network, replace(wishes, dtype=None))):
        fitting.append(f"dtype {plan.dtype} ({plan.need / 1e9:.1f} GB)")
    for change, changed in changes.items():
        if plan := _first_fitting(_plans(network, changed)):
            fitting.append(f"{change} ({plan.need / 1e9:.1f} GB)")
    return fitting


def _unsupported(wishes: Wishes) -> str:
    if wishes.engine == LLAMACPP:
        return f"this build of llama.cpp cannot use {wishes.device}; leave out the device, or build it again"
    return (
        f"torch has no {wishes.quantize} on {wishes.device}; leave out the device, use quantize int8, "
        "or install the `llamacpp` extra for this device"
    )


def _cpu_advice(wishes: Wishes) -> str | None:
    """For a large model that is about to run in torch."""
    if wishes.engine or wishes.dtype:
        return None
    if not has_fast_quantized_products():
        return "torch has no fast quantised kernels here: --quantize is fast only with the `llamacpp` extra"
    if wishes.quantize:
        return "with the `llamacpp` extra installed, --quantize is faster for the models that it can run"
    return "on a CPU, --quantize int4 or int8 decodes faster in less memory, but less exactly"


def _llama() -> type["LlamaEngine"]:
    try:
        return require("plotllm.engines.llamacpp", "llamacpp").LlamaEngine
    except (OSError, RuntimeError) as error:  # its library was built for a driver that is gone, say
        raise ModelError(f"llama-cpp-python does not load; install it again: {error}") from error
