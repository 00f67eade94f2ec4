"""From a stored file to an encoded object that names no path, with the memory that it takes."""

import os
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from plotllm import Model, Object, PlotLLMError
from plotllm.errors import ShapeError
from plotllm.files import read_shape
from plotllm.files.listing import PACK_SUFFIX
from plotllm.geometry.cloud import Up
from plotllm.inference.speakers import LanguageModel
from plotllm.parts.view_finder import ViewFinder

# Readers report through `warnings`, whose state all threads share.
_READING = threading.Lock()


@dataclass(frozen=True)
class Opened:
    object: Object
    notices: list[str]  # such as a missing texture
    memory_bytes: int


def open_file(model: Model, path: Path, up: Up | None) -> Opened:
    def private(message: object) -> str:
        return str(message).replace(f"{path.parent}{os.sep}", "")

    try:
        with _READING, warnings.catch_warnings(record=True, action="always") as caught:
            source = path if path.name.lower().endswith(PACK_SUFFIX) else read_shape(path)
        whole = model.open(source, up)
    except PlotLLMError as error:
        raise ShapeError(private(error)) from None
    notices = [private(each.message) for each in caught if str(each.message).startswith(str(path))]
    whole.shape = replace(whole.shape, path=None)
    kept, cache_bytes = [vars(whole), whole.labels, whole.cloud_labels], 0
    if isinstance(whole.speaker, LanguageModel):
        whole.respondent.answers([])  # fills the key/value cache, so that it is counted
        kept, cache_bytes = [*kept, whole.respondent.encoding], whole.respondent.cache_bytes
    if whole.selector is not None:  # and what masks keep
        whole.lifting.scores(np.zeros(len(whole.lifting.xyz)))
        finder = whole.selector.finder
        kept.append(
            [finder.seen.cells, finder.seen.grouping] if isinstance(finder, ViewFinder) else vars(finder)
        )
    return Opened(whole, notices + whole.notices, sum(dict(_buffers(kept)).values()) + cache_bytes)


def _buffers(value: object) -> Iterator[tuple[int, int]]:
    """Yield the identity and size of every array and texture in `value`. Instances share theirs."""
    if isinstance(value, np.ndarray | Tensor | bytes):
        yield id(value), len(value) if isinstance(value, bytes) else value.nbytes
    elif is_dataclass(value):
        yield from _buffers(vars(value))
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _buffers(each)
