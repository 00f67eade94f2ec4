"""Choose `unsure_below`: python -m scripts.calibrate DATA/parts runs/bundled_holdout/model

That encoder never saw some categories, so its familiarity with them shows where to draw the line.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from plotllm.data.labelled import LabelledShape, read_part_shards
from plotllm.model.checkpoints.encoders import load_featuriser, load_segmenter
from plotllm.model.checkpoints.locating import Source
from plotllm.model.featuriser import patches_for
from plotllm.parts.point_finder import Segmentation

EACH = 6  # shapes of a category that was left out
COMMON = 10  # training shapes, for a category to count as known


def main(parts: Path, source: Source) -> None:
    featuriser, segmenter = load_featuriser(source, torch.device("cpu")), load_segmenter(source)
    assert segmenter is not None

    def familiarity(shape: LabelledShape) -> float:
        patches = patches_for(featuriser.encoder.config, shape.cloud)
        return Segmentation.of(segmenter, patches, featuriser.encode(patches)).familiarity

    train, val = read_part_shards(parts, "train"), read_part_shards(parts, "val")
    counts = Counter(shape.category for shape in train)
    left_out = sorted(counts.keys() - set(segmenter.config.categories))
    strange = np.array(
        [familiarity(s) for name in left_out for s in [s for s in train if s.category == name][:EACH]]
    )
    known = np.array(
        [familiarity(s) for s in val if counts[s.category] >= COMMON and s.category not in left_out]
    )
    print(f"{len(strange)} shapes of {len(left_out)} unseen categories, {len(known)} of known ones")
    print(f"area under the ROC curve: {(strange[:, None] < known).mean():.3f}")
    print("unsure_below  unseen flagged  known flagged")
    for threshold in np.arange(0.1, 0.9, 0.1):
        print(f"{threshold:12.1f}  {(strange < threshold).mean():14.0%}  {(known < threshold).mean():13.0%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Source.find(sys.argv[2]))
