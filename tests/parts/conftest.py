import numpy as np
import pytest
import trimesh

import plotllm
from plotllm import examples


@pytest.fixture(scope="session")
def general():
    return plotllm.load(device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def renamed():
    """renamed(scene, old=new, ...) is a copy of one of the examples, in which other parts have no names."""

    def rename(scene, **names):
        copy = trimesh.Scene()
        for number, (old, mesh) in enumerate(scene.geometry.items()):
            mesh, name = mesh.copy(), names.get(old, f"Cube.{number:03}")
            mesh.visual.material.name = "Material"
            copy.add_geometry(mesh, node_name=name, geom_name=name)
        return copy

    return rename


@pytest.fixture(scope="session")
def chair(general, renamed):
    """The example chair, with nothing but its looks to go by."""
    return general.open(renamed(examples.chair()), up="y")


@pytest.fixture(scope="session")
def iou():
    """iou(selection, *numbers) compares it, by area, with the file's groups of these numbers."""

    def overlap(selection, *numbers):
        shape = selection.object.shape
        truth, rows = np.isin(shape.groups()[1], numbers), shape.cloud_rows()
        return (selection.mask & truth)[rows].sum() / (selection.mask | truth)[rows].sum()

    return overlap
