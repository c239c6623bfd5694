"""Ask the TFLite interpreter for the shapes of a model's tensors, and the values of small ones.

A TFLite file stores 1 for each dynamic dimension, even where the true size is larger, so only
the interpreter's own kernels can work out the shapes. They trust the file and can crash on a
bad one, so this file runs itself as a separate process: lines of JSON go in and come out.
"""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

#: The largest tensor whose value is followed. Shapes, indices and masks are smaller.
MAX_VALUE_BYTES = 2**16
CRASHED = "the TFLite interpreter crashed on it"
TIMED_OUT = "the TFLite interpreter did not finish in time"
_TIME_LIMIT_S = 120
_ANSWER = "@answer "

#: A tensor's subgraph, and its index there.
TensorKey = tuple[int, int]


@dataclass(frozen=True, slots=True)
class ProbeRequest:
    """A model to load, and the tensors to report on."""

    #: A file, or its content.
    model: Path | bytes
    tensors: Sequence[TensorKey] = ()
    subgraph: int = 0
    #: New shapes for inputs, by tensor index.
    shapes: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    #: Whether to run the model, if no tensor to report on is known to be large.
    evaluates: bool = False
    #: The data of each input, in the runners' format. With these the model always runs.
    files: Mapping[int, Path] | None = None


@dataclass(frozen=True, slots=True)
class ProbeReply:
    """What the interpreter found."""

    #: The shapes that the interpreter could work out.
    shapes: Mapping[TensorKey, tuple[int, ...]] = field(default_factory=dict)
    #: The bytes of the small tensors, if the model ran.
    values: Mapping[TensorKey, bytes] = field(default_factory=dict)
    error: str | None = None

    @property
    def is_rejection(self) -> bool:
        """Whether a kernel rejected its operands, as opposed to being absent or crashing."""
        error = self.error or ""
        return "Node number" in error and "custom op" not in error and "Flex" not in error

    @property
    def complaint(self) -> str:
        """The error, without its place in the interpreter's source."""
        if self.error == "":  # the interpreter gives no message when an allocation fails
            return "its tensors need more memory than this machine has"
        reason = re.sub(
            r"^\S+\.(cc|h)(:\d+)? |(\n|Node number).*", "", self.error or "", flags=re.S
        )
        return reason.strip(" .") or "it cannot take the shapes of its inputs"


class Prober:
    """The interpreter's process. It starts at the first request, and ends with the `with` block."""

    def __init__(self, time_limit_s: float | None = _TIME_LIMIT_S) -> None:
        self._time_limit_s = time_limit_s
        self._process: subprocess.Popen[bytes] | None = None
        #: Why the process has ended, after which every answer is that error.
        self._end: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()

    def ask(self, request: ProbeRequest) -> ProbeReply:
        """Load the model, resize its inputs, and return the shapes and values that result."""
        model, files = request.model, request.files
        message = {
            "path": str(model) if isinstance(model, Path) else None,
            "content": model.hex() if isinstance(model, bytes) else None,
            "tensors": request.tensors,
            "subgraph": request.subgraph,
            "shapes": list(request.shapes.items()),
            "evaluates": request.evaluates,
            "files": None if files is None else [(i, str(path)) for i, path in files.items()],
        }
        answer = None if self._end else self._exchange(message)
        if answer is None:
            self._end = self._end or CRASHED
            return ProbeReply(error=self._end)
        if "error" in answer:
            return ProbeReply(error=answer["error"])
        return ProbeReply(
            {(graph, index): tuple(shape) for graph, index, shape in answer["shapes"]},
            {(graph, index): bytes.fromhex(data) for graph, index, data in answer["values"]},
        )

    def _exchange(self, message: dict[str, Any]) -> Any:
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        requests, answers = process.stdin, process.stdout
        assert requests
        assert answers

        def give_up() -> None:
            self._end = TIMED_OUT
            process.kill()

        alarm = threading.Timer(self._time_limit_s or threading.TIMEOUT_MAX, give_up)
        alarm.start()
        try:
            requests.write(json.dumps(message).encode() + b"\n")
            requests.flush()
            line = next((line for line in answers if line.startswith(_ANSWER.encode())), None)
        except OSError:
            return None
        finally:
            alarm.cancel()
        return line and json.loads(line[len(_ANSWER) :])


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    answer: dict[str, Any] = {}
    subgraph, tensors, files = request["subgraph"], request["tensors"], request["files"]
    try:
        interpreter = _open(request)
        # The public methods reach only the first subgraph.
        native = interpreter._interpreter
        for index, shape in request["shapes"]:
            native.ResizeInputTensor(index, np.array(shape, np.int32), False, subgraph)
        native.AllocateTensors(subgraph)
        for index, path in files or ():
            native.SetTensor(index, _input(native, subgraph, index, Path(path)), subgraph)
        runs = files is not None or (
            request["evaluates"] and all(_is_small(native, *key) for key in tensors)
        )
        if runs:
            native.Invoke(subgraph)
        settled = tensors if runs else [key for key in tensors if _is_settled(native, *key)]
        answer["shapes"] = [(g, i, native.TensorSize(i, g).tolist()) for g, i in settled]
        values = ((*key, _value(native, *key)) for key in (tensors if runs else ()))
        answer["values"] = [(g, i, data.hex()) for g, i, data in values if data is not None]
    except (ImportError, ValueError, RuntimeError, OverflowError) as failure:
        answer["error"] = str(failure)
    return answer


def _open(request: dict[str, Any]) -> Any:
    from ai_edge_litert import interpreter as runtime

    path, content = request["path"], request["content"]
    content = content and bytes.fromhex(content)
    if sys.platform == "win32" and path and not path.isascii():  # LiteRT would not find it
        content, path = Path(path).read_bytes(), None
    return runtime.Interpreter(
        model_path=path and os.fsencode(path),
        model_content=content,
        # A delegate would read the weights, and hide the tensors inside it.
        experimental_op_resolver_type=runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=request["files"] is not None,
    )


def _input(native: Any, graph: int, index: int, path: Path) -> Any:
    dtype, shape = native.TensorType(index, graph), native.TensorSize(index, graph)
    if dtype is not np.bytes_:
        return np.fromfile(path, dtype).reshape(shape)
    strings = []
    with path.open("rb") as file:
        while length := file.read(4):
            strings.append(file.read(int.from_bytes(length, "little")))
    return np.array(strings, object).reshape(shape)


def _is_settled(native: Any, graph: int, index: int) -> bool:
    """The interpreter gives no memory to a tensor whose shape it does not know yet."""
    try:
        native.tensor(native, index, graph)
    except ValueError as failure:
        return "null" not in str(failure) or 0 in native.TensorSize(index, graph)
    return True


def _is_small(native: Any, graph: int, index: int) -> bool:
    try:
        return bool(native.tensor(native, index, graph).nbytes <= MAX_VALUE_BYTES)
    except ValueError:  # it has no memory yet
        return True


def _value(native: Any, graph: int, index: int) -> bytes | None:
    if 0 in native.TensorSize(index, graph):
        return b""
    try:
        array = native.tensor(native, index, graph)
    except ValueError:  # its memory has been released, or NumPy has no such type
        return None
    is_number = array.dtype.kind in "biuf"
    return array.tobytes() if is_number and array.nbytes <= MAX_VALUE_BYTES else None


if __name__ == "__main__":
    for asked in sys.stdin:
        print(f"\n{_ANSWER}{json.dumps(_answer(json.loads(asked)))}", flush=True)
