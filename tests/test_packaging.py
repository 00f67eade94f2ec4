"""An installed copy does the main job away from the checkout."""

import json
import os
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

import pytest

from plotllm.examples import write_example

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def make_read_only(site):
    """A file where a cache would go stops root too, whom permissions do not."""
    for module in site.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    for path in site.rglob("*"):
        path.chmod(path.stat().st_mode & ~0o222)


@pytest.mark.parametrize(("origin", "read_only"), [("wheel", True), ("git", False)])
def test_an_installed_copy_finds_a_part(origin, read_only, tmp_path):
    pip, site = (sys.executable, "-m", "pip"), tmp_path / "site"
    if origin == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        package = f"git+{ROOT.as_uri()}"
    else:
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--no-compile", "--target", site, package)

    environment = os.environ | {"PYTHONPATH": str(site)}
    if read_only:
        make_read_only(site)
        (tmp_path / "home").touch()
        nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
        environment |= nowhere | {"TMPDIR": str(tmp_path)}
    chair = write_example("chair", tmp_path)
    model = "bundled" if read_only else "general"  # without a home there is no cache of downloads
    command = site / "bin/plotllm", "find", chair, "the backrest", "--json", "--model", model
    found = run(*command, cwd=tmp_path, env=environment)
    assert json.loads(found.stdout)["slots"] and found.stderr.count("compiling") == 1
    assert list((tmp_path if read_only else site).rglob("*.nbi")), "the copy should have kept its kernels"
    assert sum(file.stat().st_size for file in (site / "plotllm" / model).iterdir()) <= 25e6
    assert (site / "plotllm/training/recipes/bundled.toml").exists()
    (installed,) = distributions(path=[str(site)])
    assert (
        "non-commercial" in installed.metadata["Summary"]
        and "Apache-2.0" in installed.metadata["License-Expression"]
    )
