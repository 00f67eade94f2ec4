"""From a stored file to an encoded object that names no path and stops answering when nobody waits."""

import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path

import numpy as np
from anyio.from_thread import check_cancelled

from plotllm import Model, Object, PlotLLMError
from plotllm.engines.decoding import Request
from plotllm.engines.respondent import Respondent
from plotllm.errors import ShapeError
from plotllm.files import read_shape
from plotllm.files.listing import PACK_SUFFIX

# Readers report through `warnings`, whose state all threads share.
_READING = threading.Lock()


@dataclass(frozen=True)
class Opened:
    object: Object
    notices: list[str]  # such as a missing texture
    memory_bytes: int


class Interruptible(Respondent):
    """Runs in a worker thread, and stops at the next token once the task that awaits it is cancelled."""

    def tokens(self, requests: Sequence[Request]) -> Iterator[tuple[int, int]]:
        for token in super().tokens(requests):
            check_cancelled()
            yield token


def open_file(model: Model, path: Path, up: str | None) -> Opened:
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
    whole.respondent = Interruptible(model.engine, whole.respondent.encoding)
    whole.respondent.answers([])  # fills the key/value cache, so that it is counted
    if whole.segmentation is not None:  # and what masks keep
        whole.lifting.scores(np.zeros(len(whole.lifting.xyz)))
    buffers = dict(_buffers([vars(whole), whole.labels, whole.cloud_labels, whole.respondent.encoding]))
    return Opened(whole, notices, sum(buffers.values()) + whole.respondent.cache_bytes)


def _buffers(value: object) -> Iterator[tuple[int, int]]:
    """Yield the identity and size of every array and texture in `value`. Instances share theirs."""
    if isinstance(value, np.ndarray | bytes):
        yield id(value), len(value) if isinstance(value, bytes) else value.nbytes
    elif is_dataclass(value):
        yield from _buffers(vars(value))
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _buffers(each)
