"""The tree of records in an FBX file, binary or text."""

import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from plotllm.errors import ShapeError
from plotllm.files.formats.plain_text import open_text
from plotllm.files.source import check_limits

_MAGIC = b"Kaydara FBX Binary"
_SCALARS = {kind: struct.Struct(f"<{code}") for kind, code in zip(b"YCBZIFDL", "hbbbifdq", strict=True)}
_ARRAYS = dict(zip(b"fdlibc", ("<f4", "<f8", "<i8", "<i4", "u1", "u1"), strict=True))
_UNUSED = ("AnimationCurve", "AnimationCurveNode", "Takes")  # often most of the file
_TOKEN = re.compile(
    r';[^\n]*|\*\d+|(?P<key>[A-Za-z_][\w|]*):|"(?P<text>[^"]*)"|(?P<brace>[{}])|'
    r"(?P<numbers>[-+.\d](?:[-+.\d,\s]++|(?<=\d)[eE]|#[A-Z]+)*+)|(?P<word>\w+)"
)
_FEW = 16  # numbers that are kept as they are, since an id needs all its 64 bits


@dataclass(eq=False)
class Record:
    name: str
    values: list[Any] = field(default_factory=list)
    children: list["Record"] = field(default_factory=list)

    def all(self, name: str) -> Iterator["Record"]:
        return (child for child in self.children if child.name == name)

    def __getitem__(self, name: str) -> "Record":
        """Return the first child of this name, or an empty record."""
        return next(self.all(name), Record(name))

    def value(self, default: Any = "") -> Any:
        return self.values[0] if self.values else default

    def array(self, dtype: type = np.float64) -> np.ndarray:
        """Return the numbers, which text files keep in a child."""
        values = self.values or self["a"].values
        return np.asarray(values[0] if len(values) == 1 else values).astype(dtype, copy=False).ravel()


def read_records(path: Path) -> Record:
    data = path.read_bytes()
    if data.startswith(_MAGIC):
        return _Binary(data).root()
    with open_text(path) as file:
        return _from_text(file.read())


class _Binary:
    def __init__(self, data: bytes) -> None:
        self.data, self.at, self.unpacked = data, 27, 0
        self.head = struct.Struct("<QQQB" if struct.unpack_from("<I", data, 23)[0] >= 7500 else "<IIIB")

    def root(self) -> Record:
        return Record("", children=self._records(len(self.data)))

    def _records(self, limit: int) -> list[Record]:
        records = []
        while self.at < limit:
            end, count, _, name_length = self.head.unpack(self._take(self.head.size))
            if end == 0:
                break
            if not self.at <= end <= limit:
                raise ShapeError("is truncated or damaged: a record reaches beyond its end")
            name = self._take(name_length).decode(errors="replace")
            if name not in _UNUSED:
                records.append(Record(name, [self._value() for _ in range(count)], self._records(end)))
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
