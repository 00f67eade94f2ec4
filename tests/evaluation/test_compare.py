import shutil
from html.parser import HTMLParser
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from small_data import read, write

from plotllm.data.labelled import read_part_shards
from plotllm.evaluation.ablation import VARIANTS
from plotllm.evaluation.statistics import bootstrap, estimates, welch
from plotllm.training.synthetic.encoded_views import Sketch

MARKUP = '<script>alert(1)</script><img src="x"> [bold]{{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def line_of(shown, start):
    return next(line for line in shown.splitlines() if line.startswith(start))


def test_welch_reproduces_the_papers_p_values(succeed):
    shown = succeed("compare", "paper:pointllm", "paper:full")
    found = [line_of(shown, f"Paper: full: {metric}").split()[-1] for metric in ("METEOR", "SBERT", "Judge")]
    assert found == ["0.0375", "0.0774", "0.0937"]
    assert line_of(succeed("compare", "paper:markers", "paper:full"), "Paper: full: Judge").endswith("0.0131")


@given(st.integers(0, 999), st.integers(2, 5))
def test_welch_is_over_the_runs_means(seed, runs):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(0, 1, (runs, 7)), rng.normal(1, 3, (5, 7))
    p = welch(*(estimates({"m": each.tolist()})["m"] for each in (first, second)))
    assert p == pytest.approx(
        stats.ttest_ind(first.mean(axis=1), second.mean(axis=1), equal_var=False).pvalue
    )


def test_one_run_has_no_deviation_and_unscored_rows_no_weight():
    found = estimates({"m": [[1, None, 3]], "none": [[None, None, None]]})
    assert list(found) == ["m"] and (found["m"].mean, found["m"].deviation) == (2, None)
    assert welch(found["m"], found["m"]) is None


def test_the_bootstrap_draws_whole_objects():
    values, objects = np.random.default_rng(0).normal(size=200), [f"{i:03}" for i in range(200)]
    low, high = bootstrap(values, objects)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 200**0.5, rel=0.05)
    assert bootstrap(np.tile(values, 4), objects * 4) == pytest.approx((low, high))
    assert bootstrap(values, ["one"] * 200) is None


@pytest.fixture
def changed(succeed, quick, tmp_path):
    """changed(name, edit) is a copy of the evaluation in `first`, after `edit(c2s, s2c)`."""
    succeed(*quick(tmp_path / "first"))

    def copy(name, edit):
        folder = shutil.copytree(tmp_path / "first", tmp_path / name)
        edit(*(content := read(folder / "evaluation.json"))["results"])
        return write(folder / "evaluation.json", content).parent

    return copy


def test_models_side_by_side(succeed, changed, tmp_path):
    def varied(shift):
        def edit(c2s, s2c):
            c2s["scores"]["jaccard"] = [[i % 3 / 4 + shift for i in range(len(c2s["items"]))]]
            s2c["answers"][0] = [MARKUP] * len(s2c["items"])
            s2c["notes"] = [MARKUP]

        return edit

    folders = changed("low", varied(0)), changed("high", varied(0.25))
    shown = succeed("compare", *folders, "paper:full", "--out", tmp_path / "both.html", "--shares", "50,100")
    assert line_of(shown, "high: Jaccard").split()[2:5] == ["+0.250", "[+0.250,", "+0.250]"], (
        "rows are paired"
    )
    assert MARKUP in shown

    page = Page(tmp_path / "both.html")
    assert MARKUP in page.text and "script" not in page.tags
    assert all(source.startswith(("data:image/", "#")) for source in page.sources)
    assert sum("svg" in source[:20] for source in page.sources) == 1
    assert sum("webp" in source[:20] for source in page.sources) >= 6
    assert "Best answers of low" in page.text and "Worst answers of low" in page.text


def test_what_does_not_compare_is_refused(refuse, changed, tmp_path):
    first, report = tmp_path / "first", tmp_path / "x.html"
    judges = [changed(name, lambda _, s2c, name=name: s2c["scorers"].update(judge=name)) for name in "ab"]
    assert "scored with a, the other with b" in refuse("compare", *judges)
    assert "different questions" in refuse(
        "compare", first, changed("c", lambda c2s, _: c2s["items"].reverse())
    )
    assert "every row" in refuse("compare", first, changed("d", lambda c2s, _: c2s["answers"][0].pop()))
    assert "finished" in refuse("compare", first, tmp_path)
    assert "choose from" in refuse("compare", first, "paper:best")
    assert ".html" in refuse("compare", first, "--out", first / "evaluation.json")
    assert "a number for each" in refuse("compare", first, "--out", report, "--shares", "1,2")
    assert "must be numbers" in refuse("compare", first, "--out", report, "--shares", "half")
    assert not report.exists()


def test_the_ablation_trains_and_compares_every_variant(
    succeed, two_sources, tiny_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(Sketch, "of", sketched := Mock(wraps=Sketch.of))
    small = [
        "epochs=1",
        "data.generated.views=2",
        "precision=float32",
        "language_model.config.num_hidden_layers=1",
    ]
    small += ["language_model.config.max_position_embeddings=170"]
    changes = [word for change in small for word in ("--set", change)]
    shown = succeed(
        "ablate", two_sources, "--encoder", tiny_folder, "--out", tmp_path, "--metrics", "bleu", *changes
    )
    configs = [read(file)["model"] for file in tmp_path.glob("models/*/*/model/plotllm.json")]
    assert len({(each["markers"], each["marker_refinement"], each["pointer_width"]) for each in configs}) == 6
    assert (
        all(line_of(shown, variant) for variant in VARIANTS) and shown.count("labels and gold permuted") == 1
    )
    assert "adjacency-only" in Page(tmp_path / "report.html").text
    assert sketched.call_count == 2 + len(read_part_shards(two_sources, "val"))  # once for all variants
