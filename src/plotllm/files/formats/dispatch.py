"""Handing a file to the reader for what it really is."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from plotllm.errors import PlotLLMError, ShapeError
from plotllm.files.isolation import isolated
from plotllm.files.kinds import HEAD_BYTES, READERS, SUFFIXES, other_content, suffix_by_content
from plotllm.files.limits import check_limits
from plotllm.files.pieces import Piece
from plotllm.files.source import Source

_NATIVE = ("draco", "e57", "mjcf", "splats", "step", "usd")  # these run whole in a process of their own
_CONVERSIONS = {
    "convert it to GLB, for example with Blender": ".blend .3ds .max .skp .abc .c4d .ma .mb .x3d .wrl .lwo",
    "convert it to STEP, STL or GLB, for example with FreeCAD": ".iges .igs .sldprt .ifc .3dm .dxf .dwg",
    "convert it to E57, PLY or LAS, for example with CloudCompare": ".ptx .rcp",
    "convert it to PLY or SPZ, for example with SuperSplat": ".ksplat .sog",
    "expand it to URDF with xacro": ".xacro",
    "unpack it first": ".gz .tgz .tar .7z .rar",
}


def read_pieces(source: Source) -> list[Piece]:
    """Read a file. Each module has `read(source)`, and is imported on first use with its libraries."""
    source.suffix = _suffix(source)
    reader = READERS[source.suffix]
    with explained(f"is truncated, damaged or not {source.suffix[1:].upper()} data"):
        if reader not in _NATIVE:
            return _read(reader, source)[0]
        pieces, changed = isolated(_read, reader, source)
    source.take_findings(changed)
    return pieces


def _read(reader: str, source: Source) -> tuple[list[Piece], Source]:
    return import_module(f"plotllm.files.formats.{reader}").read(source), source


@contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turn whatever goes wrong into a `ShapeError`."""
    try:
        yield
    except PlotLLMError as error:  # a missing extra too, so that a batch goes on to its other files
        raise ShapeError(str(error)) from error.__cause__
    except PermissionError as error:
        raise ShapeError(f"permission to read {error.filename} was denied") from error
    except MemoryError as error:
        raise ShapeError("does not fit in memory; simplify or split it") from error
    except ImportError:
        raise
    except Exception as error:  # parsers report bad bytes with every kind of exception
        detail = " ".join(str(error).split())[:160] or type(error).__name__
        raise ShapeError(f"{failure} ({detail})") from error


def _suffix(source: Source) -> str:
    """Return the file's own suffix, unless its content is plainly that of another format."""
    path, own = source.path, source.path.suffix.lower()
    size = path.stat().st_size
    check_limits(bytes=size)
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    start = head[:1024].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start and size <= 1024:
        raise ShapeError("is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ShapeError("is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    if start.startswith(b"<") and (b"<!doctype html" in start or b"<html" in start):
        raise ShapeError("is an HTML page, not a 3D file; download it again from its raw link")

    advice = next((advice for advice, suffixes in _CONVERSIONS.items() if own in suffixes.split()), None)
    seen = suffix_by_content(path, head)
    if seen == ".zip" and own in (".usdz", ".3mf", ".npz"):
        return own
    if seen == ".obj" and READERS.get(own) == "text":  # too weak a sign: "v" may be a point's label
        return seen if b"\nf " in head or b"\nvn " in head else own
    if seen and not advice:
        return own if READERS.get(own) == READERS[seen] and own != ".usd" else seen
    if own not in READERS:
        kind = f"{own[1:].upper()} files are" if own else "files without a suffix are"
        raise ShapeError(f"{kind} not supported; {advice or 'convert it to one of ' + ' '.join(SUFFIXES)}")
    if own not in (".spz", ".splat") and (what := other_content(head)):
        raise ShapeError(f"is not {own[1:].upper()} data but {what}")
    return own
