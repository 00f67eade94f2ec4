"""Small files made for the tests."""

import base64
import io
import json
import zipfile

import numpy as np
from PIL import Image

from plotllm.files import read_cloud

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], dtype=np.float32)
SQUARE_FACES = np.array([[0, 1, 2], [0, 2, 3]], dtype=np.uint32)
SQUARE_UV = SQUARE[:, :2].copy()
RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
QUADRANTS = [[RED, GREEN], [BLUE, WHITE]]
FROM_TOP, FROM_BOTTOM = [RED, GREEN, BLUE, WHITE], [BLUE, WHITE, RED, GREEN]
DAE_INPUT = '<input semantic="VERTEX" source="#vertices" offset="0"/>'


def points(count=100):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, 3)).round(4), rng.integers(0, 256, (count, 3), dtype=np.uint8)


def png(texels):
    stream = io.BytesIO()
    Image.fromarray(np.array(texels, dtype=np.uint8)).save(stream, "PNG")
    return stream.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def colour_at(cloud, x, y, z=0.0):
    nearest = np.linalg.norm(cloud.xyz - [x, y, z], axis=1).argmin()
    return tuple((cloud.rgb[nearest] * 255).round().tolist())


def quadrants(source):
    cloud = read_cloud(source)
    return [colour_at(cloud, x, y) for y in (0.25, 0.75) for x in (0.25, 0.75)]


def triangles(shape):
    return np.concatenate([piece.positions(piece.corners()) for piece in shape.pieces])


def area(shape):
    a, b, c = triangles(shape).swapaxes(0, 1)
    return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2


def box(shape):
    points = triangles(shape).reshape(-1, 3)
    return np.array([points.min(axis=0), points.max(axis=0)])


def chains(naming):
    """Return the names of each anchor."""
    names, rows = naming
    return [names[row] if row >= 0 else None for row in rows]


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def data_uri(data):
    return "data:application/octet-stream;base64," + base64.b64encode(data).decode()


class Gltf:
    def __init__(self):
        lists = ("accessors", "bufferViews", "images", "materials", "meshes", "nodes", "textures")
        self.tree = {"asset": {"version": "2.0"}} | {name: [] for name in lists}
        self.data = b""

    def add(self, kind, entry):
        self.tree.setdefault(kind, []).append(entry)
        return len(self.tree[kind]) - 1

    def view(self, data):
        view = {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data)}
        self.data += data + bytes(-len(data) % 4)
        return self.add("bufferViews", view)

    def accessor(self, values):
        component = {"uint8": 5121, "uint16": 5123, "uint32": 5125, "float32": 5126}[values.dtype.name]
        kind = "SCALAR" if values.ndim == 1 else f"VEC{values.shape[1]}"
        entry = {
            "componentType": component,
            "type": kind,
            "count": len(values),
            "normalized": component < 5125,
        }
        return self.add("accessors", entry | {"bufferView": self.view(values.tobytes())})

    def texture(self, texels=None, uri=None, **settings):
        image = self.add("images", {"uri": uri} if uri else {"bufferView": self.view(png(texels))})
        return {"index": self.add("textures", {"source": image, **settings})}

    def material(self, **surface):
        return self.add("materials", {"name": "paint", "pbrMetallicRoughness": surface})

    def square(self, material=None, node=None, **attributes):
        accessors = {
            name: self.accessor(values) for name, values in {"POSITION": SQUARE, **attributes}.items()
        }
        primitive = {"attributes": accessors, "indices": self.accessor(SQUARE_FACES.ravel())}
        return self.place(primitive | ({} if material is None else {"material": material}), node)

    def place(self, primitive, node=None):
        mesh = self.add("meshes", {"primitives": [primitive]})
        self.add("nodes", {"mesh": mesh, **(node or {})})
        return mesh

    def save(self, path, uri=None):
        children = {child for node in self.tree["nodes"] for child in node.get("children", [])}
        scenes = [{"nodes": [number for number in range(len(self.tree["nodes"])) if number not in children]}]
        buffers = [{"byteLength": len(self.data), "uri": uri or data_uri(self.data)}]
        return write(path, json.dumps(self.tree | {"scenes": scenes, "buffers": buffers}))


def glb_json(path):
    data = path.read_bytes()
    return json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])


def square_obj(folder, mtl):
    write(folder / "square.mtl", f"newmtl paint\n{mtl}\n")
    lines = [f"v {x} {y} {z}\nvt {x} {y}" for x, y, z in SQUARE]
    return write(
        folder / "square.obj", "\n".join(["mtllib square.mtl", *lines, "usemtl paint", "f 1/1 2/2 3/3 4/4"])
    )


def threemf(path, resources, build, extra=None):
    space = "http://schemas.microsoft.com/3dmanufacturing/"
    model = (
        f'<model xmlns="{space}core/2015/02" xmlns:m="{space}material/2015/02">'
        f"<resources>{resources}</resources><build>{build}</build></model>"
    )
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {"3D/3dmodel.model": model, **(extra or {})}.items():
            archive.writestr(name, content)
    return path


def threemf_square(attributes="", first="", second=""):
    vertices = "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in SQUARE)
    triangles = f'<triangle v1="0" v2="1" v3="2" {first}/><triangle v1="0" v2="2" v3="3" {second}/>'
    mesh = f"<mesh><vertices>{vertices}</vertices><triangles>{triangles}</triangles></mesh>"
    return f'<object id="1" {attributes}>{mesh}</object>'


def dae(positions, primitive, scene='<node><instance_geometry url="#mesh"/></node>', library=""):
    return f"""<COLLADA><geometry id="mesh"><mesh>
        <source id="xyz"><float_array>{positions}</float_array><accessor stride="3"/></source>
        <vertices id="vertices"><input semantic="POSITION" source="#xyz"/></vertices>{primitive}
        </mesh></geometry>{library}<visual_scene id="scene">{scene}</visual_scene>
        <scene><instance_visual_scene url="#scene"/></scene></COLLADA>"""


def fbx_array(name, values):
    return f"{name}: *{np.size(values)} {{\na: {','.join(map(str, np.ravel(values)))}\n}}\n"


def fbx_property(name, *values):
    return f'P: "{name}", "", "", "",{",".join(map(str, values))}\n'


def fbx_mesh(corners=SQUARE, polygons=(0, 1, 2, -4), layers="", properties=""):
    """Return geometry 1 and model 2."""
    arrays = fbx_array("Vertices", corners) + fbx_array("PolygonVertexIndex", polygons)
    return (
        f'Geometry: 1, "Geometry::", "Mesh" {{\n{arrays}{layers}}}\n'
        f'Model: 2, "Model::tile", "Mesh" {{\nProperties70: {{\n{properties}\n}}\n}}\n'
    )


def fbx_text(objects, links, settings=""):
    connections = "".join(f'C: "OO",{",".join(map(json.dumps, link))}\n' for link in links)
    return (
        f"; FBX 7.4.0 project file\nGlobalSettings: {{\nProperties70: {{\n{settings}\n}}\n}}\n"
        f"Objects: {{\n{objects}}}\nConnections: {{\n{connections}}}\n"
    )


def usd_mesh(corners=SQUARE, sizes=(4,), numbers=range(4)):
    return (
        f"point3f[] points = {list(map(tuple, corners.tolist()))}\n"
        f"int[] faceVertexCounts = {list(sizes)}\nint[] faceVertexIndices = {list(numbers)}\n"
    )
