"""Ask the TFLite interpreter for the shapes of a model's tensors, without running the model.

A TFLite file stores 1 for each dynamic dimension, even where the true size is larger, so only
the interpreter's own kernels can say what the shapes are. They trust the file and can crash on a
bad one, so this file runs itself as a separate process: lines of JSON go in and come out.
"""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

_TIME_LIMIT_S = 120
_ANSWER = "@answer "


@dataclass(frozen=True, slots=True)
class Port:
    """An input or output of the main subgraph, with -1 for a dynamic dimension."""

    name: str
    dtype: str
    dims: Sequence[int]


@dataclass(frozen=True, slots=True)
class Probe:
    """What the interpreter found."""

    #: The shapes that it could tell, by subgraph and tensor index.
    shapes: Mapping[tuple[int, int], tuple[int, ...]]
    inputs: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    error: str | None = None
    #: The position of the operator that raised the error.
    failed_operator: int | None = None

    @property
    def complaint(self) -> str:
        """The error, without its place in the interpreter's source."""
        if self.error == "":  # it takes memory for every tensor, and says nothing when that fails
            return "its tensors need more memory than this machine has"
        reason = re.sub(r"^\S+\.(cc|h):\d+ |(\n|Node number).*", "", self.error or "", flags=re.S)
        return reason.strip(" .") or "it cannot take the shapes of its inputs"


class Prober:
    """The process, which answers any number of questions while its `with` block lasts."""

    def __enter__(self) -> Self:
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def ask(
        self,
        path: Path,
        subgraph: int = 0,
        inputs: Mapping[int, tuple[int, ...]] | None = None,
        producers: Sequence[Sequence[int | None]] = (),
    ) -> Probe:
        """Resize inputs, given by tensor index, and read the shapes that follow.

        `producers` has, for each subgraph and tensor, the position of the operator that writes it.
        """
        question = {
            "path": str(path),
            "subgraph": subgraph,
            "inputs": list((inputs or {}).items()),
            "producers": producers,
        }
        answer = self._exchange(question)
        if answer is None:
            return Probe({}, error="the TFLite interpreter crashed on it")
        return Probe(
            {(graph, index): tuple(shape) for graph, index, shape in answer["shapes"]},
            [Port(*port) for port in answer["inputs"]],
            [Port(*port) for port in answer["outputs"]],
            answer["error"],
            answer["failed_operator"],
        )

    def _exchange(self, question: dict[str, Any]) -> Any:
        asking, answers = self._process.stdin, self._process.stdout
        assert asking
        assert answers
        alarm = threading.Timer(_TIME_LIMIT_S, self._process.kill)
        alarm.start()
        try:
            asking.write(json.dumps(question).encode() + b"\n")
            asking.flush()
            line = next((line for line in answers if line.startswith(_ANSWER.encode())), None)
        except OSError:
            return None
        finally:
            alarm.cancel()
        return line and json.loads(line[len(_ANSWER) :])


def _answer(question: dict[str, Any]) -> dict[str, Any]:
    error = failed_operator = None
    shapes: list[tuple[int, int, list[int]]] = []
    ports: list[object] = [[], []]
    try:
        interpreter = _open(question["path"])
        ports = [_ports(interpreter.get_input_details()), _ports(interpreter.get_output_details())]
        # The public methods reach only the first subgraph.
        native = interpreter._interpreter
        error = _prepare(native, question["subgraph"], question["inputs"])
        positions = re.findall(r"Node number (\d+) ", error or "")
        failed_operator = int(positions[-1]) if positions else None
        for graph, producers in enumerate(question["producers"]):
            # After an error nothing has memory, but the operators before it have their shapes.
            done = (failed_operator or 0) if graph == question["subgraph"] else 0
            shapes += [
                (graph, index, native.TensorSize(index, graph).tolist())
                for index, producer in enumerate(producers)
                if producer is not None
                if producer < done or (not error and _is_settled(native, index, graph))
            ]
    except (ImportError, ValueError, RuntimeError) as failure:
        error = str(failure)
    return {
        "shapes": shapes,
        "inputs": ports[0],
        "outputs": ports[1],
        "error": error,
        "failed_operator": failed_operator,
    }


def _open(path: str) -> Any:
    try:
        from ai_edge_litert import interpreter as runtime
    except ImportError:
        from tflite_runtime import interpreter as runtime
    # A delegate would read the weights, and hide the tensors inside it.
    plain = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return runtime.Interpreter(model_path=os.fsencode(path), experimental_op_resolver_type=plain)


def _ports(details: list[dict[str, Any]]) -> list[tuple[str, str, list[int]]]:
    names = {"bytes_": "string", "bool_": "bool"}
    types = (names.get(d["dtype"].__name__, d["dtype"].__name__) for d in details)
    return [
        (d["name"], t, d["shape_signature"].tolist()) for d, t in zip(details, types, strict=True)
    ]


def _prepare(native: Any, subgraph: int, inputs: list[tuple[int, list[int]]]) -> str | None:
    import numpy as np

    try:
        for index, shape in inputs:
            native.ResizeInputTensor(index, np.array(shape, np.int32), False, subgraph)
        native.AllocateTensors(subgraph)
    except (ValueError, RuntimeError, OverflowError) as failure:
        return str(failure)
    return None


def _is_settled(native: Any, index: int, subgraph: int) -> bool:
    """The interpreter gives no memory to a tensor whose shape it cannot tell yet."""
    try:
        native.tensor(native, index, subgraph)
    except ValueError as failure:
        return "null" not in str(failure) or 0 in native.TensorSize(index, subgraph)
    return True


if __name__ == "__main__":
    for asked in sys.stdin:
        print(f"\n{_ANSWER}{json.dumps(_answer(json.loads(asked)))}", flush=True)
