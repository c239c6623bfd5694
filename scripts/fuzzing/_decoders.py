"""Tiny language models, and what the targets for them do with one."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import profiler_cli
from profiler_cli.report.document import View
from profiler_cli.report.formats import render

VOCABULARY = 6
_HEAD = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
_WEIGHTS = {
    "table": np.ones((VOCABULARY, 4), np.float32),
    "places": np.ones((64, 4), np.float32),
    "head": np.ones((4, VOCABULARY), np.float32),
    "one": np.array(1),
    "second": np.array([1]),
}
#: As Optimum exports a decoder, with a cache that grows.
GROWING = """(int64[batch,new] input_ids, int64[batch,total] attention_mask,
    int64[batch,new] position_ids, float[batch,past,4] past_key)
    => (float[batch,new,6] logits, float[batch,total,4] present_key) {
    embedded = Gather(table, input_ids)
    placed = Gather(places, position_ids)
    x = Add(embedded, placed)
    present_key = Concat <axis = 1> (past_key, x)
    turned = Transpose <perm = [0,2,1]> (present_key)
    scores = MatMul(x, turned)
    y = MatMul(scores, present_key)
    logits = MatMul(y, head)
}"""


def serialized(graph: str) -> bytes:
    """Return the file of a graph in ONNX's text syntax, with the weights that it names."""
    model = onnx.parser.parse_model(f"{_HEAD} g {graph}")
    used = (numpy_helper.from_array(array, n) for n, array in _WEIGHTS.items() if n in graph)
    model.graph.initializer.extend(used)
    return bytes(model.SerializeToString())


def inspect_and_print(path: Path) -> None:
    """Do what `inspect --layers` does."""
    record = profiler_cli.inspect(path)
    for form in ("table", "json"):
        render(record, form, View(layers=True, by="op")).encode()
