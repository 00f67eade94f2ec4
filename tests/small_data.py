"""Small datasets in the exact layouts of the public ones."""

import json

import numpy as np
import trimesh

from plotllm.examples import EXAMPLES


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def read(path):
    return json.loads(path.read_text())


def dialogue(object_id, *turns, kind=None, **fields):
    values = [f"<point>\n{turns[0]}", *turns[1:]]
    conversations = [{"from": ("human", "gpt")[i % 2], "value": value} for i, value in enumerate(values)]
    return {"object_id": object_id, "conversations": conversations, **fields} | (
        {"conversation_type": kind} if kind else {}
    )


def named_scenes(count):
    """Yield (id, scene): the example objects, stretched differently each time."""
    scenes = {name: EXAMPLES[name]() for name in ("chair", "mug", "airplane")}
    for number in range(count):
        name = list(scenes)[number % len(scenes)]
        yield f"{name}{number}", scenes[name].scaled(np.random.default_rng(number).uniform(0.8, 1.2, 3))


def write_named_meshes(folder, count=6):
    folder.mkdir(parents=True)
    for object_id, scene in named_scenes(count):
        scene.export(folder / f"{object_id}.glb")
    return folder


def labelled_mesh(scene):
    meshes = scene.dump()
    labels = np.repeat(np.arange(len(meshes)), [len(mesh.faces) for mesh in meshes])
    whole = trimesh.util.concatenate(
        [trimesh.Trimesh(each.vertices, each.faces, process=False) for each in meshes]
    )
    return whole, labels, [mesh.metadata["node"] for mesh in meshes]


def objaverse_cloud(mesh, seed, points=8192):
    """Return a +Z up cloud of a +Y up mesh, and each point's face."""
    xyz, faces = trimesh.sample.sample_surface(mesh, points, seed=seed)
    xyz = (xyz - mesh.bounds.mean(axis=0))[:, [0, 2, 1]] * [1, -1, 1] / mesh.extents.max()
    return np.hstack([xyz, np.full_like(xyz, 0.5)]).astype(np.float32), faces


def write_partverse(root, count=3):
    """Write `partverse/` and `objaverse_data/`. Return each cloud's true part labels."""
    captions, truth = {}, {}
    (root / "objaverse_data").mkdir(parents=True)
    for seed, (object_id, scene) in enumerate(named_scenes(count)):
        mesh, labels, names = labelled_mesh(scene)
        cloud, faces = objaverse_cloud(mesh, seed)
        np.save(root / f"objaverse_data/{object_id}_8192.npy", cloud)
        folder = root / "partverse/anno_infos" / object_id
        write(
            folder / f"{object_id}_face2label.json",
            {str(face): int(part) for face, part in enumerate(labels)},
        )
        mesh.apply_transform(trimesh.transformations.rotation_matrix(0.1, [0, 1, 0])).apply_scale(2)
        mesh.export(folder / f"{object_id}_segmented.glb")
        captions[object_id] = {
            str(part): [f" A {name}. ", f"A long {name}."] for part, name in enumerate(names)
        }
        truth[object_id] = labels[faces]
    write(root / "partverse/text_captions.json", captions)
    return truth


def write_part_shards(folder, count=3):
    """`count` objects in each split."""
    folder.mkdir(parents=True)
    entries, scenes = [], list(named_scenes(2 * count))
    for split, members in (("train", scenes[:count]), ("val", scenes[count:])):
        xyz, part = [], []
        for row, (object_id, scene) in enumerate(members):
            mesh, labels, names = labelled_mesh(scene)
            points, faces = trimesh.sample.sample_surface(mesh, 2048, seed=row)
            points -= mesh.bounds.mean(axis=0)
            xyz.append(points / np.linalg.norm(points, axis=1).max() * 32767)
            part.append(labels[faces])
            category = object_id.rstrip("0123456789")
            entry = {"id": object_id, "category": category, "split": split, "row": row, "parts": names}
            entries.append(entry | {"shard": f"own-{split}-0.npz", "coloured": row == 0, "upright": row != 1})
        arrays = {"xyz": np.vstack(xyz).astype(np.int16), "part": np.hstack(part).astype(np.uint8)}
        rgb = np.full(arrays["xyz"].shape, 128, np.uint8)
        np.savez(folder / f"own-{split}-0.npz", **arrays, rgb=rgb, offsets=np.arange(count + 1) * 2048)
    write(folder / "own.json", entries)
    return folder


def write_assets(folder):
    """Four examples with no names in or on them, so that only their looks can tell, and a red ball."""
    (folder / "more").mkdir(parents=True)
    names = {"bicycle": "1.glb", "chair": "2.glb", "mug": "more/3.glb", "airplane": "more/4.glb"}
    for example, name in names.items():
        scene = trimesh.Scene()
        for number, mesh in enumerate(EXAMPLES[example]().geometry.values()):
            mesh.visual.material.name = "Material"
            scene.add_geometry(mesh, node_name=f"Cube.{number:03}", geom_name=f"Cube.{number:03}")
        scene.export(folder / name)
    ball = trimesh.creation.icosphere(2).export(file_type="obj")
    (folder / "5.obj").write_text(f"mtllib paint.mtl\nusemtl paint\n{ball}")
    (folder / "paint.mtl").write_text("newmtl paint\nKd 0.9 0.05 0.05\n")
    return folder
