"""The objects that clients have opened, within a memory budget and a disk budget."""

import secrets
import threading
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from plotllm import Model
from plotllm.geometry.cloud import Up
from plotllm.web.limits import MB, Limits, TooLargeError, UnknownObjectError
from plotllm.web.opening import Opened, open_file
from plotllm.web.uploads import Stored

_MIN_ENTRY_BYTES = MB // 10  # so that the disk budget bounds the number of ids too


class Entry(NamedTuple):
    file: Stored
    up: Up | None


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
        self._open = cached(self._opened, condition=self._lock)(self._encode)

    @property
    def memory_bytes(self) -> float:
        return self._opened.currsize

    def add(self, file: Stored, up: Up | None) -> str:
        self._open(file.path, up)
        object_id = secrets.token_hex(16)
        with self._lock:
            self._entries[object_id] = Entry(file, up)
        return object_id

    def get(self, object_id: str) -> Opened:
        file, up = self._entry(object_id)
        return self._open(file.path, up)

    def turn(self, object_id: str, up: str) -> None:
        file = self._entry(object_id).file
        self._open(file.path, up)
        with self._lock:
            self._entry(object_id)  # it may have been removed meanwhile
            self._entries[object_id] = Entry(file, up)

    def remove(self, object_id: str) -> None:
        with self._lock:
            entry = self._entries.pop(object_id, None)
            if entry and entry.file.disk_bytes:  # the server's own files are shared
                for key in [key for key in self._opened if key[0] == entry.file.path]:
                    del self._opened[key]

    def _entry(self, object_id: str) -> Entry:
        with self._lock:
            if object_id not in self._entries:
                raise UnknownObjectError(
                    "there is no such object: it was deleted, or made way for newer uploads; upload it again"
                )
            return self._entries[object_id]

    def _encode(self, path: Path, up: Up | None) -> Opened:
        opened = open_file(self._model, path, up)
        if opened.memory_bytes > self._opened.maxsize:
            raise TooLargeError(
                f"{path.name} needs {opened.memory_bytes / MB:.0f} MB of memory, over this server's "
                f"{self._limits.memory_mb} MB; simplify it, or raise --memory-mb"
            )
        return opened
