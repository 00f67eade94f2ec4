"""`plotllm build-qa`: from labelled shapes to a folder in PartVerse-QA's layout."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from plotllm.atomic import atomic_path
from plotllm.data.annotations import CAPTION_TO_SLOTS, read_rows, some_of
from plotllm.data.features import Features, open_features
from plotllm.data.prepare import prepare
from plotllm.data.questions.matching import WORST_RMSE, Match
from plotllm.data.questions.sources import Labelled
from plotllm.data.questions.splits import Record, draw_held_out, scaling_mixes, statistics
from plotllm.errors import DataError, SettingError, ShapeError
from plotllm.model.encoding import Featuriser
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
    # The features of an interrupted build are reused.
    if {path.name for path in folder.glob("[!.]*")} - {"features"}:
        raise DataError(f"{folder} is not empty; build into a new folder")
    seen_ids = {row.object_id for file in [*seen, *([base] if base else [])] for row in read_rows(file)}
    found = Matches(left_out=dict.fromkeys(source.unmatched, "it has no cloud"))
    if features is None:
        features = folder / "features"
        found.failures = prepare(source.shapes, featuriser, features, ranks, ids=source.ids, up=up).failures
    mine = sorted(set(source.ids) - set(found.failures))[ranks.rank :: ranks.size]
    for share in ranks.gather(
        _match(source, mine, open_features(features, featuriser), featuriser, up, ranks)
    ):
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
        _write(folder, files, [found.lines[key] for key in sorted(found.lines)], manifest)
        if found.left_out:
            note(f"{len(found.left_out)} objects gave no questions; {folder / MANIFEST} says why")
    return files["statistics.json"], found.failures


def _match(
    source: Labelled,
    ids: Sequence[str],
    features: Features,
    featuriser: Featuriser,
    up: str | None,
    ranks: Ranks,
) -> Matches:
    found = Matches()
    with progress("Matching parts to regions", len(ids), show=ranks.leads) as advance:
        for object_id in ids:
            advance(1)
            if object_id not in features:
                found.left_out[object_id] = f"it is not in {features.path}"
                continue
            try:
                match = Match.of(source, object_id, features[object_id], featuriser.encoder.config, up)
            except ShapeError as error:
                found.failures[object_id] = str(error)
                continue
            if not match.is_aligned:
                found.left_out[object_id] = f"its mesh is more than {WORST_RMSE} from its cloud"
                continue
            found.lines[object_id] = match.line()
            if rows := list(match.rows()):
                found.rows[object_id] = rows
            else:
                found.left_out[object_id] = "it has no named part that the regions fit"
    return found


def _write(folder: Path, files: Record, lines: Sequence[Record], manifest: Record) -> None:
    """The manifest comes last, so a folder that has one is complete."""
    for name, content in files.items():
        write_json(folder / name, content)
    with atomic_path(folder / f"alignment_k{manifest['k']}.jsonl") as scratch:
        scratch.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
    write_json(folder / MANIFEST, manifest)
