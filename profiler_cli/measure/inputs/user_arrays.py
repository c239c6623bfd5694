"""Inputs that the user supplies, as files or arrays."""

import hashlib
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.graph.ir.model import Tensor
from profiler_cli.measure.inputs.random import Array

_SAVE_IT = "Save it with numpy.save, as an array of numbers or strings."


def load_arrays(inputs: Mapping[str, object]) -> dict[str, Array]:
    """Load each input. An .npz file given without a name supplies all its arrays by name."""
    arrays: dict[str, Array] = {}
    for name, source in inputs.items():
        if not isinstance(source, (str, os.PathLike)):
            arrays[name] = np.asarray(source)
            continue
        found = load_file(Path(source), "--input")
        if len(found) == 1 and (name or set(found) <= {"", "arr_0"}):
            found = {name: found.popitem()[1]}
        elif name and name not in found:
            raise InputError(f'{source} has several arrays, and none is called "{name}".')
        arrays |= {name: found[name]} if name else found
    return arrays


def load_file(path: Path, flag: str) -> dict[str, Array]:
    """Open an .npz file, or an .npy file, whose array gets the empty name."""
    note_inputs([path])
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            found = dict(loaded)
        if not found or not all(isinstance(array, np.ndarray) for array in found.values()):
            raise ValueError("an archive of something else")
        return found
    except OSError as error:
        raise InputError(f"Cannot read {flag} {path}: {error.strerror}.") from error
    except (ValueError, EOFError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{flag} {path} is not a complete .npy or .npz file. {_SAVE_IT}", option=flag
        ) from error


def convert(array: Array, tensor: Tensor, flag: str = "--input") -> Array:
    """Cast an array to an input's type, if that loses no more than a float's precision."""
    wanted = tensor.dtype or ""
    if (array.dtype.kind in "OSU") == (wanted == "string"):
        if wanted == "string":
            return array
        if array.dtype.kind in ("biufc" if "complex" in wanted else "biuf"):
            with np.errstate(all="ignore"):
                converted = array.astype(numpy_type(wanted), copy=False)
                stays_finite = not (np.isinf(converted) & ~np.isinf(array)).any()
            is_float = "float" in wanted or "complex" in wanted
            if stays_finite if is_float else (converted == array).all():
                return converted
    raise InputError(
        f'{flag} gives "{tensor.name}" {array.dtype.name} values that its type, {wanted}, cannot '
        f"hold. Convert or quantize them to {wanted} first."
    )


def numpy_type(dtype: str) -> "np.dtype[np.generic]":
    """Return the little-endian NumPy type for one of the graph's type names."""
    if dtype.startswith(("bfloat", "float8")):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, dtype.replace("float8", "float8_")))  # type: ignore[no-any-return]
    return np.dtype(dtype).newbyteorder("<")


def hash_array(array: Array) -> str:
    """Return the SHA-256 of an array's type, shape and values, however its file stored them."""
    values = np.ascontiguousarray(array.astype(str) if array.dtype.hasobject else array)
    found = hashlib.sha256(f"{values.dtype.str}{array.shape}".encode())
    found.update(values.reshape(-1).view(np.uint8).data)
    return found.hexdigest()
