"""Match two models' inputs or outputs, which may differ in name, order, layout and type."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from profiler_cli.graph.ir.model import Model, Shape
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.user_arrays import numpy_type

#: A quantized tensor's scale and zero point.
Scale = tuple[float, int]
_QUANTIZED = ("int8", "uint8", "int16", "uint16")


class Port(NamedTuple):
    """An input or an output of a model."""

    #: The port's names. The first is the one to show.
    names: tuple[str, ...]
    shape: Shape = None
    dtype: str | None = None
    scale: Scale | None = None

    def real(self, array: Array) -> Array:
        """Dequantize stored values."""
        if self.scale is None or array.dtype.kind not in "iu":
            return array
        return (array.astype(np.float64) - self.scale[1]) * self.scale[0]

    def stored(self, real: Array) -> Array:
        """Convert real values to the port's type, quantizing them if it has a scale."""
        if self.dtype == "string":
            return real
        dtype = numpy_type(self.dtype or "")
        if self.scale and dtype.kind in "iu":
            limits = np.iinfo(dtype.name)
            real = np.clip(np.rint(real / self.scale[0]) + self.scale[1], limits.min, limits.max)
        return real.astype(dtype)

    def scaled_like(self, other: "Port") -> "Port":
        """Borrow a missing scale. ONNX stores none for an int8 port, but its TFLite copy does."""
        borrows = self.scale is None and self.dtype == other.dtype
        return self._replace(scale=other.scale) if borrows else self


def input_ports(model: Model) -> list[Port]:
    """List a model's inputs."""
    return _ports(model, "inputs", model.aliases)


def output_ports(model: Model) -> list[Port]:
    """List a model's outputs."""
    return _ports(model, "outputs", model.output_aliases)


def scaled_ports(model: Model) -> tuple[list[Port], list[Port]]:
    """List the inputs and the outputs, with the scales that an ONNX model's nodes imply."""
    sides = input_ports(model), output_ports(model)
    narrow = {p.names[-1] for p in (*sides[0], *sides[1]) if p.dtype in _QUANTIZED}
    if model.format != "onnx" or not narrow:
        return sides
    from profiler_cli.graph.formats.onnx.storage import port_scales

    scales = {name: pair for name, pair in port_scales(model.path).items() if name in narrow}
    inputs, outputs = ([p._replace(scale=scales.get(p.names[-1])) for p in side] for side in sides)
    return inputs, outputs


def find_port(ports: Sequence[Port], *names: str) -> int | None:
    """Find the only port that has one of the names, exactly or as a converter would spell it."""
    for spell in (str, _normalised_name):
        wanted = set(map(spell, names))
        found = [i for i, port in enumerate(ports) if wanted & set(map(spell, port.names))]
        if len(found) == 1:
            return found[0]
    return None


def _ports(model: Model, side: str, aliases: Sequence[str]) -> list[Port]:
    tensors = getattr(model.graph, side)
    return [
        Port((alias or t.name, t.name), t.shape, t.dtype, model.quantization.get(t))
        for t, alias in zip(tensors, aliases or [""] * len(tensors), strict=True)
    ]


def counterparts(first: Sequence[Port], second: Sequence[Port]) -> list[int] | None:
    """Find each of the first ports among the second: by name, or by position, or by shape."""

    def by_name(spell: Callable[[str], str]) -> list[int]:
        names = [set(map(spell, port.names)) for port in (*first, *second)]
        side, others = names[: len(first)], names[len(first) :]
        return [i for name_set in side for i, other in enumerate(others) if name_set & other]

    by_shape = [i for a in first for i, b in enumerate(second) if any(layouts(a.shape, b.shape))]
    by_position = list(range(len(second))) if len(first) == len(second) else []
    for order in (by_name(str), by_name(_normalised_name), by_position, by_shape):
        if len(order) == len(set(order)) == len(first) and all(
            any(layouts(port.shape, second[i].shape)) for port, i in zip(first, order, strict=True)
        ):
            return order
    return None


def layouts(shape: Shape, wanted: Shape) -> Iterator[tuple[int, int]]:
    """Yield each move of an axis that gives the wanted shape: none, or that of the channels."""
    if shape is None or wanted is None:
        yield 0, 0
        return
    for start, end in ((0, 0), (1, -1), (-1, 1))[: 3 if len(shape) > 2 else 1]:
        sizes = list(shape)
        if start != end:
            sizes.insert(end % len(shape), sizes.pop(start))
        if len(sizes) == len(wanted) and all(
            a == b or None in (a, b) for a, b in zip(sizes, wanted, strict=True)
        ):
            yield start, end


def without_ones(shape: Sequence[int]) -> tuple[int, ...]:
    """Return a shape without its axes of size 1, which do not affect the order of elements."""
    return tuple(size for size in shape if size != 1)


def aligned(array: Array, shape: tuple[int, ...]) -> Array | None:
    """Reshape an array by adding or dropping axes of 1 or by moving channels, or return None."""
    if without_ones(array.shape) == without_ones(shape):
        return array.reshape(shape)
    move = next(layouts((1, *array.shape), (1, *shape)), None)
    return moved(array[None], move)[0] if move and len(shape) > 1 else None


def moved(array: Array, layout: tuple[int, int]) -> Array:
    """Apply a move of an axis that `layouts` yielded."""
    return np.moveaxis(array, *layout) if any(layout) else array


def _normalised_name(name: str) -> str:
    """Undo what converters do to names: add a tensor index or a signature, replace punctuation."""
    return re.sub(r"^serving_default_|:0$|[\W_]", "", name.lower())
