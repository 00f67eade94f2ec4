"""What the benchmarks of answering share: the `generate` baseline, its check, and the physical limit."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.peaks import least_seconds
from plotllm.engines.decoding import Decoding, Request
from plotllm.model.featuriser import Encoding, PointBatch
from plotllm.model.network import Network
from plotllm.model.quantized import QuantizedLinear

# In 16 bits a near tie can go either way. This is the most that a choice may trail by, in standard deviations
# of the logits; a token picked at random trails by about four.
ROUNDING = 0.25


@torch.no_grad()
def plain_answers(
    network: Network, encoding: Encoding, prompts: Sequence[Sequence[int]], decoding: Decoding
) -> list[list[int]]:
    """One left-padded batch, in which every prompt has its own copy of the prefix. No answer stops early."""
    rows = _embedded(network, encoding, prompts)
    seen = [each.new_ones(len(each), dtype=torch.long) for each in rows]
    sampling = {"do_sample": True, "top_k": decoding.top_k, "top_p": decoding.top_p}
    llm: Any = network.llm
    return llm.generate(
        inputs_embeds=pad_sequence(rows, True, padding_side="left"),
        attention_mask=pad_sequence(seen, True, padding_side="left"),
        max_new_tokens=decoding.max_new_tokens,
        eos_token_id=None,
        pad_token_id=0,
        **(sampling if decoding.temperature else {}),
    ).tolist()


@torch.no_grad()
def check_greedy(
    network: Network, encoding: Encoding, prompt: Sequence[int], ours: list[int], plain: list[int]
) -> None:
    """In float32 they must be equal. In 16 bits, a plain pass must find each of our tokens all but best."""
    if ours == plain[: len(ours)]:
        return
    assert network.llm.dtype != torch.float32, "greedy answers differ"
    (inputs,) = _embedded(network, encoding, [[*prompt, *ours[:-1]]])
    logits = network.llm(inputs_embeds=inputs[None]).logits[0, -len(ours) :].float()
    behind = (logits.amax(dim=1) - logits[range(len(ours)), ours]) / logits.std(dim=1)
    assert behind.max() < ROUNDING, f"greedy answers differ by more than rounding: {behind.max():.2f}"


def pass_limit(network: Network, tokens: int, cached: int = 0, outputs: int = 1) -> float:
    """Return the least seconds of one pass, by its linear layers' operations or the bytes that it reads."""
    llm: Any = network.llm
    head = llm.get_output_embeddings().weight
    linear = [
        each for each in llm.base_model.modules() if isinstance(each, torch.nn.Linear | QuantizedLinear)
    ]
    weights = sum(each.in_features * each.out_features for each in linear)
    stored = sum(tensor.nbytes for each in linear for tensor in each.state_dict().values())
    cache = 2 * cached * llm.config.num_hidden_layers * llm.config.hidden_size * head.itemsize
    operations = 2 * (tokens * weights + outputs * head.numel())
    return least_seconds(network.device, operations, stored + cache + head.nbytes, llm.dtype)


def answers_limit(network: Network, requests: Sequence[Request], lengths: Sequence[int], new: bool) -> float:
    """Return the least seconds for one object: a pass for prompts and a `new` prefix, then one a token."""
    prefix = len(network.text.prefix(network.config.encoder.patches))
    prompts = sum(map(len, {each.prompt for each in requests}))
    first = pass_limit(network, prompts + prefix * new, prefix * (not new), len(requests))
    going = (sum(length > made for length in lengths) for made in range(1, max(lengths)))
    return first + sum(pass_limit(network, count, prefix + prompts, count) for count in going)


def _embedded(network: Network, encoding: Encoding, prompts: Sequence[Sequence[int]]) -> list[Tensor]:
    device, table = network.device, network.llm.get_input_embeddings()
    ids = torch.tensor([network.text.prefix(len(encoding.centers))], device=device)
    prefix = network.embed(ids, PointBatch.of([encoding], device))[0]
    return [torch.cat([prefix, table(torch.tensor(prompt, device=device))]) for prompt in prompts]
