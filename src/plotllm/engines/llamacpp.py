"""The engine that runs the language model in llama.cpp, from a GGUF file that is converted once."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import llama_cpp
import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from plotllm.devices import CPU, DTYPES
from plotllm.engines import gguf_export
from plotllm.engines.decoding import BATCH_ANSWERS
from plotllm.engines.engine import Engine, Reader, branches_of
from plotllm.engines.llamacpp_bindings import Context, Weights, runs_on
from plotllm.errors import ModelError, OutputError, SettingError
from plotllm.model.checkpoints.converted import kept_path, note_not_kept, replacing
from plotllm.model.checkpoints.loading import Checkpoint
from plotllm.model.checkpoints.memory import is_large
from plotllm.model.featuriser import Encoding
from plotllm.model.network import Network
from plotllm.model.sharing import PREFIX
from plotllm.progress import note
from plotllm.records import digest

FAMILIES = "llama", "mistral", "qwen2"  # one architecture, apart from biases and windows
SEQUENCES = 1 + 2 * BATCH_ANSWERS  # the prefix, then a batch's prompts and answers
SPARE_CELLS = 128  # for the tokens to come, as a cache can grow only by being copied


@dataclass(frozen=True, eq=False)
class LlamaPrefix:
    state: np.ndarray
    length: int
    pointer_keys: Tensor | None

    def __len__(self) -> int:
        return self.length

    @property
    def nbytes(self) -> int:
        return self.state.nbytes


class LlamaReader(Reader[LlamaPrefix]):
    """Has a cache of its own, in which each branch is a sequence that shares its parent's tokens."""

    def __init__(self, network: Network, prefix: LlamaPrefix, weights: Weights) -> None:
        super().__init__(network, prefix)
        self._weights = weights
        self._context: Context | None = None
        self._sequences = {PREFIX: 0}  # by branch

    def rewind(self, prompt: Sequence[int]) -> int:
        kept = super().rewind(prompt)
        if self._context is not None:
            # The newest sequence has the whole dialogue, which the next turn takes as part of the prefix.
            self._context.branch(len(self._sequences) - 1, 0)
            self._context.keep(0, len(self))
            self._sequences = {PREFIX: 0}
        return kept

    @torch.no_grad()
    def outputs(self, new: np.ndarray, rows: Sequence[int], with_states: bool) -> tuple[Tensor, Tensor]:
        """Read tokens (4, T). Return llama.cpp's logits at `rows`, and the final states there if wanted."""
        ids, positions, branches, parents = new.tolist()
        context = self._with_room(len(self) + len(ids))
        for branch, parent in zip(branches, parents, strict=True):
            if branch not in self._sequences:
                shared = self._sequences[PREFIX if parent == branch else parent]
                self._sequences[branch] = len(self._sequences)
                context.branch(shared, self._sequences[branch])
        embeddings = self.network.embed_text(torch.tensor([ids]), self.prefix.pointer_keys)[0]
        sequences = [self._sequences[branch] for branch in branches]
        logits, states = context.read(embeddings.float().numpy(), positions, sequences, rows, with_states)
        return torch.from_numpy(logits), torch.from_numpy(states)

    def _logits(self, tokens: np.ndarray, rows: Sequence[int]) -> Tensor:
        logits, states = self.outputs(tokens[:, len(self) :], rows, self.network.pointer is not None)
        return self.network.pointed(logits, states, self.prefix.pointer_keys)

    def _with_room(self, cells: int) -> Context:
        if self._context is None or cells > self._context.cells:
            state = self.prefix.state
            if self._context is not None:
                state = self._context.state()
                self._context.close()
            self._context = Context(self._weights, cells + SPARE_CELLS, SEQUENCES)
            self._context.restore(state)
        return self._context


class LlamaEngine(Engine[LlamaPrefix]):
    """torch keeps the input table and the small modules, on the CPU."""

    name = "llamacpp"
    runs_on = staticmethod(runs_on)

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, dtype: str, quantize: str | None
    ) -> None:
        super().__init__(checkpoint.network)
        self._device, self._dtype, self._quantize = device, dtype, quantize
        self._weights, self._checksum = self._converted(checkpoint)
        llm = self.network.llm
        llm.base_model.layers = nn.ModuleList()
        llm.set_output_embeddings(nn.Identity())
        checkpoint.fill(CPU, DTYPES[dtype])

    @staticmethod
    def obstacle(llm: PreTrainedModel) -> str | None:
        """Say why this language model cannot be converted, if so."""
        config = llm.config
        if config.model_type not in FAMILIES:
            return f"it is a {config.model_type} model, not one of {', '.join(FAMILIES)}"
        if (getattr(config, "sliding_window", None) or np.inf) < config.max_position_embeddings:
            return "its attention has a sliding window"
        if config.rope_parameters["rope_type"] != "default":
            return "its rotary positions are scaled"
        return None if config.hidden_act == "silu" else f"its activation is {config.hidden_act}"

    @staticmethod
    def weight_bytes(llm: PreTrainedModel, dtype: str, quantize: str | None) -> int:
        entries = gguf_export.entries_of(llm, dtype, quantize)
        table = llm.get_input_embeddings().get_parameter("weight").numel() * DTYPES[dtype].itemsize
        # llama.cpp loads the first entry twice, for its input and its output.
        return table + entries[0].nbytes + sum(each.nbytes for each in entries)

    @property
    def device(self) -> str:
        return str(self._device)

    @property
    def dtype(self) -> str:
        return self._dtype

    @property
    def quantize(self) -> str | None:
        return self._quantize

    @property
    def summary(self) -> str:
        return f"{super().summary}, llama.cpp"

    def fingerprint(self) -> str:
        return digest([super().fingerprint(), self.name, self._checksum])

    def save(self, folder: Path) -> None:
        raise SettingError("llama.cpp holds this model's weights; load it with engine torch to save it")

    @torch.no_grad()
    def prefix(self, encoding: Encoding) -> LlamaPrefix:
        embeddings, pointer_keys = self.network.embed_prefix(encoding)
        count = embeddings.shape[1]
        context = Context(self._weights, count, SEQUENCES)
        context.read(embeddings[0].float().numpy(), range(count), [0] * count)
        return LlamaPrefix(context.state(), count, pointer_keys)

    def reader(self, prefix: LlamaPrefix) -> LlamaReader:
        return LlamaReader(self.network, prefix, self._weights)

    def hidden_states(self, prefix: LlamaPrefix, prompts: Sequence[Sequence[int]]) -> Tensor:
        states = []
        for start in range(0, len(prompts), BATCH_ANSWERS):
            new = np.transpose(branches_of(prompts[start : start + BATCH_ANSWERS], len(prefix)))
            states.append(self.reader(prefix).outputs(new, range(new.shape[1]), with_states=True)[1])
        return torch.cat(states)

    def _converted(self, checkpoint: Checkpoint) -> tuple[Weights, int]:
        """Load the kept file, after writing it if it is absent or damaged. Return its checksum too."""
        llm, source, stored = checkpoint.network.llm, checkpoint.source, checkpoint.stored
        entries = gguf_export.entries_of(llm, self._dtype, self._quantize)
        types = [each.type.name for each in entries]
        config = llm.config.to_dict() | {"transformers_version": None}
        makers = gguf_export.FORMAT_VERSION, llama_cpp.__version__, config, types
        kept = kept_path(f"{self._quantize or self._dtype}.gguf", source, stored, self.name, makers)

        def load(path: Path) -> tuple[Weights, int]:
            exact = self._dtype == "float32" and not self._quantize
            return Weights(path, self._device, exact), gguf_export.read_checksum(path)

        def convert(path: Path) -> tuple[Weights, int]:
            with replacing(path, sum(each.nbytes for each in entries)) as scratch:
                gguf_export.write_gguf(scratch, llm, entries, stored)
            return load(path)

        with suppress(ModelError):
            return load(kept)
        if is_large(self.network):
            note(f"converting {source.name} for llama.cpp; later loads reuse the result")
        try:
            return convert(kept)
        except OutputError as error:
            note_not_kept(error)
        with tempfile.TemporaryDirectory() as folder:
            return convert(Path(folder, kept.name))
