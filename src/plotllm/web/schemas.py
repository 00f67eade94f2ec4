"""What requests and responses hold."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

import plotllm
from plotllm.web.limits import MAX_CHARACTERS, MAX_EXPORTED_PARTS, MAX_NEW_TOKENS, Limits

Up = Literal["x", "y", "z", "-x", "-y", "-z"]
Format = Literal["glb", "ply", "json", "png"]
Text = Annotated[str, Field(min_length=1, max_length=MAX_CHARACTERS)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Turning(Body):
    up: Up


class Finding(Body):
    text: Text = Field(examples=["the backrest"])


class Decoding(Body):
    max_new_tokens: int = Field(default=128, ge=1, le=MAX_NEW_TOKENS)
    temperature: float = Field(default=0, ge=0, description="0 is greedy.")
    seed: int = Field(default=0, ge=0, lt=2**64)
    stream: bool = Field(
        default=False, description='JSON Lines: {"piece": ...} as text arrives, then the answer.'
    )

    def options(self) -> dict[str, Any]:
        return self.model_dump(include={"max_new_tokens", "temperature", "seed"})


class Asking(Decoding):
    question: Text = Field(examples=["What is <part_3> for?"])
    history: list[tuple[str, str]] = Field(
        default=[], description="Earlier [question, answer] pairs.", examples=[[]]
    )


class Describing(Decoding):
    slots: list[int] | None = Field(
        default=None, description="Without them, the whole object.", examples=[[1, 4]]
    )


class Part(Body):
    name: str = Field(default="", max_length=MAX_CHARACTERS)
    slots: list[int]
    fine: bool = Field(default=False, description="Use the model's mask for `name`, not whole regions.")

    @classmethod
    def of(cls, selection: "plotllm.Selection") -> Self:
        return cls(
            name=selection.name[:MAX_CHARACTERS],
            slots=selection.slots,
            fine=selection.found is not None and bool(selection.slots),
        )


class Marking(Body):
    parts: list[Part] = Field(max_length=MAX_EXPORTED_PARTS)


class Exporting(Body):
    format: Format = "glb"
    instances: bool = Field(default=False, description="Split each part into its separate pieces.")
    parts: list[Part] | None = Field(
        default=None,
        max_length=MAX_EXPORTED_PARTS,
        description="Without them, the model names all the parts.",
    )


UNSURE = Field(description="The model doubts what the object is.")


class Found(BaseModel):
    name: str
    fine: bool = Field(description="Whether its mask is finer than the slots. Pass this on to an export.")
    unsure: bool = UNSURE
    slots: list[int] = Field(description="Empty if the model found no such part.")
    text: str = Field(description="The model's answer.")
    meaning: str | None = Field(description="What the phrase was taken to mean; empty if not understood.")
    confidence: float | None = Field(description="From 0 to 1, if the model can say.")


class Piece(BaseModel):
    piece: str


class Answer(BaseModel):
    question: str
    text: str
    slots: list[int] = Field(description="Every slot that the text cites.")
    parts: list[Part]
    unsure: bool = UNSURE


class Region(BaseModel):
    slot: int
    count: int
    neighbours: list[int]


class ObjectInfo(BaseModel):
    id: str = Field(description="Whoever holds it can use the object.")
    file: str
    up: Up
    unit: Literal["faces", "points"] = Field(description="What the regions count, and exports index.")
    regions: list[Region]
    notices: list[str]
    set_aside: dict[str, int] = Field(description="Faces or points that are no part of the object, by kind.")
    unsure: bool = UNSURE


class Status(BaseModel):
    model: str
    device: str
    dtype: str
    part_tokens: bool = Field(description="Without them, a model can only answer about whole objects.")
    limits: Limits
    memory_used_mb: float
    answers_running: int


class Problem(BaseModel):
    detail: str
