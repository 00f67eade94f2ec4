"""How much memory an opened object keeps between questions."""

from collections.abc import Iterator
from dataclasses import is_dataclass

import numpy as np
from torch import Tensor

from plotllm.inference.object import Object
from plotllm.inference.speakers import LanguageModel
from plotllm.parts.view_finder import ViewFinder


def kept_bytes(whole: Object) -> int:
    """Fill the caches that questions would fill, and count the object with them, but without its model."""
    kept, cache_bytes = [vars(whole), whole.labels, whole.cloud_labels], 0
    if whole.shape.kind == "mesh":
        kept.append(whole.shape.welded)
    if isinstance(whole.speaker, LanguageModel):
        whole.respondent.answers([])
        kept, cache_bytes = [*kept, whole.respondent.encoding], whole.respondent.cache_bytes
    if whole.selector is not None:
        whole.lifting.scores(np.zeros(len(whole.lifting.xyz)))
        finder = whole.selector.finder
        kept.append(
            [finder.seen.cells, finder.seen.grouping] if isinstance(finder, ViewFinder) else vars(finder)
        )
    return sum(_sizes(kept, {})) + cache_bytes


def _sizes(value: object, seen: dict[int, object]) -> Iterator[int]:
    """Yield the size of every array and texture in `value`, once. Instances share theirs, and their file."""
    if id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, np.ndarray | Tensor | bytes):
        yield len(value) if isinstance(value, bytes) else value.nbytes
    elif is_dataclass(value):
        yield from _sizes(vars(value), seen)
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _sizes(each, seen)
