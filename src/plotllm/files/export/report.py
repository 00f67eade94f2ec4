"""Parts as JSON."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.files.cutting import Cut
from plotllm.files.pieces import bounds

FORMAT_VERSION = 1


def write_json(
    path: Path, cut: Cut, up: str, info: Mapping[str, Any], facts: Sequence[Mapping[str, Any]]
) -> None:
    """`facts` are added to the parts' entries."""
    shape = cut.shape
    report = {
        "format_version": FORMAT_VERSION,
        "source": shape.name,
        "kind": shape.kind,
        "count": len(shape.anchors),
        "up": up,
        "info": dict(info),
        "parts": [_entry(cut, part, facts[part] if facts else {}) for part in range(len(cut.headings))],
    }
    path.write_text(json.dumps(report, default=_plain) + "\n", encoding="utf-8")


def _entry(cut: Cut, part: int, facts: Mapping[str, Any]) -> dict[str, Any]:
    heading, xyz = cut.headings[part], cut.corners(cut.rows(part))
    box = dict(zip(("min", "max"), bounds(xyz), strict=True)) if len(xyz) else None
    entry = {
        "name": heading.name,
        "slots": heading.slots,
        **facts,
        "bbox": box,
        "indices": np.flatnonzero(cut.mask(part)),
    }
    if cut.shape.kind == "mesh":
        shares = cut.coverage.of(part)
        faces = np.flatnonzero(shares)
        entry["coverage"] = {"faces": faces, "shares": shares[faces]}
    return entry


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
