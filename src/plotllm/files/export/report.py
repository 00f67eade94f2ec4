"""Parts as JSON."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.files.pieces import bounds, finite_rows, spans
from plotllm.files.shape import Part, Shape

FORMAT_VERSION = 1


def write_json(path: Path, shape: Shape, parts: Sequence[Part], up: str, info: Mapping[str, Any]) -> None:
    report = {
        "format_version": FORMAT_VERSION,
        "source": shape.name,
        "kind": shape.kind,
        "count": len(shape.anchors),
        "up": up,
        "info": dict(info),
        "parts": [
            {
                "name": part.name,
                "slots": part.slots,
                "bbox": _bounding_box(shape, part.mask),
                "indices": np.flatnonzero(part.mask),
            }
            for part in parts
        ],
    }
    path.write_text(json.dumps(report, default=_plain) + "\n", encoding="utf-8")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _bounding_box(shape: Shape, mask: np.ndarray) -> dict[str, np.ndarray] | None:
    """Bound the points, or the faces' corners."""
    mask = mask & finite_rows(shape.anchors)
    extremes: list[np.ndarray] = []
    for piece, span in spans(shape.pieces):
        if mask[span].any():
            xyz = piece.positions(piece.subset(np.flatnonzero(mask[span]))[0])
            extremes += bounds(xyz)
    return {"min": np.min(extremes, axis=0), "max": np.max(extremes, axis=0)} if extremes else None
