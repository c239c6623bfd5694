"""Run a model in TFLite Micro, and save its outputs.

A job comes as JSON on standard input. A bad model can crash the interpreter, so this is a process
of its own. It prints "ready" once the wheel is imported, and errors go to standard error.
"""

import json
import sys
from pathlib import Path

import numpy as np


def main() -> None:
    """Do one job."""
    job = json.load(sys.stdin)
    sys.path[:0] = job["paths"]
    from tflite_micro.python.tflite_micro import runtime

    sys.stdout.write("ready\n")
    sys.stdout.flush()
    try:
        model = Path(job["model"]).read_bytes()
        interpreter = runtime.Interpreter.from_bytes(model, arena_size=job["arena_bytes"])
        for inputs, outputs in job["samples"]:
            with np.load(inputs) as arrays:
                for index in range(len(arrays)):
                    interpreter.set_input(arrays[f"arr_{index}"], index)
            interpreter.invoke()
            np.savez(outputs, *map(interpreter.get_output, range(job["outputs"])))
    except (RuntimeError, ValueError, IndexError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
