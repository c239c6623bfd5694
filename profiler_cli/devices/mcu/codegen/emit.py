"""Write kernel calls as C tables. Whatever several calls have in common is written once."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.arena import ArenaLayout
from profiler_cli.graph.ir.model import Node, Role

# A copy of a kernel takes about a kilobyte of flash and a twentieth of a second to build.
_MAX_SPECIALISED = 24
_MIN_WORK_FRACTION = 0.002
_MAX_NAME_LENGTH = 120
# The flash that each part takes on a Cortex-M at -O2, rounded up. A test checks that their sum is
# above the size of linked images.
_COPY_BYTES = {"portable": 896, "dsp": 1536, "helium": 768}
_SHAPE_BYTES, _CALL_BYTES = 96, 40


class TableEmitter:
    """The declarations of one C file, which grow as calls are added."""

    def __init__(
        self, calls: Sequence[base.KernelCall], arena: ArenaLayout, stored: base.StoredTensors
    ) -> None:
        self._arena, self._stored = arena, stored
        self._specialised = _busiest(calls)
        self._names: dict[object, str] = {}
        self.declarations: list[str] = []
        self.weight_bytes = 0
        self._calls, self._shapes, self._copies = len(calls), set[str](), set[str]()

    def code_bytes(self, kernels: str) -> int:
        """Estimate the flash of all but the weights: the kernels, their shapes and the calls."""
        tables = _SHAPE_BYTES * len(self._shapes) + _CALL_BYTES * self._calls
        return tables + _COPY_BYTES[kernels] * len(self._copies)

    def entry(self, call: base.KernelCall, layer: int) -> str:
        """Return the C initialiser of a call."""
        kernel, fields = _signature(call)
        shape = self._declare(
            (kernel.shape_type, fields), "shape", f"static const {kernel.shape_type} @ = {fields};"
        )
        if (kernel, fields) in self._specialised:
            text = f"MPROF_SPECIALISED(@, {kernel.name}, {shape})"
        else:
            text = f"MPROF_GENERAL(@, {kernel.name})"
        self._shapes.add(shape)
        self._copies.add(text)
        parts = (
            self._declare(text, kernel.name.removeprefix("mprof_"), text),
            f"&{shape}",
            *("0" if array is None else self._array(array) for array in (call.weights, call.table)),
            *(self._address(p) if p else "0" for p in (call.input, call.other, call.output)),
            f"arena + {self._arena.scratch[layer]}" if call.scratch_bytes else "0",
        )
        return f"{{{', '.join(parts)}}}"

    def _address(self, address: base.TensorAddress) -> str:
        if address.tensor.role is Role.CONSTANT:
            data = np.frombuffer(self._stored.values(address.tensor).tobytes(), np.int8)
            return f"{self._array(data)} + {address.offset_bytes}"
        return f"arena + {self._arena.offsets[address.tensor] + address.offset_bytes}"

    def _array(self, array: base.Array) -> str:
        key = array.dtype.name, array.tobytes()
        if key in self._names:
            return self._names[key]
        self.weight_bytes += array.nbytes
        values = array_rows(array.ravel().tolist(), 16 if array.itemsize == 1 else 7)
        return self._declare(key, "data", f"static const {key[0]}_t @[] = {{\n{values}\n}};")

    def _declare(self, key: object, stem: str, text: str) -> str:
        if key not in self._names:
            self._names[key] = f"{stem}_{len(self._names)}_"
            self.declarations.append(text.replace("@", self._names[key], 1))
        return self._names[key]


def array_rows(numbers: Sequence[int], width: int) -> str:
    """Format the body of a C array, with `width` numbers on each line."""
    starts = range(0, len(numbers), width)
    return "\n".join(f"    {', '.join(map(str, numbers[at : at + width]))}," for at in starts)


def quote_in_comment(name: str) -> str:
    """Quote a name from the model so that it can neither end nor continue a C comment."""
    return '"' + re.sub(r"[^\w .,:;/()\[\]+=-]", "_", name[:_MAX_NAME_LENGTH], flags=re.ASCII) + '"'


def layer_comment(number: int, node: Node) -> str:
    """Return the comment that names a layer in the table of calls."""
    return f"/* {number}: {node.op} {quote_in_comment(node.name)} */"


def _busiest(calls: Iterable[base.KernelCall]) -> set[tuple[base.CFunction, str]]:
    """Choose the shapes that get a specialised copy of their kernel."""
    work: Counter[tuple[base.CFunction, str]] = Counter()
    for call in calls:
        work[_signature(call)] += call.work
    min_work = _MIN_WORK_FRACTION * work.total()
    chosen = {key for key, amount in work.most_common(_MAX_SPECIALISED) if amount > min_work}
    # A kernel's only remaining shape needs a copy either way, and a specialised one is smaller.
    others = Counter(key[0] for key in work if key not in chosen)
    return chosen | {key for key in work if others[key[0]] == 1}


def _signature(call: base.KernelCall) -> tuple[base.CFunction, str]:
    fields = (f".{name} = {_literal(value)}" for name, value in call.shape.items())
    return call.kernel, f"{{{', '.join(fields)}}}"


def _literal(value: base.Value) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(_literal, value))}}}"
    return f"{value.hex()}f" if isinstance(value, float) else str(value)
