"""Read an image file as the tensor that an image input takes."""

from __future__ import annotations

import importlib.util
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from irconv.errors import InputError
from irconv.files.diagnose import head

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int | None, int | None]
"""Height and width. None keeps the image's own."""

_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|RIFF....WEBP|P[1-6]\s"
    rb"|....ftypavif",
    re.DOTALL,
)
_PIXELS = re.compile(r"(rgb|bgr|gr[ae]y),(.+?)\.\.(.+)")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow and OpenCV


@dataclass(frozen=True)
class Pixels:
    """How a model wants its images: the order of the colours, and what black and white are."""

    is_bgr: bool
    black: float
    white: float

    @classmethod
    def parse(cls, text: str) -> Pixels:
        found = _PIXELS.fullmatch(text.lower().replace(" ", ""))
        try:
            black, white = map(float, found.groups()[1:] if found else ())
        except ValueError:
            black = white = math.nan
        if not found or black == white or not math.isfinite(white - black):
            raise InputError(
                f"--pixels {text} is not ORDER,BLACK..WHITE.\n"
                "Write it as rgb,0..1 or bgr,0..255 or grey,-1..1."
            )
        return cls(found[1] == "bgr", black, white)

    def describe(self, channels: int) -> str:
        order = "grey" if channels < 3 else "bgr" if self.is_bgr else "rgb"
        return f"{order},{self.black:g}..{self.white:g}"


def is_image(path: Path) -> bool:
    return bool(_SIGNATURE.match(head(path, 16)))


def images_in(folder: Path) -> list[Path]:
    """Those in subfolders too, since data sets have one for each class. Hidden ones are not."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [
        path
        for path in paths
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and is_image(path)
    ]


def read_image(path: Path, channels: int, size: Size, pixels: Pixels) -> NDArray[np.float32]:
    """The image as (height, width, channels): upright, and stretched to `size`.

    1 to 4 channels are grey, grey and alpha, colour, and colour and alpha. Where the alpha has no
    channel, the image is laid over black, since what lies under transparent pixels is arbitrary.
    """
    planes = _decode(path)
    colours, alpha = planes[..., :-1], planes[..., -1:]
    if channels < 3:
        colours = colours if colours.shape[-1] == 1 else (colours @ _LUMA)[..., np.newaxis]
    else:
        colours = np.broadcast_to(colours, (*colours.shape[:2], 3))
        colours = colours[..., ::-1] if pixels.is_bgr else colours
    planes = colours * alpha if channels % 2 else np.concatenate([colours, alpha], -1)
    planes = _resized(planes, size[0] or planes.shape[0], size[1] or planes.shape[1])
    return np.asarray(planes * (pixels.white - pixels.black) + pixels.black, np.float32)


def _decode(path: Path) -> NDArray[Any]:
    """Grey or RGB, then alpha, in 0..1."""
    if not importlib.util.find_spec("PIL"):
        raise InputError(
            f"Reading {path} needs pillow, which the base install leaves out.\n"
            'In the irconv folder, run: pip install ".[view]"'
        )
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as stored:
            return _planes(ImageOps.exif_transpose(stored), path)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {error}") from None


def _planes(image: Image, path: Path) -> NDArray[Any]:
    if image.mode[0] not in "IF":
        is_grey = image.mode in ("1", "L", "LA")
        return np.asarray(image.convert("LA" if is_grey else "RGBA"), np.float32) / 255
    # Pillow's own conversion would clip 16-bit grey at 255.
    levels, white = np.asarray(image, np.float32), 1 if image.mode == "F" else 2**16 - 1
    if not 0 <= levels.min() <= levels.max() <= white:
        raise InputError(
            f"{path} has values outside 0..{white}, so what white is in it is unknown.\n"
            "Scale it as the model needs, and save it with numpy.savez."
        )
    return np.stack([levels / white, levels != image.info.get("transparency")], -1)


def _resized(planes: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    from PIL import Image

    if planes.shape[:2] == (height, width):
        return planes
    layers = (Image.fromarray(plane.astype(np.float32)) for plane in planes.transpose(2, 0, 1))
    resized = (layer.resize((width, height), Image.Resampling.BILINEAR) for layer in layers)
    return np.stack([np.asarray(layer) for layer in resized], -1)
