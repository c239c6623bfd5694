"""Find the smallest arena in which TFLite Micro loads and runs a model.

A job comes as JSON on standard input, and the answer goes to standard output. An arena that is too
small can crash the interpreter, so each attempt is a process of its own.
"""

import json
import os
import re
import signal
import sys
import tempfile
import traceback
from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

_STEP_BYTES = 16
_TIME_LIMIT_S = 600


def main() -> None:
    """Do one job."""
    job = json.load(sys.stdin)
    sys.path[:0] = job["paths"]
    from tflite_micro.python.tflite_micro import _runtime, _version, runtime

    model = Path(job["model"]).read_bytes()
    variables = runtime.count_resource_variables(model)

    def load(arena_bytes: int) -> Any:
        # The public class would unpack the whole model again, to count its variables.
        recording = _runtime.PythonInterpreterConfig.kAllocationRecording
        return _runtime.InterpreterWrapper(model, [], arena_bytes, variables, recording, 0)

    def run(arena_bytes: int) -> None:
        interpreter = load(arena_bytes)
        for inputs, outputs in job["samples"]:
            with np.load(inputs) as arrays:
                for index in range(len(arrays)):
                    interpreter.SetInputTensor(arrays[f"arr_{index}"], index)
            interpreter.Invoke()
            np.savez(outputs, *map(interpreter.GetOutputTensor, range(job["outputs"])))

    answer = _measure(load, run, job["ample_bytes"])
    json.dump({"version": _version.__version__, **answer}, sys.stdout)


def _measure(
    load: Callable[[int], Any], run: Callable[[int], None], ample_bytes: int
) -> dict[str, object]:
    worked, log = _try_in_child(lambda size: load(size).PrintAllocations(), ample_bytes)
    if not worked:
        return {"error": log}
    head, tail = (int(re.findall(rf"{part} (\d+) bytes", log)[0]) for part in ("head", "tail"))
    # Planning needs room of its own, so the sum of the two may not be enough.
    arena = _smallest(load, head + tail, ample_bytes)
    if not _try_in_child(run, arena)[0]:
        worked, log = _try_in_child(run, ample_bytes)
        if not worked:
            return {"error": log}
        arena = _smallest(run, arena, ample_bytes)
        _try_in_child(run, arena)
    return {"arena_bytes": arena, "head_bytes": head, "tail_bytes": tail}


def _smallest(action: Callable[[int], object], min_bytes: int, ample_bytes: int) -> int:
    def works(steps: int) -> bool:
        return steps * _STEP_BYTES >= ample_bytes or _try_in_child(action, steps * _STEP_BYTES)[0]

    low, stride = -(-min_bytes // _STEP_BYTES) - 1, 1
    while not works(low + stride):
        low, stride = low + stride, stride * 2
    return bisect_left(range(low + stride), True, low + 1, key=works) * _STEP_BYTES


def _try_in_child(action: Callable[[int], object], arena_bytes: int) -> tuple[bool, str]:
    """Return whether something works in an arena, and what the interpreter printed."""
    with tempfile.TemporaryFile() as log:
        if (child := os.fork()) == 0:
            try:
                signal.alarm(_TIME_LIMIT_S)
                for stream in (1, 2):
                    os.dup2(log.fileno(), stream)
                action(arena_bytes)
                os._exit(0)
            except BaseException as error:
                os.write(2, "".join(traceback.format_exception_only(error)).encode())
            finally:
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        log.seek(0)
        text = log.read().decode(errors="replace")
    if os.WIFSIGNALED(status):
        is_late = os.WTERMSIG(status) == signal.SIGALRM
        text += f"\nIt took more than {_TIME_LIMIT_S} s." if is_late else "\nIt crashed."
    return status == 0, text


if __name__ == "__main__":
    main()
