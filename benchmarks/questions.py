"""Questions about one object, against `transformers`' own `generate`."""

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from benchmarks.models import random_encoding, random_words, released_network
from benchmarks.timing import row, seconds
from plotllm.devices import pick_device
from plotllm.inference.respondent import Respondent
from plotllm.inference.sampling import Decoding
from plotllm.model.encoding import Encoding, PointBatch
from plotllm.model.network import Network

NEW_TOKENS = 16


@torch.no_grad()
def plain_answers(network: Network, encoding: Encoding, questions: list[str], count: int) -> list[list[int]]:
    """One left-padded batch, in which every question has its own copy of the prefix."""
    device, table = network.device, network.llm.get_input_embeddings()
    prefix = network.embed(
        torch.tensor([network.text.prefix(512)], device=device), PointBatch.of([encoding], device)
    )
    rows = [
        torch.cat([prefix[0], table(torch.tensor(network.text.dialogue([q]).ids, device=device))])
        for q in questions
    ]
    seen = pad_sequence(
        [each.new_ones(len(each), dtype=torch.long) for each in rows], True, padding_side="left"
    )
    inputs = pad_sequence(rows, True, padding_side="left")
    return network.llm.generate(
        inputs_embeds=inputs, attention_mask=seen, max_new_tokens=count, pad_token_id=0
    ).tolist()


def our_answers(respondent: Respondent, questions: list[str], count: int) -> list[list[int]]:
    return respondent.answers([respondent.request([question], Decoding(count)) for question in questions])


def run(size: str = "small") -> tuple[list[dict[str, object]], float]:
    network, encoding, rng = (
        released_network(size).to(pick_device()),
        random_encoding(0),
        np.random.default_rng(0),
    )
    questions = [random_words(rng, int(count)) for count in rng.integers(6, 24, 16)]
    opened = Respondent(network, encoding)
    assert our_answers(opened, questions, NEW_TOKENS) == plain_answers(
        network, encoding, questions, NEW_TOKENS
    )
    plain = seconds(lambda: plain_answers(network, encoding, questions, NEW_TOKENS), 1, warm=False)
    ours = seconds(lambda: our_answers(Respondent(network, encoding), questions, NEW_TOKENS), warm=False)
    further = row(
        "a further question, to the first token",
        seconds(lambda: plain_answers(network, encoding, questions[:1], 1)),
        seconds(lambda: our_answers(opened, questions[:1], 1)),
    )
    return [row("16 questions on a new object", plain, ours), further], plain / ours
