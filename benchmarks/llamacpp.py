"""One answer in llama.cpp against the same in torch, with quantised weights."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.loading import measure, save


def run(
    size: str = "7b", model: str | None = None, only: str = "int4"
) -> tuple[list[dict[str, object]], float]:
    """The speedup is the lesser of those to the first token and for each further one, in the last precision.

    A `model` keeps its converted weights in the usual cache, so that another run need not convert again.
    """
    rows, cache = [], None
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes,
    ):
        if model is None:
            model, cache = str(Path(scratch, "model")), scratch
            processes.submit(save, size, model).result()
        for precision in only.split(","):
            baseline, ours = (
                processes.submit(measure, model, precision, cache, engine, limits=False).result()[1]
                for engine in ("torch", "llamacpp")
            )
            first, further = (baseline[key] / ours[key] for key in ("first token s", "ms/token"))
            rows.append({"engine": "torch", "precision": precision} | baseline)
            speedups = {"first speedup": first, "further speedup": further}
            rows.append({"engine": "llamacpp", "precision": precision} | ours | speedups)
    return rows, min(first, further)
