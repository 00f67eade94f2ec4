"""The paper's benchmarks: their prompts, decoding and file names (§4.1, Appendix D)."""

from dataclasses import dataclass

from plotllm.data.annotations import CAPTION_TO_SLOTS, SLOTS_TO_CAPTION, Row
from plotllm.errors import DataError
from plotllm.model.config import Prompts


@dataclass(frozen=True)
class Benchmark:
    name: str
    title: str
    dataset: str
    file: str  # as released
    rows: int  # in the paper
    types: str  # how its rows' `conversation_type` starts
    ending: str  # of its result files
    tokens: int
    metrics: tuple[str, ...]  # those that tables show
    sampled: bool = True
    prompt: str | None = None  # asked in place of the row's own
    tokens_include_prompt: bool = False

    def question(self, row: Row) -> str:
        return self.prompt or row.turns[0]


_SEMANTIC = ("meteor", "sbert_similarity", "simcse_similarity", "judge")

C2S = Benchmark(
    name="c2s",
    title="Caption to slots",
    dataset="PartVerse-QA",
    file="eval_c2s.json",
    rows=392,
    types=CAPTION_TO_SLOTS,
    ending=f"{CAPTION_TO_SLOTS}_pred",
    tokens=128,
    metrics=("jaccard", "exact_match", "mesh_iou", "mesh_iou_median"),
    sampled=False,
)
S2C = Benchmark(
    name="s2c",
    title="Slots to caption",
    dataset="PartVerse-QA",
    file="eval_s2c.json",
    rows=196,
    types=SLOTS_TO_CAPTION,
    ending=f"{SLOTS_TO_CAPTION}_pred",
    tokens=128,
    metrics=("names_part", "word_f1", "bleu-1", "rouge-l", *_SEMANTIC),
)
OBJAVERSE = Benchmark(
    name="objaverse",
    title="Object captioning",
    dataset="Objaverse",
    file="PointLLM_brief_description_val_200_GT.json",
    rows=200,
    types="simple_description",
    ending="Objaverse_captioning_prompt2",
    tokens=2048,
    metrics=("bleu-1", "rouge-l", *_SEMANTIC),
    prompt=Prompts().caption,
    tokens_include_prompt=True,
)
GRIN = Benchmark(
    name="grin",
    title="Part-aware description",
    dataset="3DCoMPaT-GrIn",
    file="valid_multiple_parts.json",
    rows=6770,
    types="compat_papgd",
    ending="compat_papgd_pred",
    tokens=256,
    metrics=("bleu-4", "rouge-l", *_SEMANTIC),
)
BENCHMARKS = {each.name: each for each in (C2S, S2C, OBJAVERSE, GRIN)}


def benchmark_of(row: Row) -> Benchmark:
    for benchmark in BENCHMARKS.values():
        if row.kind.startswith(benchmark.types):
            return benchmark
    raise DataError(f"{row.place} has the type {row.kind!r}, which belongs to no benchmark")
