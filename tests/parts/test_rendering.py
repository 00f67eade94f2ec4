import numpy as np
import pytest
import trimesh

from plotllm.files import read_shape
from plotllm.files.cutting import Cut
from plotllm.files.picture.views import render_views
from plotllm.geometry.patches import make_patches
from plotllm.parts.rendering import Scene, standard_cameras


@pytest.mark.parametrize("inside_out", [False, True])
def test_faces_that_coincide_are_not_speckled(inside_out):
    """The model's views, which are a library's thumbnails too, and saved pictures."""
    red, blue = trimesh.creation.box(), trimesh.creation.box()
    red.visual.face_colors, blue.visual.face_colors = [200, 30, 30, 255], [30, 30, 200, 255]
    if inside_out:  # the front of a face beats the back of one that came first
        blue.invert()
    shape = read_shape(trimesh.util.concatenate([blue, red] if inside_out else [red, blue]))
    (view,) = Scene.of(shape, make_patches(shape.cloud)).pictures(standard_cameras()[:1], 300)
    (saved,) = render_views(Cut.of(shape, []), "z", 1300, 300, count=1)
    for pixels in (view.pixels.astype(int), np.asarray(saved.image, int)):
        assert (pixels[..., 2] > pixels[..., 0] + 20).sum() < 0.02 * (
            pixels[..., 0] > pixels[..., 2] + 20
        ).sum()
