"""Pictures as a model's input."""

import struct
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from profiler_cli.core.errors import InputError
from profiler_cli.core.text import as_text
from profiler_cli.measure.accuracy.preprocessing import Preprocessing
from profiler_cli.measure.inputs.random import Array

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
#: What is taken from values of 0 to 1, and what they are then divided by.
_SCALINGS: dict[str, tuple[ArrayLike, ArrayLike]] = {
    "0..1": (0, 1),
    "-1..1": (0.5, 0.5),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
#: Width and height.
Size = tuple[int, int]


class ImageFile(NamedTuple):
    """A file, and the size that its annotations give it."""

    path: Path
    size: Size | None = None


class ImageInput(NamedTuple):
    """The picture that an input takes."""

    size: Size
    channels: int
    channels_last: bool


class ImageRegion(NamedTuple):
    """Where a picture lies on a canvas, once it is resized. It may reach over the edges."""

    size: Size
    left: int
    top: int


def image_input(shape: tuple[int, ...], layout: str | None = None) -> ImageInput | None:
    """Read one item's shape as a picture's, if it can be one."""
    if len(shape) == 2:
        return ImageInput((shape[1], shape[0]), 1, True)
    if len(shape) == 3 and shape[2] in (1, 3) and layout != "nchw":
        return ImageInput((shape[1], shape[0]), shape[2], True)
    if len(shape) == 3 and shape[0] in (1, 3) and layout != "nhwc":
        return ImageInput((shape[2], shape[1]), shape[0], False)
    return None


def place_image(size: Size, canvas: Size, resize: str | int | None) -> ImageRegion:
    """Place a picture. Sizes round as torchvision's do, so that its published figures hold."""
    if resize in (None, "stretch"):
        return ImageRegion(canvas, 0, 0)
    ratios = [wanted / own for wanted, own in zip(canvas, size, strict=True)]
    if resize == "letterbox":
        width, height = (max(1, round(side * min(ratios))) for side in size)
        return ImageRegion((width, height), (canvas[0] - width) // 2, (canvas[1] - height) // 2)
    if isinstance(resize, int) and resize < max(canvas):
        raise InputError(f'"resize: {resize}" leaves too little for a crop of {max(canvas)}.')
    scale = resize / min(size) if isinstance(resize, int) else max(ratios)
    width, height = (int(side * scale + 1e-9) for side in size)
    return ImageRegion(
        (width, height), round((canvas[0] - width) / 2), round((canvas[1] - height) / 2)
    )


def open_image(image_file: ImageFile) -> "Image":
    """Decode a file. It is turned upright, unless its annotations are for it as it is stored."""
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
        raise InputError(f"{name} is not a whole image. Mend it, or take it out.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} has too many pixels to decode. Shrink it.") from error
    if image_file.size not in (None, image.size):
        raise InputError(
            "{} is {}x{}, and its annotations say {}x{}. Their boxes would be misplaced.".format(
                name, *image.size, *image_file.size or ()
            )
        )
    if image.mode.startswith("I"):  # 16 bits, which converting would clip
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image


def resize_image(image: "Image", canvas: ImageInput, preprocessing: Preprocessing) -> Array:
    """Return a picture at a canvas's size, as height x width x channels of 0 to 255."""
    from PIL import Image

    frame, mode = place_image(image.size, canvas.size, preprocessing.resize), "RGB"
    if canvas.channels == 1:
        mode = "L"
    elif image.mode == "P":  # Pillow warns of a palette's transparency on the direct way
        image = image.convert("RGBA")
    resized = image.convert(mode).resize(
        frame.size, Image.Resampling[preprocessing.interpolation.upper()]
    )
    ground = Image.new(mode, canvas.size, (preprocessing.pad,) * canvas.channels)
    ground.paste(resized, (frame.left, frame.top))
    return np.asarray(ground).reshape(*reversed(canvas.size), canvas.channels)


def scaled(
    array: Array, canvas: ImageInput | None, pixels: str | None, preprocessing: Preprocessing
) -> Array:
    """Scale an array that has an input's shape already."""
    is_first = bool(canvas and not canvas.channels_last)
    values = np.moveaxis(array, -3, -1) if is_first else array
    values = normalised(values.astype(np.float64), pixels, preprocessing)
    return np.moveaxis(values, -1, -3) if is_first else values


def normalised(values: Array, pixels: str | None, preprocessing: Preprocessing) -> Array:
    """Scale values whose last axis is the channels. `mean` and `std` go by the model's order."""
    is_for_colour = pixels == "imagenet" or 3 in map(len, (preprocessing.mean, preprocessing.std))
    if is_for_colour and values.shape[-1:] != (3,):
        raise InputError("its input is not RGB, and the scaling is for three channels.")
    if pixels not in (None, "0..255"):
        mean, deviation = _SCALINGS[pixels or ""]
        values = (values / 255 - np.asarray(mean)) / np.asarray(deviation)
    if preprocessing.channels == "bgr" and values.shape[-1:] == (3,):
        values = values[..., ::-1]
    if preprocessing.mean or preprocessing.std:
        values = (values - np.asarray(preprocessing.mean or 0)) / np.asarray(preprocessing.std or 1)
    return values
