"""Write calls as C tables. Whatever several calls have in common is written once."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from profiler_cli.devices.mcu.codegen.arena import ArenaLayout
from profiler_cli.devices.mcu.codegen.base import (
    Array,
    CFunction,
    KernelCall,
    StoredTensors,
    TensorAddress,
    Value,
)
from profiler_cli.graph.ir.model import Node, Role

# A copy of a kernel takes about a kilobyte of flash and a twentieth of a second to build.
_MOST_SPECIALISED = 24
_LEAST_SHARE = 0.002
_LONGEST_NAME = 120
# The flash that each part takes on a Cortex-M at -O2, on the high side. A test holds their sum
# above the size of linked images.
_COPY_BYTES = {"portable": 896, "dsp": 1536, "helium": 768}
_SHAPE_BYTES, _CALL_BYTES = 96, 40


class TableEmitter:
    """The declarations of one C file, which grow as calls are added."""

    def __init__(
        self, calls: Sequence[KernelCall], arena: ArenaLayout, stored: StoredTensors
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

    def entry(self, call: KernelCall, layer: int) -> str:
        """Return a call's initialiser."""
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
            *("0" if each is None else self._array(each) for each in (call.weights, call.table)),
            *(self._address(p) if p else "0" for p in (call.input, call.other, call.output)),
            f"arena + {self._arena.scratch[layer]}" if call.scratch_bytes else "0",
        )
        return f"{{{', '.join(parts)}}}"

    def _address(self, place: TensorAddress) -> str:
        if place.tensor.role is Role.CONSTANT:
            data = np.frombuffer(self._stored.values(place.tensor).tobytes(), np.int8)
            return f"{self._array(data)} + {place.offset_bytes}"
        return f"arena + {self._arena.offsets[place.tensor] + place.offset_bytes}"

    def _array(self, array: Array) -> str:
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
    """Lay out the body of an array."""
    starts = range(0, len(numbers), width)
    return "\n".join(f"    {', '.join(map(str, numbers[at : at + width]))}," for at in starts)


def quote_in_comment(name: str) -> str:
    """Quote a model's name for a comment, which it can then neither end nor continue."""
    return '"' + re.sub(r"[^\w .,:;/()\[\]+=-]", "_", name[:_LONGEST_NAME], flags=re.ASCII) + '"'


def layer_comment(number: int, node: Node) -> str:
    """Name a layer in the table of calls."""
    return f"/* {number}: {node.op} {quote_in_comment(node.name)} */"


def _busiest(calls: Iterable[KernelCall]) -> set[tuple[CFunction, str]]:
    """Choose the shapes that get a copy of their kernel."""
    work: Counter[tuple[CFunction, str]] = Counter()
    for call in calls:
        work[_signature(call)] += call.work
    least = _LEAST_SHARE * work.total()
    chosen = {key for key, amount in work.most_common(_MOST_SPECIALISED) if amount > least}
    # The only shape that is left of a kernel gets a copy either way, and a special one is smaller.
    others = Counter(key[0] for key in work if key not in chosen)
    return chosen | {key for key in work if others[key[0]] == 1}


def _signature(call: KernelCall) -> tuple[CFunction, str]:
    fields = (f".{name} = {_literal(value)}" for name, value in call.shape.items())
    return call.kernel, f"{{{', '.join(fields)}}}"


def _literal(value: Value) -> str:
    if isinstance(value, tuple):
        return f"{{{', '.join(map(_literal, value))}}}"
    return f"{value.hex()}f" if isinstance(value, float) else str(value)
