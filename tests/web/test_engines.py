import json

import pytest
from web.conftest import running

import plotllm


def test_the_server_answers_through_llamacpp(chair_file, tmp_path, monkeypatch):
    pytest.importorskip("llama_cpp", reason="needs the llamacpp extra")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    chair = plotllm.load("bundled", "cpu", engine="torch").open(chair_file)
    with running(tmp_path, "--model=bundled", "--engine=llamacpp") as site:
        path = site.open({"chair.glb": chair_file.read_bytes()})
        lines = site.post(f"{path}/ask", json={"question": "What is this?", "stream": True}).text.splitlines()
    *pieces, answer = map(json.loads, lines)
    assert "".join(each["piece"] for each in pieces) == answer["text"] == chair.ask("What is this?").text
    assert list(tmp_path.glob("cache/plotllm/quantized/*.gguf"))
