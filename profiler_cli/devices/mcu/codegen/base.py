"""What every lowering rule gives: calls of the kernels in runners/kernels."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from profiler_cli.graph.ir.model import Role, Tensor

if TYPE_CHECKING:
    from profiler_cli.devices.mcu.codegen.operators.weight_packing import Filters

Array = NDArray[Any]
#: A C initialiser. A string is the name of a constant.
Value = int | float | str | tuple["Value", ...]
#: The tuned kernels load whole words or vectors. They read past an end by fewer bytes than this.
OVERREAD_BYTES = 16
QUANTIZED = ("int8", "uint8", "int16")


class LayerError(Exception):
    """A layer cannot be compiled. The message follows the operator's name: "with ..."."""


class CFunction(NamedTuple):
    """A kernel's C function, its header, and the C type of its shape argument."""

    name: str
    header: str
    shape_type: str
    #: The constants that follow the shape and the call, such as the types of the elements.
    arguments: tuple[Value, ...] = ()


class Routine(NamedTuple):
    """Assembly for one size of layer: the macro that defines it, and that macro's numbers."""

    macro: str
    arguments: tuple[int, ...]


class TensorAddress(NamedTuple):
    """An address within a tensor."""

    tensor: Tensor
    offset_bytes: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class KernelCall:
    """One call of a kernel, with the fields of `mprof_call`."""

    kernel: CFunction
    shape: Mapping[str, Value]
    output: TensorAddress
    input: TensorAddress | None = None
    other: TensorAddress | None = None
    scratch: TensorAddress | None = None
    weights: Array | None = None
    table: Array | None = None
    #: What the kernel calls for its inner loops. It takes the place of the other input.
    routine: Routine | None = None
    #: For a layer that multiplies by weights, what the call was made from.
    filters: "Filters | None" = None
    #: A rough count of instructions, which decides whether the call gets a specialised kernel.
    work: int = 0
    #: Whether it is one of many unrolled steps, which are not worth a copy of the kernel each.
    shares_code: bool = False
    #: Whether the kernel may load bytes past the end of its input. They do not affect the result.
    overreads: bool = False
    #: Whether the output may take the place of an input with as many elements and bytes.
    is_elementwise: bool = False
    #: The length of the one run of bytes that the call copies, if that is all that it does.
    copied_bytes: int = 0
    #: Whether it copies all of its input to a part of the output that no other call writes.
    is_piece: bool = False
    #: Whether it writes all of one output of a split.
    is_cut: bool = False

    @property
    def addresses(self) -> tuple[TensorAddress | None, ...]:
        """The input, the other input, the output and the scratch."""
        return self.input, self.other, self.output, self.scratch

    @property
    def reads(self) -> list[Tensor]:
        """The tensors that the call reads."""
        return [address.tensor for address in (self.input, self.other) if address]

    @property
    def writes(self) -> list[Tensor]:
        """The tensors that the call writes."""
        return [address.tensor for address in (self.output, self.scratch) if address]


def call_of(
    kernel: CFunction, shape: Mapping[str, Value], result: Tensor, *sources: Tensor, **fields: Any
) -> KernelCall:
    """Return a call that reads up to two whole tensors, and writes one."""
    fields |= zip(("input", "other"), map(TensorAddress, sources), strict=False)
    return KernelCall(kernel, shape, TensorAddress(result), **fields)


def renamed(
    calls: Iterable[KernelCall], names: dict[Tensor, Tensor], is_own: Callable[[Tensor], bool]
) -> list[KernelCall]:
    """Return one trip of a loop, with a new tensor for each of its own that it writes.

    `names` has what stands for the trip's inputs, and gains the new tensors.
    """
    calls = list(calls)
    names |= {t: replace(t) for call in calls for t in call.writes if is_own(t)}

    def now(address: TensorAddress) -> TensorAddress:
        return TensorAddress(names.get(address.tensor, address.tensor), address.offset_bytes)

    return [
        replace(
            call,
            input=call.input and now(call.input),
            other=call.other and now(call.other),
            output=now(call.output),
            scratch=call.scratch and now(call.scratch),
        )
        for call in calls
    ]


def temporary(dtype: str | None, *dims: int) -> Tensor:
    """Return a tensor that only the calls of one layer use."""
    return Tensor("temporary", dtype, dims)


def constant(values: Array) -> Tensor:
    """Return a constant that the file does not have."""
    data = values.astype(values.dtype.newbyteorder("<")).tobytes()
    return Tensor("constant", values.dtype.name, values.shape, Role.CONSTANT, origin=data)


def c_name(word: str | None) -> str:
    """Return the kernels' constant for a type or an operation."""
    return f"MPROF_{str(word).upper()}"


def require(condition: object, reason: str = "with shapes that do not fit each other") -> None:
    """Reject a layer unless a condition holds."""
    if not condition:
        raise LayerError(reason)
