"""`prepare` with the full-size Point-BERT, against the plain encoder, with and without a partition."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.geometry import plain_groups, stand_in_seconds
from benchmarks.models import random_cloud
from benchmarks.timing import row, seconds
from plotllm.data.features import EncodedShapes, open_features
from plotllm.data.prepare import prepare
from plotllm.data.shapes import Shapes, open_shapes
from plotllm.geometry.cloud import normalise_as_released
from plotllm.geometry.patches import make_patches
from plotllm.model.config import EncoderConfig
from plotllm.model.encoder import PointEncoder
from plotllm.model.featuriser import Featuriser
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


def operations(config: EncoderConfig) -> float:
    """Return those of one object's matrix products."""
    (a, b, c, d), tokens = config.point_widths, 1 + config.patches
    per_patch = config.group_size * (6 * a + a * b + b * c + c * d) + b * c + d * config.width
    per_token = 12 * config.width**2 + 2 * tokens * config.width
    return 2 * (config.patches * per_patch + config.depth * tokens * per_token)


def write_clouds(folder: Path, count: int) -> list[Path]:
    def write(seed: int) -> Path:
        cloud, file = random_cloud(seed), folder / f"{seed}_8192.npy"
        np.save(file, np.hstack([cloud.xyz, cloud.rgb]).astype(np.float32))
        return file

    with ThreadPoolExecutor() as pool:
        return list(pool.map(write, range(count)))


def same_slots(featuriser: Featuriser, shapes: Shapes, folder: Path, count: int) -> int:
    """Return how many of `count` stored objects have the slots that `Model.open` gives them."""
    stored, alone, same = open_features(folder, featuriser), EncodedShapes(shapes, featuriser), 0
    for object_id in list(shapes.ids)[:count]:
        got, expected = stored[object_id], alone[object_id]
        np.testing.assert_allclose(got.features, expected.features, atol=4e-3)  # stored as float16
        same += np.array_equal(got.regions.labels, expected.regions.labels)
    return same


def run() -> tuple[list[dict[str, object]], float]:
    torch.manual_seed(0)
    ranks, config = Ranks.join(), EncoderConfig()
    count, checked = (16, 8) if ranks.device.type == "cpu" else (8192, 256)
    featuriser = Featuriser(
        PointEncoder(config).eval().requires_grad_(False).to(ranks.device), 16, "released"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        files = write_clouds(folder, count)
        shapes = open_shapes(folder)
        patches = make_patches(shapes.read("0").cloud, first_center=0)
        difference = np.abs(
            plain_features(featuriser.encoder, files[0]).numpy() - featuriser.features([patches])[0]
        )
        assert np.median(difference) < 1e-3  # a near tie for 32nd neighbour may change single patches

        plain = seconds(lambda: [plain_features(featuriser.encoder, file) for file in files[:8]], 1) / 8
        baseline = plain + stand_in_seconds(patches.centers)
        prepare(shapes, featuriser, folder / "warm", ranks, ids=list(shapes.ids)[: count // 16])
        ours = seconds(lambda: prepare(shapes, featuriser, folder / "store", ranks), 1, warm=False) / count
        same = same_slots(featuriser, shapes, folder / "store", checked)
        assert same >= 0.98 * checked  # rounding may settle a near tie the other way
    rates = {
        "objects/s": 1 / ours,
        "GFLOP/s": operations(config) / ours / 1e9,
        "same slots": f"{same} of {checked}",
    }
    return [
        row("one object, against the plain encoder alone", plain, ours) | rates,
        row("against that plus a stand-in for the authors' partition", baseline, ours),
    ], plain / ours
