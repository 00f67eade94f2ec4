"""The one model class. PointLLM, every ablation and the bundled model are configurations of it."""

from collections.abc import Callable
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel

from plotllm.errors import ModelError
from plotllm.model.assembly import PointBlock
from plotllm.model.backbone import check_backbone, hidden_states, vocabulary_logits
from plotllm.model.config import ModelConfig
from plotllm.model.encoder import PointEncoder
from plotllm.model.featuriser import Encoding, Featuriser, PointBatch
from plotllm.model.mask_head import MaskHead
from plotllm.model.pointer import Pointer
from plotllm.model.prompting import Text
from plotllm.model.sharing import Packed
from plotllm.model.tokenizer import Tokenizer


class Network(nn.Module):
    """Only `llm` takes a 16-bit dtype. The rest is small, and features decide the slots."""

    part_ids: Tensor

    def __init__(self, config: ModelConfig, llm: PreTrainedModel, tokenizer: Tokenizer) -> None:
        super().__init__()
        check_backbone(llm)
        rows, width = llm.get_input_embeddings().get_parameter("weight").shape
        if (needed := max(tokenizer.vocabulary.size - 1, *tokenizer.special.values()) + 1) > rows:
            raise ModelError(f"the tokenizer has {needed} ids, but the language model only {rows}")
        self.config, self.llm, self.text = config, llm, Text(tokenizer, config)
        self.encoder = PointEncoder(config.encoder).requires_grad_(False)
        self.block = PointBlock(config, width)
        self.pointer = (
            Pointer(config.encoder.width, width, config.pointer_width) if config.pointer_width else None
        )
        self.masks = MaskHead(config.encoder.width, width, config.masks) if config.masks else None
        self.register_buffer("part_ids", torch.tensor(self.text.part_ids, dtype=torch.long), persistent=False)
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.part_ids.device

    @property
    def context(self) -> int:
        """The most tokens that a dialogue may have, prefix included."""
        return self.llm.config.max_position_embeddings

    @cached_property
    def featuriser(self) -> Featuriser:
        return Featuriser(self.encoder, self.config.k, self.config.partition)

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        self.encoder.eval()
        return self

    def point_block(self, points: PointBatch) -> Tensor:
        table = self.llm.get_input_embeddings()
        return self.block(
            points, table(self.part_ids[points.token_labels]) if self.config.part_tokens else None
        )

    def embed_text(self, ids: Tensor, keys: Tensor | None) -> Tensor:
        text = self.llm.get_input_embeddings()(ids)
        if self.pointer is None or keys is None:
            return text
        return text + self.pointer.read(ids[..., None] == self.part_ids, keys).to(text.dtype)

    def embed(self, ids: Tensor, points: PointBatch, keys: Tensor | None = None) -> Tensor:
        """Return (B, T, H), with the point block in place of its placeholders."""
        text = self.embed_text(ids, keys)
        return text.masked_scatter(
            (ids == self.text.patch_id)[..., None], self.point_block(points).to(text.dtype)
        )

    def embed_prefix(self, encoding: Encoding) -> tuple[Tensor, Tensor | None]:
        """Return what all dialogues about an object start with (1, T, H), and its pointer keys."""
        points = PointBatch.of([encoding], self.device)
        ids = torch.tensor([self.text.prefix(len(encoding.centers))], device=self.device)
        return self.embed(ids, points), self.pointer_keys(points)

    def pointer_keys(self, points: PointBatch) -> Tensor | None:
        return None if self.pointer is None else self.pointer.keys(points)

    def logits(self, hidden: Tensor, keys: Tensor | None) -> Tensor:
        """Return float32 (n, V) for hidden states (n, H) and their objects' pointer keys."""
        return self.pointed(vocabulary_logits(self.llm, hidden), hidden, keys)

    def pointed(self, logits: Tensor, hidden: Tensor, keys: Tensor | None) -> Tensor:
        """Add the pointer's scores, if there is one, to the language model's logits."""
        if self.pointer is None:
            return logits
        return logits.index_add(1, self.part_ids, self.pointer(hidden, keys).float())

    def forward(
        self, packed: Packed, points: PointBatch, objective: Callable[[Tensor, Tensor], Tensor] | None = None
    ) -> Tensor:
        """Return the cross-entropy of each labelled token. Logits are computed nowhere else.

        `objective` turns those and the hidden states into another loss, while sharded weights are gathered.
        """
        keys = self.pointer_keys(points)
        hidden = hidden_states(self.llm, self.embed(packed.ids, points, keys), packed.layout, None)
        rows, columns = packed.labelled.nonzero(as_tuple=True)
        logits = self.logits(hidden[rows, columns - 1], None if keys is None else keys[rows])
        losses = F.cross_entropy(logits, packed.targets, reduction="none")
        return losses if objective is None else objective(losses, hidden)
