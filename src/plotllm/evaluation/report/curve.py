"""The data-scaling curve (Figure 6)."""

import io
from collections.abc import Sequence

from plotllm.errors import SettingError
from plotllm.evaluation.benchmarks import BENCHMARKS
from plotllm.evaluation.entries import PAPER, Entry
from plotllm.evaluation.report.examples import ranking_metric
from plotllm.evaluation.tables import METRICS
from plotllm.extras import require


def scaling_curve(entries: Sequence[Entry], shares: Sequence[float]) -> bytes:
    """Return an SVG of each benchmark's main scores against the share of part questions trained on."""
    evaluated = [entry for entry in entries if entry.results]
    if len(shares) != len(evaluated):
        raise SettingError(f"--shares needs a number for each of the {len(evaluated)} evaluations")
    points = sorted(zip(shares, evaluated, strict=True), key=lambda point: point[0])
    panels = [
        (name, metric)
        for name, result in evaluated[0].results.items()
        for metric in (ranking_metric(result), "judge")
        if all(metric in entry.estimates.get(name, {}) for entry in evaluated)
    ]
    if not panels:
        raise SettingError("--shares needs evaluations that have a benchmark and its metrics in common")
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure = require("matplotlib.figure", "eval").Figure((4.2 * columns, 3.2 * rows), layout="constrained")
    for number, (name, metric) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        found = [entry.estimates[name][metric] for _, entry in points]
        x, means = [share for share, _ in points], [each.mean for each in found]
        axes.plot(x, means, "o-", color="#0072b2", label="Measured, 95% over objects")
        bounds = zip(*(each.interval or (each.mean, each.mean) for each in found), strict=True)
        axes.fill_between(x, *bounds, color="#0072b2", alpha=0.15, linewidth=0)
        if reported := PAPER["scaling"].get(name, {}).get(metric):
            label = f"Paper, on {BENCHMARKS[name].dataset}"
            axes.plot(PAPER["scaling"]["shares"], reported, "s--", color="#888", markersize=4, label=label)
        axes.set(
            title=BENCHMARKS[name].title, xlabel="Share of the part questions (%)", ylabel=METRICS[metric][0]
        )
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize=8)
    figure.savefig(svg := io.BytesIO(), format="svg")
    return svg.getvalue()
