"""What a recipe for one of the paper's stages can say."""

from typing import Any, Literal, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from plotllm.settings import Settings
from plotllm.training.loop import LoopSettings
from plotllm.training.synthetic.generated_corpus import GeneratedData


class DataSettings(Settings):
    """Paths are relative to the data folder."""

    annotations: tuple[str, ...] = ()
    validation: tuple[str, ...] = ()
    features: tuple[str, ...] = ()  # packs, feature stores or shapes; a row uses the first that fits it
    types: tuple[str, ...] | None = None  # conversation types to keep; all by default
    exclude: tuple[str, ...] = ()  # object ids
    skip_missing: bool = False
    shuffle_slots: bool = False
    generated: GeneratedData | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.annotations and self.features) == (self.generated is not None):
            raise ValueError("give either annotations and features, or generated")
        return self


class Lora(Settings):
    rank: PositiveInt = 16
    alpha: PositiveFloat = 32


class Scratch(Settings):
    """A language model with random weights, and a vocabulary learnt from the generated dialogues."""

    vocabulary: PositiveInt
    config: dict[str, Any]  # for transformers, with `model_type`


class Trimmed(Settings):
    """A pretrained language model's first layers, with only part of its vocabulary."""

    source: str  # a folder or hub id
    layers: PositiveInt
    vocabulary: PositiveInt
    context: PositiveInt = 1024


class StageRecipe(LoopSettings):
    kind: Literal["stage"]
    # A model, PointLLM's `init` checkpoint or an encoder: a folder, a hub id or "recipe:NAME".
    start: str
    # Where `start` is only an encoder: a transformers model's folder or hub id, or a new one.
    language_model: str | Scratch | Trimmed | None = None
    model: dict[str, Any] = {}  # noqa: RUF012  (changes to the start's ModelConfig)
    data: DataSettings

    # Markers, refinement, the pointer and the added tokens' embeddings always train; the encoder never.
    language: Literal["frozen", "full", "lora", "lora4"]
    projector: bool = True
    lora: Lora = Lora()
    segmenter: bool = True  # whether the mask head's point side trains, if there is one
    only_masks: bool = False  # train the mask head and nothing else, so that answers stay as they are

    epochs: PositiveFloat
    batch: PositiveInt  # dialogues in a step, over all ranks; on average, where they are packed
    questions_per_object: PositiveInt = 1  # that share one point block; 1 is the paper's method
    tokens_per_pass: PositiveInt = 8192  # bounds memory; a step takes as many passes as it needs
    gradient_checkpointing: bool = False
    # The encoder stays float32, except that "int8" stores every large matrix in eight bits.
    save_dtype: Literal["float32", "bfloat16", "float16", "int8"] = "float32"
