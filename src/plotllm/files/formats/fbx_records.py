"""The tree of records in an FBX file, binary or text."""

import json
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.source import check_limits

_MAGIC = b"Kaydara FBX Binary"
_START = 27  # of the first record
_SCALARS = {kind: struct.Struct(f"<{code}") for kind, code in zip(b"YCBZIFDL", "hbbbifdq", strict=True)}
_ARRAYS = dict(zip(b"fdlibc", ("<f4", "<f8", "<i8", "<i4", "u1", "u1"), strict=True))
_ANIMATION = ("AnimationCurve", "AnimationCurveNode", "Takes")  # often most of the file
_UNUSED = ("Default", "KeyVer")
_TOKEN = re.compile(
    r';[^\n]*|\*\d+|(?P<key>[A-Za-z_][\w|]*):|"(?P<text>[^"]*)"|(?P<brace>[{}])|'
    r"(?P<numbers>[-+.\d](?:[-+.\d,\s]++|(?<=\d)[eE]|#[A-Z]+)*+)|(?P<word>\w+)"
)
_FEW = 16  # numbers that are kept as they are, since an id needs all its 64 bits


@dataclass(eq=False, slots=True)
class Record:
    name: str
    values: list[Any] = field(default_factory=list)
    children: list["Record"] = field(default_factory=list)
    unread: Callable[[], list["Record"]] | None = None  # the children of an animation's record

    def opened(self) -> "Record":
        """Return it with its children. Those of all a file's curves together would swamp the collector."""
        return self if self.unread is None else Record(self.name, self.values, self.unread())

    def all(self, name: str) -> Iterator["Record"]:
        return (child for child in self.children if child.name == name)

    def __getitem__(self, name: str) -> "Record":
        """Return the first child of this name, or an empty record."""
        for child in self.children:
            if child.name == name:
                return child
        return Record(name)

    def value(self, default: Any = "") -> Any:
        return self.values[0] if self.values else default

    def array(self, dtype: type = np.float64) -> np.ndarray:
        """Return the numbers, which text files keep in a child."""
        values = self.values or self["a"].values
        return np.asarray(values[0] if len(values) == 1 else values).astype(dtype, copy=False).ravel()


def read_records(data: bytes, animated: bool = False) -> Record:
    if data.startswith(_MAGIC):
        return _Binary(data, animated).root()
    return _from_text(data.decode(json.detect_encoding(data), errors="surrogateescape"))


class _Binary:
    def __init__(self, data: bytes, animated: bool) -> None:
        self.data, self.animated, self.at, self.unpacked = data, animated, 0, 0
        self.head = struct.Struct("<QQQB" if struct.unpack_from("<I", data, 23)[0] >= 7500 else "<IIIB")

    def root(self) -> Record:
        return Record("", children=self._records(_START, len(self.data)))

    def _records(self, start: int, limit: int) -> list[Record]:
        records, self.at = [], start
        while self.at < limit:
            end, count, _, name_length = self.head.unpack(self._take(self.head.size))
            if end == 0:
                break
            if not self.at <= end <= limit:
                raise ShapeError("is truncated or damaged: a record reaches beyond its end")
            name = self._take(name_length).decode(errors="replace")
            if name not in _UNUSED and (self.animated or name not in _ANIMATION):
                records.append(record := Record(name, [self._value() for _ in range(count)]))
                if name in _ANIMATION:
                    record.unread = partial(self._records, self.at, end)
                elif self.at < end:
                    record.children = self._records(self.at, end)
            self.at = end
        return records

    def _take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise ShapeError("is truncated: it ends within a record")
        return self.data[self.at - size : self.at]

    def _value(self) -> Any:
        kind = self._take(1)[0]
        if kind in _SCALARS:
            return _SCALARS[kind].unpack(self._take(_SCALARS[kind].size))[0]
        if kind in _ARRAYS:
            count, is_packed, length = struct.unpack("<3I", self._take(12))
            data, size = self._take(length), count * np.dtype(_ARRAYS[kind]).itemsize
            self.unpacked += size
            check_limits(bytes=self.unpacked)
            data = zlib.decompressobj().decompress(data, size + 1) if is_packed else data
            return np.frombuffer(data, _ARRAYS[kind], count)
        data = self._take(int.from_bytes(self._take(4), "little"))
        if kind == ord("R"):
            return data
        # "Cube\0\1Model" is what text files spell "Model::Cube".
        return "::".join(reversed(data.decode(errors="surrogateescape").split("\0\1")))


def _from_text(text: str) -> Record:
    open_records = [Record("")]
    record = Record("")
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup
        if kind == "key":
            record = Record(token[kind])
            open_records[-1].children.append(record)
        elif kind == "numbers":
            record.values += _numbers(token[kind])
        elif kind in ("text", "word"):
            record.values.append(token[kind])
        elif token[0] == "{":
            open_records.append(record)
        elif token[0] == "}" and len(open_records) > 1:
            open_records.pop()
    if len(open_records) > 1:
        raise ShapeError("is truncated: it ends within a record")
    return open_records[0]


def _numbers(text: str) -> list[Any]:
    text = re.sub(r"-?1\.#[A-Z]+\d*", "nan", text) if "#" in text else text
    if text.count(",") > _FEW:
        return [np.fromstring(text.replace(",", " "), sep=" ")]
    return [
        int(word) if word.lstrip("-").isdecimal() else float(word) for word in text.replace(",", " ").split()
    ]
