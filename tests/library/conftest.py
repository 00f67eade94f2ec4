import shutil

import pytest
import trimesh

import plotllm
from plotllm import examples


def anonymous(scene):
    """The same object with no names in it, so that only its looks can tell."""
    copy = trimesh.Scene()
    for number, mesh in enumerate(scene.geometry.values()):
        mesh.visual.material.name = "Material"
        copy.add_geometry(mesh, node_name=f"Cube.{number:03}", geom_name=f"Cube.{number:03}")
    return copy


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """A folder with `assets` and their `assets.index`, which tests must not change."""
    home = tmp_path_factory.mktemp("library")
    (home / "assets/more").mkdir(parents=True)
    names = {"1.glb": examples.bicycle, "2.glb": examples.chair, "more/3.glb": examples.mug}
    for name, make in (names | {"more/4.glb": examples.airplane}).items():
        anonymous(make()).export(home / "assets" / name)
    ball = trimesh.creation.icosphere(2).export(file_type="obj")
    (home / "assets/5.obj").write_text(f"mtllib paint.mtl\nusemtl paint\n{ball}")
    (home / "assets/paint.mtl").write_text("newmtl paint\nKd 0.9 0.05 0.05\n")
    assert plotllm.update_index(home / "assets", home / "assets.index").added == 5
    return home


@pytest.fixture(scope="session")
def library(original):
    return plotllm.Library(original / "assets.index")


@pytest.fixture
def copied(original, tmp_path):
    """The folder and the index, copied together."""
    shutil.copytree(original, tmp_path / "copy")
    return tmp_path / "copy/assets", tmp_path / "copy/assets.index"
