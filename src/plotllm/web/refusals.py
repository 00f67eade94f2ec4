"""What the server accepts and keeps, and how it says no."""

import re
from dataclasses import dataclass

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from plotllm.errors import PlotLLMError

MB = 10**6

MAX_FILES = 100  # in one upload
MAX_JSON_BYTES = MB
MAX_CHARACTERS = 2000  # in a question or a phrase
MAX_NEW_TOKENS = 1024
MAX_EXPORTED_PARTS = 64
# Work beyond these waits its turn. Each running answer holds a copy of its object's key/value cache.
ANSWERS_AT_ONCE = 8
FILES_AT_ONCE = 4
# The running answers take turns, token by token. More threads would decode no faster, and every other
# request would wait behind them for the interpreter's lock.
STEPS_AT_ONCE = 2


@dataclass(frozen=True)
class Limits:
    upload_mb: int  # one upload, side files included
    memory_mb: int  # encoded objects with their key/value caches
    disk_mb: int  # uploads, from which objects that left the memory are encoded again


class TooLargeError(PlotLLMError):
    """An upload or its object is past a limit."""


class UnknownObjectError(PlotLLMError):
    """An id names no object, or no longer does."""


MISTAKES = (PlotLLMError, ValidationError, RequestValidationError)
_STATUS: dict[type, int] = {UnknownObjectError: 404, TooLargeError: 413}


def explain(error: Exception) -> str:
    if isinstance(error, ValidationError | RequestValidationError):
        fault = error.errors()[0]  # without its input, which may be huge or not valid as JSON
        field = ".".join(part for part in fault["loc"] if isinstance(part, str))
        return f"{field.removeprefix('body.')}: {fault['msg']}"
    return str(error)


def refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, status)


async def respond(_: object, error: Exception) -> JSONResponse:
    return refusal(_STATUS.get(type(error), 422), explain(error))


def in_plain_words(error: Exception) -> str:
    """For the page: without what a parser said, or the names of options that only the command has."""
    message = explain(error)
    if error.__cause__ is not None:  # a reader adds its words in brackets, at the end
        said = " ".join(str(error.__cause__).split()) or type(error.__cause__).__name__
        message = message.rpartition(f" ({said[:10]}")[0] or message
    return re.sub(r"choose with --columns (\S+) \(.*?\)", r"type them below, such as \1", message)
