"""A misspelt name in a table of operators would leave an operator without its rule."""

import onnx
from ai_edge_litert import schema_py_generated as schema
from onnxruntime.capi import _pybind_state as native

from profiler_cli.analysis.cost import layers, weights
from profiler_cli.analysis.cost.rules import RULES
from profiler_cli.graph.formats.onnx.corrections import CORRECTIONS
from profiler_cli.graph.formats.tflite import shapes
from profiler_cli.graph.ir.families import CUSTOM
from profiler_cli.graph.ir.model import MPROF
from profiler_cli.measure.inputs import random


def test_every_operator_in_a_table_exists():
    schemas = [*onnx.defs.get_all_schemas(), *native.get_all_operator_schema()]
    real = {(s.domain, s.name) for s in schemas}
    real |= {("tflite", name) for name in vars(schema.BuiltinOperator)}
    real |= {(CUSTOM, name) for name in (*shapes._RULES, "TransformTensorBilinear")}
    real |= {(MPROF, "ExpertMatMul")}
    tables = [RULES, CORRECTIONS, weights._ARGUMENTS, weights._UNTRAINED, layers._PICKS_FROM]
    tables += [
        layers._ROTARY_TABLES,
        random._PASS_FIRST,
        random._PASS_ANY,
        random._LOOKUPS,
        random._SMALLEST_SIDE,
    ]
    assert {key for table in tables for key in table} - real == set()
