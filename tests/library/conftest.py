import shutil

import pytest

import plotllm


@pytest.fixture(scope="session")
def library(indexed):
    return plotllm.Library(indexed / "assets.index")


@pytest.fixture
def copied(indexed, tmp_path):
    """The folder and the index, copied together."""
    shutil.copytree(indexed, tmp_path / "copy")
    return tmp_path / "copy/assets", tmp_path / "copy/assets.index"
