"""Read an ONNX decoder's graph as one step of a generation, and find its limit on tokens."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from profiler_cli.core.units import format_shape
from profiler_cli.graph.decoders.ports import (
    ONE_CALL,
    DecoderPort,
    DecoderPorts,
    NoGenerationError,
)
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.dimensions import MAX_VALUES, ShapeClashError, ShapeRequest, Values

#: The new and the cached tokens of the step in which tables of positions are looked for. No other
#: dimension is likely to have these sizes, or their sum.
_PROBE_NEW, _PROBE_PAST = 5, 2
#: A smaller table is one of token types.
_MIN_POSITIONS = 8
#: The operand that is a table with a row for each position.
_POSITION_TABLES = ir.operator_table(
    (7, ir.operator_keys(ort="GroupQueryAttention")),
    (2, ir.operator_keys(ort="RotaryEmbedding")),
    (3, ir.operator_keys(ort="EmbedLayerNormalization")),
)
_GATHERS = ir.operator_keys("Gather", ort="GatherBlockQuantized")


def read_step(model: ir.Model, ports: DecoderPorts, new: int, past: int, context: int) -> ir.Model:
    """Read a file at the shapes of a call on `new` tokens, or raise NoGenerationError."""
    try:
        step = read_model(model.path, step_request(model, ports, new, past, context))
    except ShapeClashError as error:
        call = f"{new:,} new tokens and {past:,} in its cache"
        raise NoGenerationError(f"with {call}, {error.complaint}. {ONE_CALL}") from error
    _check_caches(step, ports, past + new, context)
    return _in_place(step, ports, past + new)


def step_request(
    model: ir.Model, ports: DecoderPorts, new: int, past: int, context: int
) -> ShapeRequest:
    """Return the shapes of a call on `new` tokens, and the values that choose a branch."""
    names = {tensor.name for tensor in model.graph.inputs}
    shapes, values = {}, {}
    for port in (port for port in ports.ports if port.name in names):
        shapes[port.name] = shape = _shape(port, new, past, context)
        if math.prod(shape) <= MAX_VALUES and (found := _values(port, shape, new, past)):
            values[port.name] = found
    return ShapeRequest(data_shapes=shapes, values=values)


def _shape(port: DecoderPort, new: int, past: int, context: int) -> tuple[int, ...]:
    if port.role in ("tokens", "positions", "zeros", "mask"):
        return (*port.shape[:-1], past + new if port.role == "mask" else new)
    if port.role == "cross":
        return port.shape
    return port.at(context if port.length == "context" else past)


def _values(port: DecoderPort, shape: tuple[int, ...], new: int, past: int) -> Values | None:
    """Return the elements of an input that may choose a branch or a length."""
    total = past + new
    if port.role == "positions":
        return tuple(range(past, total))
    if port.role == "padded_mask":
        return tuple(int(position < total) for position in range(shape[-1]))
    if port.role == "shifted_mask":
        return tuple(int(position >= shape[-1] - total) for position in range(shape[-1]))
    number = {"past": past, "total": total, "last": total - 1, "has_past": past > 0}.get(port.role)
    if port.role == "fixed" and port.source == port.name and math.prod(shape) == 1:
        number = 1  # the number of logits to keep
    return None if number is None else (number,) * math.prod(shape)


def _check_caches(step: ir.Model, ports: DecoderPorts, total: int, context: int) -> None:
    """Reject an output that is not the whole cache, such as the new token's keys alone."""
    outputs = {tensor.name: tensor for tensor in step.graph.outputs}
    for port in ports.caches:
        wanted = port.at(context if port.length == "context" else total)
        found = outputs[port.source].shape if port.source in outputs else None
        if ir.is_complete(found) and found != wanted:
            raise NoGenerationError(
                f'its output "{port.source}" is {format_shape(found)}, and the cache input '
                f'"{port.name}" then needs {format_shape(wanted)}. Export it so that it returns '
                f"the whole cache. {ONE_CALL}"
            )


def _in_place(step: ir.Model, ports: DecoderPorts, total: int) -> ir.Model:
    """Drop the outputs that are shared buffers, since attention does not write those again."""
    shared = {port.source for port in ports.ports if port.role == "shared"}
    nodes = list(step.graph.nodes)
    for position, node in enumerate(nodes):
        if node.op == "GroupQueryAttention" and any(t and t.name in shared for t in node.outputs):
            attributes = {"total_length": total, **node.attributes}
            nodes[position] = replace(node, outputs=node.outputs[:1], attributes=attributes)
    written = {tensor for node in nodes for tensor in node.outputs}
    outputs = (t for t in step.graph.outputs if t in written or t.name not in shared)
    return replace(step, graph=ir.Graph(tuple(nodes), step.graph.inputs, tuple(outputs)))


def graph_limit(model: ir.Model, ports: DecoderPorts) -> int | None:
    """Return the most tokens that the graph's buffers and tables of positions allow."""
    new = 1 if ports.is_stepwise else _PROBE_NEW
    probe = read_step(model, ports, new, _PROBE_PAST, ports.buffer_tokens or _MIN_POSITIONS)
    rows = (n for n in _position_rows(probe.graph, ports.tokens.name, new) if n >= _MIN_POSITIONS)
    return min(filter(None, (*rows, ports.buffer_tokens)), default=None)


def _position_rows(graph: ir.Graph, tokens: str, new: int) -> Iterator[int]:
    """Yield the size of each constant from which a row is taken for each position."""
    by_value = {tensor for tensor in graph.inputs if tensor.name == tokens}
    for node in graph.walk():
        if not by_value.isdisjoint(node.inputs) and node.op not in ("Shape", "Size"):
            by_value.update(filter(None, node.outputs))
        # A node that lacks an operand, a shape or an axis shows no limit.
        with contextlib.suppress(IndexError, ir.UnknownShapeError):
            yield from _table_rows(node, by_value, new)


def _table_rows(node: ir.Node, by_value: set[ir.Tensor], new: int) -> Iterator[int]:
    table, lengths = node.input(_POSITION_TABLES.get(node.key, 0)), (new, new + _PROBE_PAST)
    if node.folded or table.role is not ir.Role.CONSTANT or not table.shape:
        return
    if node.key in _POSITION_TABLES:
        yield table.dims[0]
    elif node.key in _GATHERS and node.input(1) not in by_value:
        # With one token, a table of relative positions has more than one index.
        if node.input(1).size == new and len(table.dims) > 1:
            yield table.dims[node.integer("axis")]
    elif node.key == ("", "Slice"):
        pairs = zip(table.dims, node.output().dims, strict=False)
        yield from (size for size, taken in pairs if size > taken and taken in lengths)
