"""From examples to the passes that make up one optimiser step."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from plotllm.data.corpus import Example
from plotllm.model.encoding import PointBatch
from plotllm.model.network import Network
from plotllm.model.sharing import Dialogue, Layout, Packed
from plotllm.ranks import Ranks
from plotllm.training.naming import NamingBatch
from plotllm.training.reading import ReadingBatch

# A sequence this much shorter than its pass's longest costs less in a pass of its own.
MOST_PADDING = 0.35
READING_WEIGHT = 2  # of a `find` prompt, in labelled tokens
CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class Tokenised:
    example: Example
    prefix: list[int]
    dialogues: list[Dialogue]

    @classmethod
    def of(cls, network: Network, example: Example) -> "Tokenised":
        """Each dialogue is cut where it alone would leave the context."""
        prefix = network.text.prefix(len(example.encoding.centers))
        room = network.context - len(prefix)
        whole = map(network.text.dialogue, example.dialogues)
        return cls(example, prefix, [Dialogue(each.ids[:room], each.labelled[:room]) for each in whole])

    def __len__(self) -> int:
        return len(self.prefix) + sum(len(each.ids) for each in self.dialogues)


@dataclass(frozen=True, eq=False)
class Pass:
    """Tensors on the CPU, so that another process can make them."""

    packed: Packed
    points: PointBatch
    readings: ReadingBatch | None
    naming: NamingBatch | None
    token_weight: float
    object_weight: float

    @classmethod
    def of(
        cls, network: Network, sequences: Sequence[Tokenised], token_weight: float, object_weight: float
    ) -> "Pass":
        examples, masks = [each.example for each in sequences], network.config.masks
        packed = Packed.of(sequences[0].prefix, [each.dialogues for each in sequences], CPU)
        meanings, namings = (
            [each.meanings for each in examples],
            [each.naming for each in examples if each.naming],
        )
        return cls(
            packed,
            PointBatch.of([each.encoding for each in examples], CPU),
            ReadingBatch.of(packed, meanings, masks.names) if masks and any(meanings) else None,
            NamingBatch.of(namings) if namings else None,
            token_weight,
            object_weight * len(examples),
        )

    def loss(self, network: Network) -> Tensor:
        ids, labelled, layout = self.packed
        device, head = network.device, network.masks
        packed = Packed(ids.to(device), labelled.to(device), Layout(*(each.to(device) for each in layout)))
        points = self.points.to(device)

        def objective(losses: Tensor, hidden: Tensor) -> Tensor:
            loss = losses.sum() * self.token_weight
            if head is not None and self.readings is not None:
                loss = loss + self.readings.loss(head, hidden) * READING_WEIGHT * self.token_weight
            if head is not None and self.naming is not None:
                loss = loss + self.naming.loss(head.segmenter, points.features) * self.object_weight
            return loss

        return network(packed, points, objective)


def plan_passes(
    network: Network, examples: Sequence[Example], tokens_per_pass: int, ranks: Ranks
) -> list[Pass]:
    """Return this rank's passes. Over all ranks, their losses add up to the mean over the labelled tokens."""
    sequences = [Tokenised.of(network, example) for example in examples]
    labelled = sum(sum(dialogue.labelled) for each in sequences for dialogue in each.dialogues)
    sequences.sort(key=len, reverse=True)
    shares = [_group(sequences[rank :: ranks.size], tokens_per_pass) for rank in range(ranks.size)]
    passes = [
        Pass.of(network, group, 1 / max(labelled, 1), 1 / len(examples)) for group in shares[ranks.rank]
    ]
    # Sharded ranks exchange weights in every pass, so one with less to do keeps the others company.
    idle = max(map(len, shares)) - len(passes)
    return passes + [Pass.of(network, sequences[-1:], 0, 0) for _ in range(idle)]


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
