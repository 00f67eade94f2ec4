"""What a USD shader network says about a surface's colour: UsdPreviewSurface, MaterialX and Omniverse's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from plotllm.extras import require
from plotllm.files.colour import to_srgb
from plotllm.files.materials import Material, Texture, texture_file
from plotllm.files.source import Source

Sdf, Usd, UsdShade = (require(f"pxr.{name}", "formats") for name in ("Sdf", "Usd", "UsdShade"))

_COLOURS = ("diffuseColor", "base_color", "diffuse_texture", "diffuse_color_constant")
_USUAL_UV = ("st", "st0", "st_0", "UVMap", "uv", "map1")
_WRAPS = {"clamp": 33071, "mirror": 33648}


@dataclass(frozen=True, eq=False)
class Look:
    material: Material | None = None
    primvars: tuple[str, ...] = ("displayColor",)  # the first that a mesh has gives its colour or coordinates
    is_textured: bool = False
    scale: Any = (1, 1)
    degrees: float = 0
    offset: Any = (0, 0)

    def place(self, uv: np.ndarray) -> np.ndarray:
        cos, sin = np.cos(np.radians(self.degrees)), np.sin(np.radians(self.degrees))
        return (uv * np.array(self.scale)) @ np.array([[cos, sin], [-sin, cos]]) + np.array(self.offset)


class Looks:
    def __init__(self, images: Mapping[str, tuple[Source, str]]) -> None:
        self.images = images
        self.look, self.image = cache(self._look), cache(self._image)

    def bound_to(self, prim: Any) -> Look:
        binding = UsdShade.MaterialBindingAPI(prim)
        bound = (binding.ComputeBoundMaterial(purpose)[0] for purpose in ("preview", "full"))
        material = next(filter(None, bound), None)
        return self.look(material.GetPrim()) if material else Look()

    def _look(self, prim: Any) -> Look:
        outputs = (UsdShade.Material(prim).ComputeSurfaceSource(each)[0] for each in ("", "mtlx", "mdl"))
        shader, name = next(filter(None, outputs), None), prim.GetName()
        if shader is None:
            return Look()
        feeds = [each for each in (_feed(shader, key) for key in _COLOURS) if each is not None]
        colour = next((each for each in feeds if not isinstance(each, Sdf.AssetPath | UsdShade.Shader)), None)
        base, glow, opacity = (
            next(iter(feeds), None),
            _feed(shader, "emissiveColor"),
            _feed(shader, "opacity"),
        )
        texture, glow_texture = self._texture(base), self._texture(glow)
        if texture is None and glow_texture is None and colour is None and glow is None:
            return Look(primvars=(*filter(None, [_feed(base, "varname")]), "displayColor"))
        if texture is not None:  # which its scale tints
            colour = _feed(base, "scale", (1, 1, 1))
        is_plain_glow = glow is not None and not isinstance(glow, UsdShade.Shader)
        material = Material.plain(
            name,
            None if colour is None else to_srgb(np.array(colour)[:3]),
            texture,
            tinted=True,
            opacity=opacity if isinstance(opacity, float) else 1.0,
            cut_out=texture is not None and self._texture(opacity) is texture,
            emission=glow_texture or (to_srgb(np.array(glow)) if is_plain_glow else None),
        )
        if material and texture:
            wraps = {axis: _feed(base, axis) for axis in ("wrapS", "wrapT")}
            sampler = {axis: _WRAPS[mode] for axis, mode in wraps.items() if mode in _WRAPS}
            material.gltf["pbrMetallicRoughness"]["baseColorTexture"]["sampler"] = sampler
        if texture is None and glow_texture is None:
            return Look(material, primvars=())
        return _mapped(Look(material, is_textured=True), base if texture else glow)

    def _texture(self, feed: Any) -> Texture | None:
        asset = _feed(feed, "file") if isinstance(feed, UsdShade.Shader) else feed
        if not isinstance(asset, Sdf.AssetPath) or asset.path not in self.images:
            return None
        return self.image(asset.path)

    def _image(self, name: str) -> Texture | None:
        return texture_file(*self.images[name])


def _feed(shader: Any, name: str, default: Any = None) -> Any:
    """Return an input's value, or the shader that computes it."""
    entry = shader.GetInput(name) if isinstance(shader, UsdShade.Shader) else None
    for attribute in entry.GetValueProducingAttributes() if entry else []:
        if UsdShade.Output.IsOutput(attribute):
            return UsdShade.Shader(attribute.GetPrim())
        return attribute.Get(Usd.TimeCode.EarliestTime())
    return default


def _mapped(look: Look, texture: Any) -> Look:
    """Add how a texture's coordinates are read and moved."""
    reader = _feed(texture, "st")
    if _feed(reader, "in") is not None:
        scale, offset = _feed(reader, "scale", (1, 1)), _feed(reader, "translation", (0, 0))
        look = replace(look, scale=scale, degrees=_feed(reader, "rotation", 0), offset=offset)
        reader = _feed(reader, "in")
    return replace(look, primvars=(*filter(None, [_feed(reader, "varname")]), *_USUAL_UV))
