"""Compile a model to the files of a C program."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from string import Template

from profiler_cli.analysis.memory.lifetimes import ALIGNMENT
from profiler_cli.analysis.memory.planner import require_known_sizes
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.paths import RUNNERS
from profiler_cli.devices.mcu.codegen import convolutions, elementwise, movement, reductions
from profiler_cli.devices.mcu.codegen.arena import ArenaLayout, plan_arena
from profiler_cli.devices.mcu.codegen.base import (
    OVERREAD_BYTES,
    KernelCall,
    LayerError,
    StoredTensors,
    require,
)
from profiler_cli.devices.mcu.codegen.emit import (
    TableEmitter,
    array_rows,
    layer_comment,
    quote_in_comment,
)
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
_MOST_BYTES = 2**30


def lower(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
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
        calls = (elementwise.convert if is_from_float else RULES[node.op])(node, stored, kernels)
        for place in (place for call in calls for place in (call.input, call.other) if place):
            if place.tensor.role is Role.CONSTANT:
                stored.values(place.tensor)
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


KERNELS = ("portable", "dsp", "helium")

_FOLDER = RUNNERS / "kernels"
#: The header that each kind always includes. The tuned ones check for their extension.
_BASES = {"portable": "mprof_core.h", "dsp": "mprof_dsp.h", "helium": "mprof_helium.h"}


class UnsupportedModelError(InputError):
    """A model has operators or types that the kernels lack. The message speaks of it as "it"."""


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
    #: An estimate of the rest of its flash, which errs on the high side.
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
    layers = {node: [] if _is_free(node, arena) else calls for node, calls in layers.items()}
    calls = [call for each in layers.values() for call in each]
    arena_bytes = max(arena.nbytes, ALIGNMENT) + OVERREAD_BYTES * any(c.overreads for c in calls)

    tables, lines = TableEmitter(calls, arena, stored), []
    for number, (node, own) in enumerate(layers.items()):
        lines += [layer_comment(number, node), *(f"{tables.entry(call, number)}," for call in own)]
    headers = sorted({_BASES[kernels], *(call.kernel.header for call in calls)})
    blanks = {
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
        "starts": array_rows(list(accumulate(map(len, layers.values()), initial=0)), 16),
        "input_ports": _ports(graph.inputs, arena),
        "output_ports": _ports(graph.outputs, arena),
    }
    files = {
        f"{prefix}.{kind}": Template(_read(f"model.{kind}.in")).substitute(blanks) for kind in "hc"
    }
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
    """Lower every layer, or name each kind that cannot be."""
    layers: dict[Node, list[KernelCall]] = {}
    refused: dict[str, Node] = {}
    for node in (node for node in model.graph.nodes if not node.folded):
        try:
            layers[node] = lower(node, stored, kernels)
        except LayerError as error:
            refused.setdefault(f"{node.op} {error}".strip(), node)
    if not refused:
        return layers
    kinds = listing(
        (f'{kind} (first at "{_short(node.name)}")' for kind, node in refused.items()), 20
    )
    if any("float" in kind for kind in refused):
        advice = "Quantize it with --quantize int8."
    elif any(node.op not in RULES for node in refused.values()):
        advice = f"Export it with these operators alone: {listing(sorted(RULES), len(RULES))}."
    else:
        advice = "Export it with int8 weights and activations, and without those layers."
    raise UnsupportedModelError(f"it has layers that cannot be compiled to C: {kinds}. {advice}")


def _short(name: str) -> str:
    """A converter joins the names of the layers that it fused, and the first says enough."""
    return name.partition(";")[0]


def _is_free(node: Node, arena: ArenaLayout) -> bool:
    """Tell whether a layer is a view that lies where its input does."""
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
            yield f" * {kind} {index}: {quote_in_comment(tensor.name)}\n *     {facts}"


def _included(headers: Iterable[str]) -> dict[str, str]:
    """Read some headers, and those that they include."""
    files: dict[str, str] = {}
    waiting = list(headers)
    for name in waiting:
        if name not in files:
            files[name] = _read(name)
            waiting += re.findall(r'^#include "(.+)"', files[name], re.MULTILINE)
    return files


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
