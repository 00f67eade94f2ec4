"""Spreading a network's parameters over ranks (FSDP), on GPUs or CPUs."""

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from transformers import GradientCheckpointingLayer

from plotllm.model.network import Network
from plotllm.ranks import Ranks


def distribute(network: Network, ranks: Ranks, bfloat16: bool) -> None:
    """Move `network` to this rank's device, keeping there only this rank's share of it."""
    if ranks.size == 1:
        network.to(ranks.device)
        return
    mesh = init_device_mesh(ranks.device.type, (ranks.size,))
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32) if bfloat16 else MixedPrecisionPolicy()
    for layer in [each for each in network.llm.modules() if isinstance(each, GradientCheckpointingLayer)]:
        fully_shard(layer, mesh=mesh, mp_policy=policy)
    # Ranks encode different objects at different times, so each keeps the whole encoder.
    fully_shard(network, mesh=mesh, ignored_params=set(network.encoder.to(ranks.device).parameters()))


def trained_weights(network: Network, ranks: Ranks) -> dict[str, Tensor]:
    """Return the whole of each trained parameter, on the leading rank's CPU. Every rank must call this."""
    if ranks.size > 1:
        network.reshard()  # type: ignore[operator]
    weights = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            whole = parameter.detach()
            whole = whole.full_tensor() if isinstance(whole, DTensor) else whole
            if ranks.leads:
                weights[name] = whole.cpu()
    return weights
