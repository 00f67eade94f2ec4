"""Finding the 3D files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from plotllm.files.reading import SUFFIXES

PACK_SUFFIX = ".pack.npz"


def shape_files(folder: Path) -> Iterator[str]:
    """Yield the 3D files below `folder` as relative paths, sorted, leaving out hidden ones."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        above = Path(parent).relative_to(folder).as_posix()
        for name in sorted(names):
            if not name.startswith(".") and f".{name.rpartition('.')[2].lower()}" in SUFFIXES:
                yield name if above == "." else f"{above}/{name}"
