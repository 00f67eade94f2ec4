"""Linear layers with weights in eight or four bits. torchao rounds and packs them for torch's kernels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from plotllm.devices import has_fast_bfloat16, has_fast_quantized_products

GROUP = 64  # weights of a row that share a four-bit scale and offset
ALIGNMENT = 16, GROUP  # the kernels take only multiples of these outputs and inputs
FEW_TOKENS = 32  # for more, expanding eight-bit weights and multiplying as usual is faster
CACHED_ROWS = 512  # of expanded weights, which then stay in a CPU's cache


class QuantizedLinear(nn.Module):
    """Stands in for a linear layer. Its kernels take bfloat16, whatever the rest of the model uses."""

    mode: str
    bytes_per_weight: float
    codes: Tensor
    scales: Tensor

    def __init__(self, layer: nn.Module, codes: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.out_features, self.in_features = matrix_of(layer, layer.get_parameter("weight")).shape
        self.bias = dict(layer.named_parameters()).get("bias")
        self.register_buffer("codes", codes)
        self.register_buffer("scales", scales)

    @classmethod
    def pack(cls, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return the codes and scales of a matrix (outputs, inputs), for the device that it is on."""
        rows, columns = (-size % multiple for size, multiple in zip(weight.shape, ALIGNMENT, strict=True))
        return cls._pack(F.pad(weight, (0, columns, 0, rows)).contiguous())

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        if padding := self._padded_inputs() - self.in_features:
            rows = F.pad(rows, (0, padding))
        output = self._product(rows.contiguous())[:, : self.out_features].to(input.dtype)
        output = output.reshape(*input.shape[:-1], self.out_features).contiguous()
        return output if self.bias is None else output + self.bias

    @staticmethod
    def _pack(weight: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def _padded_inputs(self) -> int:
        raise NotImplementedError

    def _product(self, rows: Tensor) -> Tensor:
        raise NotImplementedError


class Int8Linear(QuantizedLinear):
    mode, bytes_per_weight = "int8", 1

    @staticmethod
    def _pack(weight: Tensor) -> tuple[Tensor, Tensor]:
        from torchao.quantization import Int8Tensor, PerRow

        packed = Int8Tensor.from_hp(weight.float(), PerRow())
        return packed.qdata, packed.scale.flatten()

    def _padded_inputs(self) -> int:
        return self.codes.shape[1]

    def _product(self, rows: Tensor) -> Tensor:
        if rows.is_cpu and len(rows) <= FEW_TOKENS and has_fast_quantized_products():
            return torch._weight_int8pack_mm(rows.bfloat16(), self.codes, self.scales.bfloat16())
        if torch.compiler.is_compiling() and len(rows) == 1:
            return (rows.float() * self.codes).sum(dim=1)[None] * self.scales  # one kernel, with no copy
        # Before scaling, the sums would overflow float16.
        dtype = torch.bfloat16 if has_fast_bfloat16(rows.device) else torch.float32
        rows, pieces = rows.to(dtype), self.codes.split(CACHED_ROWS if rows.is_cpu else len(self.codes))
        return torch.cat([F.linear(rows, piece.to(dtype)) for piece in pieces], dim=1) * self.scales


class Int4Linear(QuantizedLinear):
    mode, bytes_per_weight = "int4", 0.5 + 4 / GROUP

    @staticmethod
    def _pack(weight: Tensor) -> tuple[Tensor, Tensor]:
        from torchao.prototype.quantization.int4 import Int4OpaqueTensor
        from torchao.quantization import Int4TilePackedTo4dTensor

        kind = Int4OpaqueTensor if weight.is_cpu else Int4TilePackedTo4dTensor
        packed = kind.from_hp(weight.bfloat16(), [1, GROUP])
        return packed.qdata, packed.scale_and_zero

    def _padded_inputs(self) -> int:
        return len(self.scales) * GROUP

    def _product(self, rows: Tensor) -> Tensor:
        kernel = torch._weight_int4pack_mm_for_cpu if rows.is_cpu else torch._weight_int4pack_mm
        return kernel(rows.bfloat16(), self.codes, GROUP, self.scales)


class PlainInt4Linear(QuantizedLinear):
    """The same rounding without the kernel, for CPUs where that is far slower than expanding the weights."""

    mode, bytes_per_weight = Int4Linear.mode, Int4Linear.bytes_per_weight

    @staticmethod
    def _pack(weight: Tensor) -> tuple[Tensor, Tensor]:
        groups = weight.float().unflatten(1, (-1, GROUP))
        least, most = groups.aminmax(dim=2, keepdim=True)
        offset, step = least.bfloat16(), ((most - least) / 15).clamp(min=1e-12).bfloat16()
        codes = ((groups - offset) / step).round().clamp(0, 15).to(torch.uint8).flatten(1)
        low, high = codes.chunk(2, dim=1)
        return low | high << 4, torch.stack([step, offset], dim=1)

    def _padded_inputs(self) -> int:
        return 2 * self.codes.shape[1]

    def _product(self, rows: Tensor) -> Tensor:
        rows, outputs = rows.float(), []
        for codes, scales in zip(self.codes.split(CACHED_ROWS), self.scales.split(CACHED_ROWS), strict=True):
            step, offset = scales.float().unbind(1)
            weight = torch.cat([codes & 15, codes >> 4], dim=1).float().unflatten(1, (-1, GROUP))
            outputs.append(F.linear(rows, weight.mul_(step).add_(offset).flatten(1)))
        return torch.cat(outputs, dim=1)


Kind = type[QuantizedLinear]
MODES = [Int8Linear.mode, Int4Linear.mode]


def kinds_for(device: torch.device) -> dict[str, Kind]:
    """Return the layers that work on a device, by mode."""
    kinds: list[Kind] = [Int8Linear]
    if device.type == "cpu":
        kinds.append(Int4Linear if has_fast_quantized_products() else PlainInt4Linear)
    elif device.type == "cuda" and has_fast_bfloat16(device):
        kinds.append(Int4Linear)
    return {kind.mode: kind for kind in kinds}


def quantizable(llm: PreTrainedModel) -> dict[str, nn.Module]:
    """Return the linear layers by name. The vocabulary's two tables are small and sensitive, so they stay."""
    head = llm.get_output_embeddings()
    return {
        name: layer
        for name, layer in llm.named_modules()
        if type(layer) in (nn.Linear, Conv1D) and layer is not head
    }


def matrix_of(layer: nn.Module, weight: Tensor) -> Tensor:
    """Return `weight` as (outputs, inputs); GPT-2's layers hold it transposed."""
    return weight.T if isinstance(layer, Conv1D) else weight


def quantization(llm: nn.Module) -> str | None:
    return next((layer.mode for layer in llm.modules() if isinstance(layer, QuantizedLinear)), None)
