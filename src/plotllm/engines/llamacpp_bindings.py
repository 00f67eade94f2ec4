"""llama.cpp's C interface as two classes: a model's weights, and a key/value cache that reads with them."""

import ctypes
import os
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np
import torch
from llama_cpp import LLAMA_LOAD_MODE_NONE  # an older release fails here, and so counts as not installed

from plotllm.errors import ModelError

# The most tokens in one pass, which Ctrl-C and other threads must wait for.
CPU_PASS_TOKENS, GPU_PASS_TOKENS = 128, 512
CELL_STEP = 256  # llama.cpp rounds a cache up to a multiple of this many tokens
ERROR_LEVEL = 4  # of ggml's log
_errors: deque[str] = deque(maxlen=3)


@llama.llama_log_callback
def _log(level: int, text: bytes, _: Any) -> None:
    """llama.cpp prints hundreds of lines for each load, and reports the reason of a failure only there."""
    if level == ERROR_LEVEL:
        _errors.append(text.decode(errors="replace").strip())


llama.llama_log_set(_log, ctypes.c_void_p(0))
llama.llama_backend_init()


def runs_on(device: torch.device) -> bool:
    """Whether this build of llama.cpp has the device's backend."""
    backends = {"cuda": (b"CUDA", b"ROCm"), "mps": (b"MTL", b"Metal")}
    built = llama.llama_print_system_info()
    return device.type == "cpu" or any(name + b" :" in built for name in backends[device.type])


class Weights:
    def __init__(self, path: Path, device: torch.device, exact: bool) -> None:
        """`exact` keeps the caches and attention in float32."""
        self.on_gpu, self.exact = device.type != "cpu", exact
        self.turn = threading.Lock()  # a pass takes every core, so two at once would only be slower
        options = llama.llama_model_default_params()
        options.n_gpu_layers = -1 if self.on_gpu else 0
        options.split_mode, options.main_gpu = llama.LLAMA_SPLIT_MODE_NONE, -1
        if self.on_gpu:
            options.main_gpu = device.index or 0
        # A CPU's kernels want the weights rearranged, and a mapped file would stay resident beside them.
        options.load_mode = LLAMA_LOAD_MODE_NONE
        self.handle: Any = llama.llama_model_load_from_file(os.fsencode(path), options)
        _check(self.handle, f"load {path}")
        self.rows = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.handle))
        self.width = llama.llama_model_n_embd(self.handle)
        weakref.finalize(self, llama.llama_model_free, self.handle)


class Context:
    """A cache with room for `cells` tokens. Each belongs to any of several sequences, and sees only those."""

    def __init__(self, weights: Weights, cells: int, sequences: int) -> None:
        self.weights, self.cells = weights, -(-cells // CELL_STEP) * CELL_STEP
        self._pass_tokens = GPU_PASS_TOKENS if weights.on_gpu else CPU_PASS_TOKENS
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_seq_max, options.kv_unified = self.cells, sequences, True
        options.n_batch = options.n_ubatch = self._pass_tokens
        options.n_threads = options.n_threads_batch = torch.get_num_threads()
        options.pooling_type = llama.LLAMA_POOLING_TYPE_NONE
        options.offload_kqv = options.op_offload = weights.on_gpu
        if weights.exact:
            options.type_k = options.type_v = llama.GGML_TYPE_F32
            options.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        with weights.turn:
            self._handle: Any = llama.llama_init_from_model(weights.handle, options)
        _check(self._handle, f"make room for {self.cells} tokens")
        self._memory: Any = llama.llama_get_memory(self._handle)
        # The weights must outlive their caches, also where the garbage collector takes both.
        self.close = weakref.finalize(self, lambda handle, _: llama.llama_free(handle), self._handle, weights)

    def read(
        self,
        embeddings: np.ndarray,
        positions: Sequence[int] | np.ndarray,
        sequences: Sequence[int],
        rows: Sequence[int] = (),
        with_states: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add tokens (T, H). Return the logits at `rows`, and their final states if wanted."""
        logits = np.empty((len(rows), self.weights.rows), np.float32)
        states = np.empty((len(rows), self.weights.width if with_states else 0), np.float32)
        wanted = np.isin(np.arange(len(embeddings)), rows) | with_states  # it gives all the states or none
        llama.llama_set_embeddings(self._handle, with_states)
        for start in range(0, len(embeddings), self._pass_tokens):
            some = slice(start, start + self._pass_tokens)
            self._decode(embeddings[some], positions[some], sequences[some], wanted[some])
            for place, row in enumerate(rows):
                if some.start <= row < some.stop:
                    logits[place] = _row(llama.llama_get_logits_ith(self._handle, row - start), logits)
                    if with_states:
                        states[place] = _row(
                            llama.llama_get_embeddings_ith(self._handle, row - start), states
                        )
        return logits, states

    def branch(self, parent: int, sequence: int) -> None:
        """Let `sequence` share the tokens that `parent` has now. Nothing is copied."""
        llama.llama_memory_seq_cp(self._memory, parent, sequence, -1, -1)

    def keep(self, sequence: int, count: int) -> None:
        """Forget all but the first `count` tokens of one sequence."""
        llama.llama_memory_seq_keep(self._memory, sequence)
        llama.llama_memory_seq_rm(self._memory, sequence, count, -1)

    def state(self) -> np.ndarray:
        """Return all that the cache holds, for `restore` in one that has enough room."""
        state = np.empty(llama.llama_state_get_size(self._handle), np.uint8)
        _check(llama.llama_state_get_data(self._handle, _pointer(state), len(state)), "copy its cache")
        return state

    def restore(self, state: np.ndarray) -> None:
        _check(llama.llama_state_set_data(self._handle, _pointer(state), len(state)), "restore its cache")

    def _decode(self, embeddings: np.ndarray, positions: Any, sequences: Any, wanted: np.ndarray) -> None:
        count, embeddings = len(embeddings), np.ascontiguousarray(embeddings, np.float32)
        batch = llama.llama_batch_init(count, self.weights.width, 1)
        try:
            batch.n_tokens = count
            ctypes.memmove(batch.embd, embeddings.ctypes.data, embeddings.nbytes)
            for i in range(count):
                batch.pos[i], batch.logits[i] = int(positions[i]), int(wanted[i])
                batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequences[i]
            with self.weights.turn:
                _check(llama.llama_decode(self._handle, batch) == 0, "read the tokens")
        finally:
            llama.llama_batch_free(batch)


def _pointer(data: np.ndarray) -> Any:
    return data.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))


def _row(pointer: Any, like: np.ndarray) -> np.ndarray:
    return np.ctypeslib.as_array(pointer, like.shape[1:])


def _check(succeeded: object, job: str) -> None:
    if not succeeded:
        reason = "; ".join(_errors) or "it may be out of memory"
        _errors.clear()
        raise ModelError(f"llama.cpp could not {job}: {reason}")
