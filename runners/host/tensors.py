"""Tensors as raw files: little-endian, row-major, and each string after its 32-bit length."""

import math
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from .job import Input

Array = NDArray[Any]


def read_tensor(item: Input) -> Array:
    """Read an input, or the first of several in its file."""
    with item.path.open("rb") as file:
        return read_next(item, file)


def read_next(item: Input, file: BinaryIO) -> Array:
    """Read one tensor. A type that NumPy lacks comes as unsigned integers of its width."""
    count = math.prod(item.shape)
    if item.dtype == "string":
        strings = (file.read(int.from_bytes(file.read(4), "little")) for _ in range(count))
        return np.array([s.decode(errors="replace") for s in strings], object).reshape(item.shape)
    dtype = (
        item.dtype if is_native(item.dtype) else "uint16" if item.dtype == "bfloat16" else "uint8"
    )
    return np.fromfile(file, np.dtype(dtype).newbyteorder("<"), count).reshape(item.shape)


def write_tensor(file: BinaryIO, array: Array) -> str:
    """Write an output, and return the name of its type."""
    if array.dtype.kind not in "OSU":
        # NumPy's `tofile` does not notice when a small array meets a full disk.
        file.write(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
        return array.dtype.name
    strings = (item if isinstance(item, bytes) else str(item).encode() for item in array.flat)
    file.writelines(len(item).to_bytes(4, "little") + item for item in strings)
    return "string"


def is_native(dtype: str) -> bool:
    """Tell whether NumPy has a type."""
    return not dtype.startswith(("bfloat", "float8"))
