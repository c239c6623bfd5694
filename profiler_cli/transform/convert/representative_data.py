"""Read the data that sets an int8 model's ranges."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.units import format_shape
from profiler_cli.graph.ir.model import Tensor
from profiler_cli.measure.accuracy import images
from profiler_cli.measure.accuracy.datasets.arrays import ArrayDataset
from profiler_cli.measure.accuracy.datasets.base import spread
from profiler_cli.measure.accuracy.io_matching import Port, counterparts, layouts, moved
from profiler_cli.measure.accuracy.preprocessing import Preprocessing
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.user_arrays import convert, load_file
from profiler_cli.transform.convert.cache import files_in

#: The inputs of one inference.
Sample = list[Array]
_MAX_ITEMS, _MAX_BYTES = 512, 1 << 30
_FLAG = "--calibration"


def read_calibration(
    path: Path,
    ports: Sequence[Port],
    batch: int,
    pixels: str | None,
    scoring: Preprocessing | None = None,
) -> tuple[list[Sample], list[str]]:
    """Return the samples, and what the user should know about them. Items fill a batch.

    `scoring` is the preprocessing of the data that the model is to be scored on.
    """
    preprocessing = scoring or Preprocessing(pixels=pixels)
    files = [
        f
        for f in files_in(path)
        if f == path or f.suffix.lower() in (*images.SUFFIXES, ".npy", ".npz")
    ]
    if not files:
        raise InputError(f"{_FLAG} {path} holds no .npy file, .npz file or image.")
    shapes = [tuple(size or 0 for size in port.shape or ()) for port in ports]
    single = [
        p._replace(shape=(1, *s[1:]) if batch > 1 else s)
        for p, s in zip(ports, shapes, strict=True)
    ]
    item_bytes = 4 * sum(int(np.prod(shape)) for shape in shapes) // batch
    limit = max(1, min(_MAX_ITEMS, _MAX_BYTES // max(1, item_bytes)))

    chosen, notes = spread(len(files), limit, (file.parent for file in files)), list[str]()
    per_file = -(-limit // len(chosen))
    items = [
        item for n in chosen for item in _items(files[n], single, preprocessing, per_file, notes)
    ]
    if len(chosen) < len(files):
        notes.append(f"Calibration took {len(chosen):,} of {len(files):,} files, evenly spread.")
    has_images = any(file.suffix.lower() in images.SUFFIXES for file in files)
    if pixels and not (has_images or scoring):
        raise InputError(f"--pixels is for images, and {path} has arrays. Scale those yourself.")
    if has_images and not (preprocessing.pixels or preprocessing.mean or preprocessing.std):
        notes.append("The images' pixels were scaled to 0..1. For another range, add --pixels.")
    groups = (
        [items[(first + n) % len(items)] for n in range(batch)]
        for first in range(0, len(items), batch)
    )
    samples = [
        group[0] if batch == 1 else list(map(np.concatenate, zip(*group, strict=True)))
        for group in groups
    ]
    return samples, notes


def item_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Return the shape of one sample in each array of a file, if the file is a stack of them."""
    try:
        return ArrayDataset(path, Preprocessing(), None).input_shapes
    except InputError:  # `read_calibration` has the message for it
        return {}


def _items(
    path: Path, ports: Sequence[Port], preprocessing: Preprocessing, limit: int, notes: list[str]
) -> Iterator[Sample]:
    if path.suffix.lower() in images.SUFFIXES:
        if len(ports) > 1:
            raise InputError(
                f"the model has several inputs, so {_FLAG} needs an .npz with an array for each."
            )
        yield [_read_image(path, ports[0], preprocessing)]
        return
    arrays = load_file(path, _FLAG)
    # The file that --data takes will do: its labels are no input.
    is_labelled = len(ports) == 1 and arrays.keys() == {"x", "y"}
    names = ["x"] if is_labelled else list(arrays)
    wanted = [port._replace(shape=None) for port in ports]
    order = counterparts(wanted, [Port((name,)) for name in names])
    is_unnamed = all(name.startswith("arr_") for name in names)
    if order is None or (len(ports) > 1 and not is_unnamed and not _has_names(ports, names)):
        raise InputError(
            f"{_FLAG} {path} has the arrays {listing(name or '(one)' for name in names)}. Name one "
            f"for each input: {listing(port.names[0] for port in ports)}."
        )
    stacks = [_stack(path, arrays[names[i]], port) for port, i in zip(ports, order, strict=True)]
    counts = {len(stack) for stack in stacks}
    if len(counts) > 1 or 0 in counts:
        raise InputError(
            f"{_FLAG} {path} has {listing(map(str, sorted(counts)))} samples for its inputs. "
            "Give every input the same number, and at least one."
        )
    chosen = spread(len(stacks[0]), limit)
    if len(chosen) < len(stacks[0]) and not notes:
        notes.append(
            f"Calibration took {len(chosen):,} of {path.name}'s {len(stacks[0]):,} samples."
        )
    if preprocessing.scales and any(stack.dtype.kind == "f" for stack in stacks):
        notes.append(f"The floats of {_FLAG} were taken as they are, with no preprocessing.")
    for n in chosen:
        pairs = zip(stacks, ports, strict=True)
        yield [_typed(path, np.asarray(stack[n]), port, preprocessing) for stack, port in pairs]


def _read_image(path: Path, port: Port, preprocessing: Preprocessing) -> Array:
    """Return an image in a port's shape: upright, grey or RGB, and of its size."""
    shape = tuple(size or 0 for size in port.shape or ())
    image_input = (
        images.image_input(shape[-3:], preprocessing.layout) if len(shape) in (3, 4) else None
    )
    if image_input is None:
        raise InputError(
            f'the input "{port.names[0]}" takes {format_shape(shape)}, which is not an image. '
            f"Give {_FLAG} arrays."
        )
    image = images.open_image(images.ImageFile(path))
    values = images.resize_image(image, image_input, preprocessing).astype(np.float32)
    if "float" in (port.dtype or ""):
        values = images.normalised(values, preprocessing.stated_pixels or "0..1", preprocessing)
    values = values if image_input.channels_last else np.moveaxis(values, 2, 0)
    return port.stored(values.reshape(shape))


def _has_names(ports: Sequence[Port], names: Sequence[str]) -> bool:
    return all(set(port.names) & set(names) for port in ports)


def _stack(path: Path, array: Array, port: Port) -> Array:
    """Return an array as samples x the port's shape. It may be one sample, or lack the batch."""
    shape = port.shape or ()
    views = [array[None], array]
    if shape[:1] == (1,):
        views += [array[None, None], *([array[:, None]] if array.ndim else [])]
    # Grey images often come without their one channel.
    views += [view[..., None] for view in views if len(shape) == 4 and view.ndim == 4]
    fits = [(view, move) for view in views for move in layouts(view.shape[1:], shape)]
    if not fits:
        many = format_shape(("N", *shape[shape[:1] == (1,) :])).replace("<N>", "N")
        raise InputError(
            f'{_FLAG} {path} has the shape {format_shape(array.shape)}, but "{port.names[0]}" '
            f"takes {format_shape(shape)}. Save N samples as {many}, or set the input with --shape."
        )
    stack, (start, end) = min(fits, key=lambda fit: any(fit[1]))
    return moved(stack, (start + (start > 0), end + (end > 0)))


def _typed(path: Path, array: Array, port: Port, preprocessing: Preprocessing) -> Array:
    if preprocessing.scales and array.dtype == np.uint8 and "float" in (port.dtype or ""):
        image_input = (
            images.image_input(array.shape[-3:], preprocessing.layout) if array.ndim > 2 else None
        )
        array = images.scaled(array, image_input, preprocessing.stated_pixels, preprocessing)
    typed = convert(array, Tensor(port.names[0], port.dtype, port.shape), _FLAG)
    if typed.dtype.kind == "f" and not np.isfinite(typed).all():
        raise InputError(f"{_FLAG} {path} holds NaN or infinity. Take those samples out.")
    return typed
