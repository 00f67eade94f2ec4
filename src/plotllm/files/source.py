"""A file being read, and the only way from it to its textures and buffers."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from plotllm.files.limits import check_limits


@dataclass
class Source:
    path: Path
    side_files: set[Path] = field(default_factory=set)
    notices: list[str] = field(default_factory=list)

    def find(self, reference: str, within: Path | None = None) -> Path | None:
        """Return the regular file that `reference` names in the model's folder or below, if any.

        Models travel between machines, so a path that is absolute, uses backslashes or has the wrong
        case is also tried by its last parts. Nothing outside the folder is ever opened.
        """
        # The second root serves caches in which a model and its textures are all links into one store.
        roots = (self.path.parent.resolve(), self.path.resolve().parent)
        folder = within or self.path.parent
        for spelling in (reference, unquote(reference)):
            parts = PurePosixPath(spelling.strip().strip('"').replace("\\", "/").lstrip("/")).parts
            for tail in (parts, parts[-2:], parts[-1:], ("textures", *parts[-1:])):
                found = _follow(folder, tail)
                if found and any(found.resolve().is_relative_to(root) for root in roots):
                    check_limits(bytes=found.stat().st_size)
                    self.side_files.add(found.resolve())
                    return found
        return None


def _follow(path: Path, parts: tuple[str, ...]) -> Path | None:
    """Walk down from `path`, ignoring case where there is no exact match."""
    try:
        for part in parts:
            if (path / part).exists():
                path /= part
            else:
                path = min(entry for entry in path.iterdir() if entry.name.lower() == part.lower())
        return path if path.is_file() else None
    except (OSError, ValueError):
        return None
