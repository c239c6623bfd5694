"""Decode, resize and normalise images for a model's input."""

import struct
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from profiler_cli.core.errors import InputError
from profiler_cli.core.text import as_text
from profiler_cli.core.units import format_shape
from profiler_cli.measure.accuracy.preprocessing import Preprocessing
from profiler_cli.measure.inputs.random import Array

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
#: The mean and the standard deviation of each scaling, for values of 0 to 1.
_SCALINGS: dict[str, tuple[ArrayLike, ArrayLike]] = {
    "0..1": (0, 1),
    "-1..1": (0.5, 0.5),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
#: Width and height.
Size = tuple[int, int]


class ImageFile(NamedTuple):
    """An image file, and the size that its annotations give it."""

    path: Path
    size: Size | None = None


class ImageInput(NamedTuple):
    """The size and the channel layout of the image that an input takes."""

    size: Size
    channels: int
    channels_last: bool


class ImageRegion(NamedTuple):
    """Where a resized image lies within the input. It may reach over the edges."""

    size: Size
    left: int
    top: int


def image_input(shape: tuple[int, ...], layout: str | None = None) -> ImageInput | None:
    """Interpret one item's shape as an image's, or return None if it cannot be one."""
    if len(shape) == 2:
        return ImageInput((shape[1], shape[0]), 1, True)
    if len(shape) == 3 and shape[2] in (1, 3) and layout != "nchw":
        return ImageInput((shape[1], shape[0]), shape[2], True)
    if len(shape) == 3 and shape[0] in (1, 3) and layout != "nhwc":
        return ImageInput((shape[2], shape[1]), shape[0], False)
    return None


def place_image(size: Size, target: Size, resize: str | int | None) -> ImageRegion:
    """Place an image in the input. Sizes round as in torchvision, to match published accuracy."""
    if resize in (None, "stretch"):
        return ImageRegion(target, 0, 0)
    ratios = [wanted / side for wanted, side in zip(target, size, strict=True)]
    if resize == "letterbox":
        width, height = (max(1, round(side * min(ratios))) for side in size)
        return ImageRegion((width, height), (target[0] - width) // 2, (target[1] - height) // 2)
    if isinstance(resize, int) and resize < max(target):
        raise InputError(f'"resize: {resize}" is too small for a crop of {max(target)}.')
    scale = resize / min(size) if isinstance(resize, int) else max(ratios)
    width, height = (int(side * scale + 1e-9) for side in size)
    left, top = round((target[0] - width) / 2), round((target[1] - height) / 2)
    return ImageRegion((width, height), left, top)


def open_image(image_file: ImageFile) -> "Image":
    """Decode a file. EXIF rotation is applied, unless the annotations fit the stored size."""
    from PIL import Image, ImageOps

    name = as_text(str(image_file.path))
    try:
        with Image.open(image_file.path) as stored:
            if stored.mode == "F" or (stored.mode == "I" and stored.format == "TIFF"):
                raise InputError(f"{name} has 32 bits a pixel, of unknown range. Save it with 8.")
            image = ImageOps.exif_transpose(stored)
            image = stored.copy() if image_file.size == stored.size else image
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot read {name}: {error.strerror}.") from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise InputError(f"{name} is not a valid image. Replace or remove it.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} has too many pixels to decode. Shrink it.") from error
    if image_file.size not in (None, image.size):
        actual, stated = format_shape(image.size), format_shape(image_file.size)
        raise InputError(
            f"{name} is {actual}, but its annotations say {stated}. Their boxes would be misplaced."
        )
    if image.mode.startswith("I"):  # 16 bits, which converting would clip
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image


def resize_image(image: "Image", target: ImageInput, settings: Preprocessing) -> Array:
    """Return an image at the input's size, as height x width x channels of 0 to 255."""
    from PIL import Image

    region, mode = place_image(image.size, target.size, settings.resize), "RGB"
    if target.channels == 1:
        mode = "L"
    elif image.mode == "P":  # Pillow warns about a palette's transparency if converted directly
        image = image.convert("RGBA")
    resampling = Image.Resampling[settings.interpolation.upper()]
    resized = image.convert(mode).resize(region.size, resampling)
    canvas = Image.new(mode, target.size, (settings.pad,) * target.channels)
    canvas.paste(resized, (region.left, region.top))
    return np.asarray(canvas).reshape(*reversed(target.size), target.channels)


def scaled(
    array: Array, target: ImageInput | None, pixels: str | None, settings: Preprocessing
) -> Array:
    """Normalise an array that already has the input's shape."""
    is_first = bool(target and not target.channels_last)
    values = np.moveaxis(array, -3, -1) if is_first else array
    values = normalised(values.astype(np.float64), pixels, settings)
    return np.moveaxis(values, -1, -3) if is_first else values


def normalised(values: Array, pixels: str | None, settings: Preprocessing) -> Array:
    """Normalise channels-last values. `mean` and `std` are in the model's channel order."""
    is_for_colour = pixels == "imagenet" or 3 in map(len, (settings.mean, settings.std))
    if is_for_colour and values.shape[-1:] != (3,):
        raise InputError("its input is not RGB, but the scaling is for three channels.")
    if pixels not in (None, "0..255"):
        mean, deviation = _SCALINGS[pixels or ""]
        values = (values / 255 - np.asarray(mean)) / np.asarray(deviation)
    if settings.channels == "bgr" and values.shape[-1:] == (3,):
        values = values[..., ::-1]
    if settings.mean or settings.std:
        values = (values - np.asarray(settings.mean or 0)) / np.asarray(settings.std or 1)
    return values
