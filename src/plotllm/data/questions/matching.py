"""One object's parts against its slots: its line of `alignment_k*.jsonl`, and its questions."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from plotllm.data.annotations import CAPTION_TO_SLOTS, SLOTS_TO_CAPTION
from plotllm.data.part_layout import Overlap, PartSlots
from plotllm.data.questions.sources import Labelled, Labels
from plotllm.errors import ShapeError
from plotllm.files import Shape
from plotllm.geometry.alignment import ICP_ROUNDS
from plotllm.geometry.patches import Patches, claiming_patches
from plotllm.model.config import EncoderConfig, Prompts
from plotllm.model.featuriser import Encoding, patches_for
from plotllm.model.prompting import list_slots
from plotllm.model.tokenizer import part_token

WORST_RMSE = 0.08


@dataclass(frozen=True, eq=False)
class LabelledPoints:
    name: str
    xyz: np.ndarray  # as the model sees them
    labels: Labels

    @classmethod
    def of(cls, source: Labelled, object_id: str, shape: Shape, patches: Patches) -> "LabelledPoints":
        return cls(shape.name, patches.xyz, source.labels(object_id, shape, patches))


@dataclass(frozen=True, eq=False)
class Match:
    object_id: str
    labels: Labels
    overlap: Overlap
    partition: str
    group_size: int

    @classmethod
    def of(
        cls,
        source: Labelled,
        object_id: str,
        encoding: Encoding,
        config: EncoderConfig,
        up: str | None = None,
    ) -> "Match":
        shape = source.shapes.read(object_id)
        patches = patches_for(config, shape.cloud, up or shape.up)
        points = LabelledPoints.of(source, object_id, shape, patches)
        return cls.between(object_id, points, encoding, config.group_size)

    @classmethod
    def between(cls, object_id: str, points: LabelledPoints, encoding: Encoding, group_size: int) -> "Match":
        try:
            slots = encoding.regions.labels[claiming_patches(points.xyz, encoding.centers, group_size)]
        except ShapeError as error:
            raise ShapeError(f"{points.name}: {error}") from None
        overlap = Overlap.count(slots, points.labels.parts, len(encoding.regions.stats))
        return cls(object_id, points.labels, overlap, encoding.regions.fingerprint, group_size)

    @property
    def is_aligned(self) -> bool:
        return self.labels.alignment is None or self.labels.alignment.rmse <= WORST_RMSE

    def line(self) -> dict[str, Any]:
        """The release's fields, and the overlap counts, from which mesh mIoU needs no mesh."""
        overlap, fit = self.overlap, self.labels.alignment
        won = [each for each in overlap.assign() if each.slots]
        line = {"object_id": self.object_id, "k": len(overlap.shared), **self._assignment()}
        if fit is not None:
            line |= {
                "icp_iter": ICP_ROUNDS,
                "align_rmse": fit.rmse,
                "align_max_error": float(fit.distances.max()),
                "similarity_R": fit.similarity.rotation.tolist(),
                "similarity_s": fit.similarity.scale,
                "similarity_t": fit.similarity.shift.tolist(),
            }
        return line | {
            "group_to_semantic": {slot: each.part for each in won for slot in each.slots},
            "semantic_to_groups": {each.part: each.slots for each in won},
            "group_best_iou": {slot: float(overlap.ious[slot].max()) for each in won for slot in each.slots},
            "per_semantic": [
                {
                    "semantic_id": each.part,
                    "group_ids": each.slots,
                    "union_iou": each.union_iou,
                    "n_semantic_points": each.points,
                    "n_union_points": each.union_points,
                }
                for each in won
            ],
            "mean_union_iou_nonempty": fmean(each.union_iou for each in won) if won else 0.0,
            "num_semantic_parts_labeled": len(overlap.parts),
            "num_semantic_with_groups": len(won),
            "overlap": {
                "parts": overlap.parts.tolist(),
                "shared": overlap.shared.tolist(),
                "slot_sizes": overlap.slot_sizes.tolist(),
            },
        }

    def rows(self) -> Iterator[dict[str, Any]]:
        """Three for each kept part: its slots from the short caption, from the long one, and the reverse."""
        prompts = Prompts()
        for part in self.overlap.assign():
            captions = [text.strip() for text in self.labels.captions.get(part.part) or [""]]
            if not (part.kept and (short := captions[0])):
                continue
            tokens = prompts.slot_separator.join(map(part_token, part.slots))
            for length, caption in (("short", short), ("long", captions[:2][-1] or short)):
                yield self._row(
                    part, CAPTION_TO_SLOTS, length, prompts.find.replace("{text}", caption), tokens
                )
            question = prompts.describe.replace("{parts}", list_slots(part.slots))
            yield self._row(part, SLOTS_TO_CAPTION, "short", question, short)

    def _assignment(self) -> dict[str, Any]:
        return {"point_patch_assign": "pointbert_group", "pointbert_group_size": self.group_size}

    def _row(self, part: PartSlots, kind: str, length: str, question: str, answer: str) -> dict[str, Any]:
        return {
            "object_id": self.object_id,
            "conversation_type": kind,
            "conversations": [
                {"from": "human", "value": f"<point>\n{question}"},
                {"from": "gpt", "value": answer},
            ],
            "meta": {
                "bcp_k": len(self.overlap.shared),
                "semantic_part_id": part.part,
                "bcp_group_ids": part.slots,
                "union_iou": part.union_iou,
                "caption_view_key": str(part.part),
                "slot_answer_format": "part_token",
                "part_index_base": 0,
                **self._assignment(),
                "caption_source": length,
                "task": kind.removeprefix("partverse_"),
                "partition": self.partition,
            },
        }
