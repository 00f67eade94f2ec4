"""`plotllm ablate`: the paper's ablation (Tables 2, 7 and 8) at a scale that suits a CPU."""

import json
from collections.abc import Sequence
from pathlib import Path

from plotllm.data.questions import build
from plotllm.data.questions.sources import PartShards
from plotllm.devices import pick_device
from plotllm.errors import OutputError
from plotllm.evaluation.benchmark_results import Entry, read_entries
from plotllm.evaluation.caption_scores import Scoring
from plotllm.evaluation.evaluate import Options, evaluate
from plotllm.evaluation.html_report import write_report
from plotllm.inference.model import load
from plotllm.model.checkpoints.encoders import load_featuriser, save_encoder
from plotllm.model.checkpoints.locating import Source
from plotllm.ranks import Ranks
from plotllm.training.run import train
from plotllm.training.synthetic.generated_corpus import KeptViews

RECIPE = Path(__file__).with_suffix(".toml")
VARIANTS = {
    "vocab-only": ["model.markers=false", "model.marker_refinement=none"],
    "markers": ["model.marker_refinement=none"],
    "stats-only": ["model.marker_refinement=stats"],
    "adjacency-only": ["model.marker_refinement=graph"],
    "full": [],
    "pointer": ["model.pointer_width=128"],
}


def ablate(
    parts: Path,
    out: Path,
    encoder: str | None = None,
    changes: Sequence[str] = (),
    scoring: Scoring | None = None,
    device: str | None = None,
) -> list[Entry]:
    """Train and evaluate every variant on one frozen encoder, and probe the best. Run it again to resume."""
    ranks, start, questions = Ranks(pick_device(device)), out.resolve() / "encoder", out / "questions"
    shapes, featuriser = PartShards(parts), load_featuriser(Source.find(encoder), ranks.device)
    (scoring := scoring or Scoring()).scorer("cpu")  # what it lacks should show before the training
    if not start.exists():
        save_encoder(featuriser.encoder, start)
    stored = load_featuriser(Source.find(start), ranks.device)
    if stored.signature["encoder"] != featuriser.signature["encoder"]:
        raise OutputError(f"{out} holds an ablation on another encoder; choose another --out")
    if not (questions / build.MANIFEST).exists():
        build.build_questions(shapes, stored, questions, ranks)

    views = KeptViews()

    def run(variant: str, probe: bool = False) -> str:
        overrides = [f"start={json.dumps(str(start))}", *changes, *VARIANTS[variant]]
        trained = train(str(RECIPE), parts, out / "models" / variant, overrides, device, views)
        evaluate(load(trained, ranks.device), questions, out / variant, Options(probe=probe), scoring)
        return str(out / variant)

    folders = [run(variant) for variant in VARIANTS]
    run(
        max(read_entries(folders), key=lambda entry: entry.estimates["c2s"]["jaccard"].mean).label, probe=True
    )
    entries = read_entries(folders)
    write_report(out / "report.html", entries)
    return entries
