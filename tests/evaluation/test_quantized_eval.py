def test_quantised_answers_are_never_taken_for_exact_ones(quick, succeed, refuse, tmp_path):
    succeed(*quick(tmp_path, "--only", "c2s", "--quantize", "int4"))
    succeed(*quick(tmp_path, "--only", "c2s", "--quantize", "int4"))
    assert "other weights" in refuse(*quick(tmp_path, "--only", "c2s"))
