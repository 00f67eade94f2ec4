"""`plotllm build-qa`: from labelled shapes to a folder in PartVerse-QA's layout."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from plotllm.atomic import atomic_path, locked
from plotllm.data.annotations import CAPTION_TO_SLOTS, read_rows, some_of
from plotllm.data.features import Features, open_features
from plotllm.data.prepare import prepare
from plotllm.data.questions.matching import WORST_RMSE, LabelledPoints, Match
from plotllm.data.questions.sources import Labelled
from plotllm.data.questions.splits import Record, draw_held_out, scaling_mixes, statistics
from plotllm.errors import DataError, SettingError, ShapeError
from plotllm.files import Shape
from plotllm.geometry.patches import Patches
from plotllm.model.config import EncoderConfig
from plotllm.model.featuriser import Encoding, Featuriser
from plotllm.progress import note, progress
from plotllm.ranks import Ranks
from plotllm.records import read_json, write_json

MANIFEST = "questions.json"
FORMAT_VERSION = 1


@dataclass
class Matches:
    """What became of each object, by id."""

    lines: dict[str, Record] = field(default_factory=dict)
    rows: dict[str, list[Record]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # by the benchmark's rules
    failures: dict[str, str] = field(default_factory=dict)  # unreadable

    @property
    def ids(self) -> set[str]:
        return {object_id for values in vars(self).values() for object_id in values}

    def update(self, other: "Matches") -> None:
        for name, values in vars(other).items():
            getattr(self, name).update(values)

    def files(self, held_out: set[str], base: Sequence[Record] | None) -> Record:
        rows = [row for key in sorted(self.rows) for row in self.rows[key]]
        train = [row for row in rows if row["object_id"] not in held_out]
        evaluation = [row for row in rows if row["object_id"] in held_out]
        return {
            "train_pairs.json": train,
            "eval_c2s.json": [row for row in evaluation if row["conversation_type"] == CAPTION_TO_SLOTS],
            "eval_s2c.json": [row for row in evaluation if row["conversation_type"] != CAPTION_TO_SLOTS],
            "heldout_object_ids.json": sorted(held_out & self.rows.keys()),
            "statistics.json": statistics(list(self.lines.values()), train, evaluation),
            **({} if base is None else scaling_mixes(base, train)),
        }


def build_questions(
    source: Labelled,
    featuriser: Featuriser,
    folder: Path,
    ranks: Ranks,
    *,
    features: Path | None = None,
    up: str | None = None,
    held_out: int | None = None,
    seen: Sequence[Path] = (),
    base: Path | None = None,
) -> tuple[Record, dict[str, str]]:
    """Write the question set. Return its statistics, and why each shape that failed did."""
    if held_out is not None and (held_out < 0 or source.held_out is not None):
        raise SettingError("--held-out must be 0 or more, and cannot change a source's own split")
    _check_empty(folder)
    seen_ids = {row.object_id for file in [*seen, *([base] if base else [])] for row in read_rows(file)}
    found = Matches(left_out=dict.fromkeys(source.unmatched, "it has no cloud"))
    matcher = _Matcher(source, featuriser.encoder.config, up)
    if features is None:
        features = folder / "features"
        done = prepare(source.shapes, featuriser, features, ranks, ids=source.ids, up=up, visitor=matcher)
        found.failures = done.failures
    met = {object_id for share in ranks.gather(matcher.found.ids) for object_id in share}
    mine = sorted(set(source.ids) - set(found.failures) - met)[ranks.rank :: ranks.size]
    matcher.match_stored(mine, open_features(features, featuriser), show=ranks.leads)
    for share in ranks.gather(matcher.found):
        found.update(share)
    reasons = dict(sorted((found.left_out | found.failures).items()))
    if not found.rows:
        raise DataError(
            f"no questions could be built: {some_of([': '.join(each) for each in reasons.items()], 3)}"
        )

    held = draw_held_out(found.rows, seen_ids, held_out) if source.held_out is None else source.held_out
    files = found.files(set(held), read_json(base) if base else None)
    manifest = {
        "format_version": FORMAT_VERSION,
        **featuriser.signature,
        "features": os.path.relpath(features, folder),
        "shapes": str(source.shapes.path.resolve()),
        "up": up,
        "left_out": reasons,
    }
    if ranks.leads:
        with locked(folder):
            _check_empty(folder)  # another build may have finished meanwhile
            _write(folder, files, [found.lines[key] for key in sorted(found.lines)], manifest)
        if found.left_out:
            note(f"{len(found.left_out)} objects gave no questions; {folder / MANIFEST} says why")
    return files["statistics.json"], found.failures


def _check_empty(folder: Path) -> None:
    """The features of an interrupted build are reused."""
    if {path.name for path in folder.glob("[!.]*")} - {"features"}:
        raise DataError(f"{folder} is not empty; build into a new folder")


@dataclass
class _Matcher:
    """Visits shapes as they are prepared, and reads only those whose features were there before."""

    source: Labelled
    config: EncoderConfig
    up: str | None
    found: Matches = field(default_factory=Matches)

    def inspect(self, object_id: str, shape: Shape, patches: Patches) -> LabelledPoints:
        return LabelledPoints.of(self.source, object_id, shape, patches)

    def accept(self, object_id: str, findings: LabelledPoints, encoding: Encoding) -> None:
        self._add(Match.between(object_id, findings, encoding, self.config.group_size))

    def _add(self, match: Match) -> None:
        object_id = match.object_id
        if not match.is_aligned:
            self.found.left_out[object_id] = f"its mesh is more than {WORST_RMSE} from its cloud"
            return
        self.found.lines[object_id] = match.line()
        if rows := list(match.rows()):
            self.found.rows[object_id] = rows
        else:
            self.found.left_out[object_id] = "it has no named part that the regions fit"

    def match_stored(self, ids: Sequence[str], features: Features, show: bool) -> None:
        with progress("Matching parts to regions", len(ids), show=show) as advance:
            for object_id in ids:
                advance(1)
                if object_id not in features:
                    self.found.left_out[object_id] = f"it is not in {features.path}"
                    continue
                try:
                    self._add(Match.of(self.source, object_id, features[object_id], self.config, self.up))
                except ShapeError as error:
                    self.found.failures[object_id] = str(error)


def _write(folder: Path, files: Record, lines: Sequence[Record], manifest: Record) -> None:
    """The manifest comes last, so a folder that has one is complete."""
    for name, content in files.items():
        write_json(folder / name, content)
    with atomic_path(folder / f"alignment_k{manifest['k']}.jsonl") as scratch:
        scratch.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
    write_json(folder / MANIFEST, manifest)
