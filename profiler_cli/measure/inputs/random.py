"""Seeded inputs that are valid for a model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profiler_cli.graph.ir.dtypes import INDEX_TYPES
from profiler_cli.graph.ir.model import Tensor
from profiler_cli.measure.inputs.index_ranges import Uses

Array = NDArray[Any]
#: Makes so many elements. Large inputs are made in pieces.
Maker = Callable[[int], Array]

_WORDS = ("the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog")


def maker_for(
    tensor: Tensor, name: str, inputs: Sequence[Tensor], uses: Uses, rng: np.random.Generator
) -> Maker:
    """Choose an input's values by its type, its use in the graph, and at last its name."""
    dtype, name = tensor.dtype or "", f"{tensor.name} {name}".lower()
    if dtype == "string":
        return lambda count: rng.choice(_WORDS, count)
    rows = uses.table_rows(tensor)
    is_switch = dtype in INDEX_TYPES and tensor.size == 1 and not rows
    if is_switch and (choice := uses.branch_choice(tensor)) is not None:
        return partial(np.full, fill_value=choice)
    if dtype == "bool" or ("mask" in name and rows != 1):
        return np.ones
    if rows:
        most = np.iinfo(dtype).max + 1 if "int" in dtype else 256
        return lambda count: rng.integers(0, min(rows, most), count)
    if dtype in INDEX_TYPES:
        length = uses.full_length(tensor)
        if length is None:  # 1 is safe as a divisor, a size or a count
            length = ("len" in name and _described_length(tensor, inputs)) or 1
        return partial(np.full, fill_value=length)
    if "int" in dtype:  # quantized values and pixels take their whole range
        limits = np.iinfo(dtype)
        return lambda count: rng.integers(limits.min, limits.max, count, endpoint=True)
    # No negative values, so that a logarithm or a root gives no NaN.
    return lambda count: rng.random(count, np.float32)


def _described_length(lengths: Tensor, inputs: Sequence[Tensor]) -> int | None:
    """Take a vector of lengths to describe the one sequence input of the same batch."""
    if len(lengths.dims) != 1:
        return None
    sequences = [t for t in inputs if len(t.dims) > 1 and t.dims[0] == lengths.dims[0]]
    return sequences[0].dims[1] if sequences else None
