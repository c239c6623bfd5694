"""Write a model's inputs once, before any timing, as files that a runner reads."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from profiler_cli.core.errors import InputError
from profiler_cli.core.units import format_bytes
from profiler_cli.devices.local.machine import memory_bytes
from profiler_cli.devices.protocol import InputFile, ModelWithInputs
from profiler_cli.graph.formats.registry import FORMATS
from profiler_cli.graph.ir.carry import Carry
from profiler_cli.graph.ir.dtypes import BITS
from profiler_cli.graph.ir.model import Model, Tensor, is_complete
from profiler_cli.measure.inputs.random import Array, Sampler, TensorUses, choose_sampler
from profiler_cli.measure.inputs.user_arrays import convert, numpy_type

_PIECE_ELEMENTS = 1 << 20


class InputGenerationError(Exception):
    """A model has an input of a kind that no runner can take."""


def make_workload(
    model: Model,
    arrays: Mapping[str, Array],
    seed: int,
    folder: Path,
    carries: Sequence[Carry] = (),
) -> ModelWithInputs:
    """Write the given arrays, zeros for carried state, and generated values for the rest."""
    tensors = model.graph.inputs
    _check(tensors)
    positions = model.resolution.positions
    given = {positions[name]: array for name, array in arrays.items() if name in positions}
    uses, input_files = TensorUses(model), []
    for position, tensor in enumerate(tensors):
        name = model.aliases[position] if model.aliases else tensor.name
        if position in given:
            pieces = _repeated(convert(given[position], tensor), tensor.dims)
        elif any(carry.input == position for carry in carries):
            pieces = _pieces(np.zeros, tensor.size)
        else:
            rng = np.random.default_rng([seed, position])
            pieces = _pieces(choose_sampler(tensor, name, tensors, uses, rng), tensor.size)
        path, chosen = folder / f"input_{position}.bin", position in given or model.resized
        input_files.append(InputFile(name, tensor.dtype or "", tensor.dims, path, chosen))
        write_input(input_files[-1], pieces)
    return ModelWithInputs(
        FORMATS[model.format].runtime,
        model.path,
        tuple(input_files),
        model.external_files,
        model.signature,
        has_state=bool(model.state),
        output_shapes=tuple(tensor.shape for tensor in model.graph.outputs),
        carries=tuple((carry.output, carry.input) for carry in carries),
    )


def _check(tensors: tuple[Tensor, ...]) -> None:
    for tensor in tensors:
        if tensor.dtype != "string" and BITS.get(tensor.dtype or "", 0) < 8:
            raise InputGenerationError(
                f'The input "{tensor.name}" has the type {tensor.dtype}, which mprof cannot feed. '
                "Export the model with plain tensors of whole bytes as its inputs."
            )
        if not is_complete(tensor.shape):
            raise InputError(f'its input "{tensor.name}" declares no shape. Set one with --shape.')
    # A short string takes about 64 bytes in the runner.
    needed = sum(tensor.nbytes or 64 * tensor.size for tensor in tensors)
    if needed > (available := memory_bytes()):
        raise InputError(
            f"its inputs would take {format_bytes(needed)}, more than this machine's memory "
            f"({format_bytes(available)}). Use a smaller --batch, --dim or --shape."
        )


def _repeated(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Repeat one item's data over a batch, without holding the whole batch in memory."""
    return iter([array] if array.shape == shape else np.broadcast_to(array, shape))


def _pieces(sample: Sampler, size: int) -> Iterator[Array]:
    return (sample(min(_PIECE_ELEMENTS, size - start)) for start in range(0, size, _PIECE_ELEMENTS))


def write_input(input_file: InputFile, pieces: Iterator[Array]) -> None:
    """Write an input's elements to its file."""
    with input_file.path.open("wb") as file:
        for piece in pieces:
            write_elements(file, input_file.dtype, piece)


def write_elements(file: BinaryIO, dtype: str, array: Array) -> None:
    """Append an array to a file in the runners' format."""
    if dtype == "string":
        strings = (s if isinstance(s, bytes) else str(s).encode() for s in array.flat)
        file.writelines(len(s).to_bytes(4, "little") + s for s in strings)
    else:
        file.write(array.astype(numpy_type(dtype), copy=False).tobytes())
