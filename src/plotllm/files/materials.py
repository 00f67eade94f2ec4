"""Materials and textures. Every format's material is held as glTF's, which is also what we export."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from plotllm.errors import PlotLLMError, ShapeError
from plotllm.extras import require
from plotllm.files.colour import to_bytes, to_linear
from plotllm.files.isolation import isolated
from plotllm.files.source import IMAGES, MAX_TEXTURE_PIXELS, Source, legible

# Raster formats only: Pillow would hand PostScript to an interpreter.
_IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "DDS", "PPM", "PSD", "TGA")
_CLAMP, _MIRROR = 33071, 33648
_DRAFT_SIZE = (2048, 2048)  # far more texels than there are samples
_BLACK, _BRIGHT = 0.01, 0.2  # in linear light
_KTX2 = b"\xabKTX 20"
_PILLOW_LIMIT = threading.RLock()


@dataclass(frozen=True, eq=False)
class Texture:
    """An image, kept encoded until it is sampled so that many large ones fit in memory."""

    name: str
    content: bytes | Image.Image

    @contextmanager
    def opened(self) -> Iterator[Image.Image]:
        if isinstance(self.content, Image.Image):
            yield self.content
            return
        if self.content.startswith(_KTX2):
            yield Image.fromarray(isolated(_transcode, self.content))
            return
        # Pillow's own global limit is below a 16K texture; `texture_from` applies ours.
        with _PILLOW_LIMIT:
            limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            try:
                with Image.open(io.BytesIO(self.content), formats=_IMAGE_FORMATS) as image:
                    yield image
            finally:
                Image.MAX_IMAGE_PIXELS = limit

    def lookup(self, uv: np.ndarray) -> np.ndarray:
        """Return the sRGB and alpha (S, 4) of the texels at `uv` (S, 2), in 0..1 from the top left."""
        with self.opened() as image:
            if isinstance(self.content, bytes):
                image.draft("RGB", _DRAFT_SIZE)
            texels = np.asarray(_eight_bit(image, "RGBA" if image.has_transparency_data else "RGB"))
        size = np.array(texels.shape[1::-1])
        column, row = np.minimum((uv * size).astype(np.intp), size - 1).T
        found = texels[row, column] / np.float32(255)
        return np.pad(found, ((0, 0), (0, 4 - found.shape[1])), constant_values=1)

    def encoded(self) -> tuple[bytes, str]:
        """Return the image as glTF allows it, with its media type: untouched if PNG or JPEG."""
        with self.opened() as image:
            if isinstance(self.content, bytes) and image.format in ("PNG", "JPEG"):
                return self.content, Image.MIME[image.format]
        return self.png(), "image/png"

    def png(self) -> bytes:
        with self.opened() as image:
            if isinstance(self.content, bytes) and image.format == "PNG":
                return self.content
            stream = io.BytesIO()
            _eight_bit(image, "RGBA").save(stream, "PNG", compress_level=1)
        return stream.getvalue()


def _ktx2_size(content: bytes) -> tuple[int, int]:
    texture = require("opengl_basisu", "formats").open(content)
    return texture.width, texture.height


def _transcode(content: bytes) -> np.ndarray:
    basis = require("opengl_basisu", "formats")
    return np.array(basis.open(content).transcode(basis.Target.RGBA8).data)


def _eight_bit(image: Image.Image, mode: str) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey instead of scaling it
        image = Image.fromarray(to_bytes(np.asarray(image) / 65535))
    return image if image.mode == mode else image.convert(mode)


def texture_from(source: Source, name: str, content: bytes) -> Texture | None:
    texture = Texture(name, content)
    try:
        if content.startswith(_KTX2):
            width, height = isolated(_ktx2_size, content)
        else:
            with texture.opened() as image:
                width, height = image.size
    except (OSError, ValueError):
        source.notices.append(f"texture {name} is not an image that can be read, so it is left out")
        return None
    except PlotLLMError as error:
        source.notices.append(f"texture {name} is KTX2, and is left out: {error}")
        return None
    if width * height > MAX_TEXTURE_PIXELS:
        raise ShapeError(
            f"texture {name} is {width} x {height}, over the limit of {MAX_TEXTURE_PIXELS:,} pixels; "
            "scale it down"
        )
    return texture


def texture_file(source: Source, reference: str, within: Path | None = None) -> Texture | None:
    path = source.find(reference, IMAGES, within)
    if path is None:
        source.notices.append(
            f"texture {reference} is missing from the model's folder and those beside it, so it is left out"
        )
        return None
    return texture_from(source, reference, path.read_bytes())


@dataclass(frozen=True, eq=False)
class Material:
    """A glTF material whose texture references hold a `Texture` as "index" and their "sampler" inline."""

    gltf: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def plain(
        cls,
        name: str,
        srgb: ArrayLike | None,
        texture: Texture | None = None,
        *,
        tinted: bool = False,
        opacity: float = 1.0,
        cut_out: bool = False,
        emission: ArrayLike | Texture | None = None,
    ) -> "Material | None":
        """A matte material with a texture or else a colour, which outside glTF is only a stand-in for it.

        A `tinted` texture is multiplied by the colour, whose fourth value is its opacity. With `cut_out`,
        the texture's alpha makes holes.
        """
        *rgb, alpha = np.append([1, 1, 1] if srgb is None else srgb, 1.0)[:4].tolist()
        alpha = min(max(alpha * opacity, 0.0), 1.0)
        glows = isinstance(emission, Texture) or (emission is not None and np.any(np.asarray(emission)[:3]))
        if texture is None and srgb is None and not glows and alpha > 0:
            return None
        surface: dict[str, Any] = {"metallicFactor": 0.0}
        gltf = {"name": legible(name), "pbrMetallicRoughness": surface, "doubleSided": True}
        if texture is not None:
            surface["baseColorTexture"] = {"index": texture}
            rgb = rgb if tinted else [1, 1, 1]
        if (srgb is not None and (tinted or texture is None)) or alpha < 1:
            surface["baseColorFactor"] = [*to_linear(rgb).tolist(), alpha]
        if alpha < 1 or (cut_out and texture is not None):
            gltf["alphaMode"] = "BLEND"
        if isinstance(emission, Texture):
            gltf |= {"emissiveTexture": {"index": emission}, "emissiveFactor": [1, 1, 1]}
        elif glows:
            gltf["emissiveFactor"] = to_linear(np.asarray(emission)[:3]).tolist()
        return cls(gltf)

    @property
    def name(self) -> str:
        return str(self.gltf.get("name") or "")

    def shift_texture(self, scale: Sequence[float], offset: Sequence[float]) -> None:
        """Scale and move a plain material's texture coordinates, whose v runs the other way in glTF."""
        if list(scale) != [1, 1] or any(offset):
            moved = {"scale": list(scale), "offset": [offset[0], 1 - scale[1] - offset[1]]}
            self._base("Texture")["extensions"] = {"KHR_texture_transform": moved}

    def _base(self, kind: str) -> Any:
        glossy = self.gltf.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness")
        if glossy is not None:
            return glossy.get(f"diffuse{kind}")
        return self.gltf.get("pbrMetallicRoughness", {}).get(f"baseColor{kind}")

    @property
    def factor(self) -> np.ndarray:
        """The linear RGB (3,) that multiplies the texture and the vertex colours."""
        return np.array((self._base("Factor") or [1, 1, 1])[:3], dtype=np.float32)

    @property
    def opacity(self) -> float:
        return [*(self._base("Factor") or [1, 1, 1]), 1.0][3]

    def glow(self, painted: bool) -> "Material | None":
        """Return the emission as a base colour, if the material has no other colour to show.

        That is so of a black one. One that states no colour is white, which only a bright emission hides,
        and only where the mesh is not `painted` with colours of its own.
        """
        factor, texture = self.gltf.get("emissiveFactor", [0, 0, 0]), self.gltf.get("emissiveTexture")
        is_black = self.factor.max() < _BLACK and max(factor) > self.factor.max()
        is_blank = self._base("Factor") is None and self.texture is None and not painted
        if not (is_black or (is_blank and max(factor) >= _BRIGHT)):
            return None
        return Material({"pbrMetallicRoughness": {"baseColorFactor": factor, "baseColorTexture": texture}})

    @property
    def texture(self) -> Texture | None:
        return (self._base("Texture") or {}).get("index")

    @property
    def cutoff(self) -> float:
        """The alpha below which there is no surface, as around a leaf."""
        cutoffs = {"MASK": self.gltf.get("alphaCutoff", 0.5), "BLEND": 0.01}
        return cutoffs.get(self.gltf.get("alphaMode", "OPAQUE"), 0.0)

    @property
    def _placement(self) -> dict[str, Any]:
        reference = self._base("Texture") or {}
        return reference | reference.get("extensions", {}).get("KHR_texture_transform", {})

    @property
    def uv_name(self) -> str:
        return f"TEXCOORD_{self._placement.get('texCoord', 0)}"

    @property
    def wrapping(self) -> tuple[int | None, ...]:
        """How the texture repeats along u and v, in glTF's codes."""
        return tuple(self._placement.get("sampler", {}).get(axis) for axis in ("wrapS", "wrapT"))

    def place(self, uv: np.ndarray) -> np.ndarray:
        """Apply the texture's transform and wrapping to `uv` (S, 2), giving values in 0..1."""
        return np.column_stack(list(map(_wrap, self.moved(uv).T, self.wrapping)))

    def moved(self, uv: np.ndarray) -> np.ndarray:
        """Apply the texture's transform alone."""
        placement = self._placement
        cos, sin = np.cos(placement.get("rotation", 0)), np.sin(placement.get("rotation", 0))
        uv = np.nan_to_num(uv, posinf=0, neginf=0) * placement.get("scale", 1)
        return uv @ np.array([[cos, -sin], [sin, cos]]) + placement.get("offset", 0)


def _wrap(values: np.ndarray, mode: int | None) -> np.ndarray:
    if mode == _CLAMP:
        return np.clip(values, 0, 1)
    return 1 - np.abs(values % 2 - 1) if mode == _MIRROR else values % 1


def uv_from_bottom(uv: ArrayLike | None) -> dict[str, np.ndarray]:
    """Return the vertex attribute for texture coordinates that start at the bottom left, as most do."""
    return {} if uv is None else {"TEXCOORD_0": np.asarray(uv)[:, :2] * [1.0, -1.0] + [0.0, 1.0]}
