"""Pictures as a model's input."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from profiler_cli.errors import InputError
from profiler_cli.evaluation.ports import Port
from profiler_cli.measure.generated import Array
from profiler_cli.units import format_shape

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
#: What is taken from values of 0 to 1, and what they are then divided by.
_SCALINGS: dict[str, tuple[ArrayLike, ArrayLike]] = {
    "0..1": (0, 1),
    "0..255": (0, 1 / 255),
    "-1..1": (0.5, 0.5),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


def read_image(path: Path, port: Port, pixels: str | None) -> Array:
    """Return a picture in a port's shape: upright, grey or RGB, and stretched to its size."""
    from PIL import Image, ImageOps

    shape = tuple(size or 0 for size in port.shape or ())
    sizes = shape[1:] if len(shape) == 4 else shape
    if len(sizes) != 3 or not {1, 3} & {sizes[0], sizes[2]}:
        raise InputError(
            f'its input "{port.names[0]}" takes {format_shape(shape)}, which is no picture. '
            "Give --calibration arrays."
        )
    is_last = sizes[2] in (1, 3)
    height, width, channels = sizes if is_last else (*sizes[1:], sizes[0])
    if pixels == "imagenet" and channels == 1:
        raise InputError("--pixels imagenet is for RGB, and it takes grey pictures.")
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # 16 bits, which converting would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGB" if channels == 3 else "L")
            image = image.resize((width, height), Image.Resampling.BILINEAR)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"--calibration {path} is not a whole image. Take it out.") from error
    values = np.asarray(image, np.float32).reshape(height, width, channels)
    if "float" in (port.dtype or ""):
        mean, deviation = _SCALINGS[pixels or "0..1"]
        values = (values / 255 - np.asarray(mean)) / np.asarray(deviation)
    return port.stored((values if is_last else np.moveaxis(values, 2, 0)).reshape(shape))
