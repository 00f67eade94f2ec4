import pytest
from small_data import read, write, write_part_shards

import plotllm
from plotllm.data.questions.build import build_questions
from plotllm.data.questions.sources import open_labelled
from plotllm.ranks import Ranks


@pytest.fixture(scope="session")
def two_sources(tmp_path_factory):
    folder = write_part_shards(tmp_path_factory.mktemp("shards") / "parts")
    entries = read(folder / "own.json")
    write(
        folder / "other.json",
        [each | {"parts": [f"odd {name}" for name in each["parts"]]} for each in entries],
    )
    return folder


@pytest.fixture(scope="session")
def built(tiny_folder, two_sources, tmp_path_factory):
    """A question set that `build-qa` made. Tests must not change it."""
    folder, featuriser = tmp_path_factory.mktemp("built"), plotllm.load(tiny_folder, "cpu").network.featuriser
    build_questions(open_labelled(two_sources), featuriser, folder, Ranks.join("cpu"))
    return folder


@pytest.fixture
def quick(tiny_folder, built):
    """quick(out, *options) is the command line of a short evaluation; later options win."""

    def arguments(out, *options, data=built):
        short = ["--metrics", "bleu", "--runs", 2, "--max-new-tokens", 12, "--device", "cpu"]
        return ["eval", data, "--model", tiny_folder, "--out", out, *short, *options]

    return arguments


@pytest.fixture
def succeed(plotllm_command):
    def run(*arguments):
        status, out, err = plotllm_command(*arguments)
        assert status == 0, err
        return out

    return run


@pytest.fixture
def refuse(plotllm_command):
    def run(*arguments):
        status, out, err = plotllm_command(*arguments)
        assert (status, out, err.count("error: ")) == (2, "", 1), err
        return err

    return run
