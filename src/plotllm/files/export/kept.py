"""The nodes of a glTF source, kept as they are with all that refers to them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plotllm.files.export.gltf_writer import Writer
from plotllm.files.export.hierarchy import Hierarchy, Holder
from plotllm.files.export.portions import Arrays, Primitive
from plotllm.files.formats.gltf import MARK, placements, triangles
from plotllm.files.formats.gltf_data import Document, Json
from plotllm.files.pieces import Gltf, Piece

# These refer to nothing that an export numbers anew, or are renumbered here.
_KEPT = (
    "KHR_lights_punctual",
    "KHR_materials_variants",
    "KHR_node_visibility",
    "KHR_xmp_json_ld",
    "KHR_gaussian_splatting",
)
_UNPACKED = ("KHR_draco_mesh_compression", "EXT_mesh_gpu_instancing")


class Kept(Hierarchy):
    def __init__(self, pieces: Sequence[Piece], writer: Writer, file: Gltf, is_whole: bool) -> None:
        super().__init__(pieces, writer)
        self.file, self.source, self.keeps_pointers = Document(file), file.tree, is_whole
        self.materials = file.materials
        self.skins, self.animations = (
            list(map(self._known, self.source.get(key, []))) for key in ("skins", "animations")
        )
        for material in file.materials if is_whole else ():  # animations may point to them by number
            writer.material(material)
        seen: dict[tuple[int, int], dict[int, int]] = {}
        for number, origin in enumerate(piece.origin for piece in pieces if piece.origin):
            seen.setdefault((origin.node, origin.placement), {})[origin.primitive] = number
        for number, entry in enumerate(self.source["nodes"]):
            self.nodes.append(self._bare(entry))
            mesh = self.source["meshes"][entry["mesh"]] if "mesh" in entry else None
            for placement, matrix in enumerate(placements(self.file, entry)) if mesh else ():
                assert mesh is not None
                own = seen.get((number, placement), {})
                unseen = [each for at, each in enumerate(mesh["primitives"]) if at not in own]
                rig = {key: entry[key] for key in ("skin", "weights") if key in entry}
                about = {key: mesh[key] for key in ("name", "weights", "extras") if key in mesh}
                self.holders.append(
                    Holder(number, entry["mesh"], matrix, False, [*own.values()], unseen, rig, about)
                )
        children = {child for node in self.nodes for child in node.get("children", [])}
        roots = [{"nodes": [number for number in range(len(self.nodes)) if number not in children]}]
        scenes = self.source.get("scenes") or roots
        self.scenes = [
            self._known(each) | {"nodes": [*dict.fromkeys(each.get("nodes", []))]} for each in scenes
        ]
        # Some programs list a scene's root among the children of a node that is in no scene.
        listed = set(self.scenes[self.source.get("scene", 0)]["nodes"])
        for node in self.nodes:
            node["children"] = [child for child in node["children"] if child not in listed]

    def primitive(self, piece: Piece, holder: Holder) -> Primitive:
        assert piece.origin is not None
        mesh = self.source["meshes"][self.source["nodes"][piece.origin.node]["mesh"]]
        return replace(self._primitive(mesh["primitives"][piece.origin.primitive]), faces=piece.faces)

    def unseen(self, holder: Holder) -> list[Primitive]:
        found = []
        for entry in (each for each in holder.unseen if "POSITION" in each.get("attributes", {})):
            whole = self._primitive(entry)
            corners = np.arange(len(whole.arrays["POSITION"])) if whole.faces is None else whole.faces
            if len(
                faces := corners if entry.get("mode", 4) < 4 else triangles(corners, entry.get("mode", 4))
            ):
                found.append(replace(whole, faces=faces))
        return found

    def accessor(self, owner: Json, key: str) -> int:
        return self.writer.copied(self.file, owner[key])

    def tree(self, filled: dict[int | None, list[int]], numbers: dict[int, int]) -> Json:
        tree: Json = {
            key: self.source[key]
            for key in ("scene", "cameras", "extras", "extensions")
            if key in self.source
        }
        asset = {
            key: value
            for key, value in self.source.get("asset", {}).items()
            if key in ("copyright", "extras")
        }
        return super().tree(filled, numbers) | self._known(tree) | {"asset": asset}

    def _bare(self, entry: Json) -> Json:
        """Return a node without its mesh, and without the name that an earlier export gave it."""
        node = self._known(
            {key: value for key, value in entry.items() if key not in ("mesh", "skin", "weights")}
        )
        node["children"] = [*dict.fromkeys(entry.get("children", []))]
        if isinstance(entry.get("extras"), dict) and MARK in entry["extras"]:
            node.pop("name", None)
            node["extras"] = {key: value for key, value in entry["extras"].items() if key != MARK}
        elif "mesh" in entry and (
            name := entry.get("name") or self.source["meshes"][entry["mesh"]].get("name")
        ):
            node["name"] = str(name)
        return node

    def _known(self, entry: Json) -> Json:
        """Return a copy with only the extensions that stay true."""
        given = entry.get("extensions", {})
        self.lost |= {f"the extension {name}" for name in given if name not in _KEPT + _UNPACKED}
        kept = {name: value for name, value in given.items() if name in _KEPT}
        return {key: value for key, value in entry.items() if key != "extensions"} | (
            {"extensions": kept} if kept else {}
        )

    def _primitive(self, entry: Json) -> Primitive:
        arrays = self.file.arrays(entry)
        indices, count = arrays.pop("indices", None), len(arrays["POSITION"])

        def real(stored: Arrays) -> Arrays:
            return {name: _real(name, values) for name, values in stored.items() if len(values) == count}

        targets = [
            real({name: self.file.accessor(at) for name, at in each.items()})
            for each in entry.get("targets", [])
        ]
        about = self._known({key: entry[key] for key in ("mode", "extras", "extensions") if key in entry})
        if variants := about.get("extensions", {}).get("KHR_materials_variants"):
            mappings = [
                each | {"material": self.writer.material(self.materials[each["material"]])}
                for each in variants["mappings"]
            ]
            about["extensions"]["KHR_materials_variants"] = {"mappings": mappings}
        material = self.materials[entry["material"]] if "material" in entry else None
        return Primitive(real(arrays), None if indices is None else indices.ravel(), material, targets, about)


def _real(name: str, values: np.ndarray) -> np.ndarray:
    """Quantised positions and the like are numbers to blend. Joints and the maker's own ids are not."""
    if values.dtype.kind == "f" or name.startswith(("JOINTS_", "_")):
        return values
    return values / np.float32(np.iinfo(values.dtype).max if name.startswith(("COLOR_", "WEIGHTS_")) else 1)
