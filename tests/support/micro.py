"""The real TFLite Micro interpreter, used directly and not through mprof."""

import re
import subprocess
import sys

import pytest
from ai_edge_litert.schema_py_generated import QuantizationParametersT

from tests.support.tflite_models import Builder


def interpreter(path, arena_bytes=2**24):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    return runtime.Interpreter.from_file(str(path), arena_size=arena_bytes)


def micro_outputs(path, x, count=1, arena_bytes=2**24):
    micro = interpreter(path, arena_bytes)
    micro.set_input(x, 0)
    micro.invoke()
    return [micro.get_output(index) for index in range(count)]


def micro_head(path, capfd):
    interpreter(path).print_allocations()
    return int(re.search(r"head (\d+) bytes", "".join(capfd.readouterr()))[1])


def wheel_build(micro):
    """Return the part of a record's `tflm` that is computed for the wheel's own build."""
    (build,) = (each for each in micro.builds if each.pointer_bytes == 8)
    return build


def loads_and_runs(path, arena_bytes):
    """Try it in a process of its own, since an arena that is too small can crash it."""
    pytest.importorskip("tflite_micro")
    code = (
        "import sys; from tflite_micro.python.tflite_micro.runtime import Interpreter;"
        "Interpreter.from_file(sys.argv[1], arena_size=int(sys.argv[2])).invoke()"
    )
    command = [sys.executable, "-c", code, str(path), str(arena_bytes)]
    return subprocess.run(command, capture_output=True).returncode == 0


def rescaling_relu6():
    """Save a RELU6 whose output has another scale, which TFLite Micro ignores and LiteRT heeds."""
    b = Builder()
    x = b.input([1, 64], "int8")
    y = b.op("RELU6", [x], [1, 64], "int8")
    for tensor, scale, zero in ((x, 0.05, 0), (y, 6 / 255, -128)):
        b.graph.tensors[tensor].quantization = QuantizationParametersT(
            scale=[scale], zeroPoint=[zero]
        )
    return b.returns(y).save()
