"""From examples to the passes that make up one optimiser step."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from plotllm.data.corpus import Example
from plotllm.model.encoding import Encoding, PointBatch
from plotllm.model.network import Network
from plotllm.model.sharing import Dialogue, Packed
from plotllm.ranks import Ranks

# A sequence this much shorter than its pass's longest costs less in a pass of its own.
MOST_PADDING = 0.35


@dataclass(frozen=True, eq=False)
class Tokenised:
    encoding: Encoding
    prefix: list[int]
    dialogues: list[Dialogue]

    @classmethod
    def of(cls, network: Network, example: Example) -> "Tokenised":
        """Each dialogue is cut where it alone would leave the context."""
        prefix = network.text.prefix(len(example.encoding.centers))
        room = network.context - len(prefix)
        whole = map(network.text.dialogue, example.dialogues)
        return cls(
            example.encoding, prefix, [Dialogue(each.ids[:room], each.labelled[:room]) for each in whole]
        )

    def __len__(self) -> int:
        return len(self.prefix) + sum(len(each.ids) for each in self.dialogues)


@dataclass(frozen=True, eq=False)
class Pass:
    sequences: list[Tokenised]
    weight: float  # of each labelled token

    def loss(self, network: Network) -> Tensor:
        packed = Packed.of(
            self.sequences[0].prefix, [each.dialogues for each in self.sequences], network.device
        )
        points = PointBatch.of([each.encoding for each in self.sequences], network.device)
        return network(packed, points).sum() * self.weight


def plan_passes(
    network: Network, examples: Sequence[Example], tokens_per_pass: int, ranks: Ranks
) -> list[Pass]:
    """Return this rank's passes. Over all ranks, their losses add up to the mean over the labelled tokens."""
    sequences = [Tokenised.of(network, example) for example in examples]
    labelled = sum(sum(dialogue.labelled) for each in sequences for dialogue in each.dialogues)
    sequences.sort(key=len, reverse=True)
    shares = [_group(sequences[rank :: ranks.size], tokens_per_pass) for rank in range(ranks.size)]
    passes = [Pass(group, 1 / max(labelled, 1)) for group in shares[ranks.rank]]
    # Sharded ranks exchange weights in every pass, so one with less to do keeps the others company.
    return passes + [Pass(sequences[-1:], 0.0)] * (max(map(len, shares)) - len(passes))


def _group(longest_first: Sequence[Tokenised], tokens_per_pass: int) -> list[list[Tokenised]]:
    groups: list[list[Tokenised]] = []
    for sequence in longest_first:
        first = groups[-1][0] if groups else None
        if (
            first is not None
            and first.prefix == sequence.prefix
            and len(first) * (len(groups[-1]) + 1) <= tokens_per_pass
            and len(sequence) >= (1 - MOST_PADDING) * len(first)
        ):
            groups[-1].append(sequence)
        else:
            groups.append([sequence])
    return groups
