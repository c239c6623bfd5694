"""Compile a model to the files of a C program."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from string import Template

from profiler_cli.analysis.memory.lifetimes import ALIGNMENT
from profiler_cli.analysis.memory.planner import require_known_sizes
from profiler_cli.core.paths import RUNNERS
from profiler_cli.devices.mcu.codegen import base, emit
from profiler_cli.devices.mcu.codegen.arena import ArenaLayout, plan_arena
from profiler_cli.devices.mcu.codegen.call_kinds import CallKinds
from profiler_cli.devices.mcu.codegen.costs import LOOPED, cost_of
from profiler_cli.devices.mcu.codegen.loops import roll
from profiler_cli.devices.mcu.codegen.lowering import RESET, UnsupportedModelError, lower_model
from profiler_cli.devices.mcu.codegen.ports import describe_ports
from profiler_cli.devices.mcu.codegen.rules import ALL_TYPES
from profiler_cli.devices.mcu.codegen.specializing import KernelCopy, copies_for
from profiler_cli.devices.mcu.codegen.stored import StoredTensors
from profiler_cli.devices.mcu.codegen.trips import CallWork, describe_call
from profiler_cli.graph.ir.model import Graph, Model, Node, Role, Tensor

KERNELS = ("portable", "dsp", "helium")
_FOLDER = RUNNERS / "kernels"
#: The header that each kind of kernels includes. The tuned ones check for their CPU extension.
_BASE_HEADERS = {"portable": "mprof_core.h", "dsp": "mprof_dsp.h", "helium": "mprof_helium.h"}


@dataclass(frozen=True, slots=True)
class CProgram:
    """A compiled model."""

    #: The text of each file, by name. Only the .c file is to be compiled.
    files: Mapping[str, str]
    #: What `model_run_layer` runs at each index.
    layers: Sequence[Node]
    #: The activations, the kernels' scratch and the state.
    arena_bytes: int
    state_bytes: int
    #: The weights as they are packed, with biases, factors and look-up tables.
    weight_bytes: int
    #: An estimate of the rest of the flash, which errs on the high side.
    code_bytes: int
    #: One of KERNELS.
    kernels: str
    #: The calls of one run.
    work: Sequence[CallWork]

    @property
    def instructions(self) -> int:
        """An estimate of the instructions of one run."""
        return round(sum(cost_of(call, f"{self.kernels} instructions") for call in self.work))


def generate(model: Model, kernels: str, prefix: str = "model", prunes: bool = True) -> CProgram:
    """Compile a TFLite model reproducibly, or raise UnsupportedModelError.

    `kernels` is one of KERNELS, and `prefix` a C name that does not begin as the kernels' do.
    With `prunes`, dead channels are left out.
    """
    _check(model)
    graph, stored = model.graph, StoredTensors(model)
    kinds, layers = CallKinds(stored), [node for node in graph.nodes if not node.folded]
    arena = plan_arena(lower_model(model, stored, kernels, prunes), graph, kinds)
    calls, numbers = [step.call for step in arena.steps], [step.layer for step in arena.steps]
    arena_bytes = max(arena.nbytes, ALIGNMENT)
    if any(call.overreads for call in calls):
        arena_bytes += base.OVERREAD_BYTES
    state_bytes = sum(t.nbytes or 0 for t in arena.offsets if t.role is Role.STATE)

    table, tables = roll(arena, kinds, prefix), emit.TableEmitter(arena.offsets, kinds)
    copies, lines, layer = copies_for(calls), [], RESET
    for position in table.positions:
        if layer != (layer := numbers[position]):
            lines.append(emit.layer_comment(layer, layers[layer]))
        lines.append(f"{tables.entry(calls[position], copies[position])},")
    # The first header says which CPU extension the others may use.
    others = {*(call.kernel.header for call in calls), *(["mprof_loops.h"] if table.loops else [])}
    headers = [_BASE_HEADERS[kernels], *sorted(others - {_BASE_HEADERS[kernels]})]
    starts = [bisect_left(numbers, number) for number in range(len(layers) + 1)]
    start_bytes = 2 if len(calls) < 2**16 else 4
    placeholders = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "kernels": kernels,
        "ports": "\n\n".join(describe_ports(model, prefix)),
        "inputs": len(graph.inputs),
        "outputs": len(graph.outputs),
        "layers": len(layers),
        "arena_bytes": arena_bytes,
        "state_bytes": state_bytes,
        "includes": "\n".join(f'#include "{name}"' for name in headers),
        "tables": "\n".join(tables.declarations),
        "calls": "\n".join(f"    {line}" for line in lines),
        "loops": table.loops,
        "start_type": f"uint{8 * start_bytes}_t",
        "starts": emit.array_rows(starts, 16),
        "input_ports": _ports(graph.inputs, arena),
        "output_ports": _ports(graph.outputs, arena),
    }
    templates = {f"{prefix}.{kind}": Template(_read(f"model.{kind}.in")) for kind in "hc"}
    files = {name: template.substitute(placeholders) for name, template in templates.items()}
    code_bytes = tables.code_bytes(kernels) + table.nbytes + start_bytes * len(starts)
    work = _work(arena, copies, kinds, bool(table.loops))[starts[0] :]
    sizes = arena_bytes, state_bytes, tables.weight_bytes, code_bytes
    return CProgram(files | _included(headers), layers, *sizes, kernels, work)


def _work(
    arena: ArenaLayout, copies: Sequence[KernelCopy], kinds: CallKinds, has_loops: bool
) -> list[CallWork]:
    """Describe each call. The many that repeat another are worked out once."""
    calls, described = [step.call for step in arena.steps], dict[int, CallWork]()
    numbers = kinds.of(calls, arena.offsets)
    for number, call, copy in zip(numbers, calls, copies, strict=True):
        if number not in described:
            arrays = (kinds.of_array(a) for a in (call.weights, call.table) if a is not None)
            work = describe_call(RESET, call, copy, tuple(arrays))
            looping = ((LOOPED, (1,)),) if has_loops else ()
            described[number] = work._replace(parts=work.parts + looping)
    pairs = zip(numbers, arena.steps, strict=True)
    return [described[number]._replace(layer=step.layer) for number, step in pairs]


def _check(model: Model) -> None:
    if model.format != "tflite":
        raise UnsupportedModelError(
            'it is not a TFLite model. Run "mprof convert --to tflite" first, and for int8 add '
            '"--quantize int8 --calibration DATA.npz".'
        )
    require_known_sizes(Graph((), model.graph.inputs, ()))
    for tensor in (*model.graph.inputs, *model.graph.outputs):
        if tensor.dtype not in ALL_TYPES.split():
            raise UnsupportedModelError(
                f'its input or output "{tensor.name}" is of {tensor.dtype}, which the kernels '
                "lack. Export it with int8 or float32."
            )
        if tensor.role is not Role.ACTIVATION or tensor.nbytes == 0:
            raise UnsupportedModelError(
                f'its input or output "{tensor.name}" is empty, constant or a variable. '
                "Export the model without it."
            )


def _ports(tensors: Iterable[Tensor], arena: ArenaLayout) -> str:
    return "".join(f"{{arena + {arena.offsets[t]}, {t.nbytes}}}, " for t in tensors)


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
