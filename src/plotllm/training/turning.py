"""Turning a batch about +Z on its device, which is far cheaper than making another."""

import torch
from torch import Tensor

from plotllm.model.segmenter import ProbeBatch
from plotllm.training.naming import NamingBatch


def level_turn(number: int) -> Tensor:
    """Return one of the eight (3, 3) ways to turn and mirror a square about +Z. The first changes nothing."""
    number = number * 3 % 8  # an order in which the first few differ most
    x, y = [(1, 1), (-1, -1), (-1, 1), (1, -1)][number // 2]
    turn = torch.diag(torch.tensor([x, y, 1.0]))
    return turn[[1, 0, 2]] if number % 2 else turn


def turned(rows: Tensor, turn: Tensor) -> Tensor:
    """Turn the first three columns of `rows`."""
    return torch.cat([rows[..., :3] @ turn.T, rows[..., 3:]], dim=-1)


def turned_naming(naming: NamingBatch, turn: Tensor) -> NamingBatch:
    probes = naming.probes
    place, colour, moments, shift, spacing = probes.traits.split([3, 3, 6, 3, 1], dim=2)
    square = turn @ moments[..., [0, 1, 2, 1, 3, 4, 2, 4, 5]].unflatten(2, (3, 3)) @ turn.T
    moments = square.flatten(2)[..., [0, 1, 2, 4, 5, 8]]
    traits = torch.cat([place @ turn.T, colour, moments, shift @ turn.T, spacing], dim=2)
    front, left = (naming.facing @ turn[:2, :2].T).unbind(dim=1)
    mirror = turn[0, 0] * turn[1, 1] - turn[0, 1] * turn[1, 0]  # in which the left side becomes the right
    return naming._replace(
        probes=ProbeBatch(traits, probes.patches, turned(probes.links, turn)),
        facing=torch.stack([front, left * mirror], dim=1),
    )
