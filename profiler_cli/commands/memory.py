"""`memory`: plan where each activation lies in RAM, for a model or a packing problem."""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple, Unpack

from profiler_cli.analysis.caveats import unset_dimensions
from profiler_cli.analysis.hardware.device_files import find_board_file
from profiler_cli.analysis.memory.csv_problem import is_csv_problem, read_problem
from profiler_cli.analysis.memory.lifetimes import Buffer, aligned, timeline
from profiler_cli.analysis.memory.planner import GraphPlan, Layout, PlanOptions, lay_out, plan_graph
from profiler_cli.analysis.memory.precedence import safe_inputs
from profiler_cli.analysis.memory.scratch import (
    cmsis_nn_dsp,
    is_integer_tflite,
    largest_scratch,
    whole_im2col,
)
from profiler_cli.commands.pipeline.boards import board_budgets, with_fit_command
from profiler_cli.commands.pipeline.load import load_graph_model
from profiler_cli.commands.pipeline.loaded_model import LoadedModel, about
from profiler_cli.commands.pipeline.request import parse_shapes
from profiler_cli.commands.pipeline.static_result import environment
from profiler_cli.core.errors import InputError, nearest
from profiler_cli.core.options.commands import MemoryArgs
from profiler_cli.core.options.option import checked
from profiler_cli.core.paths import PathLike, expand_home
from profiler_cli.core.progress import Notify, Progress, Reporter
from profiler_cli.core.record import (
    BoardRuntime,
    Memory,
    ModelInfo,
    PlacedBuffer,
    Record,
    Reordering,
    Result,
    Step,
)
from profiler_cli.core.text import as_text
from profiler_cli.core.validation import device_names, model_names
from profiler_cli.devices.mcu.capacity import Capacity
from profiler_cli.devices.mcu.codegen.lowering import UnsupportedModelError
from profiler_cli.devices.mcu.codegen.program import KERNELS
from profiler_cli.devices.mcu.deployments import ModelSizer, compiler_rejection
from profiler_cli.graph.ir.model import Graph, Node, Role, Tensor

_IGNORES_OPTIONS = {
    "tflm": "TFLite Micro runs the file as it is, so its arena ignores the options.",
    "mprof": "mprof's C has a plan of its own, so its arena ignores the options.",
}


class MemoryOptions(NamedTuple):
    """The options that name parts of a model, or a runtime."""

    keep: Sequence[str]
    in_place_ops: Sequence[str]
    runtime: BoardRuntime | None = None
    board: Capacity | None = None


def plan_problem(name: str, options: PlanOptions) -> Result:
    """Plan the buffers in a CSV file."""
    path = expand_home(name)
    with about(name):
        buffers, warnings = read_problem(path)
    started, births = time.monotonic(), sorted({buffer.first for buffer in buffers})
    # Times can be of any size, and only their order matters.
    compact = [
        b._replace(first=bisect_left(births, b.first), last=bisect_right(births, b.last) - 1)
        for b in buffers
    ]
    layout = lay_out(compact, options, started + options.time_limit_s)
    steps = [Step(at, None, None, n) for at, n in zip(births, layout.live_bytes, strict=True)]
    memory = _section(buffers, layout, {}, steps, options, time.monotonic() - started)
    info = ModelInfo(as_text(name), "csv", path.stat().st_size, (), ())
    return Result("ok", None, tuple(warnings), info, environment=environment(), memory=memory)


def plan_model(
    loaded: LoadedModel, options: PlanOptions, asked: MemoryOptions, notify: Notify
) -> Result:
    """Plan a model's activations."""
    model, result = loaded.model, loaded.result
    with about(loaded.file.name):
        if asked.runtime and model.format != "tflite":
            flag = "--device" if asked.board else f"--runtime {asked.runtime}"
            raise InputError(f'{flag} is for TFLite models. Run "mprof convert" first.')
        if asked.runtime:
            require_set_sizes(loaded)
        kept = _tensors(model.graph, asked.keep)
        options = replace(options, kept=kept, demanded=_nodes(model.graph, asked.in_place_ops))
        notify("Planning", None)
        started, plan = time.monotonic(), plan_graph(model.graph, options)
        memory = memory_section(plan, options, time.monotonic() - started)
    if plan.is_best_order is not None:
        original = plan_graph(model.graph, replace(options, reorder=False, time_limit_s=0))
        found = Reordering(original.layout.lower_bound_bytes, plan.is_best_order)
        memory = replace(memory, reordering=found)
    result = replace(
        result, memory=memory, warnings=(*result.warnings, *_in_place_warnings(options.demanded))
    )
    if asked.runtime is None:
        return result
    sizer, board = ModelSizer(model, notify), asked.board
    with about(loaded.file.name):
        add_runtime = _with_micro if asked.runtime == "tflm" else _with_c
        result = add_runtime(result, memory, sizer, board)
        if board:
            on_board = with_fit_command(sizer.deployment(board, asked.runtime), loaded, board)
            result = replace(result, deployments=(on_board,), budgets=board_budgets(on_board))
    if options.in_place or options.demanded or options.kept or options.reorder or options.parallel:
        result = replace(result, warnings=(*result.warnings, _IGNORES_OPTIONS[asked.runtime]))
    return result


def require_set_sizes(loaded: LoadedModel) -> None:
    """Reject a model that has a guessed dimension, where a verdict or a file would rest on it."""
    if reason := unset_dimensions(loaded.result.model):
        raise InputError(reason[0].lower() + reason[1:])


def memory_section(plan: GraphPlan, options: PlanOptions, planning_s: float | None) -> Memory:
    """Return a graph's plan as the record has it."""
    nodes = plan.schedule.steps
    live = [*plan.layout.live_bytes, *[0] * len(nodes)]
    steps = [Step(n, node.name, node.op, live[n]) for n, node in enumerate(nodes)]
    memory = _section(plan.schedule.buffers, plan.layout, plan.reuses, steps, options, planning_s)
    is_integer = any(map(is_integer_tflite, nodes))
    scratch = largest_scratch(plan.graph, cmsis_nn_dsp if is_integer else whole_im2col)
    return replace(
        memory,
        scratch_bytes=scratch.nbytes,
        scratch_layer=scratch.layer,
        scratch_method="cmsis_nn" if is_integer else "im2col",
    )


def _section(
    buffers: Sequence[Buffer],
    layout: Layout,
    reuses: Mapping[int, int],
    steps: Sequence[Step],
    options: PlanOptions,
    planning_s: float | None,
) -> Memory:
    blobs = layout.blobs
    placed = (
        PlacedBuffer(
            *buffer,
            offset=layout.plan.offsets[n],
            blob=blobs.numbers[n] if blobs else None,
            reuses=buffers[reuses[n]].name if n in reuses else None,
        )
        for n, buffer in enumerate(buffers)
    )
    return Memory(
        arena_bytes=layout.plan.arena_bytes,
        lower_bound_bytes=layout.lower_bound_bytes,
        buffers=tuple(placed),
        no_reuse_bytes=sum(aligned(buffer.nbytes, options.alignment) for buffer in buffers),
        optimal=layout.plan.is_optimal,
        method="search" if layout.was_searched else "heuristics",
        planning_s=planning_s and round(planning_s, 6),
        alignment=options.alignment,
        peak_step=max(steps, key=lambda step: step.live_bytes).step if steps else 0,
        steps=tuple(steps),
        in_place=options.in_place,
        parallel=options.parallel,
        kept=tuple(tensor.name for tensor in options.kept),
        blob_bytes=tuple(blobs.sizes) if blobs else None,
    )


def _with_c(result: Result, memory: Memory, sizer: ModelSizer, board: Capacity | None) -> Result:
    try:
        programs = sizer.programs(board.kernels if board else KERNELS)
    except UnsupportedModelError as error:
        return replace(result, status="unsupported", error=compiler_rejection(error))
    exported_bytes = max(program.arena_bytes for program in programs)
    return replace(result, memory=replace(memory, exported_bytes=exported_bytes))


def _with_micro(
    result: Result, memory: Memory, sizer: ModelSizer, board: Capacity | None
) -> Result:
    found = sizer.micro_needs(board)
    warnings, error = list(result.warnings), found.error or found.rewritten_because
    if found.warning:
        warnings.append(found.warning)
    return replace(
        result,
        status="unsupported" if error else "ok",
        error=error,
        warnings=tuple(warnings),
        memory=replace(memory, tflm=found.arena),
    )


def _tensors(graph: Graph, names: Sequence[str]) -> dict[Tensor, None]:
    """Find tensors by their own names, or else by those of the nodes that write them."""
    found: dict[Tensor, None] = {}
    activations = timeline(graph).tensors if names else []
    for name in names:
        written = {t for node in graph.walk() if node.name == name for t in node.outputs}
        named = [t for t in activations if t.name == name]
        named = named or [t for t in activations if t in written]
        if not named:
            operands = (t for node in graph.walk() for t in node.inputs if t and t.name == name)
            if any(tensor.role is not Role.ACTIVATION for tensor in operands):
                raise InputError(
                    f'"{name}" is a weight or state, which is always kept. Leave it out.'
                )
            raise _unknown("tensor", name, [tensor.name for tensor in activations])
        found |= dict.fromkeys(named)
    return found


def _nodes(graph: Graph, names: Sequence[str]) -> dict[Node, None]:
    """Find nodes by their names, their outputs' names, or else their operator."""
    found: dict[Node, None] = {}
    steps = [node for node in graph.walk() if not node.folded]
    for name in names:
        named = (
            [node for node in steps if node.name == name]
            or [node for node in steps if any(t and t.name == name for t in node.outputs)]
            or [node for node in steps if node.op.lower() == name.lower()]
        )
        if not named:
            raise _unknown("node or operator", name, [w for n in steps for w in (n.name, n.op)])
        found |= dict.fromkeys(named)
    return found


def _unknown(what: str, name: str, known: Sequence[str]) -> InputError:
    meant = nearest(name, known)
    advice = f'Did you mean "{meant}"?' if meant else "--format json lists them."
    return InputError(f'it has no {what} "{name}". {advice}')


def _in_place_warnings(demanded: Collection[Node]) -> Iterator[str]:
    for op in dict.fromkeys(node.op for node in demanded if not safe_inputs(node)):
        yield f"{op} is not elementwise, so this plan needs a kernel that can run it in place."


def plan_memory(
    model: PathLike,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[MemoryArgs],
) -> Record:
    """Give each activation a place in one arena, as `mprof memory` does.

    Args:
        model: An ONNX or TFLite file, a built-in example, or a packing problem as CSV.

    Returns:
        A record with one result, which has `memory`. If `runtime` cannot run the model, the
        result's status is `unsupported`. With `device` it has `deployments`, and `budgets` for the
        board's RAM and flash.

    Raises:
        InputError: A size depends on data, or an option does not suit the model.
    """
    given: dict[str, Any] = {**checked(options, MemoryArgs)}
    (name,), notify = model_names([model]), Reporter(on_progress).notify
    if given.get("parallel") and given.get("reorder"):
        raise InputError(
            "--parallel allows every order, so --reorder has none to pick. Choose one."
        )
    planning = {each.name: given[each.name] for each in fields(PlanOptions) if each.name in given}
    with about(name):
        is_problem = is_csv_problem(expand_home(name))
    if is_problem:
        if any(given[key] for key in given.keys() - {"blobs", "alignment", "time_limit_s"}):
            raise InputError(
                f"{name} is a packing problem, with no operators. Of the options, only --blobs, "
                "--align and --time-limit apply."
            )
        planning.setdefault("alignment", 1)
        return Record(results=(plan_problem(name, PlanOptions(**planning)),))
    # A name may hold a comma, so none is split.
    names = (given.get(key, ()) for key in ("keep", "in_place_ops"))
    keep, in_place_ops = ([each] if isinstance(each, str) else list(each) for each in names)
    board = None
    if (device := given.get("device")) is not None:
        board = Capacity.of(find_board_file(device_names([device])[0]))
    runtime = given.get("runtime", "tflm" if board else None)
    asked = MemoryOptions(keep, in_place_ops, runtime, board)
    shapes = parse_shapes(given).shape_request
    with load_graph_model(name, shapes, notify, needs_weights=bool(runtime)) as loaded:
        return Record(results=(plan_model(loaded, PlanOptions(**planning), asked, notify),))
