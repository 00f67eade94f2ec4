import pytest


def test_quantised_answers_are_never_taken_for_exact_ones(quick, succeed, refuse, tmp_path):
    succeed(*quick(tmp_path, "--only", "c2s", "--quantize", "int4"))
    succeed(*quick(tmp_path, "--only", "c2s", "--quantize", "int4"))
    assert "other weights" in refuse(*quick(tmp_path, "--only", "c2s"))


def test_llamacpp_gives_the_same_answers_in_a_folder_of_its_own(quick, succeed, refuse, tmp_path):
    pytest.importorskip("llama_cpp", reason="needs the llamacpp extra")
    tables = [succeed(*quick(tmp_path / each, "--probe", "--engine", each)) for each in ("torch", "llamacpp")]
    assert tables[0] == tables[1]
    assert "other weights" in refuse(*quick(tmp_path / "torch", "--engine", "llamacpp"))
