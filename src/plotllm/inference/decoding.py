"""Decoding many answers about one object as a single sequence behind its prefix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from plotllm.inference import static
from plotllm.inference.prefix import Prefix
from plotllm.inference.reading import FIRST_BRANCH, Reader, Token
from plotllm.inference.sampling import Decoding, Sampler, next_tokens
from plotllm.model.network import Network

# The mask and the cache grow with everything decoded together, so larger sets go in turns.
BATCH_ANSWERS = 32
BATCH_PROMPT_TOKENS = 2048


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]  # what follows the prefix
    decoding: Decoding
    reader: Reader | None = None  # a dialogue's own; what it has read of the prompt is not read again


def new_reader(network: Network, prefix: Prefix) -> Reader:
    return (static.StaticReader if static.suits(network, prefix) else Reader)(network, prefix)


def generate(network: Network, prefix: Prefix, requests: Sequence[Request]) -> Iterator[tuple[int, int]]:
    """Yield (request number, token) as tokens are chosen. An answer's last token may be the stop token."""
    batch: dict[int, Request] = {}
    for number, request in enumerate(requests):
        if (reader := request.reader) is not None:
            yield from _generate_batch(reader, {number: request}, known=reader.rewind(request.prompt))
            continue
        prompts = {request.prompt, *(each.prompt for each in batch.values())}
        if batch and (len(batch) == BATCH_ANSWERS or sum(map(len, prompts)) > BATCH_PROMPT_TOKENS):
            yield from _generate_batch(new_reader(network, prefix), batch)
            batch = {}
        batch[number] = request
    if batch:
        yield from _generate_batch(new_reader(network, prefix), batch)


@torch.no_grad()
def _generate_batch(
    reader: Reader, requests: dict[int, Request], known: int = 0
) -> Iterator[tuple[int, int]]:
    network, start = reader.network, len(reader.prefix)
    # Each distinct prompt is one branch, read once. Each answer is a branch whose parent is its prompt.
    prompts = dict.fromkeys(request.prompt for request in requests.values())
    branch_of = {prompt: branch for branch, prompt in enumerate(prompts, FIRST_BRANCH)}
    new: list[Token] = []
    last_row = {}
    for prompt, branch in branch_of.items():
        new += [(token, start + i, branch, branch) for i, token in enumerate(prompt)][known:]
        last_row[prompt] = len(new) - 1

    samplers = {number: Sampler(request.decoding, request.prompt) for number, request in requests.items()}
    active, rows = list(requests), [last_row[request.prompt] for request in requests.values()]
    for made in range(1, network.context):
        tokens = next_tokens(reader.read(new, rows), [samplers[n] for n in active])
        yield from zip(active, tokens, strict=True)

        length = {n: start + len(requests[n].prompt) + made for n in active}
        going = {
            n: (token, length[n] - 1, FIRST_BRANCH + len(prompts) + n, branch_of[requests[n].prompt])
            for n, token in zip(active, tokens, strict=True)
            if token != network.text.stop_id
            and made < requests[n].decoding.max_new_tokens
            and length[n] < network.context
        }
        if not going:
            return
        active, new, rows = list(going), list(going.values()), list(range(len(going)))
