"""What kind of file something is, by its suffix or its first bytes, and which of several is the model."""

import re
import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from plotllm.errors import ShapeError

# Each names a module of `formats`. Where a model comes in several formats, the earliest here is read.
_SUFFIXES = {
    "gltf": ".glb .gltf",
    "obj": ".obj",
    "dae": ".dae",
    "ply": ".ply",
    "threemf": ".3mf",
    "fbx": ".fbx",
    "usd": ".usdz .usd .usdc .usda",
    "step": ".step .stp",
    "off": ".off .coff",
    "stl": ".stl",
    "draco": ".drc",
    "splats": ".spz .splat",
    "las": ".las .laz",
    "e57": ".e57",
    "pcd": ".pcd",
    "arrays": ".npy .npz",
    "text_clouds": ".xyz .pts .xyzn .xyzrgb .csv .tsv .txt .asc",
    "urdf": ".urdf",
    "mjcf": ".mjcf .xml",
    "archive": ".zae .zip",
}
READERS = {suffix: reader for reader, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
# A folder's text files are more often licences and notes, so these open only when named.
SUFFIXES = tuple(sorted(READERS.keys() - {".txt", ".asc"}))
_HEAD_BYTES = 2**16

_SIGNATURES = {
    ".glb": rb"glTF",
    ".gltf": rb'\s*\{.*"(asset|accessors|bufferViews)"\s*:',
    ".fbx": rb"Kaydara FBX Binary|\s*; FBX ",
    ".usdc": rb"PXR-USDC",
    ".usda": rb"#usda",
    ".ply": rb"(ply|PLY)[ \t]*[\r\n]",
    ".las": rb"LASF",
    ".e57": rb"ASTM-E57",
    ".drc": rb"DRACO",
    ".npy": rb"\x93NUMPY",
    ".spz": rb"NGSP",
    ".step": rb"\s*ISO-10303-21",
    ".stl": rb"(?i:\s*solid\b.*?\bfacet\s+normal\b)",
    ".off": rb"(\s*#[^\n]*\n)*\s*(ST)?[CN]*OFF\s*[\d#]",
    ".pcd": rb"(\s*#[^\n]*\n)*\s*(VERSION[^\n]*\n\s*)?FIELDS ",
    ".obj": rb"([^\0]*?[\r\n])?[ \t]*v([ \t]+[-+]?[.\d][-+.\deE]*){3}",
}
_TABLE = rb"(?:[^\n]*\n){0,2}(?:[ \t]*(?:[-+]?[\d.][-+.\deE]*+[ \t,;]*+){3,}+\r?\n){8}"
_XML_ROOTS = {b"COLLADA": ".dae", b"robot": ".urdf", b"mujoco": ".mjcf"}
_OTHER_SIGNATURES = {
    "a PNG image": rb"\x89PNG",
    "a JPEG image": rb"\xff\xd8\xff",
    "a PDF document": rb"%PDF-",
    "a Blender file; export it as GLB": rb"BLENDER",
    "a RAR archive; unpack it first": rb"Rar!",
    "a 7z archive; unpack it first": rb"7z\xbc\xaf",
    "compressed with gzip; unpack it first": rb"\x1f\x8b\x08",
}
_CONVERSIONS = {
    "convert it to GLB, for example with Blender": ".blend .3ds .max .skp .abc .c4d .ma .mb .x3d .wrl .lwo",
    "convert it to STEP, STL or GLB, for example with FreeCAD": ".iges .igs .sldprt .ifc .3dm .dxf .dwg",
    "convert it to E57, PLY or LAS, for example with CloudCompare": ".ptx .rcp",
    "convert it to PLY or SPZ, for example with SuperSplat": ".ksplat .sog",
    "expand it to URDF with xacro": ".xacro",
    "unpack it first": ".gz .tgz .tar .7z .rar",
}


def true_suffix(path: Path) -> str:
    """Return the file's own suffix, unless its content is plainly that of another format."""
    own = path.suffix.lower()
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    start = head[:1024].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start and len(head) <= 1024:
        raise ShapeError("is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ShapeError("is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    if start.startswith(b"<") and (b"<!doctype html" in start or b"<html" in start):
        raise ShapeError("is an HTML page, not a 3D file; download it again from its raw link")

    advice = next((advice for advice, suffixes in _CONVERSIONS.items() if own in suffixes.split()), None)
    seen = _suffix_by_content(path, head)
    if seen == ".zip" and own in (".usdz", ".3mf", ".npz"):
        return own
    if seen == ".obj" and READERS.get(own) == "text_clouds":  # too weak a sign: "v" may be a point's label
        return seen if b"\nf " in head or b"\nvn " in head else own
    if seen and not advice:
        return own if READERS.get(own) == READERS[seen] and own != ".usd" else seen
    if not advice and READERS.get(own) not in ("text_clouds", "off") and re.match(_TABLE, head):
        raise ShapeError("is a table of numbers, as text; if those are points, name it .xyz or .csv")
    if own not in READERS:
        kind = f"{own[1:].upper()} files are" if own else "files without a suffix are"
        raise ShapeError(f"{kind} not supported; {advice or 'convert it to one of ' + ' '.join(SUFFIXES)}")
    if own not in (".spz", ".splat") and (what := _other_content(head)):
        raise ShapeError(f"is not {own[1:].upper()} data but {what}")
    return own


def _suffix_by_content(path: Path, head: bytes) -> str | None:
    """Return the suffix that a file which starts with `head` should have, where that shows."""
    if head.startswith(b"PK\x03\x04"):
        return _zip_suffix(path)
    if len(head) >= 84 and path.stat().st_size == 84 + 50 * struct.unpack_from("<I", head, 80)[0]:
        return ".stl"
    text = head.removeprefix(b"\xef\xbb\xbf")
    if root := re.match(rb"(?s)(?>\s+|<!--.*?-->|<[?!][^>]*>)*+<(\w+)", text):
        return _XML_ROOTS.get(root[1])
    return next((suffix for suffix, start in _SIGNATURES.items() if re.match(start, text, re.DOTALL)), None)


def _other_content(head: bytes) -> str | None:
    """Say what a file is, if it is of a well-known kind that is no 3D format of ours."""
    return next((what for what, start in _OTHER_SIGNATURES.items() if re.match(start, head)), None)


def _zip_suffix(path: Path) -> str:
    names = [name.lower() for name in _members(path) or []]
    if any(name.endswith(".model") for name in names) and "[content_types].xml" in names:
        return ".3mf"
    return ".npz" if names and all(name.endswith(".npy") for name in names) else ".zip"


def _members(path: Path) -> list[str] | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return None


def is_shape_file(path: Path) -> bool:
    """Tell whether a file that the user did not name is worth opening. Most XML and zip files are not."""
    suffix = path.suffix.lower()
    if suffix == ".xml" and path.is_file():
        try:
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
        except OSError:
            return True  # so that it is reported
        # An MJCF file without bodies holds settings for others to include.
        has_bodies = b"<worldbody" in head or b"<include" in head or len(head) == _HEAD_BYTES
        seen = _suffix_by_content(path, head)
        return seen == ".urdf" or (seen == ".mjcf" and has_bodies)
    if suffix == ".zip" and path.is_file() and (names := _members(path)) is not None:
        return any(PurePosixPath(name).suffix.lower() in SUFFIXES for name in names)
    return suffix in SUFFIXES


def is_model(path: Path) -> bool:
    """Tell a 3D file from the tables and archives that may be mere extras beside one."""
    return is_shape_file(path) and _reader(path) not in ("arrays", "text_clouds", "archive")


def takes_columns(path: Path) -> bool:
    """Tell whether a choice of columns can change what is read from a file."""
    return READERS.get(path.suffix.lower()) in ("text_clouds", "archive")


def preference(path: Path | str) -> int:
    """Rank a file among copies of a model in other formats. The lowest keeps the most of it."""
    return list(READERS).index(Path(path).suffix.lower())


def main_file(files: Sequence[Path], root: Path) -> Path:
    """Return the one model among the files of an archive or an upload, which lie below `root`."""
    found = [file for file in files if is_shape_file(file)]
    # A robot's meshes are its parts.
    robots = _outermost([file for file in found if _reader(file) in ("urdf", "mjcf")])
    found = robots or list(filter(is_model, found)) or found
    layers = [file for file in found if _reader(file) == "usd"]
    top = min((len(file.parts) for file in layers), default=0)  # a stage keeps its other layers in subfolders
    found = [file for file in found if file not in layers or len(file.parts) == top]
    is_one_model = len(set(map(_title, found))) == 1
    best = [file for file in found if preference(file) == min(map(preference, found))]
    if is_one_model and len(best) == 1:
        return best[0]
    names = [file.relative_to(root).as_posix() for file in found or files]
    listing = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
    if found:
        raise ShapeError(f"holds several 3D files ({listing}); open one at a time, with its side files")
    raise ShapeError(f"holds no 3D file of a kind that can be read, only {listing or 'folders'}")


def _reader(file: Path) -> str:
    return READERS[file.suffix.lower()]


def _outermost(robots: list[Path]) -> list[Path]:
    """Leave out the MJCF files that another includes."""
    pattern = rb"<(?:include|model)\s[^>]*?file\s*=\s*[\"'](?:[^\"']*/)?([^\"'/]+)"
    included = {name for file in robots for name in re.findall(pattern, file.read_bytes())}
    return [file for file in robots if file.name.encode(errors="replace") not in included]


def _title(file: Path) -> tuple[str, ...]:
    """Return the same for "Chair_OBJ.obj" and "chair.fbx"."""
    return tuple(
        word for word in re.split(r"[\W_]+", file.stem.lower()) if word and f".{word}" not in READERS
    )
