"""`prepare` with the full-size Point-BERT, against plain torch plus the authors' partition time."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.geometry import authors_partition_seconds, plain_groups
from benchmarks.models import random_cloud
from benchmarks.timing import row, seconds
from plotllm.data.prepare import prepare
from plotllm.data.shapes import open_shapes
from plotllm.geometry.cloud import normalise_as_released
from plotllm.geometry.patches import make_patches
from plotllm.model.config import EncoderConfig
from plotllm.model.encoder import PointEncoder
from plotllm.model.encoding import Featuriser
from plotllm.ranks import Ranks


@torch.no_grad()
def plain_features(encoder: PointEncoder, file: Path) -> Tensor:
    """Point-BERT as usually written: all patches at once, concatenated features, explicit attention."""
    cloud, device = np.load(file), encoder.cls_token.device
    xyz, rgb = (
        torch.from_numpy(each).to(device) for each in (normalise_as_released(cloud[:, :3]), cloud[:, 3:])
    )
    centers, groups = plain_groups(xyz)
    points = encoder.encoder.first_conv(
        torch.cat([xyz[groups] - xyz[centers, None], rgb[groups]], 2).flatten(0, 1)
    )
    points = points.unflatten(0, groups.shape)
    joined = torch.cat([points.amax(1, keepdim=True).expand_as(points), points], dim=2)
    patches = encoder.encoder.second_conv(joined.flatten(0, 1)).unflatten(0, groups.shape).amax(1)
    state = torch.cat([encoder.cls_token[0], encoder.reduce_dim(patches)])
    positions = torch.cat([encoder.cls_pos[0], encoder.pos_embed(xyz[centers])])
    for block in encoder.blocks:
        state = state + positions
        query, key, value = block.attn.qkv(block.norm1(state)).view(513, 3, 6, 64).permute(1, 2, 0, 3)
        state = state + block.attn.proj(((query @ key.mT / 8).softmax(2) @ value).transpose(0, 1).flatten(1))
        state = state + block.mlp(block.norm2(state))
    return encoder.norm(state).cpu()


def run() -> tuple[list[dict[str, object]], float]:
    torch.manual_seed(0)
    ranks = Ranks.join()
    count = 16 if ranks.device.type == "cpu" else 512
    featuriser = Featuriser(
        PointEncoder(EncoderConfig()).eval().requires_grad_(False).to(ranks.device), 16, "released"
    )
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch) / f"{seed}_8192.npy" for seed in range(count)]
        for seed, file in enumerate(files):
            cloud = random_cloud(seed)
            np.save(file, np.hstack([cloud.xyz, cloud.rgb]).astype(np.float32))
        shapes, stores = open_shapes(Path(scratch)), (Path(scratch) / f"store{i}" for i in range(9))
        patches = make_patches(shapes.read("0").cloud, first_center=0)
        difference = np.abs(
            plain_features(featuriser.encoder, files[0]).numpy() - featuriser.features([patches])[0]
        )
        assert np.median(difference) < 1e-3  # a near tie for 32nd neighbour may change single patches

        plain = seconds(lambda: [plain_features(featuriser.encoder, file) for file in files[:8]], 1) / 8
        baseline = plain + authors_partition_seconds(patches.centers)
        ours = seconds(lambda: prepare(shapes, featuriser, next(stores), ranks), 1) / count
    return [
        row("one object", baseline, ours),
        row("against the plain encoder alone", plain, ours),
    ], baseline / ours
