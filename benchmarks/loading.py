"""Loading a model and answering one question in each precision, each time in a new process."""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

import plotllm
from benchmarks.answers import answers_limit, pass_limit
from benchmarks.models import answering_network, random_cloud
from plotllm.engines.decoding import Decoding
from plotllm.inference.model import PointModel
from plotllm.model.checkpoints.weights import distinct_state
from plotllm.model.quantized import MODES

QUESTION = "What is this object, and what is it used for?"
NEW_TOKENS = 16


def run(
    size: str = "small", model: str | None = None, only: str = "default,int8,int4"
) -> tuple[list[dict[str, object]], float]:
    """The speedup is that of the last precision's decoding over the first's."""
    rows = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes,
    ):
        if model is None:
            processes.submit(save, size, model := str(Path(scratch, "model"))).result()
        for precision in only.split(","):
            labels = (
                [f"{precision}, first time", f"{precision}, again"] if precision in MODES else [precision]
            )
            results = [processes.submit(measure, model, precision, scratch).result() for _ in labels]
            assert results[0][0] == results[-1][0], "the kept weights give another answer"
            rows += [{"precision": label} | row for label, (_, row) in zip(labels, results, strict=True)]
    return rows, rows[0]["ms/token"] / rows[-1]["ms/token"]


def save(size: str, folder: str) -> None:
    PointModel(answering_network(size), size).save(folder)


def measure(
    folder: str, precision: str, cache: str | None, engine: str = "torch", limits: bool = True
) -> tuple[list[int], dict[str, Any]]:
    if cache is not None:
        os.environ["PLOTLLM_CACHE"] = cache
    option = {} if precision == "default" else {"quantize" if precision in MODES else "dtype": precision}
    start = time.perf_counter()
    model = plotllm.load(folder, engine=engine, **option)
    loading, network, loading_peak = time.perf_counter() - start, model.network, peak_bytes(model)

    respondent = model.open(random_cloud(0)).respondent
    request = respondent.request([QUESTION], Decoding(NEW_TOKENS))
    start = time.perf_counter()
    tokens, times = zip(
        *((token, time.perf_counter()) for _, token in respondent.tokens([request])), strict=True
    )
    row = {
        "dtype": model.dtype,
        "load s": loading,
        "load peak GB": loading_peak / 1e9,
        "peak GB": peak_bytes(model) / 1e9,
        "first token s": times[0] - start,
        "ms/token": torch.tensor(times, dtype=torch.float64).diff().median().item() * 1e3,
    }
    if limits:  # these are counted from torch's layers
        row["weights GB"] = sum(each.nbytes for each in distinct_state(network).values()) / 1e9
        row["limit s"] = answers_limit(network, [request], [1], new=True)
        row["limit ms"] = pass_limit(network, 1, len(respondent.prefix)) * 1e3
    return list(tokens), row


def peak_bytes(model: plotllm.Model) -> int:
    """All that torch has held on a GPU; or else the whole process, mapped files included."""
    if model.network.device.type == "cuda":
        return torch.cuda.max_memory_reserved()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
