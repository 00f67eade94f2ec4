import pytest
from small_data import dialogue, read, write

ROWS = [("a", "A red chair.", "A red chair."), ("a", "A lamp.", "..."), ("b", "A desk.", "")]


def result_file(path, keys=("ground_truth", "model_output"), rows=ROWS, **fields):
    return write(
        path, {**fields, "results": [dict(zip(("object_id", *keys), row, strict=True)) for row in rows]}
    )


@pytest.mark.parametrize("keys", [("ground_truth", "model_output"), ("gold", "prediction")])
def test_the_traditional_format(succeed, tmp_path, keys):
    source = result_file(tmp_path / "run.json", keys, prompt="Caption it.")
    shown = succeed("score", source, "--out", tmp_path / "x.json", "--metrics", "bleu,rouge,meteor")
    written = read(tmp_path / "x.json")
    names = ["bleu-1", "bleu-2", "bleu-3", "bleu-4", "rouge-1", "rouge-2", "rouge-l", "meteor"]
    assert written["inference_prompt"] == "Caption it." and list(written["overall_scores"]) == names
    assert written["overall_scores"]["bleu-1"] == written["overall_scores"]["rouge-l"] == "33.3333"
    assert [(*list(row.values())[:3], list(row["scores"])) for row in written["results"]] == [
        (*row, names) for row in ROWS
    ]
    assert "33.33" in shown and ("Word-F1" in shown) == ("gold" in keys)


def test_slot_answers_are_scored_beside_baselines(succeed, tmp_path):
    rows = [("a", "<part_1>,<part_4>", "<part_1> , <part_4> </s>"), ("a", "<part_2>", "<part_2>,<part_16>")]
    shown = succeed(
        "score",
        result_file(tmp_path / "run.json", ("gold", "prediction"), rows),
        "--out",
        tmp_path / "x.json",
    )
    summary = read(tmp_path / "x.json")["summary"]
    assert (summary["mean_jaccard"], summary["exact_set_match_rate"]) == (0.75, 0.5)
    assert next(line for line in shown.splitlines() if "All slots" in line).split()[2] == "0.094"


def test_a_missing_row_is_noticed(succeed, refuse, tmp_path):
    questions = write(tmp_path / "questions.json", [dialogue(name, "?", gold) for name, gold, _ in ROWS])
    options = ("--out", tmp_path / "x.json", "--metrics", "bleu", "--questions", questions)
    for rows in (ROWS[:2], ROWS[::-1]):
        assert "differ from row" in refuse("score", result_file(tmp_path / "run.json", rows=rows), *options)
    assert "summary says 4" in refuse(
        "score", result_file(tmp_path / "run.json", summary={"num_samples": 4}), *options
    )
    assert not (tmp_path / "x.json").exists()
    assert "3 questions" in succeed("score", result_file(tmp_path / "run.json"), *options)


@pytest.mark.parametrize(
    "content",
    [[], {"results": []}, {"results": [3]}, {"results": [{"object_id": 1, "gold": "a", "prediction": None}]}],
)
def test_malformed_files_are_refused(refuse, tmp_path, content):
    assert "run.json" in refuse("score", write(tmp_path / "run.json", content), "--out", tmp_path / "x.json")


def test_the_input_is_never_overwritten(refuse, tmp_path):
    before = (source := result_file(tmp_path / "run.json")).read_bytes()
    assert "another --out" in refuse("score", source, "--out", source)
    assert source.read_bytes() == before
