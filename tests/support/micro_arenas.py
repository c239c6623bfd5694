"""Find the smallest arena in which the `tflite-micro` wheel loads and runs a model, by trying."""

import json
import os
import signal
import subprocess
import sys
from bisect import bisect_left
from pathlib import Path

_AMPLE_BYTES = 2**26


def smallest_arenas(paths):
    """Return each file's arena in steps of 16 bytes, or None if the wheel does not run it."""
    import pytest

    pytest.importorskip("tflite_micro")
    command = [sys.executable, "-P", __file__, *map(str, paths)]
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return json.loads(subprocess.check_output(command, env=variables))


def _smallest(path):
    import numpy as np
    from tflite_micro.python.tflite_micro import _runtime, runtime

    data = Path(path).read_bytes()
    model = runtime.convert_bytearray_to_object(data)
    variables = runtime.count_resource_variables(model)

    def works(arena_bytes, runs=False):
        if (child := os.fork()) == 0:  # an arena that is too small can crash the interpreter
            try:
                signal.alarm(120)
                for stream in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                config = _runtime.PythonInterpreterConfig.kAllocationRecording
                micro = _runtime.InterpreterWrapper(data, [], arena_bytes, variables, config, 0)
                for index in range(len(model.subgraphs[0].inputs) if runs else 0):
                    details = micro.GetInputTensorDetails(index)
                    micro.SetInputTensor(np.ones(details["shape"], details["dtype"]), index)
                os._exit(micro.Invoke() if runs else 0)
            finally:
                os._exit(1)
        return os.waitpid(child, 0)[1] == 0

    if not works(_AMPLE_BYTES, runs=True):
        return None
    high = 1024
    while not works(high):
        high *= 2
    arena_bytes = 16 * bisect_left(range(0, high, 16), True, high // 32, key=works)
    while not works(arena_bytes, runs=True):
        arena_bytes += 16
    return arena_bytes


if __name__ == "__main__":
    json.dump(list(map(_smallest, sys.argv[1:])), sys.stdout)
