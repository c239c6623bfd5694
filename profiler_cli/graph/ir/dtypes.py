"""Element types, under NumPy's names where NumPy has one."""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

BITS: dict[str, int] = {
    name: bits
    for bits, names in {
        0: "resource",  # a TFLite handle; the state behind it is counted apart
        2: "int2 uint2",
        4: "int4 uint4 float4e2m1",
        6: "float6e2m3 float6e3m2",
        8: "bool int8 uint8 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float8e8m0",
        16: "int16 uint16 float16 bfloat16",
        32: "int32 uint32 float32",
        64: "int64 uint64 float64 complex64",
        128: "complex128",
    }.items()
    for name in names.split()
}

#: The types that hold indices, sizes and flags, as opposed to real or quantized values.
INDEX_TYPES = frozenset({"bool", "int32", "uint32", "int64", "uint64"})


def packed_bytes(elements: int, dtype: str | None) -> int | None:
    """Return the size of so many elements, or None for a type with no fixed width."""
    bits = BITS.get(dtype or "")
    return None if bits is None else (elements * bits + 7) // 8


def numpy_type(dtype: str) -> "np.dtype[Any]":
    """Return the little-endian type that holds such elements. Narrower integers take a byte."""
    import numpy as np  # a plain `inspect` does without it

    if "int" in dtype and BITS[dtype] < 8:
        return np.dtype(np.uint8 if dtype.startswith("u") else np.int8)
    if narrow := re.fullmatch(r"(float[468])(e.*)|bfloat16", dtype):
        import ml_dtypes

        name = f"{narrow[1]}_{narrow[2]}" if narrow[1] else dtype
        # ONNX leaves "finite" and "unsigned" out of the names that have no other kind.
        spellings = (name, f"{name}fn", f"{name}fnu")
        return np.dtype(next(each for each in spellings if hasattr(ml_dtypes, each)))
    return np.dtype(dtype).newbyteorder("<")
