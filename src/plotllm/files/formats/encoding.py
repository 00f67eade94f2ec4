"""Text from bytes."""

import charset_normalizer

from plotllm.errors import ShapeError


def encoding_of(data: bytes) -> str:
    match = charset_normalizer.from_bytes(
        data, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if match is None:
        raise ShapeError("is damaged or not text, as a file with this suffix should be")
    return match.encoding


def statements(data: bytes) -> list[str]:
    """Return the lines of an OBJ or MTL file: continuations joined, unindented, with spaces for tabs."""
    text = data.decode(encoding_of(data), errors="replace").removeprefix("\ufeff").replace("\t", " ")
    if "\\" in text:  # one character is far quicker to look for than two
        text = text.replace("\\\r\n", " ").replace("\\\n", " ")
    return list(map(str.strip, text.splitlines()))
