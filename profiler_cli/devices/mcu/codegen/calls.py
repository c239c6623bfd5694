"""What a layer is lowered to: calls of the kernels in runners/kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from profiler_cli.graph.ir.model import Tensor

Array = NDArray[Any]
#: A C initialiser. A string is the name of a constant.
Value = int | float | str | tuple["Value", ...]
#: The tuned kernels move whole words or vectors, and so go less than this far past an end.
OVERREACH_BYTES = 16


class LayerError(Exception):
    """A layer cannot be compiled. The message follows the operator's name: "with ..."."""


class CFunction(NamedTuple):
    """A C function, the header that has it, and the type of the shape that it takes."""

    name: str
    header: str
    shape_type: str


class TensorAddress(NamedTuple):
    """An address within a tensor."""

    tensor: Tensor
    offset_bytes: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class KernelCall:
    """One use of a kernel, as `mprof_call` has it."""

    kernel: CFunction
    shape: Mapping[str, Value]
    output: TensorAddress
    input: TensorAddress | None = None
    other: TensorAddress | None = None
    weights: Array | None = None
    table: Array | None = None
    scratch_bytes: int = 0
    #: Roughly its instructions, which decide whether it earns a copy of the kernel to itself.
    work: int = 0
    #: Whether it may load bytes past the end of its input, which then have no effect.
    overreaches: bool = False


def require(condition: object, lack: str = "with shapes that do not fit each other") -> None:
    """Refuse a layer unless something holds."""
    if not condition:
        raise LayerError(lack)
