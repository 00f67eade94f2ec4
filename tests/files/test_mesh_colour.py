import collada
import DracoPy
import numpy as np
import pytest
import trimesh
from files.made import (
    BLUE,
    FROM_BOTTOM,
    FROM_TOP,
    GREEN,
    QUADRANTS,
    RED,
    SQUARE,
    SQUARE_FACES,
    SQUARE_UV,
    WHITE,
    Gltf,
    colour_at,
    png,
    points,
    quadrants,
    square_obj,
    threemf,
    threemf_square,
    write,
)
from PIL import Image

from plotllm.errors import ShapeError
from plotllm.files import read_cloud, read_shape
from plotllm.files.colour import to_srgb

pytestmark = pytest.mark.filterwarnings("error")

HALF = 188  # half of full light, in sRGB


def test_texture_times_factor(tmp_path):
    file = Gltf()
    material = file.material(baseColorTexture=file.texture(QUADRANTS), baseColorFactor=[0.5, 1, 0, 1])
    file.square(material, TEXCOORD_0=SQUARE_UV)
    path = file.save(tmp_path / "a.gltf")
    expected = [(HALF, 0, 0), GREEN, (0, 0, 0), (HALF, 255, 0)]
    assert quadrants(path) == quadrants(trimesh.load(path)) == expected


def test_several_materials_without_texture_coordinates(tmp_path):
    file = Gltf()
    file.square(file.material(baseColorFactor=[0.002, 0, 0.5, 1]))
    file.square(file.material(baseColorTexture=file.texture([[GREEN]])), {"translation": [2, 0, 0]})
    file.square(None, {"translation": [4, 0, 0]})
    cloud = read_cloud(file.save(tmp_path / "a.gltf"))
    assert [colour_at(cloud, x, 0.5) for x in (0.5, 2.5, 4.5)] == [(7, 0, HALF), GREEN, WHITE]


@pytest.mark.parametrize(
    ("stored", "red"), [(np.float32(0.5), HALF), (np.uint16(32800), HALF), (np.uint8(128), HALF)]
)
def test_vertex_colours_beside_a_material(tmp_path, stored, red):
    file = Gltf()
    file.square(file.material(baseColorFactor=[1, 0, 0, 1]), COLOR_0=np.full((4, 4), stored))
    path = file.save(tmp_path / "a.gltf")
    assert quadrants(path) == quadrants(trimesh.load(path)) == [(red, 0, 0)] * 4


def test_texture_transform_on_a_second_quantised_set(tmp_path):
    file = Gltf()
    moved = {"texCoord": 1, "extensions": {"KHR_texture_transform": {"offset": [0.5, 0]}}}
    material = file.material(baseColorTexture=file.texture(QUADRANTS) | moved)
    file.square(material, TEXCOORD_0=0 * SQUARE_UV, TEXCOORD_1=(SQUARE_UV * 65535).astype(np.uint16))
    assert quadrants(file.save(tmp_path / "a.gltf")) == [GREEN, RED, WHITE, BLUE]


@pytest.mark.parametrize(
    ("mode", "row"), [(10497, [RED, GREEN]), (33071, [GREEN, GREEN]), (33648, [GREEN, RED])]
)
def test_wrapping(tmp_path, mode, row):
    file = Gltf()
    texture = file.texture(QUADRANTS, sampler=file.add("samplers", {"wrapS": mode}))
    file.square(file.material(baseColorTexture=texture), TEXCOORD_0=SQUARE_UV + np.float32([1, 0]))
    assert quadrants(file.save(tmp_path / "a.gltf"))[:2] == row


@pytest.mark.parametrize(("mode", "right"), [("MASK", 0.5), ("BLEND", 0.5), ("OPAQUE", 1)])
def test_cut_out_texels_are_not_surface(tmp_path, mode, right):
    file = Gltf()
    material = file.material(baseColorTexture=file.texture([[(*GREEN, 255), (0, 0, 0, 0)]]))
    file.tree["materials"][material]["alphaMode"] = mode
    file.square(material, TEXCOORD_0=SQUARE_UV)
    assert read_cloud(file.save(tmp_path / "a.gltf")).xyz[:, 0].max() == pytest.approx(right, abs=1e-3)


@pytest.mark.parametrize("way", ["factor", "mask", "vertices", "texture"])
def test_a_huge_transparent_sheet_takes_no_samples(tmp_path, way):
    file = Gltf()
    file.square(file.material(baseColorFactor=[1, 0, 0, 0]))  # opaque, so its alpha means nothing
    surface = {"baseColorFactor": [1, 1, 1, {"factor": 0, "mask": 0.4}.get(way, 1)]}
    if way == "texture":
        surface["baseColorTexture"] = file.texture([[(0, 0, 0, 0)]])
    clear = file.add(
        "materials", {"pbrMetallicRoughness": surface, "alphaMode": "MASK" if way == "mask" else "BLEND"}
    )
    colours = np.tile(np.float32([1, 1, 1, way != "vertices"]), (4, 1))
    file.square(clear, {"scale": [300, 300, 1], "translation": [0, 0, -1]}, COLOR_0=colours)
    shape = read_shape(file.save(tmp_path / "a.gltf"))
    assert (len(shape.anchors), len(shape.cloud.xyz)) == (4, 2**17)
    assert not shape.cloud.xyz[:, 2].any()


@pytest.mark.parametrize(
    ("first", "second", "right"),
    [("d 1", "d 0", 1), ("Tr 0", "Tr 1", 1), ("", "Tr 1", 1), ("Tr 0.5", "Tr 1", 2), ("d 0", "d 0", 2)],
)
def test_obj_transparency_unless_it_cannot_be_meant(tmp_path, first, second, right):
    path = square_obj(tmp_path, f"Kd 1 0 0\n{first}\nnewmtl glass\nKd 1 1 1\n{second}")
    write(path, path.read_text() + "\nv 2 0 0\nv 2 1 0\nusemtl glass\nf 2 5 6 3\n")
    assert read_cloud(path).xyz[:, 0].max() == pytest.approx(right, abs=0.01)


@pytest.mark.parametrize(
    ("base", "expected"), [([0, 0, 0, 1], FROM_TOP), (None, FROM_TOP), ([0, 1, 0, 1], [GREEN] * 4)]
)
def test_emission_is_the_colour_where_there_is_no_other(tmp_path, base, expected):
    file = Gltf()
    material = file.material(**({"baseColorFactor": base} if base else {}))
    file.tree["materials"][material] |= {
        "emissiveTexture": file.texture(QUADRANTS),
        "emissiveFactor": [1, 1, 1],
    }
    file.square(material, TEXCOORD_0=SQUARE_UV)
    assert quadrants(file.save(tmp_path / "a.gltf")) == expected
    assert quadrants(square_obj(tmp_path, "Kd 0 0 0\nKe 0 0 1")) == [BLUE] * 4


def test_black_vertex_colours_are_black(tmp_path):
    file = Gltf()
    file.square(COLOR_0=np.zeros((4, 3), np.float32))
    assert quadrants(file.save(tmp_path / "a.gltf")) == [(0, 0, 0)] * 4


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("usemtl paint", ""),
        ("usemtl paint", "usemtl other"),
        ("mtllib square.mtl", ""),
        ("square.mtl", "old.mtl"),
    ],
)
def test_obj_takes_the_only_material_that_can_be_meant(tmp_path, old, new):
    path = square_obj(tmp_path, "Kd 1 0 0")
    assert quadrants(write(path, path.read_text().replace(old, new))) == [RED] * 4


def test_obj_names_a_material_that_could_be_any(tmp_path):
    path = square_obj(tmp_path, "Kd 1 0 0\nnewmtl second\nKd 0 1 0")
    with pytest.warns(UserWarning, match="material other is not in"):
        assert read_cloud(write(path, path.read_text().replace("paint", "other"))).rgb is None


def test_specular_glossiness_with_external_files(tmp_path):
    file = Gltf()
    glossy = {"diffuseTexture": file.texture(uri="my%20maps/wood.png")}
    material = file.add("materials", {"extensions": {"KHR_materials_pbrSpecularGlossiness": glossy}})
    file.square(material, TEXCOORD_0=SQUARE_UV)
    write(tmp_path / "my maps/wood.png", png(QUADRANTS))
    write(tmp_path / "a.bin", file.data)
    assert quadrants(file.save(tmp_path / "a.gltf", uri="a.bin")) == FROM_TOP


@pytest.mark.parametrize("suffix", ["ply", "obj", "glb"])
def test_vertex_colours_are_interpolated(tmp_path, suffix):
    mesh = trimesh.Trimesh(SQUARE, SQUARE_FACES, vertex_colors=[RED, BLUE, BLUE, RED])
    mesh.export(tmp_path / f"a.{suffix}")
    assert np.allclose(read_cloud(mesh).rgb[:, 2], read_cloud(mesh).xyz[:, 0], atol=1e-4)
    cloud = read_cloud(tmp_path / f"a.{suffix}")
    blue = to_srgb(cloud.xyz[:, 0]) if suffix == "glb" else cloud.xyz[:, 0]  # glTF blends linear light
    assert np.allclose(cloud.rgb[:, 2], blue, atol=1e-4)


def test_face_colours_win(tmp_path):
    vertices = "".join(f"{x} {y} {z} 0 255 0\n" for x, y, z in SQUARE)
    body = f"{vertices}3 0 1 2 255 0 0\n3 0 2 3 0 0 255\n"
    channels = "".join(f"property uchar {name}\n" for name in ("red", "green", "blue"))
    header = (
        f"ply\nformat ascii 1.0\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
        f"{channels}element face 2\nproperty list uchar int vertex_indices\n{channels}end_header\n"
    )
    ply = write(tmp_path / "a.ply", header + body)
    for source in (ply, write(tmp_path / "a.off", f"COFF\n4 2 0\n{body}")):
        assert quadrants(source)[1:3] == [RED, BLUE]


def test_ply_with_a_texture_for_each_face(tmp_path):
    write(tmp_path / "a.png", png(QUADRANTS))
    write(tmp_path / "b.png", png([[GREEN]]))
    text = (
        "ply\nformat ascii 1.0\ncomment TextureFile a.png\ncomment TextureFile b.png\nelement vertex 4\n"
        "property float x\nproperty float y\nproperty float z\nelement face 2\n"
        "property list uchar int vertex_indices\nproperty list uchar float texcoord\nproperty int texnumber\n"
        "end_header\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n3 0 1 2 6 0 0 1 0 1 1 0\n3 0 2 3 6 0 0 1 1 0 1 1\n"
    )
    assert quadrants(write(tmp_path / "a.ply", text))[1:3] == [WHITE, GREEN]


def test_points_inside_a_scene(tmp_path):
    xyz, rgb = points()
    scene = trimesh.Scene()
    scene.add_geometry(
        trimesh.PointCloud(xyz, rgb), transform=trimesh.transformations.translation_matrix([9, 0, 0])
    )
    scene.export(tmp_path / "a.glb")
    for source, expected in ((scene, rgb), (tmp_path / "a.glb", to_srgb(rgb / 255) * 255)):
        shape = read_shape(source)
        assert shape.kind == "points"
        assert np.allclose(shape.cloud.xyz, xyz + np.array([9, 0, 0]), atol=1e-5)
        assert np.allclose(shape.cloud.rgb * 255, expected, atol=1e-3)
    scene.add_geometry(trimesh.creation.box())
    mixed = read_shape(scene)
    assert (mixed.kind, len(mixed.anchors)) == ("mesh", 12 + len(xyz))
    assert np.allclose(mixed.cloud.rgb[-len(xyz) :] * 255, rgb)


def test_nested_transforms_and_instances(tmp_path):
    file = Gltf()
    mesh = file.square()
    child = file.add("nodes", {"mesh": mesh, "scale": [-3, 1, 1]})
    file.add("nodes", {"children": [child], "translation": [0, 0, 5]})
    path = file.save(tmp_path / "a.gltf")
    shape = read_shape(path)
    assert np.allclose(shape.anchors, trimesh.load(path, force="mesh", process=False).triangles_center)
    assert np.mean(shape.cloud.xyz[:, 2] == 5) == pytest.approx(0.75, abs=1e-3)
    assert shape.cloud.rgb is None


def draco_file(path, damage=False):
    file = Gltf()
    file.square(node={"translation": [0, 0, 1]})
    data = DracoPy.encode(SQUARE, SQUARE_FACES)
    position = file.add("accessors", {"componentType": 5126, "type": "VEC3", "count": 4})
    indices = file.add("accessors", {"componentType": 5125, "type": "SCALAR", "count": 6})
    draco = {"bufferView": file.view(data[:20] if damage else data), "attributes": {"POSITION": 0}}
    extensions = {"KHR_draco_mesh_compression": draco}
    file.place({"attributes": {"POSITION": position}, "indices": indices, "extensions": extensions})
    return file.save(path)


def test_draco_is_decoded_or_refused(tmp_path, capfd):
    assert np.allclose(read_cloud(draco_file(tmp_path / "a.gltf")).xyz.mean(axis=0), 0.5, atol=0.01)
    with pytest.raises(ShapeError, match="Draco"):
        read_cloud(draco_file(tmp_path / "b.gltf", damage=True))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "reference",
    ["maps/Wood 1.png", "maps\\wood 1.PNG", "C:\\work\\maps\\Wood 1.png", "-bm 1 -clamp on maps/Wood 1.png"],
)
def test_obj_texture_as_other_machines_name_it(tmp_path, reference):
    write(tmp_path / "maps/Wood 1.png", png(QUADRANTS))
    assert quadrants(square_obj(tmp_path, f"Kd 0 0 0\n\tmap_Kd {reference}")) == FROM_BOTTOM


def test_obj_texture_offset_and_legacy_encoding(tmp_path):
    write(tmp_path / "bäume.png", png(QUADRANTS))
    path = square_obj(tmp_path, "")
    write(tmp_path / "square.mtl", "newmtl paint\nmap_Kd -o 0 0.5 0 bäume.png".encode("cp1252"))
    assert quadrants(path) == FROM_TOP


@pytest.mark.parametrize("content", [None, b"<html>", png(np.indices((64, 64, 3)).prod(axis=0) % 251)[:900]])
def test_unusable_texture_is_named(tmp_path, content):
    if content:
        write(tmp_path / "wood.png", content)
    with pytest.warns(UserWarning, match=r"square\.obj: texture wood\.png"):
        cloud = read_cloud(square_obj(tmp_path, "Kd 1 0 0\nmap_Kd wood.png"))
    assert content or colour_at(cloud, 0.5, 0.5) == RED


def test_missing_material_file_leaves_no_colour(tmp_path):
    path = square_obj(tmp_path, "")
    (tmp_path / "square.mtl").unlink()
    with pytest.warns(UserWarning, match=r"square\.mtl"):
        assert read_cloud(path).rgb is None
    assert read_cloud(trimesh.load(path)).rgb is None


def test_trimesh_object_with_several_materials():
    materials = [trimesh.visual.material.SimpleMaterial(diffuse=RED)]
    materials.append(trimesh.visual.material.SimpleMaterial(image=Image.new("RGB", (4, 4), BLUE)))
    several = trimesh.visual.material.MultiMaterial(materials)
    visual = trimesh.visual.TextureVisuals(uv=SQUARE_UV, material=several, face_materials=[0, 1])
    assert quadrants(trimesh.Trimesh(SQUARE, SQUARE_FACES, visual=visual))[1:3] == [RED, BLUE]


def test_dae_material_and_texture(tmp_path):
    material = trimesh.visual.material.PBRMaterial(baseColorFactor=[200, 100, 50, 255])
    visual = trimesh.visual.TextureVisuals(uv=SQUARE_UV, material=material)
    path = tmp_path / "a.dae"
    trimesh.Trimesh(SQUARE, SQUARE_FACES, visual=visual).export(path)
    assert quadrants(path) == quadrants(trimesh.load(path)) == [(200, 100, 50)] * 4

    document = collada.Collada(str(path))
    image = collada.material.CImage("image", "wood.png")
    surface = collada.material.Surface("surface", image)
    sampler = collada.material.Sampler2D("sampler", surface)
    document.images.append(image)
    document.effects[0].params = [surface, sampler]
    document.effects[0].diffuse = collada.material.Map(sampler, "UV")
    with path.open("wb") as file:
        document.write(file)
    write(tmp_path / "wood.png", png(QUADRANTS))
    assert quadrants(path) == FROM_BOTTOM


def test_3mf_colours_and_textures(tmp_path):
    bases = (
        '<basematerials id="2"><base displaycolor="#FF0000"/><base displaycolor="#0000FFFF"/></basematerials>'
    )
    square = threemf_square('pid="2" pindex="0"', second='p1="1"')
    assert quadrants(threemf(tmp_path / "a.3mf", bases + square, '<item objectid="1"/>'))[1:3] == [RED, BLUE]

    corners = "".join(f'<m:tex2coord u="{u}" v="{v}"/>' for u, v in SQUARE_UV)
    group = '<m:texture2d id="2" path="/3D/a.png"/>'
    group += f'<m:texture2dgroup id="3" texid="2">{corners}</m:texture2dgroup>'
    square = threemf_square("", 'pid="3" p1="0" p2="1" p3="2"', 'pid="3" p1="0" p2="2" p3="3"')
    path = threemf(tmp_path / "b.3mf", group + square, '<item objectid="1"/>', {"3D/a.png": png(QUADRANTS)})
    assert quadrants(path) == FROM_BOTTOM


@pytest.mark.parametrize("folder", ["../materials/textures", "../images", "Tex"])
def test_a_texture_is_found_in_the_usual_folders(tmp_path, folder):
    path = square_obj(tmp_path / "model/meshes", "map_Kd wood.png # the top")
    write(path.parent / folder / "wood.png", png(QUADRANTS))
    assert quadrants(path) == FROM_BOTTOM
