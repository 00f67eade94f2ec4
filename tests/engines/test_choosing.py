"""The engine, device and precision that the 7B model gets on machines that are only pretended."""

import sys
from importlib.util import find_spec
from types import SimpleNamespace

import psutil
import pytest
import torch
from accelerate import init_empty_weights

import plotllm
from benchmarks.models import released_network
from plotllm import PlotLLMError
from plotllm.engines import choosing

needs_llamacpp = pytest.mark.skipif(not find_spec("llama_cpp"), reason="needs the llamacpp extra")


@pytest.fixture(scope="module")
def empty():
    with init_empty_weights(include_buffers=False):
        return {size: released_network(size) for size in ("small", "7b")}


@pytest.fixture
def machine(empty, monkeypatch):
    """machine(...) returns a function from `load`'s options to "engine device dtype"."""

    def pretend(ram=64, bfloat16_cpu=False, card=None, mac=False, gpu_gb=24, llamacpp=None):
        """`card` is a CUDA capability, and `llamacpp` the backend of that library's build."""
        patch = monkeypatch.setattr
        patch(psutil, "virtual_memory", lambda: SimpleNamespace(available=ram * 1e9))
        patch(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
        patch(torch.cpu, "_is_avx512_bf16_supported", lambda: bfloat16_cpu)
        patch(torch.backends.mps, "is_available", lambda: mac)
        patch(torch.mps, "recommended_max_memory", lambda: gpu_gb * 1e9)
        patch(torch.mps, "current_allocated_memory", lambda: 0)
        patch(torch.cuda, "device_count", lambda: int(card is not None))
        patch(torch.cuda, "get_device_capability", lambda _: card)
        patch(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "sm_120"])
        patch(torch.cuda, "mem_get_info", lambda _: (gpu_gb * 1e9, 0))
        patch(torch.cuda, "memory_reserved", lambda _: 0)
        patch(torch.cuda, "memory_allocated", lambda _: 0)
        if llamacpp:
            patch("llama_cpp.llama_print_system_info", lambda: f"{llamacpp} : A = 1 | ".encode())
        else:
            monkeypatch.setitem(sys.modules, "plotllm.engines.llamacpp", None)

        def choose(size="7b", device=None, **options):
            wishes = choosing.Wishes(device and torch.device(device), **options)
            plan = choosing.choose(empty[size], size, wishes)
            return f"{plan.engine} {plan.device} {plan.dtype}"

        return choose

    return pretend


def test_the_default_is_the_fastest_that_fits(machine):
    assert machine(bfloat16_cpu=True)() == "torch cpu bfloat16"
    assert machine(bfloat16_cpu=True)("small") == "torch cpu float32"
    assert machine()() == "torch cpu float32"
    assert machine(ram=20)() == "torch cpu bfloat16"
    assert machine()(quantize="int4") == "torch cpu bfloat16"
    assert machine(card=(8, 6))() == "torch cuda bfloat16"
    assert machine(mac=True)() == "torch mps float16"


def test_a_refusal_suggests_what_fits(machine):
    with pytest.raises(PlotLLMError, match=r"would fit: quantize int8 \(7\.\d GB\), or quantize int4"):
        machine(ram=12)()
    with pytest.raises(PlotLLMError, match=r"GB in int8.*would fit: quantize int4 \([45]\.\d GB\)"):
        machine(ram=6)(quantize="int8")
    with pytest.raises(PlotLLMError, match=r"free on cuda.*would fit: device cpu"):
        machine(card=(8, 6), gpu_gb=4)(device="cuda")


@pytest.mark.parametrize(("hardware", "device"), [({"mac": True}, "mps"), ({"card": (7, 5)}, "cuda")])
def test_four_bits_get_a_device_that_has_them_unless_one_is_named(machine, hardware, device):
    choose = machine(**hardware)
    assert choose(quantize="int4") == "torch cpu bfloat16"
    assert choose(quantize="int8") == f"torch {device} float16"
    with pytest.raises(PlotLLMError, match="leave out the device"):
        choose(device=device, quantize="int4")


def test_a_card_that_is_too_small_or_too_old_is_passed_over(machine, capsys):
    assert machine(card=(8, 6), gpu_gb=6)() == "torch cpu float32"
    assert "runs on the CPU\nwhat would fit on cuda: quantize int4" in capsys.readouterr().err
    assert machine(card=(6, 1))("small") == "torch cpu float32"


@needs_llamacpp
@pytest.mark.parametrize(
    ("hardware", "expected"),
    [
        ({"llamacpp": "CPU", "ram": 5.5}, "llamacpp cpu"),
        ({"llamacpp": "MTL", "mac": True, "gpu_gb": 5.3}, "llamacpp mps"),
        ({"llamacpp": "CUDA", "card": (7, 5)}, "llamacpp cuda"),
        ({"llamacpp": "CPU", "card": (7, 5)}, "llamacpp cpu"),
        ({"llamacpp": "CUDA", "card": (8, 6)}, "torch cuda"),
    ],
)
def test_quantising_uses_llamacpp_where_it_is_faster(machine, hardware, expected):
    choose = machine(**hardware)
    assert choose(quantize="int4").startswith(expected)
    assert choose(quantize="int4", engine="torch").startswith("torch")
    assert choose("small").startswith("torch")


@needs_llamacpp
def test_llamacpp_takes_only_the_devices_of_its_build(machine):
    choose = machine(card=(8, 6), llamacpp="CPU")
    assert choose(engine="llamacpp") == "llamacpp cpu float16"
    with pytest.raises(PlotLLMError, match=r"this build of llama\.cpp cannot use cuda"):
        choose(device="cuda", engine="llamacpp")


def test_without_the_extra_the_install_command_is_given(machine, tiny_folder):
    machine()
    with pytest.raises(PlotLLMError, match=r"pip install '.\[llamacpp\]'"):
        plotllm.load(tiny_folder, engine="llamacpp")


@pytest.mark.parametrize(("platform", "advice"), [("linux", "decodes faster"), ("win32", "fast only with")])
def test_slow_kernels_are_not_recommended(machine, tiny_folder, monkeypatch, capsys, platform, advice):
    machine()
    monkeypatch.setattr("plotllm.model.checkpoints.memory.SMALL", 0)
    monkeypatch.setattr("plotllm.devices.sys", SimpleNamespace(platform=platform))
    plotllm.load(tiny_folder)
    assert advice in capsys.readouterr().err
