"""From each operator to its calls, or to the reason why it has none."""

from collections.abc import Callable, Iterator

from profiler_cli.devices.mcu.codegen import (
    convolutions,
    elementwise,
    lookup_tables,
    movement,
    reductions,
)
from profiler_cli.devices.mcu.codegen.calls import KernelCall, LayerError, require
from profiler_cli.devices.mcu.codegen.stored_tensors import StoredTensors
from profiler_cli.graph.ir.model import TFLITE, Node, Role, Tensor, UnknownShapeError

_Rule = Callable[[Node, StoredTensors, str], list[KernelCall]]

_VIEWS = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_MOVES: dict[str, _Rule] = {
    **dict.fromkeys(_VIEWS, movement.view),
    "CONCATENATION": movement.concatenate,
    "SLICE": movement.plain_slice,
    "STRIDED_SLICE": movement.strided_slice,
    "TRANSPOSE": movement.transpose,
}
RULES: dict[str, _Rule] = {
    **_MOVES,
    **dict.fromkeys(lookup_tables.CURVES, lookup_tables.look_up),
    **dict.fromkeys(("ADD", "MUL", "SUB"), elementwise.combine),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), reductions.pool),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), convolutions.convolve),
    **dict.fromkeys(("PAD", "PADV2"), movement.pad),
    "DEQUANTIZE": elementwise.convert,
    "MEAN": reductions.mean,
    "SOFTMAX": reductions.softmax,
}
_BYTES = ("int8", "uint8")
#: Kernels index with 32 bits.
_MOST_BYTES = 2**30


def lower(node: Node, contents: StoredTensors, kernels: str) -> list[KernelCall]:
    """Return a layer's calls, or raise LayerError."""
    require(node.domain == TFLITE and node.op in RULES, "")
    try:
        source, result = node.input(0), node.output()
        require((source.dtype, result.dtype) in _types(node.op), _describe(source, result))
        require(result.size, "with an empty output")
        operands = [tensor for tensor in (*node.inputs, result) if tensor]
        require(all(t.role is not Role.STATE for t in operands), "on a variable")
        require(all((t.nbytes or 0) < _MOST_BYTES for t in operands), "on 1 GiB or more")
        is_from_float = node.op == "QUANTIZE" and source.dtype == "float32"
        calls = (elementwise.convert if is_from_float else RULES[node.op])(node, contents, kernels)
        for place in (place for call in calls for place in (call.input, call.other) if place):
            if place.tensor.role is Role.CONSTANT:
                contents.values(place.tensor)
    except UnknownShapeError as error:
        raise LayerError("with a shape that depends on data") from error
    except (IndexError, TypeError, ValueError, ZeroDivisionError) as error:
        raise LayerError("with operands that do not fit it") from error
    return calls


def _types(op: str) -> Iterator[tuple[str | None, str | None]]:
    """Yield the types that an operator may read and write."""
    if op == "QUANTIZE":
        yield from ((source, result) for source in (*_BYTES, "float32") for result in _BYTES)
    elif op == "DEQUANTIZE":
        yield from ((source, "float32") for source in _BYTES)
    else:
        yield from ((each, each) for each in ((*_BYTES, "float32") if op in _MOVES else ["int8"]))


def _describe(source: Tensor, result: Tensor) -> str:
    is_same = source.dtype == result.dtype
    return f"on {source.dtype}" if is_same else f"from {source.dtype} to {result.dtype}"
