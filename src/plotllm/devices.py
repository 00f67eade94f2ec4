"""Choosing a device, and asking what it has free."""

import platform
import re
import sys

import psutil
import torch

from plotllm.errors import SettingError

CPU = torch.device("cpu")
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device, or the best that works: CUDA, then Apple's MPS, then the CPU."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name is None:
        if present["cuda"] and _has_kernels_for_card():
            return torch.device("cuda")
        return torch.device("mps" if present["mps"] else "cpu")
    kind, _, index = str(name).lower().partition(":")
    if not (index or "0").isdecimal() or int(index or 0) >= present.get(kind, 0):
        choices = ", ".join(kind for kind, count in present.items() if count)
        raise SettingError(f"device {str(name)!r} is not available here; choose from: {choices}")
    return torch.device(str(name).lower())


def has_fast_bfloat16(device: torch.device) -> bool:
    """An AVX2 CPU only emulates bfloat16 products, several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and torch.cpu._is_avx512_bf16_supported()


def has_fast_quantized_products() -> bool:
    """Whether torch's int4 and int8 kernels have vector code for this CPU. MSVC's builds have none."""
    if sys.platform == "win32":
        return False
    return platform.machine() in ("arm64", "aarch64") or torch.backends.cpu.get_cpu_capability().startswith(
        "AVX"
    )


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        held_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + held_for_reuse
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return psutil.virtual_memory().available


def _has_kernels_for_card() -> bool:
    """torch lists a card that is older than all its kernels, and then fails at the first product."""
    built = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability(0)
    return not built or 10 * major + minor >= min(built)
