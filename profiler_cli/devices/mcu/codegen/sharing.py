"""Find the tensors that can share memory, which saves a buffer and often a copy.

A slice can stay inside its source, a part of a join can be written to its place, and an elementwise
call can write over its input. The rules look only at a call's neighbours, so every trip of a loop
gets the same answers.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from profiler_cli.devices.mcu.codegen.base import KernelCall, TensorAddress
from profiler_cli.graph.ir.model import Graph, Role, Tensor

#: Loads of whole words are slower elsewhere.
_WORD_BYTES = 4


@dataclass(eq=False, slots=True)
class MemoryBlock:
    """Memory that is needed from the call `first` to the call `last`, and the tensors in it."""

    nbytes: int
    first: int
    last: int
    offsets: dict[Tensor, int] = field(default_factory=dict)
    #: The variable that owns it, if one does.
    state: Tensor | None = None


class SharedBlocks:
    """The block of each tensor that is not a constant."""

    def __init__(self, calls: Sequence[KernelCall], graph: Graph) -> None:
        self._calls = calls
        self._writes: dict[Tensor, list[int]] = defaultdict(list)
        self.blocks = {t: MemoryBlock(t.nbytes or 0, 0, 0, {t: 0}) for t in graph.inputs}
        for position, call in enumerate(calls):
            for tensor in call.writes:
                self._writes[tensor].append(position)
                if tensor not in self.blocks:
                    self.blocks[tensor] = MemoryBlock(tensor.nbytes or 0, position, 0, {tensor: 0})
            for tensor in (*call.reads, *call.writes):
                if tensor in self.blocks:
                    self.blocks[tensor].last = position
        for tensor, block in self.blocks.items():
            if tensor.role is Role.STATE:
                block.first, block.last, block.state = 0, len(calls), tensor
        for tensor in graph.outputs:
            self.blocks[tensor].last = len(calls)
        for position, call in enumerate(calls):
            self._share(position, call)

    def is_idle(self, call: KernelCall) -> bool:
        """Return whether a call copies bytes onto themselves."""
        source = call.copied_bytes and call.input and self.place(call.input)
        return bool(source) and source == self.place(call.output)

    def place(self, address: TensorAddress) -> tuple[MemoryBlock, int] | None:
        """Return the block of an address and its offset there, unless it is a constant's."""
        block = self.blocks.get(address.tensor)
        return (block, block.offsets[address.tensor] + address.offset_bytes) if block else None

    def _share(self, position: int, call: KernelCall) -> None:
        result, source = call.output.tensor, call.input and self.place(call.input)
        if result.role is Role.STATE:
            return
        is_whole_copy = call.copied_bytes == result.nbytes
        if source and is_whole_copy and self._can_view(position, result, *source):
            self._merge(self.blocks[result], *source)
        elif (call.is_elementwise or is_whole_copy) and self._writes[result][0] == position:
            dying = (t for t in call.reads if self._can_overwrite(position, call, t))
            if tensor := next(dying, None):
                self._merge(self.blocks[result], self.blocks[tensor], 0)
        elif source and call.is_piece and call.copied_bytes and self._can_join(position, call):
            self._merge(source[0], self.blocks[result], call.output.offset_bytes)

    def _can_view(self, position: int, result: Tensor, block: MemoryBlock, offset: int) -> bool:
        """A slice must not keep a larger block alive, nor a variable change while it is read."""
        last, changes = self.blocks[result].last, self._writes[block.state] if block.state else []
        is_steady = bisect_right(changes, position) == bisect_right(changes, last)
        is_free = result.nbytes == block.nbytes or last <= block.last
        is_final = len(self._writes[result]) == 1
        return is_final and is_steady and is_free and _is_aligned(result, offset)

    def _can_overwrite(self, position: int, call: KernelCall, tensor: Tensor) -> bool:
        result, block = call.output.tensor, self.blocks.get(tensor)
        inside = [t for t in call.reads if self.blocks.get(t) is block]
        is_alike = all(
            t.nbytes == result.nbytes and (t.size == result.size or call.copied_bytes)
            for t in inside
        )
        return (
            block is not None
            and block.last == position
            and block.nbytes == result.nbytes
            and is_alike
        )

    def _can_join(self, position: int, call: KernelCall) -> bool:
        """The join may begin one call early, if that call then needs no more than the copy did."""
        part, whole = self.blocks[call.reads[0]], self.blocks[call.output.tensor]
        if part.last != position or part.nbytes != call.copied_bytes:
            return False
        read_bytes = sum(t.nbytes or 0 for t in self._calls[part.first].reads if t in self.blocks)
        is_cheap = whole.first == part.first + 1 and read_bytes <= part.nbytes
        is_aligned = _is_aligned(call.reads[0], call.output.offset_bytes)
        return is_aligned and (is_cheap or whole.first <= part.first)

    def _merge(self, inner: MemoryBlock, outer: MemoryBlock, offset: int) -> None:
        outer.first, outer.last = min(outer.first, inner.first), max(outer.last, inner.last)
        for tensor, at in inner.offsets.items():
            outer.offsets[tensor], self.blocks[tensor] = offset + at, outer


def _is_aligned(tensor: Tensor, offset: int) -> bool:
    return offset % max(_WORD_BYTES, np.dtype(tensor.dtype).itemsize) == 0
