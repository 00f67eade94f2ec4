"""The true masks behind mesh mIoU (Appendix F), as counts of the points that slots and parts share."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plotllm.data.annotations import Row, some_of
from plotllm.data.features import Features
from plotllm.data.questions.matching import Match
from plotllm.data.questions.sources import Labelled
from plotllm.data.slots import Overlap
from plotllm.errors import DataError
from plotllm.metrics.masks import mask_iou, oracle_slots
from plotllm.model.config import EncoderConfig

LEAST_POINTS = 50


@dataclass(frozen=True)
class Mask:
    overlap: Overlap
    column: int

    def iou(self, slots: Collection[int]) -> float:
        return mask_iou(slots, self.column, self.overlap.shared, self.overlap.slot_sizes)

    def oracle(self) -> list[int]:
        return oracle_slots(self.column, self.overlap.shared, self.overlap.slot_sizes)


def stored_overlaps(file: Path) -> dict[str, Overlap]:
    """Read what `build-qa` counted. The released alignment file has no counts."""
    try:
        lines = [json.loads(line) for line in file.read_bytes().splitlines()]
        return {
            line["object_id"]: Overlap(**{name: np.array(each) for name, each in line["overlap"].items()})
            for line in lines
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"cannot read the overlap counts in {file}: {error!r}") from error


def refitted_overlaps(
    meshes: Labelled, rows: Sequence[Row], sources: Sequence[Features], config: EncoderConfig
) -> tuple[dict[str, Overlap], list[str]]:
    """Align the meshes anew, as the authors' samples of them are not released. Also name the poor fits."""
    by_object = {row.object_id: source for row, source in zip(rows, sources, strict=True)}
    if missing := sorted(by_object.keys() - set(meshes.ids)):
        raise DataError(f"{len(missing)} objects lack a PartVerse mesh or a cloud: {some_of(missing)}")
    matches = [Match.of(meshes, each, source[each], config) for each, source in by_object.items()]
    poor = [match.object_id for match in matches if not match.is_aligned]
    return {match.object_id: match.overlap for match in matches}, poor


def true_masks(rows: Sequence[Row], overlaps: Mapping[str, Overlap]) -> list[Mask | None]:
    """Return each row's mask, found by its ids; None where the paper skips it as too small."""
    if missing := [
        row.place for row in rows if row.object_id not in overlaps or "semantic_part_id" not in row.meta
    ]:
        raise DataError(f"{len(missing)} rows have no aligned part: {some_of(missing, 3)}")
    masks = []
    for row in rows:
        overlap = overlaps[row.object_id]
        large = (overlap.parts == row.meta["semantic_part_id"]) & (overlap.part_sizes >= LEAST_POINTS)
        masks.append(Mask(overlap, int(large.argmax())) if large.any() else None)
    return masks
