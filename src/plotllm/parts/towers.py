"""The pretrained image and text models, run on only the tokens that carry something.

Two thirds of a view is background. A few tokens stand in for all of it, each weighted in the attention by
how many it replaces. `transformers` cannot do that, and takes seconds to import, so the layers are written
out here; the tests compare them with its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import safe_open
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer
from torch import Tensor

HEAD_WIDTH = 64
SIGLIP_GRID = 14
# SigLIP does its working in these squares (row, column) whatever they show, and is lost without them.
REGISTERS = ((0, 0, 0, 0, 2, 2, 3, 10, 11, 12, 13, 13), (0, 1, 11, 13, 0, 13, 13, 13, 13, 13, 0, 13))
TEXT_LENGTH, PAD, END = 64, 0, 1  # SigLIP's
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Weights:
    """A safetensors file, mapped so that only what is used takes memory."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.folder, self.device, self.dtype = folder, device, dtype
        self._file, self._loaded = safe_open(folder / "model.safetensors", "pt"), dict[str, Tensor]()

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._loaded:
            self._loaded[name] = self._file.get_tensor(name).to(self.device, self.dtype)
        return self._loaded[name]

    def rows(self, name: str, rows: Sequence[int]) -> Tensor:
        return self._file.get_tensor(name)[list(rows)].to(self.device, self.dtype)

    def linear(self, name: str, x: Tensor, gelu: Literal["none", "tanh"] | None = None) -> Tensor:
        """Apply a layer and then, if `gelu` names its approximation, that activation."""
        weight, bias = self[f"{name}.weight"].flatten(1), self[f"{name}.bias"]
        if x.is_cpu and x.dtype != torch.float16 and torch.backends.mkldnn.is_available():
            # oneDNN applies the activation as it multiplies, and is twice as fast as MKL on AMD's processors.
            return torch.ops.mkldnn._linear_pointwise(
                x, weight, bias, "gelu" if gelu else "none", [], gelu or ""
            )
        product = F.linear(x, weight, bias)
        return F.gelu(product, approximate=gelu) if gelu else product

    def norm(self, name: str, x: Tensor, epsilon: float = 1e-6) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self[f"{name}.weight"], self[f"{name}.bias"], epsilon)


class Packed(NamedTuple):
    """Several sequences end to end."""

    lengths: list[int]
    counts: Tensor  # how many tokens each stands for

    def filled(self, x: Tensor, step: int = 64) -> tuple[Tensor, "Packed"]:
        """Round the length up with a blank sequence, as oneDNN keeps a kernel for every size."""
        spare = step - len(x) % step
        counts = F.pad(self.counts, (0, spare), value=1)
        return F.pad(x, (0, 0, 0, spare)), Packed([*self.lengths, spare], counts)

    def attention(self, q: Tensor, k: Tensor, v: Tensor, width: int = HEAD_WIDTH) -> Tensor:
        heads = [
            each.unflatten(1, (-1, width)).transpose(0, 1)[None].split(self.lengths, 2) for each in (q, k, v)
        ]
        biases = self.counts.log().to(q.dtype)[None].split(self.lengths, 1)
        # Plain products are a little faster, but oneDNN would keep a kernel for each length: a gigabyte.
        mixed = [F.scaled_dot_product_attention(*each) for each in zip(*heads, biases, strict=True)]
        return torch.cat([each[0].transpose(0, 1) for each in mixed]).flatten(1)


class Tokens(NamedTuple):
    features: Tensor  # (M, D) of every view together
    rows: np.ndarray  # (V, G, G) each square's row among them
    summaries: Tensor  # (V, D) of each whole view


def _embed(
    pixels: Tensor, wanted: np.ndarray, project: Callable[[Tensor], Tensor], positions: Tensor, bands: int
) -> tuple[Tensor, Packed, np.ndarray]:
    """Cut pictures (V, 3, S, S) into squares. Keep the `wanted` (V, G, G); merge the rest into bands²."""
    views, grid = wanted.shape[:2]
    side, band = pixels.shape[-1] // grid, np.arange(grid) * bands // grid
    own, merged = np.arange(grid**2).reshape(grid, grid), grid**2 + band[:, None] * bands + band
    stride = grid**2 + bands**2
    keys = np.where(wanted, own, merged) + stride * np.arange(views)[:, None, None]
    distinct, first, rows, counts = np.unique(keys.ravel(), True, True, True)

    squares = pixels.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 1, 4, 5)
    chosen = squares[np.unravel_index(first, wanted.shape)].flatten(1)
    known = round(len(positions) ** 0.5)
    table = positions.T.reshape(1, -1, known, known).float()
    table = F.interpolate(table, (grid, grid), mode="bicubic").flatten(2)[0].T.to(positions.dtype)
    # A merged token sits at the middle one of its squares.
    middles = np.argsort(rows, kind="stable")[np.cumsum(counts) - (counts + 1) // 2]
    packed = Packed(
        np.bincount(distinct // stride).tolist(), torch.from_numpy(counts).to(pixels.device).float()
    )
    return project(chosen) + table[middles % grid**2], packed, rows.reshape(wanted.shape)


def _resized(pictures: np.ndarray, size: int, weights: Weights) -> Tensor:
    pixels = torch.from_numpy(pictures).permute(0, 3, 1, 2)
    pixels = F.interpolate(pixels, (size, size), mode="bilinear", antialias=True)
    return pixels.to(weights.device).to(weights.dtype) / 255


@dataclass(frozen=True, eq=False)
class Siglip:
    """Puts pictures, their squares and texts in one space."""

    weights: Weights

    @torch.no_grad()
    def look(self, pictures: np.ndarray, wanted: np.ndarray) -> Tokens:
        """`pictures` are uint8 (V, S, S, 3). The features match text only after `aligned`."""
        w, name = self.weights, "vision_model.embeddings"
        pixels = _resized(pictures, 16 * SIGLIP_GRID, w) * 2 - 1
        wanted = wanted.copy()
        wanted[:, *REGISTERS] = True
        x, packed, rows = _embed(
            pixels,
            wanted,
            lambda x: w.linear(f"{name}.patch_embedding", x),
            w[f"{name}.position_embedding.weight"],
            5,
        )
        packed = packed._replace(counts=packed.counts.sqrt())  # measured to come closest to the whole picture
        x = w.norm(
            "vision_model.post_layernorm", self._encode("vision_model", *packed.filled(x))[: len(x)]
        ).float()

        # The pooling head's one query is constant, so its keys and values need not be projected.
        (wq, wk, wv), (bq, _, bv) = self._pooling
        query = F.linear(w["vision_model.head.probe"][0, 0], wq, bq).view(-1, HEAD_WIDTH)
        probes = torch.einsum("hd,hdc->ch", query, wk.unflatten(0, query.shape)) / HEAD_WIDTH**0.5
        logits = x @ probes.float() + packed.counts.log()[:, None]
        pairs = zip(logits.split(packed.lengths), x.split(packed.lengths), strict=True)
        pooled = torch.stack([each.softmax(dim=0).T @ tokens for each, tokens in pairs]).to(w.dtype)
        values = torch.einsum("vhc,hdc->vhd", pooled, wv.unflatten(0, query.shape)).flatten(1) + bv
        return Tokens(x, rows, self._finish(values))

    @torch.no_grad()
    def aligned(self, features: Tensor) -> Tensor:
        """Apply the pooling head to each of `features` alone, which makes it comparable with text."""
        weights, biases = self._pooling
        return self._finish(F.linear(features.to(self.weights.dtype), weights[2], biases[2]))

    @torch.no_grad()
    def read(self, texts: Sequence[str]) -> Tensor:
        """Return a unit vector for each text. The padding cannot be cut short: the model computes in it."""
        w, ids = self.weights, []
        for text in texts:
            words = [*self.vocabulary.encode(text.lower())[: TEXT_LENGTH - 1], END]
            ids += words + [PAD] * (TEXT_LENGTH - len(words))
        x = w.rows("text_model.embeddings.token_embedding.weight", ids)
        x = x + w["text_model.embeddings.position_embedding.weight"].repeat(len(texts), 1)
        x = self._encode(
            "text_model", x, Packed([TEXT_LENGTH] * len(texts), torch.ones(len(x), device=w.device))
        )
        last = w.norm("text_model.final_layer_norm", x[TEXT_LENGTH - 1 :: TEXT_LENGTH])
        return F.normalize(w.linear("text_model.head", last).float(), dim=-1)

    @cached_property
    def vocabulary(self) -> SentencePieceProcessor:
        return SentencePieceProcessor(model_proto=(self.weights.folder / "tokenizer.model").read_bytes())

    @property
    def _pooling(self) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        name = "vision_model.head.attention.in_proj"
        return self.weights[f"{name}_weight"].chunk(3), self.weights[f"{name}_bias"].chunk(3)

    def _finish(self, values: Tensor) -> Tensor:
        w, name = self.weights, "vision_model.head"
        x = w.linear(f"{name}.attention.out_proj", values)
        return F.normalize((x + self._mlp(name, w.norm(f"{name}.layernorm", x))).float(), dim=-1)

    def _mlp(self, name: str, x: Tensor) -> Tensor:
        return self.weights.linear(f"{name}.mlp.fc2", self.weights.linear(f"{name}.mlp.fc1", x, gelu="tanh"))

    def _encode(self, tower: str, x: Tensor, packed: Packed) -> Tensor:
        w = self.weights
        for name in (f"{tower}.encoder.layers.{number}" for number in range(12)):
            normed = w.norm(f"{name}.layer_norm1", x)
            q, k, v = (w.linear(f"{name}.self_attn.{each}_proj", normed) for each in "qkv")
            x += w.linear(f"{name}.self_attn.out_proj", packed.attention(q, k, v))
            x += self._mlp(name, w.norm(f"{name}.layer_norm2", x))
        return x


@dataclass(frozen=True, eq=False)
class Dino:
    """Knows no words, but tells better than SigLIP which squares belong together."""

    weights: Weights

    @torch.no_grad()
    def look(self, pictures: np.ndarray, wanted: np.ndarray) -> Tokens:
        w = self.weights
        pixels, positions = (
            _resized(pictures, 14 * wanted.shape[1], w),
            w["embeddings.position_embeddings"][0],
        )
        mean, deviation = (
            pixels.new_tensor(each)[:, None, None] for each in (IMAGENET_MEAN, IMAGENET_DEVIATION)
        )
        x, packed, rows = _embed(
            (pixels - mean) / deviation,
            wanted,
            lambda x: w.linear("embeddings.patch_embeddings.projection", x),
            positions[1:],
            3,
        )
        first, one = w["embeddings.cls_token"][0] + positions[:1], packed.counts.new_ones(1)
        x = torch.cat([each for view in x.split(packed.lengths) for each in (first, view)])
        counts = torch.cat([each for view in packed.counts.split(packed.lengths) for each in (one, view)])
        x, packed = Packed([length + 1 for length in packed.lengths], counts).filled(x)
        for name in (f"encoder.layer.{number}" for number in range(12)):
            normed = w.norm(f"{name}.norm1", x)
            q, k, v = (
                w.linear(f"{name}.attention.attention.{each}", normed) for each in ("query", "key", "value")
            )
            mixed = w.linear(f"{name}.attention.output.dense", packed.attention(q, k, v))
            x.addcmul_(mixed, w[f"{name}.layer_scale1.lambda1"])
            hidden = w.linear(f"{name}.mlp.fc1", w.norm(f"{name}.norm2", x), gelu="none")
            x.addcmul_(w.linear(f"{name}.mlp.fc2", hidden), w[f"{name}.layer_scale2.lambda1"])
        *starts, end = np.cumsum([0, *packed.lengths[:-1]]).tolist()
        x = w.norm("layernorm", x[:end]).float()
        return Tokens(x, rows + 1 + np.arange(len(rows))[:, None, None], x[starts])


@dataclass(frozen=True, eq=False)
class MiniLM:
    """Compares texts by meaning. SigLIP compares them by how their subjects look."""

    weights: Weights

    @torch.no_grad()
    def read(self, texts: Sequence[str]) -> Tensor:
        w, encoded = self.weights, [self._tokenizer.encode(text).ids for text in texts]
        lengths, epsilon = [len(each) for each in encoded], 1e-12
        x = w.rows("embeddings.word_embeddings.weight", [token for each in encoded for token in each])
        x = x + w["embeddings.position_embeddings.weight"][[at for length in lengths for at in range(length)]]
        x = w.norm("embeddings.LayerNorm", x + w["embeddings.token_type_embeddings.weight"][0], epsilon)
        x, packed = Packed(lengths, torch.ones(len(x), device=w.device)).filled(x, 16)
        for name in (f"encoder.layer.{number}" for number in range(6)):
            q, k, v = (w.linear(f"{name}.attention.self.{each}", x) for each in ("query", "key", "value"))
            mixed = w.linear(f"{name}.attention.output.dense", packed.attention(q, k, v, width=32))
            x = w.norm(f"{name}.attention.output.LayerNorm", x + mixed, epsilon)
            hidden = w.linear(f"{name}.intermediate.dense", x, gelu="none")
            x = w.norm(f"{name}.output.LayerNorm", x + w.linear(f"{name}.output.dense", hidden), epsilon)
        *read, _ = x.float().split(packed.lengths)
        return F.normalize(torch.stack([each.mean(dim=0) for each in read]), dim=-1)

    def knows(self, text: str) -> bool:
        """Whether the text is made of words. What is no word falls into many short pieces."""
        pieces = len(self._tokenizer.encode(text, add_special_tokens=False).ids)
        return text.isascii() and pieces <= max(len(text.split()), len(text) / 3.5)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_file(str(self.weights.folder / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.enable_truncation(TEXT_LENGTH)
        return tokenizer
