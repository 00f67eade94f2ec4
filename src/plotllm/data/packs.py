"""The release's `<id>.pack.npz` files: one object's features and its partition at several K."""

from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from plotllm.errors import ShapeError
from plotllm.geometry.graph import Graph
from plotllm.geometry.partition import MAX_PATCHES
from plotllm.geometry.regions import Regions
from plotllm.model.encoding import Encoding

SUFFIX = ".pack.npz"


def read_pack(path: Path, k: int) -> Encoding:
    try:
        with np.load(path) as pack:
            return _encoding(pack, k)
    except (OSError, ValueError, KeyError, IndexError, TypeError, EOFError, BadZipFile, ZlibError) as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise ShapeError(f"{path} is not a usable pack: {reason}") from error


def _encoding(pack: Mapping[str, np.ndarray], k: int) -> Encoding:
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
    if not np.array_equal(np.unique(labels), np.arange(k)):
        raise ValueError(f"it has an empty region, or a label outside 0 to {k - 1}")
    # Without a class token, the patches' mean is the nearest stand-in for a summary of the object.
    summary = pack["cls_feat"] if "cls_feat" in pack else patches.mean(axis=0)
    features = np.vstack([summary, patches], dtype=np.float32)
    if not (np.isfinite(features).all() and np.isfinite(centers).all()):
        raise ValueError("its features or centres are not finite")
    graph = Graph.from_edges(len(labels), *pack["patch_adj_edges"].reshape(-1, 2).T)
    return Encoding(features, centers, Regions.of(labels, centers, graph))
