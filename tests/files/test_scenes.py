"""FBX, USD, STEP, URDF and MJCF: where their parts lie, what they are called and how they look."""

import base64
import struct
import zlib

import numpy as np
import pytest
import trimesh
from files.made import (
    BLUE,
    FROM_BOTTOM,
    GREEN,
    QUADRANTS,
    RED,
    SQUARE,
    SQUARE_UV,
    area,
    box,
    chains,
    colour_at,
    fbx_array,
    fbx_mesh,
    fbx_property,
    fbx_text,
    png,
    quadrants,
    square_obj,
    usd_mesh,
    write,
    zipped,
)

from plotllm.errors import ShapeError
from plotllm.files import Part, read_shape, save_parts

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_fbx_pivots_parents_and_up_axis(tmp_path):
    own = fbx_property("Lcl Rotation", 0, 0, 90) + fbx_property("RotationPivot", 1, 0, 0)
    own += fbx_property("GeometricScaling", 1, 2, 1)
    above = fbx_property("Lcl Translation", 0, 0, 5) + fbx_property("PreRotation", 90, 0, 0)
    objects = (
        fbx_mesh(properties=own) + f'Model: 3, "Model::floor", "Null" {{\nProperties70: {{\n{above}}}\n}}\n'
    )
    text = fbx_text(objects, [(1, 2), (2, 3), (3, 0)], fbx_property("UpAxis", 2))
    shape = read_shape(write(tmp_path / "a.fbx", text))
    assert np.allclose(box(shape), [[-1, 0, 4], [1, 0, 5]])
    assert (shape.up, shape.up_declared, shape.groups()[0]) == ("z", True, [("tile", "floor")])
    with pytest.raises(ShapeError, match="truncated"):
        read_shape(write(tmp_path / "a.fbx", text[:-40]))


def test_fbx_skin_and_a_material_for_each_face(tmp_path):
    layer = 'LayerElementMaterial: 0 {\nMappingInformationType: "ByPolygon"\nMaterials: 1,0\n}\n'
    objects = fbx_mesh(polygons=[0, 1, -3, 0, 2, -4], layers=layer)
    for number, name, colour in ((3, "red", (1, 0, 0)), (4, "blue", (0, 0, 1))):
        properties = fbx_property("DiffuseColor", *colour)
        objects += f'Material: {number}, "Material::{name}", "" {{\nProperties70: {{\n{properties}}}\n}}\n'
    cluster = (
        fbx_array("Indexes", range(4)) + fbx_array("Weights", [1] * 4) + fbx_array("Transform", np.eye(4))
    )
    objects += (
        f'Deformer: 5, "Deformer::", "Skin" {{\n}}\nDeformer: 6, "SubDeformer::", "Cluster" {{\n{cluster}}}\n'
    )
    raised = fbx_property("Lcl Translation", 0, 0, 2)
    objects += f'Model: 7, "Model::arm", "LimbNode" {{\nProperties70: {{\n{raised}}}\n}}\n'
    links = [(1, 2), (2, 0), (3, 2), (4, 2), (5, 1), (6, 5), (7, 6), (7, 0)]
    path = write(tmp_path / "a.fbx", fbx_text(objects, links))
    shape = read_shape(path)
    assert box(shape).tolist() == [[0, 0, 2], [1, 1, 2]] and quadrants(path)[1:3] == [BLUE, RED]
    assert [chains(each) for each in shape.namings()[1:]] == [[("blue",), ("red",)], [("arm",)] * 2]


def binary_records(records, start, layout):
    """Encode (name, values, children) as a binary FBX does."""
    data = b""
    for name, values, children in records:
        encoded = b""
        for value in values:
            if isinstance(value, np.ndarray):
                packed, kind = zlib.compress(value.tobytes()), b"i" if value.dtype == np.int32 else b"f"
                encoded += kind + struct.pack("<3I", value.size, 1, len(packed)) + packed
            elif isinstance(value, int):
                encoded += b"L" + struct.pack("<q", value)
            else:
                kind, raw = (b"S", value.encode()) if isinstance(value, str) else (b"R", value)
                encoded += kind + struct.pack("<I", len(raw)) + raw
        inside = start + len(data) + struct.calcsize(layout) + len(name) + len(encoded)
        nested = binary_records(children, inside, layout) if children else b""
        data += struct.pack(layout, inside + len(nested), len(values), len(encoded), len(name))
        data += name.encode() + encoded + nested
    return data + bytes(struct.calcsize(layout))


@pytest.mark.parametrize(("version", "layout"), [(7400, "<IIIB"), (7500, "<QQQB")])
def test_binary_fbx_with_an_embedded_texture(tmp_path, version, layout):
    uv = [("MappingInformationType", ["ByPolygonVertex"], []), ("UV", [SQUARE_UV[::-1].copy()], [])]
    uv += [("ReferenceInformationType", ["IndexToDirect"], []), ("UVIndex", [np.int32([3, 2, 1, 0])], [])]
    mesh = [("Vertices", [SQUARE], []), ("PolygonVertexIndex", [np.int32([0, 1, 2, -4])], [])]
    file = ("RelativeFilename", ["..\\maps\\wood.png"], [])
    objects = [
        ("Geometry", [1, "\0\1Geometry", "Mesh"], [*mesh, ("LayerElementUV", [0], uv)]),
        ("Model", [2, "tile\0\1Model", "Mesh"], []),
        ("Material", [3, "wood\0\1Material", ""], []),
        ("Texture", [4, "\0\1Texture", ""], [file]),
        ("Video", [5, "\0\1Video", "Clip"], [file, ("Content", [png(QUADRANTS)], [])]),
    ]
    links = [("C", ["OO", *link], []) for link in [(1, 2), (2, 0), (3, 2), (4, 3, "DiffuseColor"), (5, 4)]]
    data = b"Kaydara FBX Binary  \0\x1a\0" + struct.pack("<I", version)
    data += binary_records([("Objects", [], objects), ("Connections", [], links)], 27, layout)
    assert quadrants(write(tmp_path / "a.fbx", data)) == FROM_BOTTOM
    assert read_shape(tmp_path / "a.fbx").groups()[0] == [("tile",)]
    with pytest.raises(ShapeError, match="truncated"):
        read_shape(write(tmp_path / "a.fbx", data[:300]))


def test_fbx_6_keeps_its_mesh_and_textures_on_the_model(tmp_path):
    text = f"""; FBX 6.1.0 project file
        Objects: {{
          Model: "Model::tile", "Mesh" {{
            Properties60: {{
              Property: "Lcl Translation", "Lcl Translation", "A+",0.0,0.0,3.0
            }}
            Shading: Y
            Vertices: 0,0,0,1,0,0
              ,1,1,0,0,1,0
            PolygonVertexIndex: 0,1,2,-4
            LayerElementUV: 0 {{
              MappingInformationType: "ByVertice"
              ReferenceInformationType: "Direct"
              UV: 0,0,1,0,1,1,0,1
            }}
          }}
          Texture: "Texture::wood", "TextureVideoClip" {{
            FileName: "wood.png"
          }}
          Video: "Video::wood", "Clip" {{
            Filename: "wood.png"
            Content: , "{base64.b64encode(png(QUADRANTS)).decode()}"
          }}
        }}
        Connections: {{
          Connect: "OO", "Model::tile", "Model::Scene"
          Connect: "OO", "Texture::wood", "Model::tile"
        }}"""
    assert quadrants(write(tmp_path / "a.fbx", text)) == FROM_BOTTOM
    assert box(read_shape(tmp_path / "a.fbx")).tolist() == [[0, 0, 3], [1, 1, 3]]


def usd_tile(image):
    return f"""#usda 1.0
        (
            defaultPrim = "tile"
            upAxis = "Z"
        )
        def Mesh "tile" (prepend apiSchemas = ["MaterialBindingAPI"]) {{
            {usd_mesh()}
            texCoord2f[] primvars:map = [(0, 1), (1, 1), (1, 0), (0, 0)] (interpolation = "faceVarying")
            int[] primvars:map:indices = [3, 2, 1, 0]
            rel material:binding = </tile/wood>
            def Material "wood" {{
                token outputs:surface.connect = </tile/wood/surface.outputs:surface>
                def Shader "surface" {{
                    uniform token info:id = "UsdPreviewSurface"
                    color3f inputs:diffuseColor.connect = </tile/wood/image.outputs:rgb>
                    token outputs:surface
                }}
                def Shader "image" {{
                    asset inputs:file = @{image}@
                    float2 inputs:st.connect = </tile/wood/reader.outputs:result>
                    float3 outputs:rgb
                }}
                def Shader "reader" {{
                    string inputs:varname = "map"
                    float2 outputs:result
                }}
            }}
        }}\n"""


def test_usd_as_text_as_binary_and_as_a_package(tmp_path):
    from pxr import Sdf

    write(tmp_path / "0/wood.png", png(QUADRANTS))
    text = write(tmp_path / "a.usda", usd_tile("0/wood.png"))
    Sdf.Layer.OpenAsAnonymous(str(text)).Export(str(tmp_path / "a.usdc"))
    package = zipped({"b.usdc": (tmp_path / "a.usdc").read_bytes(), "0/wood.png": png(QUADRANTS)})
    for path in (text, tmp_path / "a.usdc", write(tmp_path / "other/a.usdz", package)):
        shape = read_shape(path)
        assert quadrants(path) == FROM_BOTTOM
        assert (shape.up, shape.up_declared) == ("z", True)
        assert [names for names, _ in shape.namings()] == [[("tile",)], [("wood",)]]
    whole = Part("all", (), np.ones(2, bool), np.ones(len(shape.cloud.xyz), bool))
    assert quadrants(save_parts(shape, [whole], tmp_path / "parts.glb", up="z")[0]) == FROM_BOTTOM


def test_usd_references_instances_and_what_is_not_shown(tmp_path):
    write(tmp_path / "parts/wood.png", png([[GREEN]]))
    write(tmp_path / "parts/tile.usda", usd_tile("wood.png"))
    text = """#usda 1.0
        def Xform "room" {
            def "left" (instanceable = true; references = @parts/tile.usda@) {
            }
            def PointInstancer "row" {
                rel prototypes = </room/row/brick>
                int[] protoIndices = [0, 0]
                point3f[] positions = [(5, 0, 0), (9, 0, 0)]
                def Cube "brick" {
                    color3f[] primvars:displayColor = [(1, 0, 0)]
                }
            }
            def Sphere "hidden" {
                token visibility = "invisible"
            }
            def Sphere "helper" {
                uniform token purpose = "guide"
            }
        }\n"""
    shape = read_shape(write(tmp_path / "a.usda", text))
    assert area(shape) == pytest.approx(49) and box(shape).tolist() == [[0, -1, -1], [10, 1, 1]]
    assert [colour_at(shape.cloud, x, 0.5) for x in (0.5, 10)] == [GREEN, RED]
    assert shape.namings()[0][0] == [("left", "room"), *[("brick", "row", "room")] * 2]
    assert {path.name for path in shape.inputs} == {"a.usda", "tile.usda", "wood.png"}


def test_usd_variants_and_subsets_of_faces(tmp_path):
    def material(name, context, inputs):
        return f"""def Material "{name}" {{
                token outputs:{context}surface.connect = </tile/{name}/surface.outputs:out>
                def Shader "surface" {{
                    {inputs}
                    token outputs:out
                }}
            }}"""

    text = f"""#usda 1.0
        def Mesh "tile" (
            prepend apiSchemas = ["MaterialBindingAPI"]
            variants = {{ string size = "small" }}
            prepend variantSets = "size"
        ) {{
            variantSet "size" = {{
                "small" {{
                    {usd_mesh(SQUARE, [3, 3], [0, 1, 2, 0, 2, 3])}
                }}
            }}
            rel material:binding = </tile/red>
            def GeomSubset "corner" (prepend apiSchemas = ["MaterialBindingAPI"]) {{
                uniform token familyName = "materialBind"
                int[] indices = [1]
                rel material:binding = </tile/blue>
            }}
            {material("red", "", "color3f inputs:diffuseColor = (0.5, 0, 0)")}
            {material("blue", "mtlx:", "color3f inputs:base_color = (0, 0, 1)")}
        }}\n"""
    assert quadrants(write(tmp_path / "a.usd", text))[1:3] == [(188, 0, 0), BLUE]


def test_usd_skin(tmp_path):
    def moved(z):
        return f"((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, {z}, 1))"

    text = f"""#usda 1.0
        def SkelRoot "figure" {{
            def Skeleton "bones" {{
                uniform token[] joints = ["arm", "arm/hand"]
                uniform matrix4d[] bindTransforms = [{moved(0)}, {moved(1)}]
                uniform matrix4d[] restTransforms = [{moved(2)}, {moved(5)}]
            }}
            def Mesh "glove" (prepend apiSchemas = ["SkelBindingAPI"]) {{
                {usd_mesh()}
                rel skel:skeleton = </figure/bones>
                uniform token[] skel:joints = ["arm/hand"]
                int[] primvars:skel:jointIndices = [0]
                float[] primvars:skel:jointWeights = [1]
            }}
        }}\n"""
    shape = read_shape(write(tmp_path / "a.usda", text))
    assert box(shape).tolist() == [[0, 0, 6], [1, 1, 6]]
    assert chains(shape.namings()[-1]) == [("hand", "arm")] * 2


def step_square(unit):
    corners = [
        f"#{20 + n}=CARTESIAN_POINT('',({x:.1f},{y:.1f},0.));" for n, (x, y, _) in enumerate(4 * SQUARE)
    ]
    return f"""ISO-10303-21;HEADER;FILE_DESCRIPTION((''),'2;1');FILE_NAME('','',(''),(''),'','','');
        FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));ENDSEC;DATA;
        #1=APPLICATION_CONTEXT('');#2=PRODUCT_CONTEXT('',#1,'');#3=PRODUCT('plate','plate','',(#2));
        #4=PRODUCT_DEFINITION_FORMATION('','',#3);#5=PRODUCT_DEFINITION_CONTEXT('part definition',#1,'');
        #6=PRODUCT_DEFINITION('','',#4,#5);#7=PRODUCT_DEFINITION_SHAPE('','',#6);
        #8=SHAPE_DEFINITION_REPRESENTATION(#7,#9);#9=MANIFOLD_SURFACE_SHAPE_REPRESENTATION('',(#13),#10);
        #10=(GEOMETRIC_REPRESENTATION_CONTEXT(3)GLOBAL_UNIT_ASSIGNED_CONTEXT((#11,#12))
        REPRESENTATION_CONTEXT('',''));#11=(NAMED_UNIT(*)PLANE_ANGLE_UNIT()SI_UNIT($,.RADIAN.));#12=({unit});
        #13=SHELL_BASED_SURFACE_MODEL('',(#14));#14=OPEN_SHELL('',(#15));#15=FACE_SURFACE('',(#16),#18,.T.);
        #16=FACE_OUTER_BOUND('',#17,.T.);#17=POLY_LOOP('',(#20,#21,#22,#23));#18=PLANE('',#19);
        #19=AXIS2_PLACEMENT_3D('',#20,$,$);{"".join(corners)}
        #30=LENGTH_MEASURE_WITH_UNIT(LENGTH_MEASURE(25.4),#31);
        #31=(LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.));
        #32=DIMENSIONAL_EXPONENTS(1.,0.,0.,0.,0.,0.,0.);ENDSEC;END-ISO-10303-21;"""


@pytest.mark.parametrize(
    "unit",
    [
        "LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT(.MILLI.,.METRE.)",
        "LENGTH_UNIT()NAMED_UNIT(*)SI_UNIT($,.METRE.)",
        "CONVERSION_BASED_UNIT('INCH',#30)LENGTH_UNIT()NAMED_UNIT(#32)",
    ],
)
def test_step_keeps_its_units_and_names(tmp_path, unit, capfd):
    shape = read_shape(write(tmp_path / "a.stp", step_square(unit)))
    assert np.allclose(box(shape), [[0, 0, 0], [4, 4, 0]], atol=1e-5)
    assert shape.groups()[0] == [("plate",)]
    with pytest.raises(ShapeError, match="truncated"):
        read_shape(write(tmp_path / "a.stp", step_square(unit)[:900]))
    assert capfd.readouterr() == ("", "")


def test_urdf_in_a_package(tmp_path):
    write(tmp_path / "meshes/visual/wood.png", png([[GREEN]]))
    square_obj(tmp_path / "meshes/visual", "map_Kd wood.png")
    text = """<!-- a robot -- of two links --><?xml version="1.0"?><robot name="r">
        <material name="red"><color rgba="1 0 0 1"/></material>
        <link name="base"><visual><geometry><box size="2 2 2"/></geometry><material name="red"/></visual>
          <collision><geometry><sphere radius="50"/></geometry></collision></link>
        <link name="flag"><visual><origin xyz="1 0 0"/><material name="red"/><geometry>
          <mesh filename="package://robot/meshes/visual/square.obj" scale="3 1 1"/></geometry></visual></link>
        <joint name="j" type="revolute"><parent link="base"/><child link="flag"/>
          <origin xyz="0 0 5" rpy="0 0 1.57079633"/></joint></robot>"""
    shape = read_shape(write(tmp_path / "urdf/robot.urdf", text))
    assert np.allclose(box(shape), [[-1, -1, -1], [1, 4, 5]])
    assert [colour_at(shape.cloud, 0, 2, z) for z in (0, 5)] == [RED, GREEN]
    assert (shape.up, shape.up_declared, shape.groups()[0]) == ("z", True, [("base",), ("flag", "base")])
    with pytest.raises(ShapeError, match=r"needs the mesh .*gone\.obj"):
        read_shape(write(shape.path, text.replace("square", "gone")))


def test_mjcf_with_an_include_defaults_and_a_textured_mesh(tmp_path):
    write(tmp_path / "assets/wood.png", png(QUADRANTS))
    path = square_obj(tmp_path / "assets", "")
    write(
        path,
        path.read_text()
        + "\nv 0.5 0.5 -0.1\nvt 0.5 0.5\nf 2/2 1/1 5/5\nf 3/3 2/2 5/5\nf 4/4 3/3 5/5\nf 1/1 4/4 5/5\n",
    )
    robot = """<mujoco><compiler assetdir="assets"/>
        <default><default class="red"><geom rgba="1 0 0 1" type="box" size="1 1 1"/></default></default>
        <asset><mesh file="square.obj"/><texture type="2d" file="wood.png"/>
          <material name="wood" texture="wood"/></asset>
        <worldbody><body name="base"><geom type="mesh" mesh="square" material="wood"/>
          <body name="head" pos="0 0 5"><joint/><geom class="red"/><geom size="9" group="3"/></body>
        </body></worldbody></mujoco>"""
    write(tmp_path / "robot.xml", robot)
    scene = (
        '<mujoco><include file="robot.xml"/><worldbody><geom type="plane" size="9 9 1"/></worldbody></mujoco>'
    )
    shape = read_shape(write(tmp_path / "scene.xml", scene))
    assert np.allclose(box(shape), [[-1, -1, -0.1], [1, 1, 6]], atol=1e-5)
    assert quadrants(shape.path) == FROM_BOTTOM and colour_at(shape.cloud, 0, 0, 6) == RED
    assert (shape.up, shape.up_declared, shape.groups()[0]) == ("z", True, [("base",), ("head", "base")])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.usda", '#usda 1.0\ndef "a" (references = @FAR.usda@) {\n}\n'),
        ("a.usda", "#usda 1.0\n(subLayers = [@FAR.usda@])\n"),
        (
            "a.urdf",
            '<robot><link><visual><geometry><mesh filename="FAR.stl"/></geometry></visual></link></robot>',
        ),
        ("a.xml", '<mujoco><asset><mesh file="FAR.stl"/></asset><worldbody/></mujoco>'),
        ("a.xml", '<mujoco><include file="FAR.xml"/></mujoco>'),
    ],
)
def test_scenes_reach_no_further_than_other_files(tmp_path, name, text):
    write(tmp_path / "far.usda", usd_tile(""))
    write(tmp_path / "far.xml", '<mujoco><worldbody><geom size="1"/></worldbody></mujoco>')
    trimesh.creation.box().export(tmp_path / "far.stl")
    for reference in ("../../far", f"{tmp_path}/far"):
        content = text.replace("FAR", reference)
        for path in (
            write(tmp_path / "a/b" / name, content),
            write(tmp_path / "a.zip", zipped({name: content})),
        ):
            with pytest.raises(ShapeError, match=r"needs .*far.*missing"):
                read_shape(path)
