"""Where compiled kernels are kept, and the note about compiling them."""

import os
import subprocess
import sys

import pytest

KERNELS = """
from plotllm.geometry.jit import kernel

@kernel
def double(x):
    return 2 * x

@kernel
def halve(x):
    return x // 2

print(double(halve(42)))
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Numba's folders differ between systems")


def run_twice(folder, blocked):
    """A file where a folder should be stops root too, whom permissions do not."""
    (folder / "kernels.py").write_text(KERNELS)
    (folder / "temporary").mkdir(exist_ok=True)
    for name in blocked:
        (folder / name).touch()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "XDG"))}
    environment |= {"HOME": str(folder / "home"), "TMPDIR": str(folder / "temporary")}
    for _ in range(2):
        command = [sys.executable, folder / "kernels.py"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.stdout == "42\n", done.stderr
        yield done.stderr


@pytest.mark.parametrize(
    ("blocked", "kept_in"),
    [([], "__pycache__"), (["__pycache__"], "home"), (["__pycache__", "home"], "temporary")],
)
def test_only_the_first_run_compiles_and_says_so(tmp_path, blocked, kept_in):
    first, second = run_twice(tmp_path, blocked)
    assert first.startswith("compiling") and first.count("\n") == 1 and not second
    assert len(list((tmp_path / kept_in).rglob("*.nbi"))) == 2


def test_a_folder_that_others_can_write_is_not_used(tmp_path):
    unsafe = tmp_path / f"temporary/plotllm-kernels-{os.getuid()}"
    unsafe.mkdir(parents=True)
    unsafe.chmod(0o777)
    assert all("NUMBA_CACHE_DIR" in each for each in run_twice(tmp_path, ["__pycache__", "home"]))
    assert not any(unsafe.iterdir())
