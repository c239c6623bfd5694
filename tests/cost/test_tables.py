"""A misspelt name in a table of operators would leave an operator without its rule."""

import onnx
from ai_edge_litert import schema_py_generated as schema
from onnxruntime.capi import _pybind_state as native

from profiler_cli.cost import operands, traffic
from profiler_cli.cost.rules import RULES
from profiler_cli.graph.families import CUSTOM
from profiler_cli.graph.onnx.corrections import CORRECTIONS
from profiler_cli.graph.tflite import custom
from profiler_cli.measure import ranges


def test_every_operator_in_a_table_exists():
    schemas = [*onnx.defs.get_all_schemas(), *native.get_all_operator_schema()]
    real = {(s.domain, s.name) for s in schemas}
    real |= {("tflite", name) for name in vars(schema.BuiltinOperator)}
    real |= {(CUSTOM, name) for name in (*custom._RULES, "TransformTensorBilinear")}
    tables = [RULES, CORRECTIONS, operands._ARGUMENTS, operands._UNTRAINED, traffic._PICKS_FROM]
    tables += [ranges._PASS_FIRST, ranges._PASS_ANY, ranges._LOOKUPS, ranges._SMALLEST_SIDE]
    assert {key for table in tables for key in table} - real == set()
