"""Every command as a new process, on a small and a large input, against importing torch and transformers.

The HTTP routes are timed by `routes` and `server`.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import psutil
import trimesh
from typer.main import get_command

from plotllm.cli import app
from plotllm.examples import bicycle
from tests.small_data import write_named_meshes, write_part_shards

MAKE_CHECKPOINT = Path(__file__).resolve().parents[2] / "shared/reference/make_checkpoint.py"
IMPORTS = "import torch, transformers"


class Size(NamedTuple):
    splits: int  # each gives the example bicycle four times the faces
    points: int
    meshes: int
    language_model: str


SIZES = {"small": Size(0, 10_000, 3, "tiny"), "large": Size(3, 10_000_000, 30, "small")}
QUICK = "--metrics bleu,rouge"  # the others download a model
SHORT = "--set epochs=1 --set validations=1"
# Each run's name, its command line, and the run whose output it reads.
RUNS = {
    "find": ("find mesh.glb 'the wheels'", None),
    "find bundled": ("find mesh.glb 'the wheels' --model bundled", None),
    "find to GLB": ("find mesh.glb 'the wheels' --out found.glb", None),
    "find to PNG": ("find mesh.glb 'the wheels' --out found.png", None),
    "find in a scan": ("find scan.ply 'the wheels' --out found.ply", None),
    "find in a folder": ("find meshes 'the legs' --out found.jsonl", None),
    "parts": ("parts mesh.glb --out parts.glb", None),
    "describe": ("describe mesh.glb", None),
    "ask": ("ask mesh.glb 'How many wheels does it have?'", None),
    "chat": ("chat mesh.glb", None),
    "regions": ("regions mesh.glb --out regions.glb", None),
    "view": ("view mesh.glb --port 0 --no-browser", None),
    "mcp": ("mcp meshes", None),
    "index": ("index meshes --out index", None),
    "search": ("search index 'a chair' --has backrest", "index"),
    "catalogue": ("catalogue index", "index"),
    "duplicates": ("duplicates index", "index"),
    "prepare": ("prepare meshes --out features", None),
    "build-qa": ("build-qa meshes --out questions --held-out {held_out}", None),
    "train": (f"train finetune --data questions {SHORT}", "build-qa"),
    "train teach": ("train teach --data meshes", None),
    "export": ("export checkpoint --out exported", None),
    "eval": (f"eval questions --out scores {QUICK}", "build-qa"),
    "score": (f"score scores/eval_s2c_partverse_slots2caption_pred_run1.json --out one.json {QUICK}", "eval"),
    "compare": ("compare scores paper:full --out report.html", "eval"),
    "eval-parts": ("eval-parts meshes --no-changes", None),
    "eval-chat": ("eval-chat meshes", None),
    "ablate": (f"ablate shards {QUICK} {SHORT} --set data.generated.views={{meshes}}", None),
}
TYPED = {"chat": b"Where is the saddle?\nWhat is it for?\n"}


def run(only: str = "") -> tuple[list[dict[str, object]], float]:
    """`only` picks runs by their first word, and sizes: "find,eval,small". The speedup is the first row's."""
    words, commands = set(filter(None, only.split(","))), get_command(app).commands.keys()
    if unknown := words - commands - SIZES.keys():
        raise SystemExit(f"--only takes commands and sizes, not {', '.join(sorted(unknown))}")
    names = [name for name in RUNS if name.split()[0] in (words & commands or commands)]
    if not MAKE_CHECKPOINT.exists() and "export" in names:
        print("export is not timed: its checkpoint needs the tokenizer in ../shared", file=sys.stderr)
        names.remove("export")
    rows: dict[str, dict[str, object]] = {name: {"path": name} for name in names}
    with tempfile.TemporaryDirectory() as scratch:
        baseline = min(measure(["-c", IMPORTS], Path(scratch))[0] for _ in range(2))
        others = {IMPORTS: baseline, "--help": measure(["-m", "plotllm", "--help"], Path(scratch))[0]}
        for label in (label for label in SIZES if label in (words & SIZES.keys() or SIZES)):
            folder, done = Path(scratch, label), set[str]()
            # In a process of its own, so that its memory is not counted with the runs.
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                process.submit(write_inputs, folder, SIZES[label], "export" in names).result()
            for name in names:
                seconds, peak = timed(name, folder, SIZES[label], done)
                rows[name] |= {f"{label} s": seconds, f"{label} GB": peak}
                print(f"{name}, {label}: {seconds:.1f} s", file=sys.stderr)
            if label == "small" and "find" in names:
                empty_cache = {"NUMBA_CACHE_DIR": str(folder / "kernels")}
                others["find, when it first compiles"] = timed(
                    "find", folder, SIZES[label], done, empty_cache
                )[0]
    first = rows[names[0]].get("small s") or rows[names[0]]["large s"]
    assert isinstance(first, float)
    return [
        *rows.values(),
        *({"path": name, "small s": each} for name, each in others.items()),
    ], baseline / first


def timed(
    name: str, folder: Path, size: Size, done: set[str], variables: dict[str, str] | None = None
) -> tuple[float, float]:
    line, earlier = RUNS[name]
    if earlier is not None and earlier not in done:
        timed(earlier, folder, size, done)
    done.add(name)
    arguments = ["-m", "plotllm", *shlex.split(line.format(meshes=size.meshes, held_out=size.meshes // 3))]
    return measure(arguments, folder, TYPED.get(name, b""), variables, serves=name == "view")


def measure(
    arguments: list[str],
    folder: Path,
    typed: bytes = b"",
    variables: dict[str, str] | None = None,
    serves: bool = False,
) -> tuple[float, float]:
    """Return a Python process's seconds and peak gigabytes. One that `serves` is done once it says where."""
    output, errors = folder / "output.txt", folder / "errors.txt"
    start, peak, environment = time.perf_counter(), 0, os.environ | (variables or {})
    with output.open("wb") as out, errors.open("wb") as err:
        process = psutil.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=out,
            stderr=err,
        )
    process.stdin.write(typed)
    process.stdin.close()
    while process.poll() is None and not (serves and output.stat().st_size):
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    seconds = time.perf_counter() - start
    if process.poll() is None:
        process.terminate()
        process.wait()
    elif process.returncode:
        raise SystemExit(f"{shlex.join(arguments)} failed:\n{errors.read_text()}")
    return seconds, peak / 1e9


def divided_bicycle(splits: int) -> trimesh.Scene:
    scene = bicycle()
    for mesh in scene.geometry.values():
        for _ in range(splits):
            mesh.vertices, mesh.faces = trimesh.remesh.subdivide(mesh.vertices, mesh.faces)
    return scene


def write_inputs(folder: Path, size: Size, with_checkpoint: bool) -> None:
    write_named_meshes(folder / "meshes", size.meshes)
    write_part_shards(folder / "shards", size.meshes)
    trimesh.PointCloud(bicycle().to_mesh().sample(size.points)).export(folder / "scan.ply")
    divided_bicycle(size.splits).export(folder / "mesh.glb")
    if with_checkpoint:
        arguments = MAKE_CHECKPOINT, "full", folder / "checkpoint", "--size", size.language_model
        subprocess.run([sys.executable, *arguments], check=True)
