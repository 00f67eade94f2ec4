"""Point-BERT. Its parameters have the names and shapes of the released checkpoints."""

import hashlib
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from plotllm.model.config import EncoderConfig


class PointEncoder(nn.Module):
    def __init__(self, config: EncoderConfig, drop_path: float = 0.0) -> None:
        super().__init__()
        self.config = config
        width, hidden = config.width, config.position_width
        self.encoder = PatchNet(*config.point_widths)
        self.reduce_dim = nn.Linear(config.point_widths[-1], width)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.cls_pos = nn.Parameter(torch.randn(1, 1, width) * 0.02)
        self.pos_embed = nn.Sequential(nn.Linear(3, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.blocks = nn.ModuleList(
            Block(width, config.heads, drop_path * (i + 1) / config.depth) for i in range(config.depth)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, groups: Tensor, centers: Tensor) -> Tensor:
        """Map groups (B, P, G, 6) and their centres (B, P, 3) to (B, 1 + P, D); row 0 is CLS."""
        batch = len(groups)
        state = torch.cat([self.cls_token.expand(batch, 1, -1), self.reduce_dim(self.encoder(groups))], dim=1)
        positions = torch.cat([self.cls_pos.expand(batch, 1, -1), self.pos_embed(centers)], dim=1)
        for block in self.blocks:
            state = block(state + positions)
        return self.norm(state)

    def fingerprint(self) -> str:
        """Names these weights. It survives rounding to bfloat16, which released checkpoints have had."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.state_dict().items()):
            if tensor.is_floating_point():
                digest.update(tensor.bfloat16().view(torch.int16).cpu().numpy().tobytes())
        return digest.hexdigest()[:16]


class Pointwise(nn.Conv1d):
    """A width-1 convolution applied to the last axis, where it is a plain matrix product."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight[..., 0], self.bias)


class PatchNet(nn.Module):
    """The small PointNet that turns each group of points into one vector."""

    def __init__(self, a: int, b: int, c: int, d: int) -> None:
        super().__init__()
        self.first_conv = nn.Sequential(Pointwise(6, a), nn.BatchNorm1d(a), nn.ReLU(True), Pointwise(a, b))
        self.second_conv = nn.Sequential(
            Pointwise(2 * b, c), nn.BatchNorm1d(c), nn.ReLU(True), Pointwise(c, d)
        )

    def forward(self, groups: Tensor) -> Tensor:
        patches = groups.flatten(0, 1)
        if self.training or groups.device.type != "cpu":
            return self._embed(patches).unflatten(0, groups.shape[:2])
        # A few patches at a time stay in the CPU's cache.
        return torch.cat([self._embed(some) for some in patches.split(32)]).unflatten(0, groups.shape[:2])

    def _embed(self, patches: Tensor) -> Tensor:
        shape = patches.shape[:2]
        points = self.first_conv(patches.flatten(0, 1)).unflatten(0, shape)
        # The layer sees [patch maximum, point]; the first half is the same for a patch's points.
        mix, norm, relu, out = self.second_conv
        for_patch, for_point = mix.get_parameter("weight")[..., 0].chunk(2, dim=1)
        shared = F.linear(_patch_maximum(points)[:, None], for_patch, mix.get_parameter("bias"))
        mixed = F.linear(points, for_point) + shared
        return _patch_maximum(out(relu(norm(mixed.flatten(0, 1)))).unflatten(0, shape))


def _patch_maximum(points: Tensor) -> Tensor:
    if not points.requires_grad:
        return points.amax(dim=1)
    if points.is_cuda:
        return points.max(dim=1).values
    # Pooling has a far cheaper gradient than `amax`.
    return F.max_pool2d(points[:, None].permute(0, 3, 1, 2), (1, points.shape[1])).flatten(1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, drop_path: float) -> None:
        super().__init__()
        self.norm1, self.attn = nn.LayerNorm(width), Attention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            OrderedDict(fc1=nn.Linear(width, 4 * width), act=nn.GELU(), fc2=nn.Linear(4 * width, width))
        )
        self.drop_path = nn.Dropout1d(drop_path)  # an unbatched input's "channels" are our objects

    def forward(self, state: Tensor) -> Tensor:
        state = state + self.drop_path(self.attn(self.norm1(state)).flatten(1)).view_as(state)
        return state + self.drop_path(self.mlp(self.norm2(state)).flatten(1)).view_as(state)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.proj = nn.Linear(width, width)

    def forward(self, state: Tensor) -> Tensor:
        query, key, value = self.qkv(state).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.training and state.device.type == "cpu":  # where the fused backward pass is the slower
            mixed = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(dim=-1) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value)
        return self.proj(mixed.transpose(1, 2).flatten(2))
