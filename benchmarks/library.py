"""Indexing, against opening each file in turn; searching, against an exact scan; and how right the hits are.

The assets are those of ../shared/data, whose names say nothing. `--index` keeps their index between runs.
"""

import json
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import count
from pathlib import Path
from statistics import mean

import numpy as np
import psutil

import plotllm
from benchmarks.timing import seconds
from plotllm.library import store
from plotllm.library.entries import Entry, Regions, Thumbnails
from plotllm.library.wishes import Described
from plotllm.parts.vocabulary import singular

DATA = Path(__file__).resolve().parents[2] / "shared/data"
PARTS = ("wheel", "wing", "tail", "blade")
TIMED, TOP = 24, 10  # files; hits
SIZES, BATCH, NOISE = (100_000, 1_000_000), 20_000, 0.6
TEXTS = [
    f"a {colour} {kind}"
    for colour in ("red", "small")
    for kind in ("truck", "tree", "sword", "chair", "fish")
]
Row = dict[str, object]


def run(only: str = "indexing,accuracy,queries,scale", index: str = "") -> tuple[list[Row], float]:
    """The speedup is that of the first row that has one."""
    if not DATA.is_dir():
        raise SystemExit(f"this needs the assets in {DATA}")
    rows, steps = [], only.split(",")
    with tempfile.TemporaryDirectory() as scratch:
        if "indexing" in steps:
            rows += indexing(Path(scratch))
        if steps != ["indexing"]:
            library = whole_library(Path(index or Path(scratch, "all.index")).absolute())
            rows += accuracy(library) if "accuracy" in steps else []
            rows += queries(library) if "queries" in steps else []
            rows += scale(library, Path(scratch)) if "scale" in steps else []
    return rows, next((row["speedup"] for row in rows if "speedup" in row), 1.0)


def meshes() -> dict[str, dict]:
    """Return each mesh's record, by its name in the library."""
    records = {part: json.loads((DATA / part / "index.json").read_bytes()) for part in ("wild", "library")}
    return {f"{part}/{each['file']}": each for part in records for each in records[part]}


def copy(names: list[str], folder: Path) -> Path:
    for name in (each for each in names if not (folder / each).exists()):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(DATA / name, folder / name)
    return folder


def whole_library(index: Path) -> plotllm.Library:
    if not store.is_index(index) or len(plotllm.Library(index)) < len(meshes()):
        plotllm.update_index(copy(list(meshes()), index.with_suffix(".assets")), index)
    return plotllm.Library(index)


def indexing(scratch: Path) -> list[Row]:
    """Each side is warm, and loads its model within the time."""
    names, runs = list(meshes())[:: len(meshes()) // TIMED][:TIMED], count()
    folder = copy(names, scratch / "timed")

    def open_each(names: list[str]) -> None:
        model = plotllm.load()
        for name in names:
            model.open(folder / name).describe()

    open_each(names[:1])
    plotllm.update_index(copy(names[:2], scratch / "warm"), scratch / "warm.index")
    ours = (
        seconds(lambda: plotllm.update_index(folder, scratch / f"{next(runs)}.index"), 1, warm=False) / TIMED
    )
    theirs = seconds(lambda: open_each(names), 1, warm=False) / TIMED
    return [timing("indexing a file", ours, theirs) | {"result": f"{1 / ours:.2f} a second"}]


def timing(path: str, ours: float, baseline: float | None = None) -> Row:
    against = {"baseline ms": 1e3 * baseline, "speedup": baseline / ours} if baseline else {}
    return {"path": path, "ours ms": 1e3 * ours, **against}


def accuracy(library: plotllm.Library) -> list[Row]:
    """A library title that is exactly the kind counts as that kind."""
    records, rows = meshes(), []
    wild = {name: each for name, each in records.items() if "split" in each}
    splits, firsts = defaultdict(set), {}
    for each in wild.values():
        splits[each["category"]].add(each["split"])
    for kind in splits:
        firsts[kind] = [records[hit.name] for hit in library.search(kind, top=3)]
    ranked = {part: [hit.name for hit in library.search(has=[part], top=len(records))] for part in PARTS}
    for split in ("all", "train", "val"):
        kinds = [kind for kind in splits if split in ("all", *splits[kind])]
        right = [
            any(kind == each.get("category", each.get("title")) for each in firsts[kind]) for kind in kinds
        ]
        rows.append({"path": f"kind in the top 3, {split}", "result": f"{mean(right):.1%} of {len(kinds)}"})
        among, shares = {name: each for name, each in wild.items() if split in ("all", each["split"])}, []
        for part in PARTS:
            having = {name for name, each in among.items() if part in map(singular, each["parts"])}
            wanted = min(len(having), TOP)
            hits = [name for name in ranked[part] if name in among][:wanted]
            shares.append(f"{part} {len(having.intersection(hits))}/{wanted}")
        rows.append({"path": f"top hits with the part, {split}", "result": ", ".join(shares)})
    return rows


def searches(library: plotllm.Library) -> dict[str, Callable[[], object]]:
    """A text has a new word, and in half of the runs a colour, which makes it two texts for SigLIP."""
    number, example = count(), library.assets(count=1)[0]

    def text() -> str:
        return TEXTS[next(number) % len(TEXTS)].replace("a ", f"a mk{next(number)} ", 1)

    return {
        "a text": lambda: library.search(text()),
        "a known kind with a colour": lambda: library.search(TEXTS[next(number) % 5]),
        "a part": lambda: library.search(has=[PARTS[next(number) % len(PARTS)]]),
        "a part in new words": lambda: library.search(has=[f"mk{next(number)} bracket"]),
        "a text, has and without": lambda: library.search(text(), has=["ladder"], without=["wing"]),
        "like an indexed file": lambda: library.search(like=example.file),
        "like one of its parts": lambda: library.search(like=example.file, part=example.parts[0]),
    }


def queries(library: plotllm.Library) -> list[Row]:
    command = [sys.executable, "-m", "plotllm", "index", library.folder, "--out", library.index]
    check = seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1)
    size = sum(file.stat().st_size for file in library.index.iterdir()) / len(library)
    rows = [timing("the command, on an unchanged folder", check) | {"result": f"{size / 1e3:.1f} KB a file"}]
    rows += [timing(name, seconds(search, 9)) for name, search in searches(library).items()]
    groups = library.duplicates()
    return [*rows, timing("duplicates", seconds(library.duplicates, 1)) | {"result": f"{len(groups)} groups"}]


def scale(library: plotllm.Library, scratch: Path) -> list[Row]:
    """Each size is searched in a process of its own, whose memory is the search's alone."""
    index, rows = Path(shutil.copytree(library.index, scratch / "large.index")), []
    for size in SIZES:
        grow(index, library, size)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows += process.submit(search_large, index).result()
    return rows


def grow(index: Path, library: plotllm.Library, size: int) -> None:
    """Add assets whose summaries are a real one's plus noise with the real ones' covariance."""
    with store.opened(library.index) as real:
        entries = [slim(real.entry(asset)) for _, asset in real.files()]
    summaries, rng = np.stack([each.summary for each in entries]), np.random.default_rng(size)
    spread = np.linalg.qr(summaries - summaries.mean(axis=0), "r") * NOISE / len(entries) ** 0.5
    with store.opened(index) as large:
        for start in range(large.count(), size, BATCH):
            parents = rng.integers(len(entries), size=min(BATCH, size - start))
            made = summaries[parents] + rng.standard_normal((len(parents), len(spread)), np.float32) @ spread
            made /= np.linalg.norm(made, axis=1, keepdims=True)
            with large.writing():
                for number, parent, summary in zip(count(start), parents, made):
                    entry = replace(entries[parent], summary=summary)
                    large.add(f"synthetic/{number:07}", store.Contents(f"{number:07}", "", ""), entry)


def slim(entry: Entry) -> Entry:
    """Keep one region, three sightings and no pictures, so that a million take 4 GB of disk."""
    regions = entry.regions
    return replace(
        entry,
        sightings=dict(list(entry.sightings.items())[-3:]),
        masks=np.ones((3, 1), bool),
        regions=Regions(regions.words[:1], regions.scales[:1], regions.usual[:1], np.uint8([0]), np.ones(1)),
        looks=entry.looks[:1],
        thumbnails=Thumbnails(b"", b""),
    )


def search_large(index: Path) -> list[Row]:
    library = plotllm.Library(index)
    times = {name: seconds(search, 5) for name, search in searches(library).items()}
    memory, size = psutil.Process().memory_info().rss / 1e9, len(library)
    found = [{hit.name for hit in library.search(text, top=TOP)} for text in TEXTS]

    # The exact search reads every summary once for all the texts, and reading is most of its time.
    wishes, start = [Described.read(library.model.eyes, text) for text in TEXTS], time.perf_counter()
    with store.opened(index) as large:
        ids, scores = [], []
        for block in large.blocks():
            wholes = large.wholes(block.ids)
            ids.append(wholes.ids)
            scores.append([wish.chances(wholes) for wish in wishes])
        exact = time.perf_counter() - start
        best = np.concatenate(ids)[np.argsort(-np.hstack(scores), axis=1)[:, :TOP]]
        recall = mean(
            len(hits & {name for name, _ in large.names(each)}) / TOP
            for hits, each in zip(found, best, strict=True)
        )
    first = timing(f"{size:,} assets: a text", times.pop("a text"), exact)
    rest = [timing(f"{size:,} assets: {name}", each) for name, each in times.items()]
    return [first | {"result": f"recall {recall:.0%} of the top {TOP}; {memory:.2f} GB"}, *rest]
