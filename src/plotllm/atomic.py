"""Outputs that appear whole or not at all, and that one command writes at a time."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from plotllm.errors import OutputError


@contextmanager
def writing(target: Path | str) -> Iterator[None]:
    """Report a failure to write, such as a full disk, as the user's to fix."""
    try:
        yield
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        raise
    except OSError as error:
        raise OutputError(f"cannot write {target}: {error.strerror or error}") from error


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at; it becomes `target` if the block succeeds.

    A file replaces an existing file, and takes its permissions. A folder replaces only an empty folder.
    """
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".plotllm-") as scratch:
            path = Path(scratch) / target.name
            yield path
            for file in (each for each in Path(scratch).rglob("*") if each.is_file()):
                with file.open("rb+") as written:  # or a power cut could keep the rename and lose the data
                    os.fsync(written.fileno())
            if target.exists() and target.is_dir() == path.is_dir():
                _copy_permissions(target, path)
            path.replace(target)


def _copy_permissions(old: Path, new: Path) -> None:
    shutil.copystat(old, new)  # unlike copymode, this keeps access control lists
    os.utime(new)
    if old.stat().st_gid != new.stat().st_gid:
        try:
            shutil.chown(new, group=old.stat().st_gid)
        except OSError:  # what the old group was allowed must not pass to ours
            new.chmod(stat.S_IMODE(new.stat().st_mode) & ~stat.S_IRWXG)


@contextmanager
def locked(output: Path, *, is_folder: bool = True, wait: bool = False, leads: bool = True) -> Iterator[None]:
    """Keep other commands away from an output that is resumed. Of several ranks, the one that `leads` locks.

    The system frees the lock however the process ends, so the empty file that stays behind means nothing.
    """
    from filelock import FileLock, Timeout

    from plotllm.progress import note

    real = Path(os.path.realpath(output))
    file = real / ".lock" if is_folder else real.with_name(f".{real.name}.lock")
    is_read_only = file.parent.is_dir() and not os.access(file.parent, os.W_OK)
    with ExitStack() as stack:
        if leads and not (is_folder and is_read_only):  # a finished store may be used from a read-only disk
            with writing(output):
                file.parent.mkdir(parents=True, exist_ok=True)
                lock = FileLock(file)
                try:
                    stack.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    if not wait:
                        raise OutputError(
                            f"another plotllm command is writing {output}; run this again when that has "
                            "ended, or choose another --out"
                        ) from None
                    note(f"waiting for another plotllm command that is writing {output}")
                    stack.enter_context(lock.acquire())
        yield


def check_new_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OutputError(f"{folder} exists and is not an empty folder; a model is never overwritten")
