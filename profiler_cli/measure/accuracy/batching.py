"""From the items of some data to the tensors that a model takes."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.units import format_shape
from profiler_cli.graph.ir.model import Tensor
from profiler_cli.measure.accuracy import images
from profiler_cli.measure.accuracy.datasets.base import SOLE_INPUT, Dataset
from profiler_cli.measure.accuracy.io_matching import Port, find_port, layouts, moved, without_ones
from profiler_cli.measure.accuracy.preprocessing import Preprocessing
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.user_arrays import convert

_RANGES = {"0..1": (0, 1), "0..255": (0, 255), "-1..1": (-1, 1)}
#: Calibration cuts off a few outliers. Data in other units is cut off far more, or hardly stirs.
_MOST_CLIPPED, _FEWEST_STEPS = 0.05, 4
_LEAST_BRIGHT = 64


class InputAdapter:
    """One of a model's inputs, and what the data has for it."""

    def __init__(
        self,
        port: Port,
        batch: int,
        batch_axis: int | None,
        preprocessing: Preprocessing,
        twin: Port | None = None,
        layout: tuple[int, int] = (0, 0),
    ) -> None:
        """A `twin` may say what integers stand for. `layout` is the move that a converter made."""
        port = port.scaled_like(twin) if twin else port
        self._is_real = bool(port.scale) or "float" in (port.dtype or "")
        self.port, self._batch, self._axis, self._preprocessing = (
            port,
            batch,
            batch_axis,
            preprocessing,
        )
        self._quantized = port if port.scale else twin if twin and twin.scale else None
        self._shape = self._whole = tuple(size or 0 for size in port.shape or ())
        if batch_axis is not None:
            self._shape = (*self._whole[:batch_axis], 1, *self._whole[batch_axis + 1 :])
        self._layout, self._notes = layout, dict[str, None]()
        self._seen = self._clipped = 0
        self._steps = self._peak = 0.0
        item = self._shape[1:] if self._shape[:1] == (1,) and len(self._shape) > 2 else self._shape
        self.canvas = (
            images.image_input(item, preprocessing.layout) if len(self._shape) > 2 else None
        )

    def tensors(self, dataset: Dataset, name: str) -> Iterator[Array]:
        """Yield the input of each inference. The last batch is filled with its last item."""
        items = (self._item(value, dataset, n) for n, value in enumerate(dataset.values(name)))
        while group := list(islice(items, self._batch)):
            if self._axis is None and len(group) > 1:
                raise InputError(f'its input "{self.port.names[0]}" has no batch. Use --batch 1.')
            group += group[-1:] * (self._batch - len(group))
            yield np.concatenate(group, self._axis) if self._batch > 1 else group[0]
        self._check_peak()

    def warnings(self) -> Iterator[str]:
        """Say what was assumed, and what looks wrong."""
        yield from self._notes
        if self.port.scale and self._seen:
            low, high = _range_of(self.port)
            takes = f'the {low:.3g} to {high:.3g} that "{self.port.names[0]}" can take'
            if self._clipped > _MOST_CLIPPED * self._seen:
                fraction = self._clipped / self._seen
                yield f"{fraction:.0%} of the values are outside {takes}. Check their scaling."
            elif self._steps < _FEWEST_STEPS:
                yield f"The values use hardly any of {takes}. Check their scaling."

    def _item(self, value: Array | images.ImageFile, dataset: Dataset, position: int) -> Array:
        if isinstance(value, images.ImageFile) or self._preprocessing.resize:
            real = self._from_picture(value)
        else:
            value = self._fitted(value, dataset)
            if self._is_real and self._preprocessing.scales:
                real = self._scaled(value)
            elif self._quantized and value.dtype.name == self._quantized.dtype:
                real = self._quantized.real(value)
            elif self._preprocessing.scales and self.canvas:
                real = images.scaled(value, self.canvas, None, self._order_only())
            else:
                real = self._as_it_is(value)
        if real.dtype.kind == "f" and not np.isfinite(real).all():
            raise InputError(f"{dataset.item_name(position)} holds NaN or infinity. Take it out.")
        return self._stored(real.reshape(self._shape))

    def _fitted(self, array: Array, dataset: Dataset) -> Array:
        """Only axes of 1 may come and go, and the channels move. Nothing else is reshaped."""
        full = array.reshape((1,) * (len(self._shape) - array.ndim) + array.shape)
        moves = list(layouts(full.shape, self._shape))
        if any(self._layout) and self._layout in moves:
            return moved(full, self._layout)
        if without_ones(array.shape) == without_ones(self._shape):
            return array.reshape(self._shape)
        if moves and len(self._shape) > 3:
            self._notes["The data's channels were moved to where the model has them."] = None
            return moved(full, moves[0])
        raise InputError(
            f"each item of {dataset.name or 'the data'} is {format_shape(array.shape)}, and its "
            f'input "{self.port.names[0]}" takes {format_shape(self._whole)}. Save the items in '
            "that shape, or set the input's with --shape."
        )

    def _from_picture(self, value: Array | images.ImageFile) -> Array:
        from PIL import Image

        canvas = self.canvas
        if canvas is None or len(without_ones(self._shape)) < 2:
            raise InputError(
                f'its input "{self.port.names[0]}" takes {format_shape(self._whole)}, which is no '
                "picture. Give it arrays, or set its size with --shape."
            )
        if isinstance(value, images.ImageFile):
            image = images.open_image(value)
        elif value.dtype == np.uint8 and (own := images.image_input(value.shape)):
            last = value if own.channels_last else np.moveaxis(value, 0, -1)
            image = Image.fromarray(last.reshape(*own.size[::-1], -1).squeeze())
        else:
            raise InputError('"resize" is for images, and for arrays that hold them as uint8.')
        values = images.resize_image(image, canvas, self._preprocessing).astype(np.float32)
        if not self._is_real:  # the model scales them
            values = images.normalised(values, None, self._order_only())
            values = values - 128 * (self.port.dtype == "int8")
        else:
            values = images.normalised(values, self._pixels(), self._preprocessing)
        return values if canvas.channels_last else np.moveaxis(values, 2, 0)

    def _pixels(self) -> str:
        """Return the scaling that is stated, or else the one that the model suggests."""
        if stated := self._preprocessing.stated_pixels:
            return stated
        found = _range_of(self._quantized) if self._quantized else (np.nan, np.nan)
        near = (k for k, ends in _RANGES.items() if np.allclose(found, ends, atol=ends[1] / 50))
        pixels = next(near, None)
        why = "which is its input's range" if pixels else "by default"
        self._notes[
            f"Pixels were scaled to {pixels or '0..1'}, {why}. If the model was trained on "
            "others, add --pixels or --preprocess."
        ] = None
        return pixels or "0..1"

    def _scaled(self, array: Array) -> Array:
        pixels = (
            self._pixels()
            if array.dtype == np.uint8 and self.canvas
            else self._preprocessing.pixels
        )
        if array.dtype != np.uint8:
            self._peak = max(self._peak, float(abs(array).max(initial=0)))
        return images.scaled(array, self.canvas, pixels, self._preprocessing)

    def _check_peak(self) -> None:
        """Only the whole set tells its scale, since one picture may be dark."""
        stated, implied = self._preprocessing.pixels, self._preprocessing.stated_pixels
        if stated not in (None, "0..255") and 0 < self._peak <= 1:
            raise InputError("--pixels takes values of 0 to 255, and the data is scaled already.")
        if self.canvas and not stated and implied == "0..1" and _LEAST_BRIGHT < self._peak <= 255:
            raise InputError(
                f"the data reaches {self._peak:g}, and the mean and std suit values of 0 to 1. To "
                "divide it by 255 first, add --pixels 0..1, or else --pixels 0..255."
            )

    def _order_only(self) -> Preprocessing:
        """Return as much of the preprocessing as suits an input that takes plain integers."""
        if (
            self._preprocessing.stated_pixels not in (None, "0..255")
            or self._preprocessing.mean
            or self._preprocessing.std
        ):
            self._notes[
                f'"{self.port.names[0]}" takes plain {self.port.dtype}, so nothing was scaled.'
            ] = None
        return Preprocessing(channels=self._preprocessing.channels)

    def _as_it_is(self, array: Array) -> Array:
        if self._is_real and array.dtype.name in ("uint8", "int8"):
            self._notes[
                f"The data's {array.dtype.name} values were taken as the real ones. If the model "
                "expects them scaled, add --pixels or --preprocess."
            ] = None
        return array

    def _stored(self, real: Array) -> Array:
        port = self.port
        if port.scale is None or real.dtype.kind not in "biuf":
            return convert(real, Tensor(port.names[0], port.dtype, port.shape), "--data")
        (low, high), step = _range_of(port), port.scale[0]
        self._seen += real.size
        self._clipped += int(((real < low - step) | (real > high + step)).sum())
        self._steps = max(self._steps, float(np.abs(real.astype(np.float32)).max()) / step)
        return port.stored(real)


def match_arrays(ports: Sequence[Port], dataset: Dataset, needs_labels: bool) -> list[str]:
    """Return which of the data's values goes to each input."""
    offered: Mapping[str, Port] = {
        name: Port((name,))
        for name in dataset.shapes
        if not (name == dataset.label_name and (needs_labels or len(ports) == 1))
    }
    found = [find_port(list(offered.values()), *port.names) for port in ports]
    if None not in found and len(set(found)) == len(ports):
        return [list(offered)[position or 0] for position in found]
    if len(ports) == 1 and (SOLE_INPUT in offered or len(offered) == 1):
        return [SOLE_INPUT if SOLE_INPUT in offered else next(iter(offered))]
    if None in dataset.shapes.values():
        raise InputError("it has several inputs, so --data must have an array for each.")
    raise InputError(
        f"{dataset.name or 'the data'} has the arrays {listing(dataset.shapes)}. Name one for each "
        f"input ({listing(port.names[0] for port in ports)}), and the labels y or labels."
    )


def _range_of(port: Port) -> tuple[float, float]:
    limits = np.iinfo(port.dtype or "")
    low, high = port.real(np.array([limits.min, limits.max]))
    return float(low), float(high)
