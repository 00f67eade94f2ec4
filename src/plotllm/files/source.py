"""A file being read: its limits, the only way from it to other files, and the stamp of them all."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from plotllm.errors import ShapeError
from plotllm.records import digest

MIN_POINTS = 64
MAX_TEXTURE_PIXELS = 16384**2

_LIMITS = {
    "bytes": 4 * 2**30,
    "points": 100_000_000,
    "faces": 20_000_000,
    "instances": 200_000,
    "files": 100_000,
}
IMAGES, MATERIALS, BUFFERS, MESHES = "image", "material", "buffer", "mesh"

# What may be opened outside the model's own folder.
_REACHABLE = {
    IMAGES: ".png .jpg .jpeg .jfif .webp .bmp .gif .tif .tiff .dds .ppm .tga .ktx2 .psd",
    MATERIALS: ".mtl",
    MESHES: ".stl .obj .dae .ply .off .glb .gltf .fbx .3mf .msh .usd .usda .usdc .usdz .xml",
    BUFFERS: ".bin .glbin .glbuf",
}
# Where downloads keep the images that their models name without a folder.
_TEXTURE_FOLDERS = ("textures", "texture", "tex", "images", "maps", "materials/textures")
_UNDECODED = "[\udc80-\udcff]"
_MAX_DEPTH = 4


def is_side_file(path: Path) -> bool:
    """Whether its name is that of a texture, a material or a buffer."""
    return any(path.suffix.lower() in _REACHABLE[kind].split() for kind in (IMAGES, MATERIALS, BUFFERS))


def check_limits(**counts: int) -> None:
    """Refuse a count of bytes, points, faces, instances or files beyond its limit, before allocating."""
    for unit, count in counts.items():
        if count > _LIMITS[unit]:
            raise ShapeError(
                f"has {count:,} {unit}, over the limit of {_LIMITS[unit]:,}; simplify or split it"
            )


@dataclass
class Source:
    path: Path  # absolute
    root: Path | None = None  # a folder that nothing may leave, such as an upload's
    unpacked: bool = False  # whether `root` holds an archive's files, which then all belong to this model
    columns: tuple[str, ...] | None = None  # of a text cloud, as the user chose them
    notices: list[str] = field(default_factory=list)
    suffix: str = ""  # of the format that it was read as
    up: str | None = None  # set by the reader, where the file or its format states it
    metres: float = 1.0  # the length of its unit, where it states one
    side_files: set[Path] = field(default_factory=set)
    searches: dict[tuple[str, str, str], str | None] = field(default_factory=dict)  # and what each found
    origin: Path | None = None  # the file that the user named, if `path` is one that it refers to
    depth: int = 0  # the number of files through which that was reached

    @property
    def named(self) -> Path:
        return self.origin or self.path

    def refer_to(self, path: Path) -> "Source":
        """Return the source for a model that this one uses, with the same reach and the same records."""
        if self.depth > _MAX_DEPTH:
            raise ShapeError("refers to itself, or through too many other files")
        return replace(self, path=path, origin=self.named, depth=self.depth + 1, up=None, metres=1.0)

    def take_findings(self, copy: "Source") -> None:
        """Adopt what a reader recorded on a copy of this source, in another process."""
        self.suffix, self.up, self.metres = copy.suffix, copy.up, copy.metres
        self.notices[:] = copy.notices
        self.side_files |= copy.side_files
        self.searches |= copy.searches

    def find(self, reference: str, kind: str, within: Path | None = None) -> Path | None:
        """Return the regular file that `reference` names, starting from the folder `within`, if any.

        Models travel between machines, so a path that is absolute, uses backslashes or has the wrong
        case is also tried by its last parts.
        """
        folder = within or self.path.parent
        candidates = (each for each in _candidates(reference, folder) if self._reaches(each, kind, folder))
        found = next(candidates, None)
        if found is None and self.root and self.unpacked:
            found = _namesake(self.root, reference, kind)
        start = Path(os.path.relpath(folder, self.named.parent)).as_posix()
        self.searches[reference, kind, start] = file_stamp(found) if found else None
        if found:
            check_limits(bytes=found.stat().st_size)
            self.side_files.add(found.resolve())
        return found

    def _reaches(self, path: Path, kind: str, start: Path) -> bool:
        real, folder, suffixes = path.resolve(), self.named.parent.resolve(), _REACHABLE[kind].split()
        if self.root and not real.is_relative_to(self.root.resolve()):
            return False
        if kind == BUFFERS and path.suffix.lower() not in suffixes:
            return False
        # The last serves caches in which a model and its textures are all links into one store.
        if self.unpacked or real.is_relative_to(folder) or real.is_relative_to(self.named.resolve().parent):
            return True
        if kind == BUFFERS and not real.is_relative_to(start.resolve()):  # any bytes would pass for one
            return False
        is_near = real.is_relative_to(folder.parent) and not _is_home_or_root(folder.parent)
        return is_near and real.suffix.lower() in suffixes

    def stamp(self, own: str) -> str:
        """Add to the file's `own` stamp what it looked for, and a digest of what it found."""
        if not self.searches:
            return own
        return f"{own} {digest(list(self.searches.values()))} {json.dumps(list(self.searches))}"


def legible(name: object) -> str:
    """Return a name that can be printed. Bytes that were not UTF-8 are taken for Windows' Western letters."""
    return re.sub(
        _UNDECODED, lambda byte: bytes([ord(byte[0]) & 0xFF]).decode("cp1252", "replace"), str(name)
    )


def portable(name: str) -> str:
    """Return a name that any file system takes, and that is the same however its accents were composed."""
    escaped = re.sub(_UNDECODED, lambda byte: f"%{ord(byte[0]) & 0xFF:02x}", name)
    return unicodedata.normalize("NFC", escaped)


def file_stamp(path: Path) -> str:
    """Return a text that changes when the file does."""
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}"


def is_unchanged(path: Path, stamp: str | None) -> bool:
    """Tell whether a file and its side files are as when `Shape.stamp` was taken, without reading them."""
    try:
        return searched_again(path, stamp or "")[0].stamp(file_stamp(path)) == stamp
    except (OSError, ValueError):
        return False


def searched_again(path: Path, stamp: str) -> tuple[Source, list[Path | None]]:
    """Look from `path` for the side files that a stamp lists. Also return what each search finds."""
    source, found = Source(path.absolute()), []
    for searches in stamp.split(" ", 2)[2:]:
        for reference, kind, start in json.loads(searches):
            found.append(source.find(reference, kind, source.path.parent / start))
    return source, found


def _is_home_or_root(folder: Path) -> bool:
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111, which raises for a user without one
    homes = {Path("/home"), Path("/Users"), home.parent} - {Path(home.anchor)}
    return folder == folder.parent or home.is_relative_to(folder) or bool(homes & {folder, folder.parent})


def _candidates(reference: str, folder: Path) -> Iterator[Path]:
    """Yield the files that a reference may mean, the likeliest first."""
    entries = cache(_entries)
    for spelling in dict.fromkeys((reference, unquote(reference))):
        path = PurePosixPath(re.sub(r"^\w{2,}://", "", spelling.strip().strip('"')).replace("\\", "/"))
        parts = path.parts[1:] if path.is_absolute() else path.parts
        # A root of two slashes would name another machine on Windows.
        tries = [(Path("/"), parts)] if path.root == "/" else []
        for start in range(len(parts)):
            tries.append((folder, parts[start:]))
            if start < len(parts) - 1 and parts[start] != "..":  # a bare name up there is another model's
                tries.append((folder, ("..", *parts[start:])))
        for above, usual in product((".", ".."), _TEXTURE_FOLDERS):
            tries.append((folder, (above, *usual.split("/"), *parts[-1:])))
        yield from filter(None, (_follow(start, tail, entries) for start, tail in tries))


def _entries(folder: Path) -> dict[str, str]:
    return {name.lower(): name for name in sorted(os.listdir(folder), reverse=True)}  # noqa: PTH208


def _follow(path: Path, parts: tuple[str, ...], entries: Callable[[Path], dict[str, str]]) -> Path | None:
    """Walk down from `path`, ignoring case where there is no exact match."""
    try:
        for part in parts:
            path /= part if (path / part).exists() else _alike(part, entries(path))
        return path if path.is_file() else None
    except (OSError, ValueError, KeyError):
        return None


def _alike(name: str, entries: dict[str, str]) -> str:
    """Bytes of an encoding other than UTF-8 may stand for any letters, where only one entry fits."""
    known = re.split("[\udc80-\udcff\ufffd]+", name.lower())
    if len(known) == 1:
        return entries[name.lower()]
    (found,) = (
        entry for key, entry in entries.items() if re.fullmatch(".+".join(map(re.escape, known)), key)
    )
    return found


def _namesake(root: Path, reference: str, kind: str) -> Path | None:
    """Asset sites move a model's files to folders of their own, and convert its images to other formats."""

    def plain(name: str) -> str:
        return portable(name).lower().replace(" ", "_")

    wanted = PurePosixPath(plain(unquote(reference).strip().strip('"')).replace("\\", "/"))
    files = {plain(path.name): path for path in sorted(root.rglob("*")) if path.is_file()}
    names = [wanted.name]
    if kind == IMAGES:
        names += [stem + suffix for stem in (wanted.name, wanted.stem) for suffix in _REACHABLE[kind].split()]
    return next((files[name] for name in names if name in files), None)
