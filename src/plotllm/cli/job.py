"""What the asking commands share: open one file, say what was assumed, print and save the result."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import plotllm
from plotllm.atomic import writing
from plotllm.cli.startup import preload
from plotllm.errors import OutputError, SettingError
from plotllm.files import OUTPUT_SUFFIXES, Shape, check_output, read_shape
from plotllm.files.formats.columns import chosen_columns
from plotllm.files.listing import is_pack
from plotllm.geometry.cloud import Up, parse_up
from plotllm.progress import note

if TYPE_CHECKING:
    from plotllm.inference.results import Showable


class EndpointOptions(NamedTuple):
    url: str | None = None
    model: str | None = None
    key_variable: str | None = None
    images: bool = False

    def named(self) -> "plotllm.Endpoint | None":
        if not any(self):
            return None
        if not (self.url and self.model):
            raise SettingError("a larger model needs both --endpoint URL and --endpoint-model NAME")
        return plotllm.Endpoint(self.url, self.model, self.key_variable, self.images)


@dataclass
class Job:
    model_name: str | None
    device: str | None
    dtype: str | None
    quantize: str | None
    group_patches: bool
    up: Up | None
    as_json: bool
    outs: Sequence[Path]
    separate: bool
    engine: str | None = None
    finder: str | None = None
    columns: str | None = None
    _: KW_ONLY
    only: bool = False
    upright: bool = False
    cap: bool = False
    formats: Sequence[str] = ()  # of a folder's files
    endpoint: EndpointOptions = EndpointOptions()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.up = None if self.up is None else parse_up(self.up)
        if self.columns is not None:
            chosen_columns(self.columns)
        if self.separate and not self.outs:
            raise SettingError("--separate needs --out, whose name the parts' files start with")
        if (self.only or self.upright or self.cap) and not self.outs:
            raise SettingError("--only, --upright and --cap change what is saved, so they need --out")
        if self.formats and self.folder is None:
            raise SettingError(
                "--format is for an --out that is a folder; a file's suffix chooses its format"
            )
        self.formats = list(dict.fromkeys(each.lower().removeprefix(".") for each in self.formats or ["glb"]))
        if unknown := [each for each in self.formats if f".{each}" not in OUTPUT_SUFFIXES]:
            known = ", ".join(each[1:] for each in OUTPUT_SUFFIXES)
            raise SettingError(f"--format takes one of {known}, not {unknown[0]!r}")

    @property
    def folder(self) -> Path | None:
        """The one --out, if it names a folder."""
        out = self.outs[0].expanduser() if len(self.outs) == 1 else None
        if out is None or out.suffix.lower() in (*OUTPUT_SUFFIXES, ".jsonl"):
            return None
        return out if os.path.isdir(out) or not out.suffix else None  # noqa: PTH112, which may raise

    @cached_property
    def model(self) -> "plotllm.Model":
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
            endpoint=self.endpoint.named(),
        )
        note(f"model: {model.name} ({model.summary})")
        return model

    def read(self, file: Path) -> Shape | None:
        """Return None for a pack, which only a model can open."""
        return None if is_pack(file) else read_shape(file, columns=self.columns)

    def open(self, file: Path) -> "plotllm.Object":
        """A bad file or output shows before the slow import of torch and the model's load."""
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


def print_result(text: str) -> None:
    try:
        with writing("standard output"):
            print(text, flush=True)
    except OutputError:
        # Or Python would try to write the same text as it exits, and report that too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
