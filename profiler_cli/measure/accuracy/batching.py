"""Turn the items of a dataset into the input tensors of a model."""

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
#: Calibration clips a few outliers. Data in other units is clipped far more, or barely moves.
_MAX_CLIPPED, _MIN_LSB = 0.05, 4
_MIN_BRIGHT_PIXEL = 64


class InputAdapter:
    """Converts a dataset's values for one input of a model, and notes what it had to assume."""

    def __init__(
        self,
        port: Port,
        batch: int,
        batch_axis: int | None,
        settings: Preprocessing,
        counterpart: Port | None = None,
        layout: tuple[int, int] = (0, 0),
    ) -> None:
        """`counterpart` is the same input of a related model, which may have its quantization.

        `layout` is the move of an axis that a converter made.
        """
        port = port.scaled_like(counterpart) if counterpart else port
        self._is_real = bool(port.scale) or "float" in (port.dtype or "")
        self.port, self._batch, self._axis, self._settings = port, batch, batch_axis, settings
        self._quantized = next((p for p in (port, counterpart) if p and p.scale), None)
        self._shape = self._full_shape = tuple(size or 0 for size in port.shape or ())
        if batch_axis is not None:
            self._shape = (*self._full_shape[:batch_axis], 1, *self._full_shape[batch_axis + 1 :])
        self._name, self._layout, self._notes = port.names[0], layout, dict[str, None]()
        self._seen = self._clipped = 0
        self._peak_lsb = self._peak = 0.0
        item = self._shape[1:] if self._shape[:1] == (1,) and len(self._shape) > 2 else self._shape
        self.image = images.image_input(item, settings.layout) if len(self._shape) > 2 else None

    def tensors(self, dataset: Dataset, name: str) -> Iterator[Array]:
        """Yield the input of each inference. The last batch is padded with its last item."""
        items = (self._item(value, dataset, n) for n, value in enumerate(dataset.values(name)))
        while group := list(islice(items, self._batch)):
            if self._axis is None and len(group) > 1:
                raise InputError(f'its input "{self._name}" has no batch. Use --batch 1.')
            group += group[-1:] * (self._batch - len(group))
            yield np.concatenate(group, self._axis) if self._batch > 1 else group[0]
        self._check_peak()

    def warnings(self) -> Iterator[str]:
        """Say what was assumed, and what looks wrong."""
        yield from self._notes
        if self.port.scale and self._seen:
            low, high = _real_range(self.port)
            takes = f'the {low:.3g} to {high:.3g} that "{self._name}" can take'
            if self._clipped > _MAX_CLIPPED * self._seen:
                fraction = self._clipped / self._seen
                yield f"{fraction:.0%} of the values are outside {takes}. Check their scaling."
            elif self._peak_lsb < _MIN_LSB:
                yield f"The values cover almost none of {takes}. Check their scaling."

    def _note(self, warning: str) -> None:
        self._notes[warning] = None

    def _item(self, value: Array | images.ImageFile, dataset: Dataset, position: int) -> Array:
        if isinstance(value, images.ImageFile) or self._settings.resize:
            real = self._from_image(value)
        else:
            value = self._fit_shape(value, dataset)
            if self._is_real and self._settings.scales:
                real = self._scaled(value)
            elif self._quantized and value.dtype.name == self._quantized.dtype:
                real = self._quantized.real(value)
            elif self._settings.scales and self.image:
                real = images.scaled(value, self.image, None, self._channel_order_only())
            else:
                real = self._unscaled(value)
        if real.dtype.kind == "f" and not np.isfinite(real).all():
            raise InputError(f"{dataset.item_name(position)} holds NaN or infinity. Remove it.")
        return self._encode(real.reshape(self._shape))

    def _fit_shape(self, array: Array, dataset: Dataset) -> Array:
        """Fit an item to the input, by adding or dropping axes of 1 or by moving the channels."""
        full = array.reshape((1,) * (len(self._shape) - array.ndim) + array.shape)
        moves = list(layouts(full.shape, self._shape))
        if any(self._layout) and self._layout in moves:
            return moved(full, self._layout)
        if without_ones(array.shape) == without_ones(self._shape):
            return array.reshape(self._shape)
        if moves and len(self._shape) > 3:
            self._note("The data's channels were moved to where the model has them.")
            return moved(full, moves[0])
        raise InputError(
            f"each item of {dataset.name or 'the data'} is {format_shape(array.shape)}, but its "
            f'input "{self._name}" takes {format_shape(self._full_shape)}. Save the items '
            "in that shape, or set the input's shape with --shape."
        )

    def _from_image(self, value: Array | images.ImageFile) -> Array:
        from PIL import Image

        image_input = self.image
        if image_input is None or len(without_ones(self._shape)) < 2:
            raise InputError(
                f'its input "{self._name}" takes {format_shape(self._full_shape)}, which '
                "is not an image. Give it arrays, or set its size with --shape."
            )
        if isinstance(value, images.ImageFile):
            image = images.open_image(value)
        elif value.dtype == np.uint8 and (array_input := images.image_input(value.shape)):
            last = value if array_input.channels_last else np.moveaxis(value, 0, -1)
            image = Image.fromarray(last.reshape(*array_input.size[::-1], -1).squeeze())
        else:
            raise InputError('"resize" is for images, and for arrays that hold them as uint8.')
        values = images.resize_image(image, image_input, self._settings).astype(np.float32)
        if not self._is_real:  # the model scales them
            values = images.normalised(values, None, self._channel_order_only())
            values = values - 128 if self.port.dtype == "int8" else values
        else:
            values = images.normalised(values, self._pixels(), self._settings)
        return values if image_input.channels_last else np.moveaxis(values, 2, 0)

    def _pixels(self) -> str:
        """Return the pixel scaling that the user stated, or else the one that the model implies."""
        if stated := self._settings.stated_pixels:
            return stated
        found = _real_range(self._quantized) if self._quantized else (np.nan, np.nan)
        near = (k for k, ends in _RANGES.items() if np.allclose(found, ends, atol=ends[1] / 50))
        pixels = next(near, None)
        why = "which is its input's range" if pixels else "by default"
        self._note(
            f"Pixels were scaled to {pixels or '0..1'}, {why}. If the model was trained on "
            "another range, add --pixels or --preprocess."
        )
        return pixels or "0..1"

    def _scaled(self, array: Array) -> Array:
        pixels = self._pixels() if array.dtype == np.uint8 and self.image else self._settings.pixels
        if array.dtype != np.uint8:
            self._peak = max(self._peak, float(abs(array).max(initial=0)))
        return images.scaled(array, self.image, pixels, self._settings)

    def _check_peak(self) -> None:
        """Reject a scaling that does not suit the peak of all items. One image may be dark."""
        stated, implied = self._settings.pixels, self._settings.stated_pixels
        if stated not in (None, "0..255") and 0 < self._peak <= 1:
            raise InputError("--pixels takes values of 0 to 255, but the data is already scaled.")
        is_bright = _MIN_BRIGHT_PIXEL < self._peak <= 255
        if self.image and not stated and implied == "0..1" and is_bright:
            raise InputError(
                f"the data reaches {self._peak:g}, but the mean and std suit values of 0 to 1. To "
                "divide it by 255 first, add --pixels 0..1, or else --pixels 0..255."
            )

    def _channel_order_only(self) -> Preprocessing:
        """Return the preprocessing for an input of plain integers: only the channel order."""
        settings = self._settings
        if settings.stated_pixels not in (None, "0..255") or settings.mean or settings.std:
            self._note(f'"{self._name}" takes plain {self.port.dtype}, so nothing was scaled.')
        return Preprocessing(channels=settings.channels)

    def _unscaled(self, array: Array) -> Array:
        if self._is_real and array.dtype.name in ("uint8", "int8"):
            self._note(
                f"The data's {array.dtype.name} values were used without scaling. If the model "
                "expects them scaled, add --pixels or --preprocess."
            )
        return array

    def _encode(self, real: Array) -> Array:
        port = self.port
        if port.scale is None or real.dtype.kind not in "biuf":
            return convert(real, Tensor(port.names[0], port.dtype, port.shape), "--data")
        (low, high), step = _real_range(port), port.scale[0]
        self._seen += real.size
        self._clipped += int(((real < low - step) | (real > high + step)).sum())
        self._peak_lsb = max(self._peak_lsb, float(np.abs(real.astype(np.float32)).max()) / step)
        return port.stored(real)


def match_arrays(ports: Sequence[Port], dataset: Dataset, needs_labels: bool) -> list[str]:
    """Return, for each input, the name of the dataset's array that feeds it."""
    available: Mapping[str, Port] = {
        name: Port((name,))
        for name in dataset.shapes
        if not (name == dataset.label_name and (needs_labels or len(ports) == 1))
    }
    found = [find_port(list(available.values()), *port.names) for port in ports]
    if None not in found and len(set(found)) == len(ports):
        return [list(available)[position or 0] for position in found]
    if len(ports) == 1 and (SOLE_INPUT in available or len(available) == 1):
        return [SOLE_INPUT if SOLE_INPUT in available else next(iter(available))]
    if None in dataset.shapes.values():
        raise InputError("the model has several inputs, so --data must have an array for each.")
    raise InputError(
        f"{dataset.name or 'the data'} has the arrays {listing(dataset.shapes)}. Name one for each "
        f"input ({listing(port.names[0] for port in ports)}), and the labels y or labels."
    )


def _real_range(port: Port) -> tuple[float, float]:
    limits = np.iinfo(port.dtype or "")
    low, high = port.real(np.array([limits.min, limits.max]))
    return float(low), float(high)
