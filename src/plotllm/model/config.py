"""Everything that defines a model apart from its weights. The defaults are 3D-PLOT-LLM-7B's."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from plotllm.settings import Settings

Branches = Literal["none", "stats", "graph", "both"]


class EncoderConfig(Settings):
    points: PositiveInt = 8192
    patches: PositiveInt = 512
    group_size: PositiveInt = 32
    point_widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (128, 256, 512, 256)
    position_width: PositiveInt = 128
    width: PositiveInt = 384
    depth: PositiveInt = 12
    heads: PositiveInt = 6

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError("heads must divide width")
        return self


class ChatTemplate(Settings):
    """A dialogue is `opening`, the point block, then the turns. Control tokens come only from here."""

    opening: str = (
        "<s>A chat between a curious user and an artificial intelligence assistant. The assistant gives "
        "helpful, detailed, and polite answers to the user's questions. USER: "
    )
    after_block: str = "\n"
    after_question: str = " ASSISTANT:"
    before_answer: str = " "
    end_of_turn: str = "</s>"
    before_question: str = "USER: "
    lowercase_questions: bool = False  # spares a small model from learning every spelling


class Prompts(Settings):
    """The wordings behind `find` and `describe` (Appendix D)."""

    find: str = 'Text: "{text}" Output only matching <part_n> tokens, comma-separated.'
    describe: str = "Describe region {parts} in one short sentence."
    caption: str = "Caption this 3D model in detail."
    slot_separator: str = ","  # between the part tokens of an answer to `find`
    inventory: str | None = None  # answered as "name: <part_k> ...; name: ..." by models trained on it


class MaskConfig(Settings):
    """The mask head. It learns `names` and `categories` from its training data."""

    names: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    width: int = Field(default=128, gt=0, multiple_of=4)
    # Whether `find` takes its slots from the mask, in one pass, or from the language model's answer.
    chooses_slots: bool = False
    unsure_below: float = Field(default=0, ge=0, le=1)  # an object less familiar than this is flagged


class ModelConfig(Settings):
    encoder: EncoderConfig = EncoderConfig()
    projector_widths: tuple[PositiveInt, ...] = (1024, 2048)
    k: PositiveInt = 16
    partition: Literal["released", "paper"] = "released"

    # "flat" keeps the encoder's patch order, "grouped" is §3.2, and "short" has no patch tokens.
    block: Literal["flat", "grouped", "short"] = "grouped"
    part_tokens: bool = True
    markers: bool = True
    marker_refinement: Branches = "both"  # MSR (§3.3)
    vocab_refinement: Literal["none", "stats", "graph", "both", "fused"] = "none"  # Appendix I
    vocab_refinement_width: PositiveInt = 256
    pointer_width: PositiveInt | None = None
    masks: MaskConfig | None = None

    template: ChatTemplate = ChatTemplate()
    prompts: Prompts = Prompts()

    @model_validator(mode="after")
    def _switches_fit(self) -> Self:
        rules = [
            (self.block != "flat" or not (self.markers or self.part_tokens), "a flat block has no regions"),
            (self.markers or self.marker_refinement == "none", "marker_refinement needs markers"),
            (self.markers or self.block != "short", "a short block needs markers"),
            (self.part_tokens or self.vocab_refinement == "none", "vocab_refinement needs part_tokens"),
            (self.part_tokens or self.pointer_width is None, "pointer_width needs part_tokens"),
            (self.part_tokens or self.masks is None, "masks needs part_tokens"),
            (self.k <= self.encoder.patches, "k cannot exceed the number of patches"),
        ]
        for holds, message in rules:
            if not holds:
                raise ValueError(message)
        return self

    @property
    def doubts(self) -> bool:
        return self.masks is not None and self.masks.unsure_below > 0

    def block_length(self, patches: int) -> int:
        patch_tokens = 0 if self.block == "short" else patches
        return 1 + self.k * (self.part_tokens + self.markers) + patch_tokens
