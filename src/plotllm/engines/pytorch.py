"""The engine that runs a `transformers` model: any family, on any of torch's devices."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from plotllm.engines import static_cache
from plotllm.engines.engine import Engine, Reader, branches_of
from plotllm.engines.growing_cache import GrowingReader, TorchPrefix
from plotllm.errors import SettingError
from plotllm.model.backbone import hidden_states
from plotllm.model.checkpoints.native import save_network
from plotllm.model.featuriser import Encoding
from plotllm.model.quantized import quantization


class TorchEngine(Engine[TorchPrefix]):
    name = "torch"

    @property
    def device(self) -> str:
        return str(self.network.device)

    @property
    def dtype(self) -> str:
        return str(self.network.llm.dtype).removeprefix("torch.")

    @property
    def quantize(self) -> str | None:
        return quantization(self.network.llm)

    def save(self, folder: Path) -> None:
        if self.quantize:
            raise SettingError(
                "a quantised model suits only this machine; load it without quantize to save it"
            )
        save_network(self.network, folder)

    def prefix(self, encoding: Encoding) -> TorchPrefix:
        return TorchPrefix.compute(self.network, encoding)

    def reader(self, prefix: TorchPrefix) -> Reader[TorchPrefix]:
        if static_cache.suits(self.network, prefix):
            return static_cache.StaticReader(self.network, prefix)
        return GrowingReader(self.network, prefix)

    @torch.no_grad()
    def hidden_states(self, prefix: TorchPrefix, prompts: Sequence[Sequence[int]]) -> Tensor:
        network = self.network
        ids, *places = zip(*branches_of(prompts, len(prefix)), strict=True)
        embeddings = network.embed_text(torch.tensor([ids], device=network.device), prefix.pointer_keys)
        layout = prefix.layout.extended(*places)
        return hidden_states(network.llm, embeddings, layout, prefix.fork())[0]
