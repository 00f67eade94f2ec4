"""Dialogue files as released: PointLLM's, PartVerse-QA and 3DCoMPaT-GrIn."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plotllm.errors import DataError
from plotllm.model.prompting import PART
from plotllm.records import read_json

CAPTION_TO_SLOTS, SLOTS_TO_CAPTION = "partverse_caption2slots", "partverse_slots2caption"
_MARKUP = re.compile(r"<p>((?:(?!<p>).)*?)</p>|\[SEG\]", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Row:
    object_id: str
    kind: str  # the release's `conversation_type`
    turns: tuple[str, ...]  # questions and answers in turn, without `<point>`
    meta: dict[str, Any]
    file: Path
    number: int  # from 0, within the file

    @property
    def place(self) -> str:
        return f"{self.file.name} row {self.number}"

    @property
    def cites_slots(self) -> bool:
        return self.kind in (CAPTION_TO_SLOTS, SLOTS_TO_CAPTION) or any(
            PART.search(turn) for turn in self.turns
        )


def read_rows(path: Path) -> list[Row]:
    """Read every row, or list what is wrong with the file."""
    records = read_json(path)
    if not isinstance(records, list):
        raise DataError(f"{path} must hold a JSON array of dialogues")
    rows, faults = [], []
    for number, record in enumerate(records):
        try:
            rows.append(_row(record, path, number))
        except KeyError as error:
            faults.append(f"row {number} has no {error}")
        except (ValueError, TypeError, AttributeError) as error:
            faults.append(f"row {number}: {error}")
    if faults:
        raise DataError(f"{path} has {len(faults)} malformed rows: {some_of(faults)}")
    return rows


def some_of(items: Sequence[str], most: int = 10) -> str:
    return "; ".join(items[:most]) + (f"; and {len(items) - most} more" if len(items) > most else "")


def strip_markup(text: str) -> str:
    """Turn GrIn's `<p>seat</p>[SEG]` into `seat`. Tags can nest, so go from the inside out."""
    while (plain := _MARKUP.sub(lambda found: (found[1] or "").strip(), text)) != text:
        text = plain
    return text


def _row(record: dict[str, Any], file: Path, number: int) -> Row:
    speakers = [turn["from"] for turn in record["conversations"]]
    if not speakers or speakers != ["human", "gpt"] * (len(speakers) // 2):
        raise ValueError("turns must be pairs from 'human' and 'gpt'")
    first, *rest = (turn["value"] for turn in record["conversations"])
    turns = (first.replace("<point>", "", 1).strip("\n"), *rest)
    if not all(isinstance(turn, str) for turn in turns):
        raise ValueError("a turn is not text")
    if "object_id" not in record and "id" in record:  # GrIn before conversion
        # Its embodied file puts two underscores before the style.
        object_id = re.sub(r"__(\d+)$", r"_\1", record["id"])
        return Row(object_id, "compat_papgd", tuple(map(strip_markup, turns)), {}, file, number)
    kind = record.get("conversation_type", "simple_description")
    return Row(str(record["object_id"]), kind, turns, dict(record.get("meta") or {}), file, number)
