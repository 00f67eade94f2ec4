"""What each precision costs a trained language model, on the English of Python's own help."""

import copy
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.timing import seconds
from plotllm.devices import pick_device
from plotllm.model.quantized import kinds_for, matrix_of, quantizable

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
    for kind in kinds_for(device):
        llm = variants[kind.mode] = copy.deepcopy(variants["bfloat16"])
        for name, layer in quantizable(llm).items():
            llm.set_submodule(name, kind(layer, *kind.pack(matrix_of(layer, layer.weight))))

    scores = {name: torch.zeros(3) for name in variants}
    for ids in windows:
        logs = {name: llm(ids[None]).logits[0, :-1].float().log_softmax(1) for name, llm in variants.items()}
        exact = logs["float32"]
        for name, ours in logs.items():
            same = (ours.argmax(1) == exact.argmax(1)).float().mean()
            divergence = F.kl_div(ours, exact, reduction="batchmean", log_target=True)
            scores[name] += torch.stack([F.nll_loss(ours, ids[1:]), same, divergence]).cpu() / len(windows)
    times = {name: seconds(lambda llm=llm: llm(windows[:1]), 1) for name, llm in variants.items()}
    return [
        {
            "precision": name,
            "perplexity": loss.exp().item(),
            "same top token %": same.item() * 100,
            "KL, nats": divergence.item(),
            "tokens": windows[:, 1:].numel(),
        }
        for name, (loss, same, divergence) in scores.items()
    ], times["float32"] / times[kind.mode]
