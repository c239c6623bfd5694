"""Lower the operators that only move elements. Each becomes a few strided copies."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from profiler_cli.devices.mcu.codegen.base import (
    QUANTIZED,
    KernelCall,
    constant,
    require,
    temporary,
)
from profiler_cli.devices.mcu.codegen.operators.copies import (
    View,
    along,
    assign,
    chained,
    copy,
    fill,
    indexed,
    zero_of,
)
from profiler_cli.devices.mcu.codegen.operators.lookup_tables import rescale_to_join
from profiler_cli.devices.mcu.codegen.stored import StoredTensors
from profiler_cli.graph.ir.model import Node, Tensor

_SYMMETRIC = 1


def _moved(node: Node, read: View) -> list[KernelCall]:
    return copy(node.input(0), node.output(), read)


def view(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a change of shape."""
    return assign(node.input(0), node.output(), stored)


def transpose(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a change in the order of the axes."""
    return _moved(node, lambda x: x.transpose(stored.values(node.input(1))))


def reverse(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a reversal of some axes."""
    return _moved(node, lambda x: np.flip(x, tuple(stored.values(node.input(1)).flat)))


def broadcast(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a broadcast to the output's shape."""
    return _moved(node, lambda x: np.broadcast_to(x, node.output().dims))


def tile(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a repetition along each axis."""
    sizes = zip(node.input(0).dims, node.output().dims, strict=True)
    shape = [each for size, total in sizes for each in (total // size, size)]
    between = tuple(range(0, len(shape), 2))
    return _moved(node, lambda x: np.broadcast_to(np.expand_dims(x, between), shape))


def space_to_depth(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a move of square blocks of pixels into the channels."""
    (n, height, width, _), block = node.output().dims, node.integer("block_size")
    return _moved(node, lambda x: x.reshape(n, height, block, width, block, -1).swapaxes(2, 3))


def depth_to_space(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a move of the channels into square blocks of pixels."""
    (n, height, width, _), block = node.input(0).dims, node.integer("block_size")
    return _moved(node, lambda x: x.reshape(n, height, width, block, block, -1).swapaxes(2, 3))


def between_space_and_batch(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower SPACE_TO_BATCH_ND or its inverse, with a copy for each position within a block."""
    source, result = node.input(0), node.output()
    blocks, margins = (stored.values(node.input(i)).tolist() for i in (1, 2))
    is_to_batch = node.op == "SPACE_TO_BATCH_ND"
    space, batch = (source, result) if is_to_batch else (result, source)
    sides = zip(space.dims[1:], margins, blocks, batch.dims[1:], strict=False)
    require(all(size + sum(margin) == block * count for size, margin, block, count in sides))
    require(batch.dims[0] == space.dims[0] * np.prod(blocks) and np.min(margins) >= 0)
    is_padded = is_to_batch and np.any(margins)
    calls = fill(result, zero_of(result, stored), stored) if is_padded else []
    for number, position in enumerate(np.ndindex(*blocks)):
        in_space = [slice(None)]
        in_batch = [slice(number * space.dims[0], (number + 1) * space.dims[0])]
        for at, block, (before, _), size in zip(
            position, blocks, margins, space.dims[1:], strict=False
        ):
            start = (at - before) % block
            first = (start + before) // block
            in_space.append(slice(start, size, block))
            in_batch.append(slice(first, first + len(range(start, size, block))))
        read, write = (in_space, in_batch) if is_to_batch else (in_batch, in_space)
        calls += copy(source, result, indexed(*read), indexed(*write))
    return calls


def strided_slice(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a NumPy-style slice."""
    begins, ends, strides = (stored.values(node.input(i)).tolist() for i in (1, 2, 3))

    def has(mask: str, position: int) -> bool:
        return bool(node.integer(f"{mask}_mask") >> position & 1)

    spans: list[object] = []
    for i, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        if has("ellipsis", i):
            named = sum(not has("new_axis", j) for j in range(len(begins)) if j != i)
            spans += [slice(None)] * (len(node.input(0).dims) - named)
        elif has("new_axis", i):
            spans.append(None)
        elif has("shrink_axis", i):
            spans.append(0 if has("begin", i) else begin)
        else:
            end += begin * node.integer("offset")
            spans.append(
                slice(None if has("begin", i) else begin, None if has("end", i) else end, stride)
            )
    return _moved(node, indexed(*spans))


def split(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower SPLIT, SPLIT_V or UNPACK. The outputs' shapes say where the cuts are."""
    source, results = node.input(int(node.op == "SPLIT")), list(filter(None, node.outputs))
    if node.op == "UNPACK":
        axis, sizes = node.integer("axis"), [1] * len(results)
    else:
        axis = stored.values(node.input(0 if node.op == "SPLIT" else 2)).item()
        sizes = [result.dims[axis] for result in results]
    require(sum(sizes) == source.dims[axis])
    spans = zip(results, pairwise(accumulate(sizes, initial=0)), strict=True)
    parts = [copy(source, result, along(axis, source, slice(*span))) for result, span in spans]
    return [replace(call, is_cut=len(calls) == 1) for calls in parts for call in calls]


def join(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower CONCATENATION or PACK."""
    result, calls = node.output(), []
    for part, views in _pieces(node, stored):
        source = part
        if _is_rescaled(part, result, stored):
            require(part.dtype == "uint8", "of inputs with different scales")
            source = temporary("uint8", *part.dims)
            calls.append(rescale_to_join(part, source, result, stored))
        copies = copy(source, result, write=chained(views))
        calls += (replace(call, is_piece=len(copies) == 1) for call in copies)
    return calls


def _pieces(node: Node, stored: StoredTensors) -> Iterator[tuple[Tensor, list[View]]]:
    """Yield each part of a join with its place. An inner join's parts go straight to theirs."""
    result, axis, parts = node.output(), node.integer("axis"), list(filter(None, node.inputs))
    require(not node.integer("fused_activation_function"), "with a fused activation")
    sizes = [1 if node.op == "PACK" else part.size and part.dims[axis] for part in parts]
    require(sum(sizes) == result.dims[axis])
    for part, span in zip(parts, pairwise(accumulate(sizes, initial=0)), strict=True):
        place, inner = along(axis, result, slice(*span)), stored.only_writer(part)
        if not part.size:
            continue
        is_nested = inner and inner.op == node.op == "CONCATENATION"
        if inner and is_nested and not _is_rescaled(part, result, stored):
            yield from ((piece, [place, *views]) for piece, views in _pieces(inner, stored))
        else:
            yield part, [place]


def _is_rescaled(part: Tensor, result: Tensor, stored: StoredTensors) -> bool:
    has_scales = part.dtype in QUANTIZED and all(map(stored.is_quantized, (part, result)))
    return has_scales and stored.quant_params(part) != stored.quant_params(result)


def pad(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a pad with the zero point, or with a given value."""
    result = node.output()
    value = node.input(2) if node.has_input(2) else zero_of(result, stored)
    inside = indexed(*_inside(node, stored))
    return [*fill(result, value, stored), *copy(node.input(0), result, write=inside)]


def mirror_pad(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a pad with a reflection. Each axis in turn reflects what the output has so far."""
    result, spans = node.output(), _inside(node, stored)
    calls = copy(node.input(0), result, write=indexed(*spans))
    edge = node.integer("mode") != _SYMMETRIC  # a plain reflection leaves out the edge
    for axis, size in enumerate(result.dims):
        first, end = spans[axis].start, spans[axis].stop
        spans[axis] = slice(None)
        so_far, backwards = indexed(*spans), along(axis, result, slice(None, None, -1))
        for at, count, origin in (
            (0, first, first + edge),
            (end, size - end, 2 * end - size - edge),
        ):
            require(not count or count + edge <= end - first)
            read, write = (along(axis, result, slice(i, i + count)) for i in (origin, at))
            calls += copy(
                result, result, chained([so_far, read, backwards]), chained([so_far, write])
            )
    return calls


def _inside(node: Node, stored: StoredTensors) -> list[slice]:
    margins, dims = stored.values(node.input(1)), node.input(0).dims
    require(margins.min() >= 0 and tuple(margins.sum(1) + dims) == node.output().dims)
    return [slice(at, at + size) for at, size in zip(margins[:, 0].tolist(), dims, strict=True)]


def filled(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower FILL or ZEROS_LIKE."""
    result = node.output()
    return fill(result, node.input(1) if node.op == "FILL" else zero_of(result, stored), stored)


def measure(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower SHAPE, whose result is known."""
    result = node.output()
    return copy(constant(np.array(node.input(0).dims, result.dtype)), result)


def access_variable(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower READ_VARIABLE or ASSIGN_VARIABLE."""
    if node.op == "READ_VARIABLE":
        return copy(stored.variable(node.input(0), node.output()), node.output())
    return assign(node.input(1), stored.variable(node.input(0), node.input(1)), stored)
