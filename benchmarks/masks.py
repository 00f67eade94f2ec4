"""A further `find` with the bundled model, mask included, against decoding the slots as the paper does."""

from functools import partial

import trimesh

import plotllm
from benchmarks import peaks
from benchmarks.timing import row, seconds
from plotllm import examples
from plotllm.metrics.overlap import jaccard

PHRASES = ["the part you lean against", "Where would I sit?", "whatever keeps it off the floor"]


def one_pass(whole: plotllm.Object) -> list[tuple[list[int], int]]:
    return [(found.slots, found.mask.sum()) for found in map(whole.find, PHRASES)]


def decoded(whole: plotllm.Object, template: str) -> list[tuple[list[int], int]]:
    answers = (whole.ask(template.replace("{text}", phrase)) for phrase in PHRASES)
    return [(answer.slots, whole.select(answer.slots).mask.sum()) for answer in answers]


def run() -> tuple[list[dict[str, object]], float]:
    model = plotllm.load("bundled")
    mesh = trimesh.util.concatenate(examples.chair().dump())
    sources = {
        "the example chair": examples.chair(),
        "the same, finely divided": mesh.subdivide().subdivide().subdivide(),
        "ten million points": trimesh.sample.sample_surface(mesh, 10_000_000, seed=0)[0],
    }
    decoder = model.network.llm.base_model
    weights = sum(each.nbytes for each in decoder.layers.parameters())
    bandwidth, rows = peaks.bandwidth(model.network.device), []
    for name, source in sources.items():
        first = seconds(lambda source=source: model.open(source, up="y").find(PHRASES[0]).mask, repeats=1)
        whole = model.open(source, up="y")
        baseline, ours = partial(decoded, whole, model.config.prompts.find), partial(one_pass, whole)
        agreement = min(jaccard(a[0], b[0]) for a, b in zip(baseline(), ours(), strict=True))
        assert agreement > 0.6, agreement
        times = (seconds(job, repeats=5) / len(PHRASES) for job in (baseline, ours))
        limit = (weights + 11 * len(whole.labels)) / bandwidth  # a row, a weight, a score and a flag for each
        more = {"size": len(whole.labels), "limit ms": limit * 1e3, "open and first find ms": first * 1e3}
        rows.append(row(name, *times) | more | {"slots' Jaccard": agreement})
    return rows, rows[0]["speedup"]
