"""The general model, against eight views through its two image models alone, as transformers runs them."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path

import psutil
import torch
import trimesh

import plotllm
from benchmarks.timing import row, seconds
from plotllm import examples
from plotllm.parts.looking import DINO, SIGLIP

VIEWS, SIGLIP_SIZE, DINO_SIZE = 8, 224, 336
LISTED = ["the mudguard", "the bell", "the pedals", "the chain"]
DESCRIPTIONS = [
    "what you steer with",
    "the part you sit on",
    "what it rolls on",
    "what you push with your feet",
]


def measure(files: dict[str, Path]) -> list[dict[str, object]]:
    """Runs in a process of its own, whose memory is the model's alone."""
    model, rows, number = plotllm.load(), [], count()
    for name, file in files.items():
        first = seconds(lambda file=file: model.open(file).find("the wheels").mask)
        whole = model.open(file)
        kinds = {
            "name": lambda: LISTED[next(number) % len(LISTED)],
            "description": lambda: DESCRIPTIONS[next(number) % len(DESCRIPTIONS)],
            "new word": lambda: f"the mk{next(number)} bracket",
        }
        further = {
            f"further {kind} ms": 1e3 * seconds(lambda whole=whole, phrase=phrase: whole.find(phrase()).mask)
            for kind, phrase in kinds.items()
        }
        memory = psutil.Process().memory_info().rss / 1e9
        rows.append({"path": name, "first": first, **further, "memory GB": memory})
    return rows


@torch.no_grad()
def baseline() -> float:
    from transformers import AutoModel, SiglipVisionModel, logging

    logging.set_verbosity_error()  # or it lists the text tower's weights as unused
    ours = plotllm.load()
    device, dtype = ours.device, getattr(torch, ours.dtype)
    towers = {
        SIGLIP_SIZE: SiglipVisionModel.from_pretrained(SIGLIP),
        DINO_SIZE: AutoModel.from_pretrained(DINO),
    }
    jobs = [
        (tower.to(device, dtype), torch.randn(VIEWS, 3, size, size, device=device, dtype=dtype))
        for size, tower in towers.items()
    ]
    return seconds(lambda: [tower(pixel_values=pixels) for tower, pixels in jobs])


def run() -> tuple[list[dict[str, object]], float]:
    bicycle = trimesh.util.concatenate(examples.bicycle().dump())
    sources = {
        "bicycle.glb": examples.bicycle(),
        "chair.glb": examples.chair(),
        "mug.glb": examples.mug(),
        "bicycle, no up axis.stl": bicycle,
        "bicycle, finely divided.glb": bicycle.subdivide().subdivide().subdivide(),
        "bicycle, a million points.ply": trimesh.PointCloud(
            trimesh.sample.sample_surface(bicycle, 10**6, seed=0)[0]
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, name) for name in sources}
        for name, source in sources.items():
            source.export(files[name])
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            measured = pool.submit(measure, files).result()
    theirs = baseline()
    rows = [row(each.pop("path"), theirs, each.pop("first")) | each for each in measured]
    return rows, min(each["speedup"] for each in rows[:3])
