"""What the commands of release 0.2.0 wrote about `meshes/`, with the model of `v1`. Never regenerate it."""

import os
import shutil
from pathlib import Path

import pytest
from small_data import read, write

import plotllm
from plotllm.engines.respondent import Respondent
from plotllm.inference.endpoint import Endpoint

HERE = Path(__file__).parent
STORED = HERE / "release_0.2.0"
WRITTEN_AT = 10**18  # the meshes' time of last change, in nanoseconds, which git does not keep
EVAL = "eval questions --model model --metrics bleu --runs 2 --max-new-tokens 8 --probe --device cpu"


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    shutil.copytree(HERE / "v1/model", "model")
    for mesh in Path("meshes").iterdir():
        os.utime(mesh, ns=(WRITTEN_AT, WRITTEN_AT))


@pytest.fixture
def run(plotllm_command):
    def succeed(line):
        status, out, err = plotllm_command(*line.split())
        assert status == 0, err
        return out + err

    return succeed


def answers_and_scores(folder):
    return [(each["answers"], each["scores"]) for each in read(folder / "evaluation.json")["results"]]


def test_a_question_set_is_scored_from_its_stored_features(run):
    shutil.rmtree("meshes")
    run(f"{EVAL} --out again")
    assert answers_and_scores(Path("again")) == answers_and_scores(STORED / "evaluation")


def test_an_evaluation_resumes_without_answering_again(run, monkeypatch):
    monkeypatch.delattr(Respondent, "answers")
    for result in Path("evaluation").glob("eval*.json"):
        result.unlink()
    run(f"{EVAL} --out evaluation")
    for stored in (STORED / "evaluation").glob("eval_*.json"):
        assert read(Path("evaluation") / stored.name) == read(stored), stored.name


def test_an_evaluation_is_compared_with_its_pictures(run):
    jaccard = read(Path("evaluation/evaluation.json"))["summary"]["c2s"]["jaccard"]["mean"]
    assert f"{jaccard:.3f}" in run("compare evaluation paper:full --out report.html")
    assert "data:image/webp" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("answers", "scored", "field"),
    [
        ("eval_c2s_partverse_caption2slots_pred", "", "jaccard_tokens"),
        ("eval_s2c_partverse_slots2caption_pred_run1", "_evaluated_traditional", "scores"),
    ],
)
def test_a_result_file_scores_as_it_did(run, answers, scored, field):
    run(f"score evaluation/{answers}.json --out scored.json --metrics bleu --device cpu")
    new, old = (read(Path(each))["results"] for each in ("scored.json", f"evaluation/{answers}{scored}.json"))
    assert [row[field] for row in new] == [row[field] for row in old]


def test_a_judges_verdicts_are_not_paid_for_again(run, monkeypatch):
    """A local server at this address gave them."""
    monkeypatch.delattr(Endpoint, "send")
    url = Path("judged/url.txt").read_text(encoding="utf-8").strip()
    answers = "evaluation/eval_s2c_partverse_slots2caption_pred_run1.json"
    run(f"score {answers} --out judged/run.json --metrics bleu --judge judge --judge-url {url} --device cpu")
    verdicts = "judged/run_evaluated_judge.json"
    assert read(Path(verdicts)) == read(STORED / verdicts)


def test_stores_and_packs_are_not_encoded_again(run):
    assert "0 encoded, 3 already" in run("prepare meshes --model model --out questions/features")
    assert "0 encoded, 3 already" in run("prepare meshes --model model --out packs --packs")
    labels = plotllm.load("model", "cpu").open("packs/table0.pack.npz").labels
    assert labels.tolist() == read(Path("expected.json"))["pack_labels"]


def test_a_batch_resumes(run):
    assert "3 of them earlier" in run("describe meshes --model model --out batch.jsonl --device cpu")
    assert len(Path("batch.jsonl").read_text(encoding="utf-8").splitlines()) == 3


def test_a_saved_selection_keeps_its_fields(run):
    run("regions meshes/table0.glb --model model --out new.json")
    new, old = read(Path("new.json")), read(Path("regions.json"))
    assert new.keys() >= old.keys() and new["info"].keys() >= old["info"].keys()
    assert all(now.keys() >= then.keys() for now, then in zip(new["parts"], old["parts"], strict=True))


def test_a_stopped_run_resumes(run):
    assert "resuming after step 1" in run("train run.toml --data questions --out stopped --device cpu")
    loss = read(Path("stopped/run/scores.json"))["loss"]
    assert loss == pytest.approx(read(Path("expected.json"))["loss"], abs=1e-4)


def test_the_record_of_a_run_on_generated_dialogues_serves_as_a_recipe(run):
    run("train begun/masks/run.json --data meshes --out begun --device cpu")
    assert plotllm.load("begun/masks/model", "cpu").config.masks.names == ("leg", "top")


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("questions/questions.json", f"{EVAL} --out again"),
        ("questions/features/store.json", f"{EVAL} --out again"),
        ("evaluation/evaluation.json", "compare evaluation"),
        ("stopped/run/checkpoints/checkpoint.json", "train run.toml --data questions --out stopped"),
    ],
)
def test_a_later_version_is_refused(plotllm_command, file, command):
    write(Path(file), read(Path(file)) | {"format_version": 99})
    status, _, err = plotllm_command(*command.split())
    assert status == 2 and "version 99" in err and "Upgrade" in err
