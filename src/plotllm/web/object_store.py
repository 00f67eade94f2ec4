"""The objects that clients have opened, within a memory budget and a disk budget."""

import os
import secrets
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache, cached

from plotllm import Model, Object, PlotLLMError
from plotllm.errors import ShapeError
from plotllm.files import Shape, read_shape
from plotllm.files.listing import is_pack
from plotllm.geometry.cloud import Up
from plotllm.inference.footprint import kept_bytes
from plotllm.web.refusals import MB, Limits, TooLargeError, UnknownObjectError
from plotllm.web.uploads import Stored

_MIN_ENTRY_BYTES = MB // 10  # so that the disk budget bounds the number of ids too


class Entry(NamedTuple):
    file: Stored
    up: Up | None = None
    columns: str | None = None


@dataclass(frozen=True)
class Read:
    """A file before the model has seen it. Nothing in it names a path."""

    shape: Shape
    notices: list[str]  # such as a missing texture


@dataclass(frozen=True)
class Opened:
    object: Object
    read: Read
    memory_bytes: int

    @property
    def notices(self) -> list[str]:
        return self.read.notices + self.object.notices


class Store:
    """An id cannot be guessed or listed, so only whoever opened an object can reach it.

    The least recently used objects leave the memory first, and are encoded again when asked for.
    Past the disk budget their files go too, and their ids with them.
    """

    def __init__(self, model: Model, limits: Limits) -> None:
        self._model, self._limits = model, limits
        self._lock = threading.Condition()
        self._entries: LRUCache[str, Entry] = LRUCache(
            limits.disk_mb * MB, lambda entry: max(entry.file.disk_bytes, _MIN_ENTRY_BYTES)
        )
        self._opened: LRUCache[Any, Opened] = LRUCache(limits.memory_mb * MB, lambda each: each.memory_bytes)
        # With a condition, requests that miss together wait for one encoding.
        self._open = cached(self._opened, key=_key, condition=self._lock)(self._encode)
        self._reads: WeakValueDictionary[Any, Read] = WeakValueDictionary()
        self._reading = threading.Lock()  # readers report through `warnings`, whose state all threads share

    @property
    def memory_bytes(self) -> float:
        return self._opened.currsize

    def add(self, entry: Entry, encode: bool = True) -> str:
        """Without `encode`, a bad file is refused only when it is first used."""
        if encode:
            self._open(entry)
        object_id = secrets.token_hex(16)
        with self._lock:
            self._entries[object_id] = entry
        return object_id

    def entry(self, object_id: str) -> Entry:
        with self._lock:
            if object_id not in self._entries:
                raise UnknownObjectError(
                    "there is no such object: it was deleted, or made way for newer uploads; upload it again"
                )
            return self._entries[object_id]

    def read(self, entry: Entry) -> Read:
        """The result is shared for as long as anything refers to it."""
        path, key = entry.file.path, (entry.file.path, entry.columns)
        if is_pack(path):
            return self._open(entry).read
        if read := self._reads.get(key):
            return read
        with self._reading, _private(entry), warnings.catch_warnings(record=True, action="always") as caught:
            shape = read_shape(path, columns=entry.columns)
        notices = [
            _pathless(each.message, entry) for each in caught if str(each.message).startswith(str(path))
        ]
        read = self._reads[key] = Read(replace(shape, path=None), notices)
        return read

    def get(self, object_id: str) -> Opened:
        return self._open(self.entry(object_id))

    def turn(self, object_id: str, up: str) -> None:
        self._open(turned := self.entry(object_id)._replace(up=up))
        with self._lock:
            self.entry(object_id)  # it may have been removed meanwhile
            self._entries[object_id] = turned

    def remove(self, object_id: str) -> None:
        with self._lock:
            entry = self._entries.pop(object_id, None)
            if entry and entry.file.disk_bytes:  # the server's own files are shared
                for key in [key for key in self._opened if key[0] == entry.file.path]:
                    del self._opened[key]

    def _encode(self, entry: Entry) -> Opened:
        path = entry.file.path
        read = None if is_pack(path) else self.read(entry)
        with _private(entry):
            whole = self._model.open(path if read is None else read.shape, entry.up)
        if (size := kept_bytes(whole)) > self._opened.maxsize:
            raise TooLargeError(
                f"{path.name} needs {size / MB:.0f} MB of memory, over this server's "
                f"{self._limits.memory_mb} MB; simplify it, or raise --memory-mb"
            )
        return Opened(whole, read or Read(whole.shape, []), size)


def _key(entry: Entry) -> tuple[Any, ...]:
    """Not the file itself, which must be free to go when its last id does."""
    return entry.file.path, entry.up, entry.columns


def _pathless(message: object, entry: Entry) -> str:
    return str(message).replace(f"{entry.file.path.parent}{os.sep}", "")


@contextmanager
def _private(entry: Entry) -> Iterator[None]:
    try:
        yield
    except PlotLLMError as error:
        raise ShapeError(_pathless(error, entry)) from error.__cause__
