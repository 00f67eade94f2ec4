"""The folders that an assistant may use. Links are resolved before anything is judged to be inside them."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from plotllm.atomic import writing
from plotllm.errors import OutputError, SettingError
from plotllm.files.kinds import is_shape_file


class Folders:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.roots = [Path(os.path.realpath(each.expanduser())) for each in folders]
        if wrong := [each for each, root in zip(folders, self.roots, strict=True) if not root.is_dir()]:
            raise SettingError(f"{wrong[0]} is not a folder")

    def root_of(self, path: Path) -> Path | None:
        """Return the widest of the folders that holds a path."""
        real = Path(os.path.realpath(path))
        return min((each for each in self.roots if real.is_relative_to(each)), default=None)

    def inside(self, name: str, is_new: bool = False) -> Path:
        """Return a real path. A relative name is in the first folder that has it; a new one, in the first."""
        try:
            places = [root / name for root in self.roots[: 1 if is_new else None]]
            places = [each for each in places if self.root_of(each)]
            if is_new and places and os.path.lexists(places[0]):
                raise OutputError(f"{name} exists, and no file is ever replaced; choose another name")
        except ValueError as error:
            raise SettingError(f"{name!r} is not a file's name: {error}") from None
        if not places:
            raise SettingError(f"{name} is outside the folders that may be used: {self}")
        return Path(os.path.realpath(next(filter(os.path.exists, places), places[0])))

    def shape_files(self) -> Iterator[Path]:
        """Unlike `files.listing`, this follows no link to a folder."""
        for root in self.roots:
            for parent, folders, names in os.walk(root):
                folders[:] = sorted(each for each in folders if not each.startswith("."))
                files = (Path(parent, each) for each in sorted(names) if not each.startswith("."))
                yield from (each for each in files if self.root_of(each) and is_shape_file(each))

    def create(self, name: str, save: Callable[[Path], Sequence[Path]]) -> list[Path]:
        """Let `save` write a file and any that go with it. Keep all, or none if one's name is taken."""
        target, created = self.inside(name, is_new=True), []
        # Hidden files and folders configure other programs.
        if any(each.startswith(".") for each in target.relative_to(self.root_of(target) or "").parts):
            raise OutputError(f"{name} would be hidden; choose a name that does not start with a dot")
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".plotllm-") as scratch:
                try:
                    for file in save(Path(scratch, target.name)):
                        place = target.with_name(file.name)
                        place.touch(exist_ok=False)  # takes the name, unless anything at all has it
                        created.append(place)
                        file.replace(place)
                except OSError as error:
                    for each in created:
                        each.unlink()
                    if isinstance(error, FileExistsError):
                        raise OutputError(
                            f"{place.name} exists, and no file is ever replaced; choose another name"
                        ) from None
                    raise
        return created

    def __str__(self) -> str:
        return ", ".join(map(str, self.roots))
