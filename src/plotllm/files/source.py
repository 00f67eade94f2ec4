"""A file being read, the only way from it to other files, and the stamp that tells when any has changed."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from plotllm.files.limits import check_limits
from plotllm.records import digest

IMAGES, MATERIALS, BUFFERS, MESHES = "image", "material", "buffer", "mesh"

# What may be opened outside the model's own folder. A buffer can hold anything, so it may not.
_REACHABLE = {
    IMAGES: ".png .jpg .jpeg .jfif .webp .bmp .gif .tif .tiff .dds .ppm .tga .ktx2 .psd",
    MATERIALS: ".mtl",
    MESHES: ".stl .obj .dae .ply .off .glb .gltf .fbx .3mf .msh .usd .usda .usdc .usdz .xml",
    BUFFERS: "",
}
_BUFFER_SUFFIXES = (".bin", ".glbin", ".glbuf")


@dataclass
class Source:
    path: Path  # absolute
    root: Path | None = None  # a folder that nothing may leave, such as an upload's
    unpacked: bool = False  # whether `root` holds an archive's files, which then all belong to this model
    columns: tuple[str, ...] | None = None  # of a text cloud, as the user chose them
    notices: list[str] = field(default_factory=list)
    up: str | None = None  # set by the reader, where the file or its format states it
    side_files: set[Path] = field(default_factory=set)
    searches: dict[tuple[str, str, str], str | None] = field(default_factory=dict)  # and what each found
    origin: Path | None = None  # the file that the user named, if `path` is one that it refers to

    @property
    def named(self) -> Path:
        return self.origin or self.path

    def find(self, reference: str, kind: str, within: Path | None = None) -> Path | None:
        """Return the regular file that `reference` names, starting from the folder `within`, if any.

        Models travel between machines, so a path that is absolute, uses backslashes or has the wrong
        case is also tried by its last parts.
        """
        folder = within or self.path.parent
        found = next(
            (each for each in self._candidates(reference, folder) if self._reaches(each, kind)), None
        )
        if found is None and self.root and self.unpacked:
            found = _namesake(self.root, reference, kind)
        start = Path(os.path.relpath(folder, self.named.parent)).as_posix()
        self.searches[reference, kind, start] = found and file_stamp(found)
        if found:
            check_limits(bytes=found.stat().st_size)
            self.side_files.add(found.resolve())
        return found

    def _candidates(self, reference: str, folder: Path) -> Iterator[Path]:
        for spelling in dict.fromkeys((reference, unquote(reference))):
            path = PurePosixPath(spelling.strip().strip('"').removeprefix("file://").replace("\\", "/"))
            parts = path.parts[1:] if path.is_absolute() else path.parts
            tails = [parts, parts[-2:], parts[-1:], ("textures", *parts[-1:])]
            tails += [("..", *parts[-2:])] if len(parts) > 1 else []
            tails += [("..", "textures", *parts[-1:])]
            yield from filter(None, (_follow(folder, tail) for tail in dict.fromkeys(tails)))
            # Two slashes would name another machine on Windows.
            if path.root == "/" and (whole := _follow(Path("/"), parts, exact=True)):
                yield whole

    def _reaches(self, path: Path, kind: str) -> bool:
        real, folder = path.resolve(), self.named.parent.resolve()
        if self.root and not real.is_relative_to(self.root.resolve()):
            return False
        if kind == BUFFERS and path.suffix.lower() not in _BUFFER_SUFFIXES:
            return False
        # The second serves caches in which a model and its textures are all links into one store.
        if self.unpacked or real.is_relative_to(folder) or real.is_relative_to(self.named.resolve().parent):
            return True
        is_near = real.is_relative_to(folder.parent) and not _is_home_or_root(folder.parent)
        return is_near and real.suffix.lower() in _REACHABLE[kind].split()

    def stamp(self, own: str) -> str:
        """Add to the file's `own` stamp what it looked for, and a digest of what it found."""
        if not self.searches:
            return own
        return f"{own} {digest(list(self.searches.values()))} {json.dumps(list(self.searches))}"


def file_stamp(path: Path) -> str:
    """Return a text that changes when the file does."""
    status = path.stat()
    return f"{status.st_size}-{status.st_mtime_ns}"


def is_unchanged(path: Path, stamp: str | None) -> bool:
    """Tell whether a file and its side files are as when `Shape.stamp` was taken, without reading them."""
    source = Source(path.absolute())
    try:
        for searches in (stamp or "").split(" ", 2)[2:]:
            for reference, kind, start in json.loads(searches):
                source.find(reference, kind, source.path.parent / start)
        return source.stamp(file_stamp(path)) == stamp
    except (OSError, ValueError):
        return False


def _is_home_or_root(folder: Path) -> bool:
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111, which raises for a user without one
    homes = {Path("/home"), Path("/Users"), home.parent} - {Path(home.anchor)}
    return folder == folder.parent or home.is_relative_to(folder) or bool(homes & {folder, folder.parent})


def _follow(path: Path, parts: tuple[str, ...], exact: bool = False) -> Path | None:
    """Walk down from `path`, ignoring case where there is no exact match."""
    try:
        for part in parts:
            if exact or (path / part).exists():
                path /= part
            else:
                path = min(entry for entry in path.iterdir() if entry.name.lower() == part.lower())
        return path if path.is_file() else None
    except (OSError, ValueError):
        return None


def _namesake(root: Path, reference: str, kind: str) -> Path | None:
    """Asset sites move a model's files to folders of their own, and convert its images to other formats."""
    wanted = PurePosixPath(unquote(reference).strip().strip('"').replace("\\", "/").lower().replace(" ", "_"))
    files = {path.name.lower().replace(" ", "_"): path for path in sorted(root.rglob("*")) if path.is_file()}
    names = [wanted.name]
    if kind == IMAGES:
        names += [stem + suffix for stem in (wanted.name, wanted.stem) for suffix in _REACHABLE[kind].split()]
    return next((files[name] for name in names if name in files), None)
