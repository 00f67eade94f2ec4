"""A file's own names are used where they fit, and ignored where they do not."""

import numpy as np
import trimesh

from plotllm import examples


def coloured(mesh, rgb):
    mesh.visual.face_colors = [*rgb, 255]
    return mesh


def test_named_parts_are_exact(general, iou):
    mug = general.open(examples.mug(), up="y")
    assert iou(mug.find("the handle"), 1) == iou(mug.find("what you hold it by"), 1) == 1
    assert iou(mug.find("everything but the handle"), 0) == 1
    assert [each.name for each in mug.parts()] == ["body", "handle"]


def test_misleading_names_do_no_harm(general, renamed, iou):
    chair = general.open(renamed(examples.chair(), leg="backrest", seat="wheel", backrest="seat"), up="y")
    assert iou(chair.find("the seat"), 1) > 0.9 and iou(chair.find("the backrest"), 2) > 0.9
    assert not chair.find("the wheel").mask.any()


def test_nodes_are_instances_and_a_tyre_goes_with_its_rim(general):
    def box(size, middle, rgb):
        return coloured(trimesh.creation.box(size, trimesh.transformations.translation_matrix(middle)), rgb)

    car = trimesh.Scene()
    car.add_geometry(box((1.6, 0.6, 4), (0, 0.65, 0), (200, 30, 30)), node_name="Body")
    car.add_geometry(box((1.4, 0.55, 2), (0, 1.22, -0.2), (120, 170, 200)), node_name="Cube.004")
    for number, (x, z) in enumerate([(-1, -1.3), (1, -1.3), (-1, 1.3), (1, 1.3)]):
        ends = [(0.001 * x, 0.38, z), (0.9 * x, 0.38, z)]  # each pair meets in the middle
        tyre, rim = (trimesh.creation.cylinder(radius, segment=ends) for radius in (0.38, 0.2))
        car.add_geometry(coloured(tyre, (25, 25, 25)), node_name=f"Wheel_{number}")
        rim.apply_translation([0.02 * x, 0, 0])
        car.add_geometry(
            coloured(rim, (190, 190, 190)), node_name=f"Cylinder.{number}", parent_node_name=f"Wheel_{number}"
        )
    whole = general.open(car, up="y")
    wheels = whole.find("the wheels")
    assert np.array_equal(wheels.mask, np.arange(len(wheels.mask)) >= 24)
    assert len(wheels.instances) == 4 and len(whole.find("the front left wheel").instances) == 1
    assert np.array_equal(sum(each.mask.astype(int) for each in wheels.instances), wheels.mask)


def test_what_has_no_name_is_shared_out_too(general, renamed):
    chair = general.open(renamed(examples.chair(), leg="leg", seat="seat"), up="y")
    assert (sum(each.mask.astype(int) for each in chair.parts(["leg", "seat"])) == 1).all()


def test_two_swapped_names_are_ignored_beside_a_true_one(general, renamed, iou):
    chair = general.open(renamed(examples.chair(), leg="leg", seat="backrest", backrest="seat"), up="y")
    assert iou(chair.find("the seat"), 1) > 0.9 and iou(chair.find("the backrest"), 2) > 0.9


def test_true_names_vouch_for_a_part_that_the_views_would_not_expect(general):
    scene = examples.chair()
    beside = trimesh.transformations.translation_matrix(scene.bounds[1])
    scene.add_geometry(trimesh.creation.box([0.05] * 3, beside), node_name="Antenna")
    chair = general.open(scene, up="y")
    assert np.array_equal(chair.find("the antenna").mask, np.arange(len(chair.labels))[::-1] < 12)


def test_a_place_in_a_name_picks_that_node_and_not_its_copies(general):
    table = trimesh.Scene()
    table.add_geometry(trimesh.creation.box((1.2, 0.05, 0.8)), node_name="Tabletop")
    places = {"frontLeft": (-1, -1), "frontRight": (1, -1), "rearLeft": (-1, 1), "rearRight": (1, 1)}
    for place, (x, z) in places.items():
        leg = trimesh.creation.box((0.07, 0.7, 0.07)).apply_translation((0.5 * x, -0.375, 0.3 * z))
        table.add_geometry(leg, node_name=f"leg_{place}", geom_name="leg_frontLeft")
    whole = general.open(table, up="y")
    nodes = whole.shape.groups()[1]
    wanted = {"the front left leg": [1], "leg front left": [1], "the back legs": [3, 4], "legs": [1, 2, 3, 4]}
    for phrase, numbers in wanted.items():
        assert np.array_equal(whole.find(phrase).mask, np.isin(nodes, numbers)), phrase


def test_what_a_part_is_made_of_is_not_its_name(general, renamed):
    chair = general.open(renamed(examples.chair(), leg="Rubber", seat="seat", backrest="backrest"), up="y")
    assert {each.name for each in chair.parts()} == {"leg", "seat", "backrest"}
