"""Decoding many answers about one object as a single sequence behind its prefix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from plotllm.inference.prefix import Prefix
from plotllm.inference.sampling import Decoding, Sampler, next_tokens
from plotllm.model.backbone import hidden_states
from plotllm.model.network import Network

# The mask and the cache grow with everything decoded together, so larger sets go in turns.
BATCH_ANSWERS = 32
BATCH_PROMPT_TOKENS = 2048


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]  # what follows the prefix
    decoding: Decoding


def generate(network: Network, prefix: Prefix, requests: Sequence[Request]) -> Iterator[tuple[int, int]]:
    """Yield (request number, token) as tokens are chosen. An answer's last token may be the stop token."""
    batch: dict[int, Request] = {}
    for number, request in enumerate(requests):
        prompts = {request.prompt, *(each.prompt for each in batch.values())}
        if batch and (len(batch) == BATCH_ANSWERS or sum(map(len, prompts)) > BATCH_PROMPT_TOKENS):
            yield from _generate_batch(network, prefix, batch)
            batch = {}
        batch[number] = request
    if batch:
        yield from _generate_batch(network, prefix, batch)


@torch.no_grad()
def _generate_batch(
    network: Network, prefix: Prefix, requests: dict[int, Request]
) -> Iterator[tuple[int, int]]:
    # Each distinct prompt is one branch, read once. Each answer is a branch whose parent is its prompt.
    branch_of: dict[tuple[int, ...], int] = {}
    ids: list[int] = []
    positions: list[int] = []
    branches: list[int] = []
    last_row = {}
    for prompt in dict.fromkeys(request.prompt for request in requests.values()):
        branch_of[prompt] = len(branch_of) + 1
        ids += prompt
        positions += range(len(prefix), len(prefix) + len(prompt))
        branches += [branch_of[prompt]] * len(prompt)
        last_row[prompt] = len(ids) - 1

    samplers = {number: Sampler(request.decoding, request.prompt) for number, request in requests.items()}
    cache, layout = prefix.fork(), prefix.layout.extended(positions, branches, branches)
    active, rows = list(requests), [last_row[request.prompt] for request in requests.values()]
    for made in range(1, network.context):
        embeddings = network.embed_text(torch.tensor([ids], device=network.device), prefix.pointer_keys)
        hidden = hidden_states(network.llm, embeddings, layout, cache)[0, rows]
        tokens = next_tokens(network.logits(hidden, prefix.pointer_keys), [samplers[n] for n in active])
        yield from zip(active, tokens, strict=True)

        length = {n: len(prefix) + len(requests[n].prompt) + made for n in active}
        going = {
            n: token
            for n, token in zip(active, tokens, strict=True)
            if token != network.text.stop_id
            and made < requests[n].decoding.max_new_tokens
            and length[n] < network.context
        }
        if not going:
            return
        active, ids, rows = list(going), list(going.values()), list(range(len(going)))
        layout = layout.extended(
            positions=[length[n] - 1 for n in active],
            branches=[len(branch_of) + 1 + n for n in active],
            parents=[branch_of[requests[n].prompt] for n in active],
        )
