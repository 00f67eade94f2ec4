"""Files rebuilt from bug reports, each with its right values in `cases/expected.json`."""

import json
from pathlib import Path

import numpy as np
import pytest
from files.made import area, box

from plotllm.files import read_shape

CASES = Path(__file__).with_name("cases")
EXPECTED = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))


@pytest.mark.filterwarnings("error", "ignore:.*(negative parts|header states 20 faces)")
@pytest.mark.parametrize(("name", "expected"), EXPECTED.items(), ids=EXPECTED)
def test_case(name, expected):
    shape = read_shape(CASES / name)
    assert len(shape.anchors) == expected.get("points", expected.get("triangles"))
    assert shape.up == expected.get("up", shape.up)
    if "bbox_min" in expected:
        assert np.allclose(box(shape), [expected["bbox_min"], expected["bbox_max"]], atol=1e-3)
    if "area" in expected:
        assert area(shape) == pytest.approx(expected["area"], abs=1e-3)
    if expected.get("mean_colour"):
        assert np.allclose(shape.cloud.rgb.mean(axis=0, dtype=float) * 255, expected["mean_colour"], atol=1)
    elif "mean_colour" in expected:
        assert shape.cloud.rgb is None
