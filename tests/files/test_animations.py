"""A GLB that is cut from an FBX, DAE or USD file moves as that file does."""

import json

import numpy as np
import pytest
from files.made import SQUARE, fbx_array, fbx_mesh, fbx_property, fbx_text, glb_json, usd_mesh, write, zipped
from files.validator import errors_in, needs_validator
from scipy.spatial.transform import Rotation
from trimesh.transformations import translation_matrix

from plotllm.files import Part, read_shape, save_parts
from plotllm.files.formats.gltf_data import Document

pytestmark = pytest.mark.filterwarnings("error")

SECOND = 46_186_158_000
ELBOW = [0, 0.5, 0]


def fbx_model(number, name, kind, *properties):
    return f'Model: {number}, "Model::{name}", "{kind}" {{\nProperties70: {{\n{"".join(properties)}}}\n}}\n'


def fbx_take(*channels):
    """Return a take's objects and links. A channel is an object, a property, an axis, values and flags."""
    objects = 'AnimationStack: 90, "AnimStack::wave", "" {\n}\nAnimationLayer: 91, "AnimLayer::", "" {\n}\n'
    links = [(91, 90)]
    for at, (target, key, axis, values, flags, *slopes) in enumerate(channels):
        node, curve = 100 + 2 * at, 101 + 2 * at
        keys = fbx_array("KeyTime", [0, SECOND]) + fbx_array("KeyValueFloat", values)
        keys += fbx_array("KeyAttrFlags", [flags]) + fbx_array("KeyAttrRefCount", [2])
        keys += fbx_array("KeyAttrDataFloat", np.float32([*(slopes or [0, 0]), 0, 0]).view(np.int32))
        objects += f'AnimationCurveNode: {node}, "AnimCurveNode::", "" {{\n}}\n'
        objects += f'AnimationCurve: {curve}, "AnimCurve::", "" {{\n{keys}}}\n'
        links += [(node, 91), (node, target, key), (curve, node, f"d|{axis}")]
    return objects, links


def fbx_arm():
    objects = fbx_mesh() + fbx_model(3, "elbow", "LimbNode", fbx_property("Lcl Translation", *ELBOW))
    bind = translation_matrix(np.negative(ELBOW)).T
    cluster = fbx_array("Indexes", range(4)) + fbx_array("Weights", [1] * 4) + fbx_array("Transform", bind)
    shape = fbx_array("Indexes", [2, 3]) + fbx_array("Vertices", [0, 0, 1] * 2)
    objects += f"""Deformer: 4, "Deformer::", "Skin" {{\n}}
        Deformer: 5, "SubDeformer::", "Cluster" {{\n{cluster}}}
        Deformer: 6, "Deformer::", "BlendShape" {{\n}}
        Deformer: 7, "SubDeformer::lean", "BlendShapeChannel" {{\n}}
        Geometry: 8, "Geometry::lean", "Shape" {{\n{shape}}}\n"""
    take, links = fbx_take(
        (3, "Lcl Rotation", "Z", [0, 270], 4), (7, "DeformPercent", "DeformPercent", [0, 100], 4)
    )
    links += [(1, 2), (2, 0), (3, 0), (4, 1), (5, 4), (3, 5), (6, 1), (7, 6), (8, 7)]
    return fbx_text(objects + take, links)


def dae_source(name, values, stride=1):
    kind, text = "Name" if isinstance(values[0], str) else "float", " ".join(map(str, np.ravel(values)))
    accessor = f'<technique_common><accessor stride="{stride}"/></technique_common>'
    return f'<source id="{name}"><{kind}_array>{text}</{kind}_array>{accessor}</source>'


def dae_inputs(**sources):
    return "".join(f'<input semantic="{key}" source="#{name}"/>' for key, name in sources.items())


def dae_animation(name, target, **tables):
    tables = {"INPUT": [0, 1]} | tables
    sources = "".join(dae_source(name + key, values) for key, values in tables.items())
    sampler = f'<sampler id="{name}s">{dae_inputs(**{key: name + key for key in tables})}</sampler>'
    return (
        f'<animation id="{name}">{sources}{sampler}<channel source="#{name}s" target="{target}"/></animation>'
    )


def dae_text(nodes, animations, more=""):
    geometries = "".join(
        f"""<geometry id="{name}"><mesh>{dae_source(f"{name}-xyz", corners, 3)}
        <vertices id="{name}-v">{dae_inputs(POSITION=f"{name}-xyz")}</vertices>
        <triangles>{dae_inputs(VERTEX=f"{name}-v")}<p>0 1 2 0 2 3</p></triangles></mesh></geometry>"""
        for name, corners in (("tile", SQUARE), ("lean", SQUARE + np.outer(SQUARE[:, 1], [0, 0, 1])))
    )
    return f"""<COLLADA>{geometries}{more}<library_animations>{animations}</library_animations>
        <visual_scene>{nodes}</visual_scene></COLLADA>"""


def dae_arm():
    controllers = f"""<controller id="morph"><morph source="#tile">{dae_source("shapes", ["lean"])}
        {dae_source("amounts", [0])}
        <targets>{dae_inputs(MORPH_TARGET="shapes", MORPH_WEIGHT="amounts")}</targets>
        </morph></controller><controller id="skin"><skin source="#morph">{dae_source("joints", ["elbow"])}
        {dae_source("binds", translation_matrix(np.negative(ELBOW)), 16)}{dae_source("weights", [1])}
        <joints>{dae_inputs(JOINT="joints", INV_BIND_MATRIX="binds")}</joints><vertex_weights>
        {dae_inputs(JOINT="joints", WEIGHT="weights")}<vcount>1 1 1 1</vcount><v>0 0 0 0</v>
        </vertex_weights></skin></controller>"""
    nodes = """<node id="elbow" type="JOINT"><translate>0 0.5 0</translate><rotate sid="turn">0 0 1 0</rotate>
        </node><node name="tile"><instance_controller url="#skin"/></node>"""
    turn = dae_animation("a", "elbow/turn.ANGLE", OUTPUT=[0, 270])
    return dae_text(nodes, turn + dae_animation("b", "amounts(0)", OUTPUT=[0, 1]), controllers)


def usd_arm():
    elbow = tuple(map(tuple, translation_matrix(ELBOW).T.tolist()))
    turns = {
        at: (np.cos(half), 0, 0, np.sin(half)) for at, half in enumerate(np.radians(np.linspace(0, 135, 11)))
    }
    samples = ", ".join(f"{at}: [({', '.join(map(str, each))})]" for at, each in turns.items())
    return f"""#usda 1.0
        (timeCodesPerSecond = 10; startTimeCode = 0; endTimeCode = 10)
        def SkelRoot "figure" (prepend apiSchemas = ["SkelBindingAPI"]) {{
            rel skel:skeleton = </figure/bones>
            rel skel:animationSource = </figure/wave>
            def Mesh "tile" (prepend apiSchemas = ["SkelBindingAPI"]) {{
                {usd_mesh()}
                normal3f[] normals = [(0, 0.6, 0.8)] (interpolation = "uniform")
                int[] primvars:skel:jointIndices = [0]
                float[] primvars:skel:jointWeights = [1]
                uniform token[] skel:blendShapes = ["lean"]
                rel skel:blendShapeTargets = </figure/tile/lean>
                def BlendShape "lean" {{
                    uniform vector3f[] offsets = [(0, 0, 1), (0, 0, 1)]
                    uniform int[] pointIndices = [2, 3]
                }}
            }}
            def Skeleton "bones" {{
                uniform token[] joints = ["elbow"]
                uniform matrix4d[] bindTransforms = [{elbow}]
                uniform matrix4d[] restTransforms = [{elbow}]
            }}
            def SkelAnimation "wave" {{
                uniform token[] joints = ["elbow"]
                float3[] translations = [(0, 0.5, 0)]
                half3[] scales = [(1, 1, 1)]
                quatf[] rotations.timeSamples = {{{samples}}}
                uniform token[] blendShapes = ["lean"]
                float[] blendShapeWeights.timeSamples = {{0: [0], 10: [1]}}
            }}
        }}\n"""


ARMS = {"a.fbx": fbx_arm(), "a.dae": dae_arm(), "a.usda": usd_arm()}


def exported(path, **options):
    """Cut off the top, and remove the source first: an upload or an archive does not last."""
    shape = read_shape(path)
    path.unlink()
    middle = shape.cloud.xyz[:, 1].mean()
    top = Part("top", (), shape.anchors[:, 1] > middle, shape.cloud.xyz[:, 1] > middle)
    return save_parts(shape, [top], path.with_name(f"{path.name}.glb"), up="y", **options)[0]


def played(path, time, clip=0):
    """Return a GLB's vertices at one moment of an animation."""
    file = read_shape(path).pieces[0].origin.file
    tree, stored = file.tree, Document(file).accessor
    for channel in tree["animations"][clip]["channels"]:
        sampler, target = tree["animations"][clip]["samplers"][channel["sampler"]], channel["target"]
        times = stored(sampler["input"])[:, 0]
        values = stored(sampler["output"]).reshape(len(times), -1)
        tree["nodes"][target["node"]][target["path"]] = [np.interp(time, times, each) for each in values.T]
    tree["buffers"][0]["uri"] = write(path.with_name("played.bin"), file.buffers[0].tobytes()).name
    return read_shape(write(path.with_name("played.gltf"), json.dumps(tree))).triangles()[0]


def turned(xyz, degrees, pivot):
    return Rotation.from_euler("z", degrees, degrees=True).apply(xyz - pivot) + pivot


@pytest.mark.parametrize("rest", [True, False])
@pytest.mark.parametrize("name", ARMS)
def test_a_cut_skin_bends_and_morphs_through_its_animation(tmp_path, name, rest):
    out = exported(write(tmp_path / "a.zip", zipped({name: ARMS[name]})), rest=rest)
    tree, still = glb_json(out), read_shape(out).triangles()[0]
    assert [tree["nodes"][each]["name"] for each in tree["skins"][0]["joints"]] == ["elbow"]
    assert tree["meshes"][0]["extras"] == {"targetNames": ["lean"]} and len(still) > 4
    for time in (0.25, 0.6, 1):
        leaning = still + np.outer(still[:, 1], [0, 0, time])
        assert played(out, time) == pytest.approx(turned(leaning, 270 * time, ELBOW), abs=2e-3)


def fbx_wheel(*channels, above=""):
    objects = fbx_mesh(properties=fbx_property("RotationPivot", 1, 2, 0))
    objects += fbx_model(3, "van", "Null", above) + fbx_model(4, "socket", "Null")
    take, links = fbx_take(*channels)
    return fbx_text(objects + take, [(1, 2), (2, 3), (3, 0), (4, 3), *links])


@pytest.mark.parametrize(
    ("flags", "slopes", "angle"), [(2, (), 0), (4, (), 180), (8, (), 112.5), (8, (720, 720), 180)]
)
def test_an_fbx_node_turns_about_its_pivot_along_held_straight_and_cubic_curves(
    tmp_path, flags, slopes, angle
):
    out = exported(write(tmp_path / "a.fbx", fbx_wheel((2, "Lcl Rotation", "Z", [0, 720], flags, *slopes))))
    nodes = {node.get("name"): node for node in glb_json(out)["nodes"]}
    assert nodes["tile"]["translation"] == [1, 2, 0] and "socket" in nodes
    assert played(out, 0.25) == pytest.approx(
        turned(read_shape(out).triangles()[0], angle, [1, 2, 0]), abs=0.03
    )


def dae_sheared():
    nodes = """<node id="n"><translate sid="at">0 0 0</translate>
        <matrix>1 1 0 0 0 1 0 0 0 0 -1 0 0 0 0 1</matrix><instance_geometry url="#tile"/></node>"""
    eased = {"INTERPOLATION": ["BEZIER"] * 2, "IN_TANGENT": [0, 0, 2 / 3, 8], "OUT_TANGENT": [1 / 3, 0, 1, 8]}
    return dae_text(
        nodes,
        dae_animation("up", "n/at.Z", OUTPUT=[0, 8], **eased)
        + dae_animation("down", "n/at.Z", OUTPUT=[0, -8]),
    )


def test_a_sheared_dae_node_keeps_its_shape_through_each_clip(tmp_path):
    out = exported(write(tmp_path / "a.dae", dae_sheared()))
    still = read_shape(out).triangles()[0]
    assert np.ptp(still, axis=0) == pytest.approx([2, 1, 0], abs=1e-6)
    assert [each["name"] for each in glb_json(out)["animations"]] == ["up", "down"]
    for clip, height in enumerate([1.25, -2]):
        assert played(out, 0.25, clip) - still == pytest.approx(0 * still + [0, 0, height], abs=0.01)


def test_a_usd_mesh_keeps_its_normals_and_its_faces_hang_together(tmp_path):
    (out,) = save_parts(read_shape(write(tmp_path / "a.usda", usd_arm())), [], tmp_path / "a.glb", up="y")
    assert read_shape(out).pieces[0].attributes["NORMAL"] == pytest.approx(np.tile([0, 0.6, 0.8], (4, 1)))


def test_a_damaged_channel_costs_only_itself(tmp_path):
    with pytest.warns(UserWarning, match="some animations, which are damaged"):
        out = exported(write(tmp_path / "a.dae", dae_arm().replace('id="bINPUT"', 'id="gone"')))
    assert played(out, 1) == pytest.approx(turned(read_shape(out).triangles()[0], 270, ELBOW), abs=1e-3)


def test_a_usd_reference_moves_and_its_instances_share_a_mesh(tmp_path):
    wheel = f'#usda 1.0\n(defaultPrim = "w")\ndef "w" {{\ndef Mesh "tyre" {{\n{usd_mesh()}}}\n}}\n'
    wheels = "".join(
        f'def "w{at}" (instanceable = true; references = @parts/w.usda@) {{\n}}\n' for at in range(2)
    )
    van = f"""#usda 1.0
        def Xform "van" {{
            float xformOp:rotateZ.timeSamples = {{0: 0, 24: 360}}
            uniform token[] xformOpOrder = ["xformOp:rotateZ"]
            {wheels}
        }}\n"""
    shape = read_shape(write(tmp_path / "a.zip", zipped({"van.usda": van, "parts/w.usda": wheel})))
    (out,) = save_parts(shape, [], tmp_path / "a.glb", up="y")
    assert len(glb_json(out)["meshes"]) == 1
    assert played(out, 0.25) == pytest.approx(turned(read_shape(out).triangles()[0], 90, 0), abs=0.01)


@pytest.mark.parametrize(
    ("name", "text", "lost"),
    [
        (
            "a.fbx",
            fbx_wheel((2, "Visibility", "Visibility", [0, 1], 2)),
            "animations of anything but transforms",
        ),
        (
            "a.fbx",
            fbx_arm().replace("a: 2,3\n", "a: 2,30\n"),
            "skins, morph targets and animations: .*damaged",
        ),
        (
            "a.dae",
            dae_arm().replace("</visual_scene>", "<node><instance_light/></node></visual_scene>"),
            "lights",
        ),
        (
            "a.usda",
            usd_arm().replace(
                "rel skel:blendShapeT",
                "float2[] primvars:st.timeSamples = {0: [], 1: []}\nrel skel:blendShapeT",
            ),
            "animations of anything but transforms",
        ),
    ],
    ids=["visibility", "damage", "light", "texture"],
)
def test_what_cannot_be_kept_is_named(tmp_path, name, text, lost):
    with pytest.warns(UserWarning, match=lost):
        out = exported(write(tmp_path / name, text))
    assert read_shape(out).welded.areas.sum() == pytest.approx(1)


@needs_validator
def test_the_validator_finds_no_error(tmp_path):
    half_held = fbx_arm().replace("*4 {\na: 1,1,1,1", "*4 {\na: 1,1,0,0")
    vanishing = fbx_wheel((2, "Lcl Scaling", "X", [0, -1], 4), above=fbx_property("Lcl Scaling", 1, 2, 3))
    texts = ARMS | {"b.fbx": half_held, "c.fbx": vanishing, "b.dae": dae_sheared()}
    files = [
        exported(write(tmp_path / f"{rest}{name}", text), rest=rest, cap=True)
        for name, text in texts.items()
        for rest in (True, False)
    ]
    assert errors_in(files) == []
