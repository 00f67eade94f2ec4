"""Writing a language model as a GGUF file for llama.cpp, one tensor at a time.

The file has no vocabulary and no input table: llama.cpp is given embeddings, as the point block has no ids.
"""

import ctypes
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from llama_cpp._ctypes_extensions import load_shared_library
from torch import Tensor, nn
from transformers import PreTrainedModel

from plotllm.model.checkpoints.tensor_files import Stored
from plotllm.model.checkpoints.weights import read_finite
from plotllm.progress import bytes_progress, progress

FORMAT_VERSION = 2
FLOATS = {"float32": Type.F32, "float16": Type.F16, "bfloat16": Type.BF16}
LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
OUTPUT = "token_embd"  # llama.cpp takes this for its output table where a file has no other
# Of the four-bit types with fast kernels, this rounds best, and unlike Q4_K it suits a width such as 576.
FOUR_BITS = Type.IQ4_NL
TRIAL_TOKENS = 128  # read once, to see which inputs of each layer matter
LEAST_IMPORTANCE = 1e-4  # of the mean: an input that those tokens leave at zero may be used by others
ROWS_AT_ONCE = 256
CHECKSUM_BYTES = 4  # they end the file, where llama.cpp does not look


@dataclass(frozen=True)
class Entry:
    """One tensor of the file."""

    name: str
    source: str  # its name in the network
    shape: tuple[int, ...]
    type: Type
    rotary_heads: int | None = None  # for queries and keys

    @property
    def byte_shape(self) -> tuple[int, ...]:
        return tuple(gguf.quant_shape_to_byte_shape(self.shape, self.type))

    @property
    def nbytes(self) -> int:
        return prod(self.byte_shape)


def entries_of(llm: PreTrainedModel, dtype: str, quantize: str | None) -> list[Entry]:
    """List the file's tensors. `llm` needs no weights."""
    tied = llm.get_output_embeddings().weight is llm.get_input_embeddings().weight
    modules = {"model.embed_tokens" if tied else "lm_head": OUTPUT, "model.norm": "output_norm"}
    for layer in range(llm.config.num_hidden_layers):
        modules |= {f"model.layers.{layer}.{ours}": f"blk.{layer}.{its}" for ours, its in LAYER_NAMES.items()}
    heads = {"attn_q": llm.config.num_attention_heads, "attn_k": llm.config.num_key_value_heads}
    entries = []
    for module, name in modules.items():
        role = name.rpartition(".")[2]
        for part, tensor in llm.get_submodule(module).named_parameters():
            shape = tuple(tensor.shape)
            kind = _type_of(shape, dtype, "int8" if quantize and role == OUTPUT else quantize)
            entries.append(Entry(f"{name}.{part}", f"llm.{module}.{part}", shape, kind, heads.get(role)))
    return entries


def _type_of(shape: tuple[int, ...], dtype: str, quantize: str | None) -> Type:
    if len(shape) == 1:
        return Type.F32
    if quantize is None:
        return FLOATS[dtype]
    wanted = Type.Q8_0 if quantize == "int8" else FOUR_BITS
    block, _ = gguf.GGML_QUANT_SIZES[wanted]
    return FLOATS[dtype] if shape[1] % block else wanted


def write_gguf(path: Path, llm: PreTrainedModel, entries: list[Entry], stored: Mapping[str, Stored]) -> None:
    writer, checksum = gguf.GGUFWriter(path, "llama"), 0
    _describe(writer, llm)
    importance = _importance(llm, stored) if any(entry.type == FOUR_BITS for entry in entries) else {}
    for entry in entries:
        writer.add_tensor_info(entry.name, entry.byte_shape, np.dtype(np.uint8), entry.nbytes, entry.type)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        with bytes_progress("Converting", sum(entry.nbytes for entry in entries)) as advance:
            for entry in entries:
                data = _encoded(
                    entry, read_finite(entry.source, stored[entry.source]), importance.get(entry.source)
                )
                writer.write_tensor_data(data)
                checksum = zlib.crc32(data.data, checksum)
                advance(entry.nbytes)
    finally:
        writer.close()
    with path.open("ab") as file:
        file.write(checksum.to_bytes(CHECKSUM_BYTES))


def read_checksum(path: Path) -> int:
    """Names the file's weights without reading them again."""
    with path.open("rb") as file:
        file.seek(-CHECKSUM_BYTES, 2)
        return int.from_bytes(file.read())


def _describe(writer: gguf.GGUFWriter, llm: Any) -> None:
    config, head_width = llm.config, llm.model.layers[0].self_attn.head_dim
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_width)
    writer.add_value_length(head_width)
    writer.add_rope_dimension_count(head_width)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


@torch.no_grad()
def _importance(llm: Any, stored: Mapping[str, Stored]) -> dict[str, Tensor]:
    """Return how large each input of each matrix is, so that rounding can spare the large ones' weights.

    A few inputs are large whatever the text, so tokens from all over the vocabulary serve for any model.
    """
    importance: dict[str, Tensor] = {}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        squares = inputs[0][0].square().mean(dim=0)
        # Rounded, so that the order of a machine's sums seldom changes the file.
        importance[name] = (squares / squares.mean() + LEAST_IMPORTANCE).bfloat16().float()

    def read(name: str) -> Tensor:
        return read_finite(name, stored[name]).float()

    ids = torch.linspace(0, llm.config.vocab_size - 1, TRIAL_TOKENS).long()
    hidden = read("llm.model.embed_tokens.weight")[ids][None]
    options = {"position_embeddings": llm.model.rotary_emb(hidden, torch.arange(len(ids))[None])}
    with progress("Measuring", len(llm.model.layers)) as advance:
        for number, layer in enumerate(llm.model.layers):
            start = f"llm.model.layers.{number}."
            with ExitStack() as hooks:
                for name in LAYER_NAMES:
                    hook = partial(record, f"{start}{name}.weight")
                    hooks.enter_context(layer.get_submodule(name).register_forward_pre_hook(hook))
                weights = {name: read(start + name) for name, _ in layer.named_parameters()}
                hidden = torch.func.functional_call(layer, weights, hidden, options)
            del weights  # before the next layer's are read
            advance(1)
    return {name: each for name, each in importance.items() if each.isfinite().all()}


def _encoded(entry: Entry, value: Tensor, importance: Tensor | None) -> np.ndarray:
    """Return the bytes of a tensor, rounded by ggml on as many threads as torch has."""
    if entry.rotary_heads:
        # transformers rotates each head's first half against its second, and llama.cpp neighbouring pairs.
        value = value.unflatten(0, (entry.rotary_heads, 2, -1)).transpose(1, 2)
    rows = value.reshape(-1, entry.shape[-1])
    data = np.empty((len(rows), entry.byte_shape[-1]), np.uint8)
    weighting = None if importance is None else importance.data_ptr()

    def encode(start: int) -> None:
        some = rows[start : start + ROWS_AT_ONCE].float().contiguous()
        target = data[start:].ctypes.data
        _quantizer()(entry.type, some.data_ptr(), target, 0, *some.shape, weighting)

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(encode, range(0, len(rows), ROWS_AT_ONCE)))
    return data


@cache
def _quantizer() -> Callable[..., int]:
    """llama.cpp's own interface quantises only from another file, which would be 13 GB for the 7B model."""
    function = load_shared_library("ggml-base", Path(llama_cpp.__file__).with_name("lib")).ggml_quantize_chunk
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    function.argtypes = [ctypes.c_int, pointer, pointer, count, count, count, pointer]
    function.restype = ctypes.c_size_t
    return function
