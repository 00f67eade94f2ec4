"""Text from bytes: lines, XML and lists of numbers."""

import json
import re
from pathlib import Path
from typing import TextIO
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np


def open_text(path: Path) -> TextIO:
    """Open UTF-8 or UTF-16. Other encodings' letters, as in a comment, stay apart but are not understood."""
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    return path.open(encoding=encoding, errors="surrogateescape")


def statements(path: Path) -> list[str]:
    """Return the lines of an OBJ or MTL file: continuations joined, unindented, with spaces for tabs."""
    with open_text(path) as file:
        text = file.read().replace("\t", " ")
    if "\\" in text and "\\\n" in text:  # one character is far quicker to look for than two
        text = _joined(text)
    return list(map(str.strip, text.split("\n")))


def _joined(text: str) -> str:
    """A comment or a name may end in a backslash, as a Windows folder does, without going on."""
    *parts, last = text.split("\\\n")
    joined = []
    for part in parts:
        line = part.rpartition("\n")[2]
        goes_on = "#" not in line and (line.endswith(" ") or re.fullmatch(r" *[a-z]{0,2}[-+.\deE/ ]*", line))
        joined += [part, " " if goes_on and line.strip() not in ("g", "o") else "\\\n"]
    return "".join([*joined, last])


def xml_tree(path: Path) -> Element:
    """Parse XML in the encoding that it declares. Tags stay as spelt, as prefixes often go undeclared."""
    data = path.read_bytes()
    declared = re.match(rb"\s*<\?xml[^>]*encoding=[\"']((?!(?i:utf))[\w-]+)", data)
    text = data.decode(declared[1].decode() if declared else json.detect_encoding(data), errors="replace")
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    # People put "--" in comments, and comments before the declaration, though XML allows neither.
    parser.Parse(re.sub(r"(?s)<!--.*?-->", "", text).strip("\0 \t\r\n"), True)
    return builder.close()


def numbers(text: str | None, dtype: type = np.float64) -> np.ndarray:
    """Read numbers between white space. Exporters write the decimal commas and the NaNs of their system."""
    text = (text or "").strip().replace(",", ".")
    if "#" in text or "(" in text:
        text = re.sub(r"\S*[#(]\S*", "nan", text)
    return np.fromstring(text, dtype, sep=" ")
