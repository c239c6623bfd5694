"""The real TFLite Micro interpreter, used directly and not through mprof."""

import re

import pytest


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
