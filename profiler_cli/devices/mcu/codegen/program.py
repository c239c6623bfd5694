"""Compile a model to the files of a C program, by lowering each operator to kernel calls."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from string import Template

from profiler_cli.analysis.memory.lifetimes import ALIGNMENT
from profiler_cli.analysis.memory.planner import require_known_sizes
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.paths import RUNNERS
from profiler_cli.devices.mcu.codegen import (
    base,
    convolutions,
    elementwise,
    emit,
    movement,
    reductions,
)
from profiler_cli.devices.mcu.codegen.arena import ArenaLayout, plan_arena
from profiler_cli.devices.mcu.codegen.base import KernelCall, LayerError, StoredTensors, require
from profiler_cli.graph.ir.families import VIEWS
from profiler_cli.graph.ir.model import TFLITE, Model, Node, Role, Tensor, UnknownShapeError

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
    **dict.fromkeys(elementwise.FUNCTIONS, elementwise.look_up),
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
_MAX_TENSOR_BYTES = 2**30
KERNELS = ("portable", "dsp", "helium")
_FOLDER = RUNNERS / "kernels"
#: The header that each kind of kernels includes. The tuned ones check for their CPU extension.
_BASE_HEADERS = {"portable": "mprof_core.h", "dsp": "mprof_dsp.h", "helium": "mprof_helium.h"}


def lower(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Return a layer's calls, or raise LayerError."""
    require(node.domain == TFLITE and node.op in RULES, "")
    try:
        source, result = node.input(0), node.output()
        is_supported = (source.dtype, result.dtype) in _supported_types(node.op)
        require(is_supported, _describe_types(source, result), source, result)
        require(result.size, "with an empty output")
        operands = [tensor for tensor in (*node.inputs, result) if tensor]
        require(all(t.role is not Role.STATE for t in operands), "on a variable")
        require(all((t.nbytes or 0) < _MAX_TENSOR_BYTES for t in operands), "on 1 GiB or more")
        is_from_float = node.op == "QUANTIZE" and source.dtype == "float32"
        calls = (elementwise.convert if is_from_float else RULES[node.op])(node, stored, kernels)
        for address in (address for call in calls for address in (call.input, call.other)):
            if address and address.tensor.role is Role.CONSTANT:
                stored.values(address.tensor)  # rejects a constant that cannot be read
    except UnknownShapeError as error:
        raise LayerError("with a shape that depends on data") from error
    except (IndexError, TypeError, ValueError, ZeroDivisionError) as error:
        raise LayerError("with operands that do not fit it") from error
    return calls


def _supported_types(op: str) -> Iterator[tuple[str | None, str | None]]:
    """Yield each pair of types that an operator may read and write."""
    if op == "QUANTIZE":
        yield from ((source, result) for source in (*_BYTES, "float32") for result in _BYTES)
    elif op == "DEQUANTIZE":
        yield from ((source, "float32") for source in _BYTES)
    else:
        yield from ((t, t) for t in ((*_BYTES, "float32") if op in _MOVES else ["int8"]))


def _describe_types(source: Tensor, result: Tensor) -> str:
    is_same = source.dtype == result.dtype
    return f"on {source.dtype}" if is_same else f"from {source.dtype} to {result.dtype}"


class UnsupportedModelError(InputError):
    """A model has operators or types that the kernels lack. The message calls the model "it"."""


@dataclass(frozen=True, slots=True)
class CProgram:
    """A compiled model."""

    #: The text of each file, by name. Only the .c file is to be compiled.
    files: Mapping[str, str]
    #: What `model_run_layer` runs at each index.
    layers: Sequence[Node]
    #: The activations and the kernels' scratch.
    arena_bytes: int
    #: The weights as they are packed, with biases, factors and look-up tables.
    weight_bytes: int
    #: An estimate of the rest of the flash, which errs on the high side.
    code_bytes: int


def generate(model: Model, kernels: str, prefix: str = "model") -> CProgram:
    """Compile an int8 TFLite model reproducibly, or raise UnsupportedModelError.

    `kernels` is one of KERNELS, and `prefix` a C name that does not begin as the kernels' do.
    """
    _check(model)
    graph, stored = model.graph, StoredTensors(model)
    layers = _lower_all(model, stored, kernels)
    require_known_sizes(graph)
    scratch = [max((call.scratch_bytes for call in calls), default=0) for calls in layers.values()]
    arena = plan_arena(graph, stored, scratch)
    layers = {node: [] if _is_aliased(node, arena) else calls for node, calls in layers.items()}
    calls = [call for group in layers.values() for call in group]
    arena_bytes = max(arena.nbytes, ALIGNMENT)
    if any(call.overreads for call in calls):
        arena_bytes += base.OVERREAD_BYTES

    tables, lines = emit.TableEmitter(calls, arena, stored), []
    for number, (node, layer_calls) in enumerate(layers.items()):
        lines.append(emit.layer_comment(number, node))
        lines += (f"{tables.entry(call, number)}," for call in layer_calls)
    headers = sorted({_BASE_HEADERS[kernels], *(call.kernel.header for call in calls)})
    placeholders = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "kernels": kernels,
        "ports": "\n".join(_describe_ports(model)),
        "inputs": len(graph.inputs),
        "outputs": len(graph.outputs),
        "layers": len(layers),
        "arena_bytes": arena_bytes,
        "includes": "\n".join(f'#include "{name}"' for name in headers),
        "tables": "\n".join(tables.declarations),
        "calls": "\n".join(f"    {line}" for line in lines),
        "starts": emit.array_rows(list(accumulate(map(len, layers.values()), initial=0)), 16),
        "input_ports": _ports(graph.inputs, arena),
        "output_ports": _ports(graph.outputs, arena),
    }
    templates = {f"{prefix}.{kind}": Template(_read(f"model.{kind}.in")) for kind in "hc"}
    files = {name: template.substitute(placeholders) for name, template in templates.items()}
    sizes = arena_bytes, tables.weight_bytes, tables.code_bytes(kernels)
    return CProgram(files | _included(headers), list(layers), *sizes)


def _check(model: Model) -> None:
    if model.format != "tflite":
        raise UnsupportedModelError(
            'it is not a TFLite model. Run "mprof convert --to tflite --quantize int8" first.'
        )
    for tensor in (*model.graph.inputs, *model.graph.outputs):
        if tensor.role is not Role.ACTIVATION or tensor.nbytes == 0:
            raise UnsupportedModelError(
                f'its input or output "{tensor.name}" is empty, constant or a variable. '
                "Export the model without it."
            )


def _lower_all(model: Model, stored: StoredTensors, kernels: str) -> dict[Node, list[KernelCall]]:
    """Lower every layer, or raise UnsupportedModelError that lists each kind that fails."""
    layers: dict[Node, list[KernelCall]] = {}
    rejected: dict[str, Node] = {}
    has_floats = False
    for node in (node for node in model.graph.nodes if not node.folded):
        try:
            layers[node] = lower(node, stored, kernels)
        except LayerError as error:
            rejected.setdefault(f"{node.op} {error}".strip(), node)
            has_floats |= error.is_float
    if not rejected:
        return layers
    examples = (f'{kind} (first at "{_short_name(node.name)}")' for kind, node in rejected.items())
    kinds = listing(examples, 20)
    if has_floats:
        advice = "Quantize it with --quantize int8."
    elif any(node.op not in RULES for node in rejected.values()):
        advice = f"Export it with only these operators: {listing(sorted(RULES), len(RULES))}."
    else:
        advice = "Export it with int8 weights and activations, and without those layers."
    raise UnsupportedModelError(f"it has layers that cannot be compiled to C: {kinds}. {advice}")


def _short_name(name: str) -> str:
    """Return the first of the names that a converter joined when it fused layers."""
    return name.partition(";")[0]


def _is_aliased(node: Node, arena: ArenaLayout) -> bool:
    """Tell whether a layer is a view that shares its input's memory, and so needs no copy."""
    if node.key not in VIEWS:
        return False
    return arena.offsets.get(node.input(0)) == arena.offsets.get(node.output())


def _ports(tensors: Iterable[Tensor], arena: ArenaLayout) -> str:
    return "".join(f"{{arena + {arena.offsets[t]}, {t.nbytes}}}, " for t in tensors)


def _describe_ports(model: Model) -> Iterator[str]:
    for kind, tensors in (("Input", model.graph.inputs), ("Output", model.graph.outputs)):
        for index, tensor in enumerate(tensors):
            facts = f"{tensor.dtype}, shape {list(tensor.dims)}"
            if tensor.dtype != "float32" and (pair := model.quantization.get(tensor)):
                facts += f", scale {pair[0]:.9g}, zero point {pair[1]}"
            yield f" * {kind} {index}: {emit.quote_in_comment(tensor.name)}\n *     {facts}"


def _included(headers: Iterable[str]) -> dict[str, str]:
    """Read some headers, and those that they include."""
    files: dict[str, str] = {}
    pending = list(headers)
    for name in pending:
        if name not in files:
            files[name] = _read(name)
            pending += re.findall(r'^#include "(.+)"', files[name], re.MULTILINE)
    return files


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
