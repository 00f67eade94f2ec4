"""Whole runs of the command with the bundled model, against importing torch and transformers."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

# In a process of their own, so that their memory is not counted with the runs.
MAKE_INPUTS = """
import numpy as np, trimesh
from pathlib import Path
from plotllm.examples import write_example
write_example("chair", Path())
mesh = trimesh.load("chair.glb", force="mesh")
trimesh.PointCloud(mesh.sample(10_000_000)).export("ten_million_points.ply")
trimesh.creation.uv_sphere(count=[708, 708]).export("two_million_faces.glb")
"""
REPEATS = 2
IMPORTS = {
    "importing torch and transformers": "import torch, transformers",  # which defers most of its work
    "the same, and a model class": "import torch; from transformers import LlamaForCausalLM",
}
RUNS = {
    "--help": ["--help"],
    "find, the example chair": ["find", "chair.glb", "the backrest"],
    "the same, with the bundled model": ["find", "chair.glb", "the backrest", "--model", "bundled"],
    "find, with a picture": ["find", "chair.glb", "the backrest", "--out", "found.png"],
    "find, ten million points to PLY": ["find", "ten_million_points.ply", "leg", "--out", "found.ply"],
    "regions, two million faces to GLB": ["regions", "two_million_faces.glb", "--out", "regions.glb"],
}


def measure(arguments: list[str], folder: str, **variables: str) -> tuple[float, float]:
    """Return a Python process's seconds and peak gigabytes."""
    start, peak, quiet = time.perf_counter(), 0, subprocess.DEVNULL
    command = [sys.executable, *arguments]
    process = psutil.Popen(command, cwd=folder, env=os.environ | variables, stdout=quiet, stderr=quiet)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    assert process.returncode == 0, arguments
    return time.perf_counter() - start, peak / 1e9


def run() -> tuple[list[dict[str, object]], float]:
    with tempfile.TemporaryDirectory() as folder:
        measure(["-c", MAKE_INPUTS], folder)
        results = {
            name: min(measure(["-c", code], folder) for _ in range(REPEATS)) for name, code in IMPORTS.items()
        }
        for name, arguments in RUNS.items():
            results[name] = min(measure(["-m", "plotllm", *arguments], folder) for _ in range(REPEATS))
        first = ["-m", "plotllm", *RUNS["find, with a picture"]]
        results["first run, which compiles"] = measure(
            first, folder, NUMBA_CACHE_DIR=str(Path(folder) / "cache")
        )
    (baseline, _), *_ = results.values()
    rows: list[dict[str, object]] = [
        {"path": name, "seconds": seconds, "over the baseline": seconds - baseline, "peak GB": peak}
        for name, (seconds, peak) in results.items()
    ]
    return rows, baseline / results["find, the example chair"][0]
