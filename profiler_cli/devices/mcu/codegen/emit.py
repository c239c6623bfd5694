"""Write kernel calls as C tables. Whatever several calls have in common is written once."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.call_kinds import CallKinds
from profiler_cli.devices.mcu.codegen.specializing import KernelCopy
from profiler_cli.graph.ir.model import Node, Tensor

_MAX_NAME_LENGTH = 120
# The flash that each part takes on a Cortex-M at -O2, rounded up. A test checks that their sum is
# above the size of linked images.
_COPY_BYTES = {"portable": 896, "dsp": 1536, "helium": 768}
_ROUTINE_BYTES, _SHAPE_BYTES = 896, 96
#: A large array starts at a line of the flash. Otherwise where the linker happens to put it would
#: decide how many lines a kernel reads, and change a float layer's time by a tenth.
_MIN_ALIGNED_BYTES, _ALIGNMENT = 256, 16


class TableEmitter:
    """The declarations of one C file, which grow as calls are added."""

    def __init__(self, offsets: Mapping[Tensor, int], kinds: CallKinds) -> None:
        self._offsets, self._kinds = offsets, kinds
        self._names: dict[object, str] = {}
        self.declarations: list[str] = []
        self.weight_bytes, self._padding_bytes = 0, 0
        self._shapes, self._copies = set[str](), set[str]()
        self._routines = set[base.Routine]()

    def code_bytes(self, kernels: str) -> int:
        """Estimate the flash of the kernels, their shapes, and the gaps between arrays."""
        code = _COPY_BYTES[kernels] * len(self._copies) + _ROUTINE_BYTES * len(self._routines)
        return code + _SHAPE_BYTES * len(self._shapes) + self._padding_bytes

    def entry(self, call: base.KernelCall, copy: KernelCopy) -> str:
        """Return the C initialiser of a call."""
        kernel = call.kernel
        text = f"static const {kernel.shape_type} @ = {literal(call.shape)};"
        shape = self._declare(text, "shape", text)
        text = _function(copy, shape)
        self._shapes.add(shape)
        self._copies.add(text)
        source, other, *written = (self._address(at) if at else "0" for at in call.addresses)
        parts = (
            self._declare(text, kernel.name.removeprefix("mprof_"), text),
            f"&{shape}",
            *("0" if array is None else self._array(array) for array in (call.weights, call.table)),
            source,
            self._routine(call.routine) if call.routine else other,
            *written,
        )
        return f"{{{', '.join(parts)}}}"

    def _routine(self, routine: base.Routine) -> str:
        self._routines.add(routine)
        text = f"{routine.macro}(@, {', '.join(map(str, routine.arguments))})"
        return f"(const int8_t *)&{self._declare(text, 'routine', text)}"

    def _address(self, address: base.TensorAddress) -> str:
        if address.tensor in self._offsets:
            return f"arena + {self._offsets[address.tensor] + address.offset_bytes}"
        name = self._array(self._kinds.constant(address.tensor))
        return f"(const int8_t *){name} + {address.offset_bytes}"

    def _array(self, array: base.Array) -> str:
        """Floats are written as their bits, which C has a literal for whatever they are."""
        key = self._kinds.of_array(array)
        if key in self._names:
            return self._names[key]
        is_aligned = array.nbytes >= _MIN_ALIGNED_BYTES
        self.weight_bytes += array.nbytes
        self._padding_bytes += _ALIGNMENT if is_aligned else 0
        is_bits = array.dtype.kind != "i" or array.itemsize == 8
        numbers = array.ravel().view(f"u{array.itemsize}") if is_bits else array.ravel()
        words = list(map(hex, numbers.tolist())) if is_bits else numbers.tolist()
        values = array_rows(words, 16 if array.itemsize == 1 else 7)
        alignment = f"_Alignas({_ALIGNMENT}) " if is_aligned else ""
        text = f"static const {alignment}{numbers.dtype.name}_t @[] = {{\n{values}\n}};"
        return self._declare(key, "data", text)

    def _declare(self, key: object, stem: str, text: str) -> str:
        if key not in self._names:
            self._names[key] = f"{stem}_{len(self._names)}_"
            self.declarations.append(text.replace("@", self._names[key], 1))
        return self._names[key]


def array_rows(numbers: Sequence[object], width: int) -> str:
    """Format the body of a C array, with `width` numbers on each line."""
    starts = range(0, len(numbers), width)
    return "\n".join(f"    {', '.join(map(str, numbers[at : at + width]))}," for at in starts)


def quote_in_comment(name: str) -> str:
    """Quote a name from the model so that it can neither end nor continue a C comment."""
    return '"' + re.sub(r"[^\w .,:;/()\[\]+=-]", "_", name[:_MAX_NAME_LENGTH], flags=re.ASCII) + '"'


def layer_comment(number: int, node: Node) -> str:
    """Return the comment that names a layer in the table of calls."""
    return f"/* {number}: {node.op} {quote_in_comment(node.name)} */"


def _function(copy: KernelCopy, shape: str) -> str:
    """Define a function into which a kernel is inlined, with what is known of its shape."""
    kernel, lines = copy.kernel, []
    if not copy.is_exact:
        shape, shape_type = "s", kernel.shape_type
        lines.append(f"{shape_type} s = *(const {shape_type} *)call->shape;")
        lines += textwrap.wrap(" ".join(f"s.{m}={literal(v)};" for m, v in copy.known), 96)
    arguments = ", ".join([f"&{shape}", "call", *map(literal, kernel.arguments)])
    body = "".join(f"    {line}\n" for line in (*lines, f"{kernel.name}({arguments});"))
    return f"static void @(const mprof_call *call) {{\n{body}}}"


def literal(value: base.Value | Mapping[str, base.Value]) -> str:
    """Write a value as a C initialiser."""
    if isinstance(value, Mapping):
        return literal(tuple(f".{name} = {literal(each)}" for name, each in value.items()))
    if isinstance(value, tuple):
        return f"{{{', '.join(map(literal, value))}}}"
    return f"{value.hex()}f" if isinstance(value, float) else str(value)
