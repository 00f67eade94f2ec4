"""What a release stored must open in every later one. Never regenerate these folders; add new ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from miniature import blob
from small_data import read

import plotllm
from plotllm.data.features import open_features
from plotllm.model.checkpoints.encoders import load_featuriser, load_segmenter
from plotllm.model.checkpoints.locating import Source
from plotllm.training.run import train


@pytest.fixture(params=["v1"])
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored"))
    return read(Path("expected.json"))


def test_a_model_answers_as_it_did(expected):
    opened = plotllm.load("model", "cpu").open(blob())
    assert opened.regions.labels.tolist() == expected["labels"]
    assert opened.ask("What is <part_1>?", 8).token_ids == expected["token_ids"]


def test_a_feature_store_still_fits_its_encoder(expected):
    model = plotllm.load("model", "cpu")
    featuriser = load_featuriser(Source.find("encoder"), model.network.device, k=6)
    stored = open_features(Path("store"), featuriser)["blob"]
    assert stored.regions.labels.tolist() == expected["labels"]
    np.testing.assert_allclose(stored.features, model.open(blob()).respondent.encoding.features, atol=4e-3)


def test_a_training_checkpoint_resumes(expected, capsys):
    train("run.toml", out=Path("stopped"), device="cpu")
    assert "resuming after step 2" in capsys.readouterr().err
    assert read(Path("stopped/run/scores.json"))["loss"] == pytest.approx(expected["loss"], abs=1e-4)


@pytest.mark.parametrize("expected", ["v2"], indirect=True)
def test_a_mask_head_and_eight_bit_matrices_open(expected):
    opened = plotllm.load("model", "cpu").open(blob())
    assert opened.find(expected["name"]).scores[:20] == pytest.approx(expected["scores"], abs=1e-3)
    assert opened.ask("What is <part_1>?", 8).token_ids == expected["token_ids"]
    assert load_segmenter(Source.find("encoder")).names.bias.tolist() == expected["bias"]


def test_a_view_finder_opens_whole():
    known = plotllm.load(Path(__file__).with_name("finder_v1"), "cpu").eyes.knowledge
    assert known.lexicon.ways == {"mug": {"handle": ["ear"]}} and known.taught == {"mug": ["handle"]}
    assert known.names == ["body", "handle", "handle*"]
    state = known.state_dict()
    assert not state.pop("up.upright").any()  # which this version lacks, so its up axis stays as it was
    assert all(each.flatten()[:2].tolist() == [0, 0.125][: each.numel()] for each in state.values())
