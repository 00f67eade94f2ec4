"""The language model of `general`: a pretrained Llama with a low-rank adapter and the part tokens.

`transformers` takes seconds to import, longer than a whole answer may, so the layers are written out here.
The tests compare them with its own.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from tokenizers import AddedToken, Tokenizer
from torch import Tensor, nn

from plotllm.errors import ModelError
from plotllm.model.tokenizer import part_token

FORMAT_VERSION = 1
# A part token starts as one of these words, which the pretrained model can tell apart and copy.
PART_WORDS = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
)
# Products with one input are joined, which makes fewer and larger ones.
JOINED = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "out": ("self_attn.o_proj",),
    "up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
}

Cache = list[tuple[Tensor, Tensor]]  # each layer's keys and values


class Adapter(nn.Module):
    """All that is trained. `words` are the tokens that it has learnt to put around each kind of fact."""

    def __init__(self, tensors: dict[str, Tensor], words: dict[str, list[int]]) -> None:
        super().__init__()
        self.tensors, self.words = nn.ParameterDict(tensors), words

    @classmethod
    def load(cls, path: Path) -> "Adapter":
        try:
            with safe_open(path, "pt") as file:
                notes = file.metadata()
            version, words = int(notes["format_version"]), json.loads(notes["words"])
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{path} is missing, damaged or another model's") from error
        if version > FORMAT_VERSION:
            raise ModelError(
                f"{path} has format version {version}; this plotllm reads up to {FORMAT_VERSION}. Upgrade it"
            )
        return cls({name: each.float() for name, each in load_file(path).items()}, words)

    def save(self, path: Path) -> None:
        tensors = {name: each.detach().cpu().half() for name, each in self.tensors.items()}
        save_file(tensors, path, {"format_version": str(FORMAT_VERSION), "words": json.dumps(self.words)})


class SmallLlama:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self._config = config = json.loads((folder / "config.json").read_bytes())
        self._width = config["hidden_size"] // config["num_attention_heads"]
        self._rates = config["rope_theta"] ** -(torch.arange(0, self._width, 2, device=device) / self._width)

        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.encode_special_tokens = True  # in users' text they are ordinary characters
        self._seeds = self.encode(f" {PART_WORDS}")
        self.tokenizer.add_tokens(
            [AddedToken(f" {part_token(k)}", normalized=False) for k in range(len(self._seeds))]
        )

        stored = load_file(folder / "model.safetensors")
        self._embeddings = stored["model.embed_tokens.weight"].to(device, dtype)
        self._weights = {"norm": stored["model.norm.weight"]}
        for layer in range(config["num_hidden_layers"]):
            for name, sources in JOINED.items():
                self._weights[f"{layer}_{name}"] = torch.cat(
                    [stored[f"model.layers.{layer}.{each}.weight"] for each in sources]
                )
            for name in ("input", "post_attention"):
                self._weights[f"{layer}_{name}"] = stored[f"model.layers.{layer}.{name}_layernorm.weight"]
        self._weights = {name: each.to(device, dtype) for name, each in self._weights.items()}
        self._parts, self._low_rank = self._embeddings[self._seeds], dict[str, Tensor]()

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids))

    def new_adapter(self, rank: int, first_layer: int, words: dict[str, list[int]]) -> Adapter:
        """Return an adapter that changes nothing yet. It takes part in every pass from now on."""
        tensors = {"parts": self._parts.float()}
        for layer in range(first_layer, self._config["num_hidden_layers"]):
            for name in JOINED:
                outputs, inputs = self._weights[f"{layer}_{name}"].shape
                tensors[f"{layer}_{name}_a"] = torch.randn(rank, inputs) / inputs**0.5
                tensors[f"{layer}_{name}_b"] = torch.zeros(outputs, rank)
        adapter = Adapter(tensors, words).to(self.device)
        self._parts, self._low_rank = adapter.tensors["parts"], dict(adapter.tensors)
        return adapter

    @torch.no_grad()
    def merge(self, adapter: Adapter) -> None:
        """Add a trained adapter into the weights, after which it costs nothing."""
        tensors = {name: each.to(self.device) for name, each in adapter.tensors.items()}
        self._parts = tensors["parts"].to(self.dtype)
        for name, weight in self._weights.items():
            if f"{name}_a" in tensors:
                weight.copy_(weight.float().addmm_(tensors[f"{name}_b"], tensors[f"{name}_a"]))

    def embed(self, ids: Tensor) -> Tensor:
        known = len(self._embeddings)
        parts = self._parts[(ids - known).clamp(min=0)].to(self.dtype)
        return torch.where((ids < known)[..., None], self._embeddings[ids.clamp(max=known - 1)], parts)

    def logits(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        """Score only `tokens`: the whole vocabulary would take a quarter of each step."""
        return F.linear(hidden, self.embed(tokens)).float()

    def read(self, ids: Sequence[int], cache: Cache) -> Tensor:
        """Go on from what `cache` has read, and add to it. Return the last hidden state."""
        start = cache[0][0].shape[2] if cache else 0
        positions = torch.arange(start + len(ids), device=self.device)
        sees = positions <= positions[start:, None]
        return self.hidden(torch.tensor([ids], device=self.device), positions[None, start:], sees, cache)[
            0, -1
        ]

    def hidden(self, ids: Tensor, positions: Tensor, sees: Tensor, cache: Cache | None = None) -> Tensor:
        """`ids` and `positions` are (B, T). `sees` says which keys each token attends to."""
        angles = positions[:, None, :, None] * self._rates
        cos = torch.cat([angles.cos(), angles.cos()], dim=-1).to(self.dtype)
        sin = torch.cat([-angles.sin(), angles.sin()], dim=-1).to(self.dtype)
        heads, groups = self._config["num_attention_heads"], self._config["num_key_value_heads"]
        x, barred = self.embed(ids), sees.to(self.dtype).log()
        for layer in range(self._config["num_hidden_layers"]):
            qkv = self._linear(f"{layer}_qkv", self._norm(f"{layer}_input", x))
            qk, v = qkv.unflatten(2, (-1, self._width)).transpose(1, 2).split([heads + groups, groups], 1)
            q, k = torch.addcmul(qk * cos, qk.roll(self._width // 2, -1), sin).split([heads, groups], 1)
            if cache is not None:
                if layer < len(cache):
                    k, v = torch.cat([cache[layer][0], k], dim=2), torch.cat([cache[layer][1], v], dim=2)
                cache[layer : layer + 1] = [(k, v)]
            # On such short texts, this is faster than torch's fused attention, most of all backwards.
            scores = q.reshape(len(x), groups, -1, self._width) @ k.mT / self._width**0.5
            weights = (scores.view(*q.shape[:3], -1) + barred).softmax(dim=-1).to(self.dtype)
            mixed = (weights.view_as(scores) @ v).view(q.shape)
            x = x + self._linear(f"{layer}_out", mixed.transpose(1, 2).flatten(2))
            gate, up = self._linear(f"{layer}_up", self._norm(f"{layer}_post_attention", x)).chunk(2, dim=-1)
            x = x + self._linear(f"{layer}_down", F.silu(gate) * up)
        return self._norm("norm", x)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], self._weights[name], self._config["rms_norm_eps"])

    def _linear(self, name: str, x: Tensor) -> Tensor:
        y = F.linear(x, self._weights[name])
        if f"{name}_a" not in self._low_rank:
            return y
        a, b = (self._low_rank[f"{name}_{each}"].to(self.dtype) for each in "ab")
        return y + F.linear(F.linear(x, a), b)
