"""The release's `<id>.pack.npz` files: one object's features and its partition at several K."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from plotllm.atomic import atomic_path
from plotllm.errors import ShapeError
from plotllm.geometry.graph import Graph, patch_graph, unit_rows
from plotllm.geometry.partition import MAX_PATCHES, Regions
from plotllm.geometry.released_partition import coarse_levels, fine_level
from plotllm.model.config import EncoderConfig
from plotllm.model.featuriser import Encoding, Featuriser

PACK_KS = (32, 16, 14, 12, 10, 8, 6, 4, 2)
# Only packs that we write have this key. It tells them from the authors', whose slots differ.
ENCODER_KEY = "plotllm_encoder"


@contextmanager
def _opened(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    try:
        with path.open("rb") as file:
            yield np.lib.npyio.NpzFile(file)
    except (OSError, ValueError, KeyError, IndexError, TypeError, EOFError, BadZipFile, ZlibError) as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise ShapeError(f"{path} is not a usable pack: {reason}") from error


def read_pack(path: Path, k: int, width: int = 384) -> Encoding:
    with _opened(path) as pack:
        return _encoding(pack, k, width)


def pack_encoder(path: Path) -> str | None:
    """Return the fingerprint of the encoder behind one of our packs, or None for one of the authors'."""
    with _opened(path) as pack:
        return str(pack[ENCODER_KEY]) if ENCODER_KEY in pack else None


def mismatch(path: Path, featuriser: Featuriser) -> str | None:
    """Say why a model cannot use this pack, as far as a pack shows it."""
    encoder = pack_encoder(path)
    if (
        featuriser.encoder.config != EncoderConfig()
        if encoder is None
        else encoder != featuriser.signature["encoder"]
    ):
        return "holds the features of another encoder than this model's"
    if featuriser.recipe != "released":
        return f"holds the released partition, but this model uses {featuriser.recipe!r}"
    return None


def write_pack(path: Path, centers: np.ndarray, features: np.ndarray, encoder: str) -> None:
    """Partition by the released recipe at every K of a pack. `features` is (1 + P, D), CLS first."""
    graph, _ = patch_graph(centers)
    fine = fine_level(graph, centers, unit_rows(features[1:])).labels
    levels = coarse_levels(graph, centers, fine, PACK_KS)
    arrays: dict[str, Any] = {
        "version": np.ones(1, np.int16),
        "patch_valid_mask": np.ones(len(centers), bool),
        "patch_xyz": centers,
        "patch_feat": features[1:],
        "cls_feat": features[0],
        "patch_adj_edges": np.column_stack([graph.tails, graph.heads]).astype(np.int16),
        "patch_r64": fine.astype(np.int16),
        **{f"map64_to_{k}": level.astype(np.int16) for k, level in zip(PACK_KS, levels, strict=True)},
        ENCODER_KEY: np.array(encoder),
    }
    with atomic_path(path) as scratch:
        np.savez(scratch, **arrays)  # features barely compress, and trying costs more than the partition


def _encoding(pack: Mapping[str, np.ndarray], k: int, width: int) -> Encoding:
    centers, patches = pack["patch_xyz"].astype(np.float32), pack["patch_feat"].astype(np.float32)
    if f"patch_r{k}" in pack and k != 64:
        labels = pack[f"patch_r{k}"].astype(np.int64)
    elif f"map64_to_{k}" in pack:
        labels = pack[f"map64_to_{k}"].astype(np.int64)[pack["patch_r64"]]
    else:
        raise ValueError(f"it has no partition into {k} regions")
    if centers.shape != (len(labels), 3) or patches.shape[:-1] != labels.shape or len(labels) > MAX_PATCHES:
        raise ValueError(
            f"its centres {centers.shape}, features {patches.shape} and labels {labels.shape} disagree"
        )
    if patches.shape[1] != width:
        raise ValueError(f"its features are {patches.shape[1]} wide, not {width}")
    if not np.array_equal(np.unique(labels), np.arange(k)):
        raise ValueError(f"it has an empty region, or a label outside 0 to {k - 1}")
    # Without a class token, the patches' mean is the nearest stand-in for a summary of the object.
    summary = pack["cls_feat"] if "cls_feat" in pack else patches.mean(axis=0)
    features = np.vstack([summary, patches], dtype=np.float32)
    if not (np.isfinite(features).all() and np.isfinite(centers).all()):
        raise ValueError("its features or centres are not finite")
    graph = Graph.from_edges(len(labels), *pack["patch_adj_edges"].reshape(-1, 2).T)
    return Encoding(features, centers, Regions.of(labels, centers, graph))
