"""Finding the 3D files in a folder."""

import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from plotllm.files.kinds import is_shape_file

PACK_SUFFIX = ".pack.npz"


def shape_files(folder: Path, unreadable: Callable[[str], None] = warnings.warn) -> Iterator[str]:
    """Yield the 3D files below `folder` as relative paths, sorted, leaving out hidden ones.

    Links are followed, and each folder is listed once. `unreadable` is told of those that cannot be.
    """

    def report(error: OSError) -> None:
        unreadable(f"{error.filename}: cannot be listed, so its files are left out ({error.strerror})")

    if not os.path.isdir(folder):  # noqa: PTH112, which raises for a name that is too long
        return
    root = Path(os.path.realpath(folder))
    listed = {root}
    for parent, folders, names in os.walk(folder, onerror=report, followlinks=True):
        visible = sorted(name for name in folders if not name.startswith("."))
        folders[:] = [name for name in visible if _is_new(Path(parent, name), root, listed)]
        above = Path(parent).relative_to(folder).as_posix()
        for name in sorted(name for name in names if not name.startswith(".")):
            path = Path(parent, name)
            if is_shape_file(path):
                yield name if above == "." else f"{above}/{name}"
            elif not path.suffix:  # a link that leads nowhere may have been meant for a folder
                try:
                    path.stat()
                except OSError as error:
                    report(error)


def _is_new(folder: Path, root: Path, listed: set[Path]) -> bool:
    real = Path(os.path.realpath(folder))
    if os.path.islink(folder):  # noqa: PTH114, which raises for a path that may not be looked at
        is_inside = real.is_relative_to(root) and not any(
            part.startswith(".") for part in real.relative_to(root).parts
        )
        if is_inside or real in listed or root.is_relative_to(real):
            warnings.warn(f"{folder} is not followed: it leads back to {real}", stacklevel=2)
            return False
    is_new = real not in listed
    listed.add(real)
    return is_new


def is_pack(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(PACK_SUFFIX)
