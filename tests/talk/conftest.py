import pytest

import plotllm
from plotllm import examples


@pytest.fixture(scope="session")
def talking():
    return plotllm.load(device="cpu")


@pytest.fixture(scope="session")
def chair(talking):
    return talking.open(examples.chair(), up="y")


@pytest.fixture(scope="session")
def bicycle(talking):
    return talking.open(examples.bicycle(), up="y")
