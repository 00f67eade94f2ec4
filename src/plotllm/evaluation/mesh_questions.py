"""`plotllm eval` on part-labelled meshes: the paper's two directions, on each model's own regions.

A stored question set holds one point encoder's slots, so it cannot be put to a model that divides an object
otherwise, as `general` does. Here the questions are made as each mesh is opened, by PartVerse-QA's rules.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from plotllm.atomic import locked
from plotllm.data.part_layout import Overlap
from plotllm.data.part_meshes import PartMesh, read_part_meshes
from plotllm.errors import DataError, SettingError
from plotllm.evaluation import result_files
from plotllm.evaluation.benchmark_results import Entry, Evaluation, Item
from plotllm.evaluation.benchmarks import C2S, S2C
from plotllm.evaluation.caption_scores import Captions, Scoring
from plotllm.evaluation.evaluate import SETTINGS, Options, check_folder, default_folder
from plotllm.evaluation.html_report import write_report
from plotllm.evaluation.slot_scores import Mask, slot_result
from plotllm.inference.model import Model
from plotllm.model.config import Prompts
from plotllm.model.prompting import list_slots
from plotllm.model.tokenizer import part_token
from plotllm.progress import progress
from plotllm.records import digest, write_json

NOTE = "The questions are about this model's own regions, and are answered once, greedily."


def evaluate_on_meshes(
    model: Model, data: Path, out: Path | None, options: Options, scoring: Scoring
) -> Entry:
    if options.only or options.probe or options.features or options.clouds or options.partverse:
        raise SettingError(
            "--only, --probe, --features, --clouds and --partverse are for stored question sets"
        )
    meshes = sorted(read_part_meshes(data, "val"), key=lambda each: digest(each.id))[: options.limit]
    settings = {
        "format_version": 1,
        "weights": model.fingerprint(),
        "dtype": model.dtype,
        "questions": digest([(each.id, each.names) for each in meshes]),
        "max_new_tokens": options.max_new_tokens,
    }
    out = out or default_folder(model, data, settings)
    check_folder(out, settings)
    scorer, asked = scoring.scorer(model.device), list[Asked]()
    with locked(out), progress("Objects", len(meshes)) as advance:
        write_json(out / SETTINGS, settings)
        for mesh in meshes:
            asked += _asked(model, mesh, options.max_new_tokens or C2S.tokens)
            advance(1)
        if not asked:
            raise DataError(f"no mesh in {data} has a named part that the regions fit")
        to_slots, slots, to_caption, captions, masks = map(list, zip(*asked, strict=True))
        found = slot_result(to_slots, slots, model.config.k, masks, notes=[NOTE])
        described = Captions(S2C, to_caption, [captions], [NOTE])
        described.score_naming(described.golds)
        files = [out / result_files.predictions_name(each, Path(each.file), 1) for each in (C2S, S2C)]
        run = {"model": model.name, "k": model.config.k}
        write_json(
            files[0],
            result_files.predictions(C2S, to_slots, slots, result_files.slot_columns(found.scores), run),
        )
        write_json(files[1], result_files.predictions(S2C, to_caption, captions, {}, run))
        described.score(scorer, [result_files.evaluated_path(files[1], result_files.TRADITIONAL)])
        if scoring.judge is not None:
            described.judge(scoring.judge, files[1:], out)
        results = [found, described.result()]
        Evaluation(settings={"model": model.name, "data": str(data), **settings}, results=results).write(out)
        entry = Entry.of(model.name, results, out)
        write_report(out / "report.html", [entry, Entry.from_paper()])
    return entry


class Asked(NamedTuple):
    """Both directions for one part, with the answers."""

    to_slots: Item
    slots: str
    to_caption: Item
    caption: str
    mask: Mask


def _asked(model: Model, mesh: PartMesh, tokens: int) -> list[Asked]:
    specimen, prompts, asked = mesh.read().anonymous(), Prompts(), []
    opened = model.open(specimen.shape)
    rows = np.flatnonzero(opened.cloud_labels >= 0)[: model.config.encoder.points]
    overlap = Overlap.count(
        opened.cloud_labels[rows], specimen.parts[specimen.shape.cloud_rows()[rows]], opened.k
    )
    for column, part in enumerate(overlap.assign()):
        if part.kept:
            caption, slots = f"The {specimen.names[part.part]}.", ",".join(map(part_token, part.slots))
            find = prompts.find.replace("{text}", caption)
            describe = prompts.describe.replace("{parts}", list_slots(part.slots))
            found, described = (each.text for each in opened.ask_many([find, describe], tokens))
            to_slots = Item(object_id=mesh.id, question=find, gold=slots)
            to_caption = Item(object_id=mesh.id, question=describe, gold=caption)
            asked.append(Asked(to_slots, found, to_caption, described, Mask(overlap, column)))
    return asked
