"""Running native decoders in another process, so that a file which crashes one is just a bad file.

The process is a plain subprocess, because `multiprocessing` would import the user's script again and cannot
be used from the workers of `prepare`. It is kept for the next file, and ends when its input is closed.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from plotllm.errors import PlotLLMError, ShapeError

Result = TypeVar("Result")

_PATIENCE_MINUTES = 20


class _Worker:
    def __init__(self) -> None:
        # Without the working folder on its path, where a download may have left Python files.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )

    def call(self, request: tuple) -> tuple[Any, BaseException | None]:
        assert self.process.stdin and self.process.stdout
        watchdog = threading.Timer(60 * _PATIENCE_MINUTES, self.process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            pickle.dump(request, self.process.stdin, pickle.HIGHEST_PROTOCOL)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise ShapeError(
                f"is damaged or too large: its decoder crashed, or ran for {_PATIENCE_MINUTES} minutes"
            ) from None
        finally:
            watchdog.cancel()

    def stop(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:  # which closes the pipes and waits
            pass


# By process, so that a fork never talks to its parent's workers.
_idle: dict[int, list[_Worker]] = defaultdict(list)


def isolated(function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)`, or raise what it raises. Paths among them must be absolute."""
    worker = _take_worker()
    try:
        result, error = worker.call((function, arguments))
    except BaseException:
        worker.stop()
        raise
    _idle[os.getpid()].append(worker)
    if error is not None:
        raise error
    return result


def _take_worker() -> _Worker:
    while True:
        try:
            worker = _idle[os.getpid()].pop()
        except IndexError:
            return _Worker()
        if worker.process.poll() is None:
            return worker
        worker.stop()


@atexit.register
def _stop_workers() -> None:
    for worker in _idle.pop(os.getpid(), []):
        worker.stop()


def serve() -> None:
    """Answer calls from standard input. Whatever a library prints is kept out of the replies."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    np.seterr(all="ignore")
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _answer(function: Callable[..., Any], arguments: tuple) -> tuple[Any, BaseException | None]:
    try:
        return function(*arguments), None
    except (PlotLLMError, PermissionError, MemoryError, ImportError) as error:
        return None, error
    except BaseException as error:  # a Rust panic is no Exception, and libraries' own types may not pickle
        return None, ValueError(str(error) or type(error).__name__)
