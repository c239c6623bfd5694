"""Tell which calls do the same work, on other addresses."""

from collections.abc import Container, Hashable, Iterable

from profiler_cli.devices.mcu.codegen.base import Array, KernelCall
from profiler_cli.devices.mcu.codegen.stored import StoredTensors
from profiler_cli.graph.ir.model import Tensor


class CallKinds:
    """Numbers arrays by their contents, and calls by their kernel and their constants."""

    def __init__(self, stored: StoredTensors) -> None:
        self._stored = stored
        self._numbers: dict[Hashable, int] = {}
        #: By identity. An entry holds its array, so that no other can get that identity.
        self._arrays: dict[int, tuple[Array, int]] = {}
        self._constants: dict[Tensor, Array] = {}

    def of(self, calls: Iterable[KernelCall], in_arena: Container[Tensor]) -> list[int]:
        """Return a number for each call."""

        def kind(call: KernelCall) -> int:
            arrays = (None if a is None else self.of_array(a) for a in (call.weights, call.table))
            bases = (
                address
                and (
                    address.tensor in in_arena or -1 - self.of_array(self.constant(address.tensor))
                )
                for address in call.addresses
            )
            return self._number((call.kernel, call.routine, *call.shape.items(), *arrays, *bases))

        return list(map(kind, calls))

    def of_array(self, array: Array) -> int:
        """Return a number that equal arrays share."""
        if id(array) not in self._arrays:
            self._arrays[id(array)] = array, self._number((array.dtype.name, array.tobytes()))
        return self._arrays[id(array)][1]

    def constant(self, tensor: Tensor) -> Array:
        """Return the values of a constant."""
        if tensor not in self._constants:
            self._constants[tensor] = self._stored.values(tensor)
        return self._constants[tensor]

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))
