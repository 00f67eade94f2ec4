"""Finished work, filed under a digest of all that went into it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from plotllm.records import digest, read_json, write_json

FORMAT_VERSION = 1


def remembered(folder: Path, inputs: Any, compute: Callable[[], Any]) -> Any:
    """Return what `compute` gave for these inputs before, or compute and keep it.

    Each value is a whole file of its own, so ranks and threads need no lock and a kill damages nothing.
    """
    file = folder / f"{digest([FORMAT_VERSION, inputs])}.json"
    if file.exists():
        return read_json(file)
    write_json(file, value := compute())
    return value
