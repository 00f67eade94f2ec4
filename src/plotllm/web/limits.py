"""What the server accepts and keeps."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Limits:
    upload_mb: int  # one upload, side files included
    memory_mb: int  # encoded objects with their key/value caches
    disk_mb: int  # uploads, from which objects that left the memory are encoded again


class TooLargeError(PlotLLMError):
    """An upload or its object is past a limit."""


class UnknownObjectError(PlotLLMError):
    """An id names no object, or no longer does."""
