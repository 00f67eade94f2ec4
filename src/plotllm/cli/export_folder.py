"""A batch's exports, in a folder that mirrors the inputs."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plotllm.atomic import writing
from plotllm.cli.job import Job
from plotllm.errors import OutputError, SettingError

if TYPE_CHECKING:
    from plotllm.inference.results import Showable

ANSWERS, CLAIMS = "parts.jsonl", ".sources"


class ExportFolder:
    """It replaces only files that it made from the same input, and records each before writing it."""

    def __init__(self, folder: Path, job: Job, paths: Sequence[Path], files: Mapping[str, Path]) -> None:
        """`files` are the inputs below `paths`, by their places."""
        self.folder, self.job, self.answers = folder, job, folder / ANSWERS
        if any(is_within(path, folder) for path in paths):
            raise SettingError(f"{folder} holds the input; give --out a folder of its own")
        self.files = {place: file for place, file in files.items() if not is_within(file, folder)}
        names = {place: Path(os.path.abspath(file)) for place, file in self.files.items()}  # noqa: PTH100
        root = os.path.commonpath([os.path.abspath(each if each.is_dir() else each.parent) for each in paths])  # noqa: PTH100
        # chair.obj and chair.fbx keep their suffixes, as both would be chair.glb.
        stems = Counter(str(name.with_suffix("")).casefold() for name in names.values())
        self.stems = {
            place: (
                name.with_suffix("") if stems[str(name.with_suffix("")).casefold()] == 1 else name
            ).relative_to(root)
            for place, name in names.items()
        }
        self.claims: dict[str, str] = {}

    def read_claims(self) -> None:
        """Call this once the folder is locked."""
        with writing(self.folder):
            lines = (
                (self.folder / CLAIMS).read_text("utf-8").splitlines()
                if (self.folder / CLAIMS).exists()
                else []
            )
        self.claims = dict(json.loads(line) for line in lines if line.endswith('"]'))

    def has(self, row: Mapping[str, Any]) -> bool:
        """Whether the files of an earlier answer are still there, in every format that is wanted."""
        is_enough = set(self.job.formats) <= set(row.get("formats", ()))
        return is_enough and all((self.folder / name).is_file() for name in row["saved"])

    def save(self, result: "Showable", place: str) -> dict[str, Any]:
        """Return what the input's line says of its files."""
        written = []
        for name in (f"{self.stems[place].as_posix()}.{suffix}" for suffix in self.job.formats):
            target = self.folder / name
            self._claim(name, place)
            if not (files := self.job.save(result, target)):
                with writing(target):
                    target.unlink(missing_ok=True)  # an earlier export would look current
            written += files
        return {
            "formats": self.job.formats,
            "saved": [each.relative_to(self.folder).as_posix() for each in written],
        }

    def _claim(self, name: str, place: str) -> None:
        owner = self.claims.get(name)
        if owner == place:
            return
        # An owner that is gone has been moved, as with its whole folder.
        if os.path.lexists(self.folder / name) and (owner is None or os.path.lexists(owner)):
            raise OutputError(f"cannot write {self.folder / name}: it exists, and was not made from {place}")
        with writing(self.folder), (self.folder / CLAIMS).open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps([name, place]))
        self.claims[name] = place


def is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
