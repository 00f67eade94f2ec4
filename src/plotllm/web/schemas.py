"""What requests and responses hold."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, model_validator

import plotllm
from plotllm.web.refusals import MAX_CHARACTERS, MAX_EXPORTED_PARTS, MAX_NEW_TOKENS, Limits

Up = Literal["x", "y", "z", "-x", "-y", "-z"]
Format = Literal["glb", "obj", "stl", "ply", "json", "png"]
Vector = tuple[float, float, float]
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


class Part(Body):
    """One of `slots`, `at` and `indices` says where it is."""

    name: str = Field(default="", max_length=MAX_CHARACTERS)
    slots: list[int] | None = None
    fine: bool = Field(default=False, description="Use the model's mask for `name`, not whole regions.")
    at: Vector | None = Field(default=None, description="The natural piece at this position.")
    indices: list[NonNegativeInt] | None = Field(default=None, description="These faces or points.")
    similar: bool = Field(default=False, description="With the pieces that are like it.")

    @model_validator(mode="after")
    def _placed_once(self) -> Self:
        if sum(each is not None for each in (self.slots, self.at, self.indices)) != 1:
            raise ValueError("give one of slots, at and indices")
        return self


class Asking(Decoding):
    question: Text = Field(examples=["What is <part_3> for?"])
    history: list[tuple[str, str]] = Field(
        default=[], description="Earlier [question, answer] pairs.", examples=[[]]
    )
    selection: Part | None = Field(default=None, description='What "it" means.', examples=[None])


class Describing(Decoding):
    slots: list[int] | None = Field(
        default=None, description="Without them, the whole object.", examples=[[1, 4]]
    )


class ExportOptions(Body):
    format: Format = "glb"
    instances: bool = Field(default=False, description="Split each part into its separate pieces.")
    rest: bool | None = Field(default=None, description="Keep what is in no part. True except for STL.")
    upright: bool = Field(default=False, description="Turn it so that +Y is up, as glTF expects.")
    cap: bool = Field(default=False, description="Close the openings where a part was cut.")
    separate: bool = Field(default=False, description="Also a file for each part, in a zip.")


class Exporting(ExportOptions):
    parts: list[Part] | None = Field(
        default=None,
        max_length=MAX_EXPORTED_PARTS,
        description="Without them, those that the file was saved with, or else those that the model names.",
    )


UNSURE = Field(description="The model doubts what the object is.")


class Cited(BaseModel):
    """Send these fields back to refer to the part."""

    name: str
    slots: list[int] = Field(description="Empty if the model found no such part.")
    fine: bool = Field(description="Whether its mask is finer than the slots.")

    @classmethod
    def of(cls, selection: "plotllm.Selection") -> Self:
        fine = selection.found is not None and bool(selection.slots)
        return cls(name=selection.name[:MAX_CHARACTERS], slots=selection.slots, fine=fine)


class Measures(BaseModel):
    """In the file's units and axes. The last three are null for an empty part."""

    area: float
    share: float = Field(description="Of the object's surface.")
    centre: Vector | None
    size: Vector | None = Field(description="The lengths of its oriented box, longest first.")
    axes: list[Vector] | None = Field(description="The directions of those lengths.")


class Instance(Measures):
    name: str


class Measured(Instance):
    indices: list[int] = Field(description="Its faces or points.")
    instances: list[Instance] = Field(description="Its separate pieces.")


class Found(Measures, Cited):
    unsure: bool = UNSURE
    text: str = Field(description="The model's answer.")
    meaning: str | None = Field(description="What the phrase was taken to mean; empty if not understood.")
    confidence: float | None = Field(description="From 0 to 1, if the model can say.")


class Piece(BaseModel):
    piece: str


class Answer(BaseModel):
    question: str
    text: str
    slots: list[int] = Field(description="Every slot that the text cites.")
    parts: list[Cited]
    tools: list[dict[str, Any]] = Field(description="The calls that gave the facts.")
    corrected: bool = Field(description="Whether `text` differs from the model's streamed words.")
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
