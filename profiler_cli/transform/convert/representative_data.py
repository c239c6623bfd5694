"""Read the data that sets an int8 model's ranges."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.units import format_shape
from profiler_cli.graph.ir.model import Tensor
from profiler_cli.measure.accuracy import images
from profiler_cli.measure.accuracy.datasets.base import spread
from profiler_cli.measure.accuracy.images import SUFFIXES
from profiler_cli.measure.accuracy.io_matching import Port, counterparts, layouts, moved
from profiler_cli.measure.accuracy.preprocessing import Preprocessing
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.user_arrays import convert, load_file
from profiler_cli.transform.convert.cache import files_in

#: The inputs of one inference.
Sample = list[Array]
_MOST_ITEMS, _MOST_BYTES = 512, 1 << 30
_FLAG = "--calibration"


def read_calibration(
    path: Path,
    ports: Sequence[Port],
    batch: int,
    pixels: str | None,
    shared: Preprocessing | None = None,
) -> tuple[list[Sample], list[str]]:
    """Return the samples, and what the user should know about them. Items fill a batch.

    `shared` is the preprocessing of the data that the model is to be scored on.
    """
    rules = shared or Preprocessing(pixels=pixels)
    files = [
        f for f in files_in(path) if f == path or f.suffix.lower() in (*SUFFIXES, ".npy", ".npz")
    ]
    if not files:
        raise InputError(f"{_FLAG} {path} holds no .npy file, .npz file or image.")
    shapes = [tuple(size or 0 for size in port.shape or ()) for port in ports]
    single = [
        p._replace(shape=(1, *s[1:]) if batch > 1 else s)
        for p, s in zip(ports, shapes, strict=True)
    ]
    item_bytes = 4 * sum(int(np.prod(shape)) for shape in shapes) // batch
    most = max(1, min(_MOST_ITEMS, _MOST_BYTES // max(1, item_bytes)))

    chosen, notes = spread(len(files), most, (file.parent for file in files)), list[str]()
    share = -(-most // len(chosen))
    items = [item for n in chosen for item in _items(files[n], single, rules, share, notes)]
    if len(chosen) < len(files):
        notes.append(
            f"Calibration took {len(chosen):,} of the {len(files):,} files, evenly spread."
        )
    has_images = any(file.suffix.lower() in SUFFIXES for file in files)
    if pixels and not (has_images or shared):
        raise InputError(f"--pixels is for images, and {path} has arrays. Scale those yourself.")
    if has_images and not (rules.pixels or rules.mean or rules.std):
        notes.append("The images' pixels were scaled to 0..1. If it expects others, add --pixels.")
    groups = (
        [items[(first + n) % len(items)] for n in range(batch)]
        for first in range(0, len(items), batch)
    )
    samples = [
        group[0] if batch == 1 else list(map(np.concatenate, zip(*group, strict=True)))
        for group in groups
    ]
    return samples, notes


def _items(
    path: Path, ports: Sequence[Port], rules: Preprocessing, most: int, notes: list[str]
) -> Iterator[Sample]:
    if path.suffix.lower() in SUFFIXES:
        if len(ports) > 1:
            raise InputError(
                f"it has several inputs, so {_FLAG} must be an .npz file with an array for each."
            )
        yield [_read_image(path, ports[0], rules)]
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
            "Give each as many, and at least one."
        )
    chosen = spread(len(stacks[0]), most)
    if len(chosen) < len(stacks[0]) and not notes:
        notes.append(
            f"Calibration took {len(chosen):,} of {path.name}'s {len(stacks[0]):,} samples."
        )
    if rules.scales and any(stack.dtype.kind == "f" for stack in stacks):
        notes.append(f"The floats of {_FLAG} were taken as they are, with no preprocessing.")
    for n in chosen:
        pairs = zip(stacks, ports, strict=True)
        yield [_typed(path, np.asarray(stack[n]), port, rules) for stack, port in pairs]


def _read_image(path: Path, port: Port, rules: Preprocessing) -> Array:
    """Return a picture in a port's shape: upright, grey or RGB, and of its size."""
    shape = tuple(size or 0 for size in port.shape or ())
    canvas = images.image_input(shape[-3:], rules.layout) if len(shape) in (3, 4) else None
    if canvas is None:
        raise InputError(
            f'its input "{port.names[0]}" takes {format_shape(shape)}, which is no picture. '
            f"Give {_FLAG} arrays."
        )
    image = images.open_image(images.ImageFile(path))
    values = images.resize_image(image, canvas, rules).astype(np.float32)
    if "float" in (port.dtype or ""):
        values = images.normalised(values, rules.stated_pixels or "0..1", rules)
    values = values if canvas.channels_last else np.moveaxis(values, 2, 0)
    return port.stored(values.reshape(shape))


def _has_names(ports: Sequence[Port], names: Sequence[str]) -> bool:
    return all(set(port.names) & set(names) for port in ports)


def _stack(path: Path, array: Array, port: Port) -> Array:
    """Return an array as samples x the port's shape. It may be one sample, or lack the batch."""
    shape = port.shape or ()
    readings = [array[None], array]
    if shape[:1] == (1,):
        readings += [array[None, None], *([array[:, None]] if array.ndim else [])]
    # Grey images often come without their one channel.
    readings += [each[..., None] for each in readings if len(shape) == 4 and each.ndim == 4]
    fits = [(each, move) for each in readings for move in layouts(each.shape[1:], shape)]
    if not fits:
        many = format_shape(("N", *shape[shape[:1] == (1,) :])).replace("<N>", "N")
        raise InputError(
            f'{_FLAG} {path} has the shape {format_shape(array.shape)}, but "{port.names[0]}" '
            f"takes {format_shape(shape)}. Save N samples as {many}, or set the input with --shape."
        )
    stack, (start, end) = min(fits, key=lambda fit: any(fit[1]))
    return moved(stack, (start + (start > 0), end + (end > 0)))


def _typed(path: Path, array: Array, port: Port, rules: Preprocessing) -> Array:
    if rules.scales and array.dtype == np.uint8 and "float" in (port.dtype or ""):
        canvas = images.image_input(array.shape[-3:], rules.layout) if array.ndim > 2 else None
        array = images.scaled(array, canvas, rules.stated_pixels, rules)
    typed = convert(array, Tensor(port.names[0], port.dtype, port.shape), _FLAG)
    if typed.dtype.kind == "f" and not np.isfinite(typed).all():
        raise InputError(f"{_FLAG} {path} holds NaN or infinity. Take those samples out.")
    return typed
