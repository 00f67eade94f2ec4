"""What each precision costs a trained language model, on the English of Python's own help."""

import copy
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.timing import seconds
from plotllm.devices import pick_device
from plotllm.model.checkpoints.locating import Source
from plotllm.model.checkpoints.weights import read_weights
from plotllm.model.quantized import MODES, kinds_for, matrix_of, quantizable

WINDOWS, TOKENS = 16, 512


@torch.no_grad()
def run(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> tuple[list[dict[str, object]], float]:
    """The speedup is that of the last precision over float32, for reading this text."""
    device, tokenizer = pick_device(), AutoTokenizer.from_pretrained(model)
    texts = (tokenizer(text, verbose=False).input_ids for text in dict.fromkeys(topics.values()))
    windows = torch.tensor([ids[:TOKENS] for ids in texts if len(ids) >= TOKENS][:WINDOWS], device=device)
    variants: dict[str, Any] = {
        name: AutoModelForCausalLM.from_pretrained(model, dtype=name).to(device)
        for name in ("float32", "bfloat16")
    }
    for kind in kinds_for(device).values():
        llm = variants[kind.mode] = copy.deepcopy(variants["bfloat16"])
        for name, layer in quantizable(llm).items():
            llm.set_submodule(name, kind(layer, *kind.pack(matrix_of(layer, layer.weight))))
    readers = {name: partial(torch_logits, llm) for name, llm in variants.items()}
    if find_spec("llama_cpp"):
        readers |= {f"{mode}, llama.cpp": llamacpp_reader(model, variants["float32"], mode) for mode in MODES}

    scores = {name: torch.zeros(3) for name in readers}
    for ids in windows:
        logs = {name: read(ids)[:-1].log_softmax(1) for name, read in readers.items()}
        exact = logs["float32"]
        for name, ours in logs.items():
            same = (ours.argmax(1) == exact.argmax(1)).float().mean()
            divergence = F.kl_div(ours, exact, reduction="batchmean", log_target=True)
            scores[name] += torch.stack([F.nll_loss(ours, ids[1:]), same, divergence]).cpu() / len(windows)
    exact_time, last_time = (
        seconds(partial(readers[name], windows[0]), 1) for name in ("float32", [*readers][-1])
    )
    return [
        {
            "precision": name,
            "perplexity": loss.exp().item(),
            "same top token %": same.item() * 100,
            "KL, nats": divergence.item(),
            "tokens": windows[:, 1:].numel(),
        }
        for name, (loss, same, divergence) in scores.items()
    ], exact_time / last_time


def torch_logits(llm: Any, ids: Tensor) -> Tensor:
    return llm(ids[None]).logits[0].float()


def llamacpp_reader(model: str, llm: Any, mode: str) -> Callable[[Tensor], Tensor]:
    """Convert and run the language model as the engine does, on the CPU."""
    from plotllm.engines.gguf_export import entries_of, write_gguf
    from plotllm.engines.llamacpp_bindings import Context, Weights

    stored = {f"llm.{name}": each for name, each in read_weights(Source.find(model).weights_folder()).items()}
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(file := Path(scratch, "model.gguf"), llm, entries_of(llm, "float16", mode), stored)
        weights = Weights(file, torch.device("cpu"), exact=False)

    def read(ids: Tensor) -> Tensor:
        embeddings, places = llm.get_input_embeddings()(ids).cpu().numpy(), range(len(ids))
        logits, _ = Context(weights, len(ids), 1).read(embeddings, places, [0] * len(ids), places)
        return torch.from_numpy(logits).to(ids.device)

    return read
