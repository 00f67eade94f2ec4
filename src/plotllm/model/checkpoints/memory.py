"""The memory that a model takes, from its shapes alone."""

from torch import nn
from transformers import PreTrainedModel

from plotllm.devices import DTYPES
from plotllm.model.network import Network
from plotllm.model.quantized import Kind, quantizable

HEADROOM = 0.05  # activations and an object's key/value cache, as a share of the unquantised weights
SMALL = 500_000_000  # parameters; below this, float32 costs little and is exact


def is_large(network: Network) -> bool:
    return parameter_count(network.llm) >= SMALL


def weight_bytes(llm: PreTrainedModel, dtype: str, kind: Kind | None) -> float:
    """Return those of a language model in torch."""
    size = DTYPES[dtype].itemsize
    if kind is None:
        return parameter_count(llm) * size
    linear = sum(map(parameter_count, quantizable(llm).values()))
    return linear * kind.bytes_per_weight + (parameter_count(llm) - linear) * size


def other_bytes(network: Network, dtype: str) -> float:
    """Return what answering takes beside the language model's weights."""
    language = parameter_count(network.llm)
    return language * DTYPES[dtype].itemsize * HEADROOM + (parameter_count(network) - language) * 4


def parameter_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
