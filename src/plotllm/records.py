"""JSON files: those that users supply, and those we write, with their versions and digests."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from plotllm.atomic import atomic_path
from plotllm.errors import DataError

CACHE_VERSION = 1


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}") from error


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a file that we wrote, and refuse it if its `format_version` is later than `newest`."""
    values = read_json(path)
    version = values.get("format_version") if isinstance(values, dict) else None
    if not isinstance(version, int):
        raise DataError(f"{path} is damaged, or is not a file of plotllm's: it has no format_version")
    if version > newest:
        raise DataError(f"{path} has format version {version}; this plotllm reads up to {newest}. Upgrade it")
    return values


def write_json(path: Path, value: Any) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def digest(value: Any) -> str:
    """Return a short name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def remembered(folder: Path, inputs: Any, compute: Callable[[], Any]) -> Any:
    """Return what `compute` gave for these inputs before, or compute and keep it.

    Each value is a whole file of its own, so ranks and threads need no lock and a kill damages nothing.
    """
    file = folder / f"{digest([CACHE_VERSION, inputs])}.json"
    if file.exists():
        return read_json(file)
    write_json(file, value := compute())
    return value
