"""What the commands about objects share: their options, the model, opening a file, showing the result."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import plotllm
from plotllm.atomic import writing
from plotllm.cli import options as o
from plotllm.cli.startup import preload
from plotllm.errors import OutputError, SettingError

if TYPE_CHECKING:
    from plotllm.files import Shape
    from plotllm.inference.results import Showable

# The groups of `Job`'s fields that a command may offer.
LOADING = "model_name", "device", "dtype", "quantize", "engine", "finder", "group_patches"
ENDPOINT = "endpoint", "endpoint_model", "endpoint_key_variable", "endpoint_images"
READING = "given_up", "columns"
SHOWING = "as_json", "out", "separate"
EXPORTING = "only", "upright", "cap", "given_formats"


@dataclass(kw_only=True)
class Job:
    model_name: Annotated[
        str | None, Option("--model", help="general, bundled, a folder or a hub id. [default: general]")
    ] = None
    device: o.Device = None
    dtype: o.Dtype = None
    quantize: o.Quantize = None
    engine: o.Engine = None
    finder: Annotated[
        str | None,
        Option(help="views, for masks of any part with any model; or points. [default: the model's own]"),
    ] = None
    group_patches: o.GroupPatches = False

    endpoint: Annotated[
        str | None, Option(help="Let an OpenAI-compatible server answer: http://localhost:11434/v1.")
    ] = None
    endpoint_model: Annotated[str | None, Option(help="The model's name on that server.")] = None
    endpoint_key_variable: Annotated[
        str | None, Option(help="The environment variable that holds its key.")
    ] = None
    endpoint_images: Annotated[
        bool, Option("--endpoint-images", help="Also send it pictures of the object.")
    ] = False

    given_up: o.Up = None
    columns: o.Columns = None

    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False
    out: Annotated[
        list[Path] | None, Option(help="Save as .png, .glb, .obj, .stl, .ply or .json. May be repeated.")
    ] = None
    separate: Annotated[bool, Option("--separate", help="Save each part as a file of its own.")] = False

    only: Annotated[bool, Option("--only", help="Save only the parts, without the rest of the object.")] = (
        False
    )
    upright: Annotated[
        bool, Option("--upright", help="Turn it to +Y up in GLB and OBJ, and +Z up in STL.")
    ] = False
    cap: Annotated[bool, Option("--cap", help="Close the openings that cutting leaves.")] = False
    given_formats: Annotated[
        list[str] | None,
        Option(
            "--format", help="What an --out folder gets: glb, png, obj, ... May be repeated. [default: glb]"
        ),
    ] = None

    def __post_init__(self) -> None:
        from plotllm.files import OUTPUT_SUFFIXES
        from plotllm.files.formats.columns import chosen_columns
        from plotllm.geometry.cloud import parse_up

        self.up, self.outs = None if self.given_up is None else parse_up(self.given_up), self.out or []
        if self.columns is not None:
            chosen_columns(self.columns)
        if self.separate and not self.outs:
            raise SettingError("--separate needs --out, whose name the parts' files start with")
        if (self.only or self.upright or self.cap) and not self.outs:
            raise SettingError("--only, --upright and --cap change what is saved, so they need --out")
        if self.given_formats and self.folder is None:
            raise SettingError(
                "--format is for an --out that is a folder; a file's suffix chooses its format"
            )
        formats = (each.lower().removeprefix(".") for each in self.given_formats or ["glb"])
        self.formats = list(dict.fromkeys(formats))
        if unknown := [each for each in self.formats if f".{each}" not in OUTPUT_SUFFIXES]:
            known = ", ".join(each[1:] for each in OUTPUT_SUFFIXES)
            raise SettingError(f"--format takes one of {known}, not {unknown[0]!r}")

    @property
    def folder(self) -> Path | None:
        """The one --out, if it names a folder."""
        from plotllm.files import OUTPUT_SUFFIXES

        out = self.outs[0].expanduser() if len(self.outs) == 1 else None
        if out is None or out.suffix.lower() in (*OUTPUT_SUFFIXES, ".jsonl"):
            return None
        return out if os.path.isdir(out) or not out.suffix else None  # noqa: PTH112, which may raise

    @cached_property
    def model(self) -> "plotllm.Model":
        from plotllm.progress import note

        preload("plotllm.inference.model")
        if self.model_name not in (None, "general"):
            preload("plotllm.engines.choosing")
        model = plotllm.load(
            self.model_name,
            self.device,
            self.dtype,
            self.quantize,
            engine=self.engine,
            finder=self.finder,
            group_patches=self.group_patches,
            endpoint=self._endpoint(),
        )
        note(f"model: {model.name} ({model.summary})")
        return model

    def read(self, file: Path) -> "Shape | None":
        """Return None for a pack, which only a model can open."""
        from plotllm.files import read_shape
        from plotllm.files.listing import is_pack

        return None if is_pack(file) else read_shape(file, columns=self.columns)

    def open(self, file: Path) -> "plotllm.Object":
        """A bad file or output shows before the slow import of torch and the model's load."""
        from plotllm.files import check_output
        from plotllm.progress import note

        shape = self.read(file)
        for out in self.outs:
            check_output(out, shape)
        if shape is None and self.model_name is None:
            self.model_name = "bundled"  # a pack holds a point encoder's features
        opened = self.model.open(file if shape is None else shape, self.up)
        if self.up is None and shape is not None:
            how = "estimated that" if opened.up_origin == "estimated" else "assuming"
            axis = opened.up.upper() if "-" in opened.up else f"+{opened.up.upper()}"
            note(f"{shape.name}: {how} {axis} is up (change with --up)")
        for notice in opened.notices:
            note(f"{opened.shape.name}: {notice}")
        return opened

    def show(self, result: "Showable", text: str | None) -> None:
        """Print `text`, or the result as JSON, then save it."""
        from plotllm.progress import note

        if self.as_json:
            print_result(json.dumps(result.to_dict()))
        elif text is not None:
            print_result(text)
        for out in self.outs:
            for written in self.save(result, out):
                note(f"wrote {written}")

    def save(self, result: "Showable", out: Path) -> list[Path]:
        rest = False if self.only else None
        return result.save(out, separate=self.separate, rest=rest, upright=self.upright, cap=self.cap)

    def _endpoint(self) -> "plotllm.Endpoint | None":
        if not (self.endpoint or self.endpoint_model or self.endpoint_key_variable or self.endpoint_images):
            return None
        if not (self.endpoint and self.endpoint_model):
            raise SettingError("a larger model needs both --endpoint URL and --endpoint-model NAME")
        return plotllm.Endpoint(
            self.endpoint, self.endpoint_model, self.endpoint_key_variable, self.endpoint_images
        )


def with_job(*fields: str) -> Callable[[o.Command], o.Command]:
    """Offer these fields as a command's options, and pass it the `job` that they make."""
    return o.gathered("job", Job, *fields)


def print_result(text: str) -> None:
    try:
        with writing("standard output"):
            print(text, flush=True)
    except OutputError:
        # Or Python would try to write the same text as it exits, and report that too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
