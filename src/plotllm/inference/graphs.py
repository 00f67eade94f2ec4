"""Recording a function of one tensor as a CUDA graph, and replaying it."""

import gc
import threading
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from plotllm.progress import note

_RECORDING = threading.Lock()  # torch allows a process one recording at a time


class Graphs:
    """They share their working memory, so run one at a time, and use each result before the next."""

    def __init__(self) -> None:
        self._recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self._pool: Any = None
        self._failed = False

    def run(
        self, key: Hashable, job: Callable[[Tensor], Tensor], inputs: Tensor, device: torch.device
    ) -> Tensor:
        """Return `job(inputs)`. `key` stands for all else that it depends on; it may be run twice."""
        if device.type == "cuda" and key not in self._recorded and not self._failed:
            self._record(key, job, inputs.to(device))
        if key not in self._recorded:
            return job(inputs.to(device))
        graph, place, result = self._recorded[key]
        place.copy_(inputs)
        graph.replay()
        return result

    def _record(self, key: Hashable, job: Callable[[Tensor], Tensor], inputs: Tensor) -> None:
        graph, stream = torch.cuda.CUDAGraph(), _side_stream(inputs.device)
        stream.wait_stream(torch.cuda.current_stream(inputs.device))
        with _RECORDING, torch.cuda.device(inputs.device), torch.cuda.stream(stream):
            job(inputs)  # libraries set themselves up on a first call, which cannot be recorded
            collecting = gc.isenabled()
            gc.disable()  # freeing another model's graph would spoil the recording
            try:
                # Other threads may go on using the GPU meanwhile.
                with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
                    result = job(inputs)
                self._recorded[key], self._pool = (graph, inputs, result), graph.pool()
            except RuntimeError as error:  # some language models wait for the GPU within a step
                note(f"decoding without CUDA graphs, which failed: {str(error).strip()[:100]!r}")
                self._failed = True
            finally:
                if collecting:
                    gc.enable()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all recordings, because cuBLAS keeps working memory for each stream."""
    return torch.cuda.Stream(device)
