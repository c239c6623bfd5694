"""What the targets for models do with a file."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

from profiler_cli.analysis.cost.sparsity import read_weights
from profiler_cli.analysis.memory.planner import PlanOptions, plan_graph
from profiler_cli.analysis.static import analyse, describe
from profiler_cli.commands.memory import memory_section
from profiler_cli.commands.pipeline.loaded_model import about
from profiler_cli.core.progress import ignore
from profiler_cli.core.record import ModelInfo, Record, Result
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.model import Role, is_complete
from profiler_cli.report.document import View
from profiler_cli.report.formats import render

#: A few bytes can declare a weight of gigabytes. Reading that is slow, and no fault.
_MOST_ELEMENTS = 2**20
_RULES = PlanOptions(in_place=True, reorder=True, time_limit_s=0)


# An endless loop is followed for about a second, which is no fault either.
@mock.patch("profiler_cli.graph.ir.loops._MAX_SIMULATED_TRIPS", 500)
def count_and_plan(path: Path) -> None:
    """Do what `inspect --weights --layers` and `memory` do, but never convert."""
    with about(path.name):
        model = read_model(path)
        graph, static = model.graph, analyse(model)
        operands = (t for node in graph.walk() for t in (*node.inputs, *node.outputs) if t)
        constants = (t for t in (*operands, *graph.outputs) if t.role is Role.CONSTANT)
        is_small = all(not is_complete(t.shape) or t.size <= _MOST_ELEMENTS for t in constants)
        weights = read_weights(model, ignore, "") if is_small else None
    inputs, outputs = (tuple(map(describe, each)) for each in (graph.inputs, graph.outputs))
    info = ModelInfo(path.name, model.format, path.stat().st_size, inputs, outputs)
    record = Record(results=(Result("ok", None, model.warnings, info, static, weights=weights),))
    for form in ("table", "json"):
        render(record, form, View(layers=True, by="op")).encode()
    for rules in (_RULES, replace(_RULES, parallel=True, blobs=True)):
        memory_section(plan_graph(graph, rules), rules, None)
