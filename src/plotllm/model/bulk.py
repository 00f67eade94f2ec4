"""The frozen encoder over many objects."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from plotllm.model.encoder import PointEncoder
from plotllm.progress import note

GPU_BATCH = 32


class BulkEncoder:
    """Always as precise as float32: features decide the slots, and TF32's rounding can change them."""

    def __init__(self, encoder: PointEncoder, compiled: bool) -> None:
        self._encoder, self._like = encoder, encoder.cls_token
        # A CPU gains nothing from batches, and alone an object gets exactly what `Model.open` gives it.
        self._batch = 1 if self._like.is_cpu else GPU_BATCH
        self._products = _fastest_products(self._like.device) if compiled else nullcontext()
        self._copies = torch.cuda.Stream(self._like.device) if self._like.is_cuda else None
        self._turn = threading.Lock()

    @torch.no_grad()
    def encode(self, groups: Tensor, centers: Tensor, features: Tensor) -> None:
        """Fill `features` (B, 1 + P, D). All three are on the CPU.

        Threads take turns to compute, and copy while another does.
        """
        with self._copying():
            inputs = [each.to(self._like).split(self._batch) for each in (groups, centers)]
        with self._turn, self._products:
            encoded = torch.cat([self._encoder(*batch) for batch in zip(*inputs, strict=True)])
            if encoded.is_cuda:
                torch.cuda.current_stream(encoded.device).synchronize()
        with self._copying():
            features.copy_(encoded)

    def _copying(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._copies is None else torch.cuda.stream(self._copies)


def _fastest_products(device: torch.device) -> AbstractContextManager[Any]:
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return nullcontext()
    try:
        from plotllm.model.split_products import SplitProducts

        return SplitProducts.tried_on(device)
    except Exception as error:  # Triton may be absent, or lack the C compiler that it needs
        note(f"encoding without Triton, which is slower: {' '.join(str(error).split())[:160]}")
        return nullcontext()
