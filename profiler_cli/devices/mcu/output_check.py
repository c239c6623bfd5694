"""Tell whether a board computes the model. Two runtimes are asked before it is blamed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from profiler_cli.core.progress import Notify
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import ConnectionOptions, RequestedBackend
from profiler_cli.devices.local.driver import LocalDriver
from profiler_cli.devices.mcu.tflite_micro import run_micro
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.devices.scenarios import OutputsScenario
from profiler_cli.graph.formats.tflite.flatbuffer import read_flatbuffer
from profiler_cli.graph.ir.model import Model

#: Engines round differently, and later layers spread that. A wrong kernel is much further off.
USUAL_ERROR_LSB, MAX_ERROR_LSB = 4, 24
_FARTHEST_STEPS = 2**31
_Values = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class ReferenceOutputs:
    """One inference's outputs, in quantized steps, or else why there are none."""

    model: Model
    outputs: Sequence[_Values]
    error: str | None = None

    @classmethod
    def of(cls, model: Model, outputs: Sequence[NDArray[Any]]) -> Self:
        """Take a runtime's outputs, in their own types and shapes."""
        return cls(model, [array.astype(np.float64).ravel() for array in outputs])

    def steps_from_arrays(self, outputs: Sequence[NDArray[Any]]) -> int:
        """Return the largest difference. Outputs of other sizes are as far off as can be."""
        if [array.size for array in outputs] != [array.size for array in self.outputs]:
            return _FARTHEST_STEPS
        return max((self._steps(n, array.ravel()) for n, array in enumerate(outputs)), default=0)

    def steps_from_bytes(self, outputs: Sequence[bytes]) -> int | None:
        """Return the largest difference, or None if the outputs are not even of the right sizes."""
        tensors = self.model.graph.outputs
        if [len(data) for data in outputs] != [tensor.nbytes for tensor in tensors]:
            return None
        pairs = enumerate(zip(outputs, tensors, strict=True))
        return max(self._steps(n, np.frombuffer(data, t.dtype)) for n, (data, t) in pairs)

    def steps_from_reals(self, values: Sequence[float]) -> int | None:
        """The same for the first output, dequantized and printed to three places."""
        tensor = self.model.graph.outputs[0]
        if len(values) != tensor.size:
            return None
        scale, zero = self.model.quantization.get(tensor, (1.0, 0))
        return self._steps(0, np.array(values) / scale + zero, slack=0.001 / scale)

    def _steps(self, index: int, found: NDArray[np.generic], slack: float = 0) -> int:
        expected = self.outputs[index]
        errors = np.abs(found.astype(np.float64) - expected)
        errors[np.isnan(found) & np.isnan(expected)] = 0
        worst = np.nan_to_num(errors, nan=_FARTHEST_STEPS, posinf=_FARTHEST_STEPS).max(initial=0)
        return round(max(0, worst - slack) / self._step(index))

    def _step(self, index: int) -> float:
        """A float output has the steps that it was dequantized from, or else 255 to its peak."""
        graph = self.model.graph
        if graph.outputs[index].dtype == "int16":  # the limits are shares of an 8-bit range
            return 256
        if not (graph.outputs[index].dtype or "").startswith("float"):
            return 1
        stored = read_flatbuffer(self.model.path)
        main = stored.graphs[stored.subgraph_of(self.model.signature)]
        for operator in main.operators:
            pair = operator.op == "DEQUANTIZE" and main.tensors[operator.inputs[0]].quantization
            if pair and main.outputs[index] in operator.outputs:
                return pair[0]
        return float(np.abs(self.outputs[index]).max(initial=0)) / 255 or 1


def litert_reference(model: Model, workload: ModelWithInputs) -> ReferenceOutputs:
    """Run the model once, on LiteRT's reference kernels."""
    device = LocalDriver().find("cpu", ConnectionOptions())
    assert device
    plain = replace(workload, uses_reference_kernels=True)
    with (
        scratch_folder() as scratch,
        device.open(plain, device.place(plain.runtime, RequestedBackend())) as session,
    ):
        report = session.run(OutputsScenario(folder=scratch), lambda report: None)
        outputs = [
            np.fromfile(scratch / f"output_{index}.bin", dtype).astype(np.float64)
            for index, (dtype, _) in enumerate(report.outputs)
        ]
    return ReferenceOutputs(model, outputs, report.error)


def micro_reference(model: Model, workload: ModelWithInputs, notify: Notify) -> ReferenceOutputs:
    """Run the model once, in TFLite Micro."""
    if model.format != "tflite":
        return ReferenceOutputs(model, (), "TFLite Micro runs only TFLite models.")
    sample = [
        np.fromfile(input_file.path, input_file.dtype).reshape(input_file.shape)
        for input_file in workload.input_files
    ]
    found = run_micro(model, [sample], notify)
    if found.error:
        return ReferenceOutputs(model, (), found.error)
    return ReferenceOutputs.of(model, found.outputs[0])


#: Returns a board's distance from a reference, or None if their sizes differ.
ErrorMeasure = Callable[[ReferenceOutputs], int | None]

_LITERT, _MICRO = "LiteRT's reference kernels", "TFLite Micro"


class OutputVerdict(NamedTuple):
    """What came of holding a board's outputs to the references."""

    #: The distance from LiteRT's reference kernels.
    steps: int | None
    #: Whether a runtime bears the outputs out. None if no runtime runs the model.
    is_confirmed: bool | None
    remark: str | None = None


class OutputCheck:
    """The references for one workload, each of which runs once at most."""

    def __init__(self, model: Model, workload: ModelWithInputs, notify: Notify) -> None:
        self._model, self._workload, self._notify = model, workload, notify
        self._litert = litert_reference(model, workload)

    @cached_property
    def _micro(self) -> ReferenceOutputs:
        return micro_reference(self._model, self._workload, self._notify)

    def judge(self, measure: ErrorMeasure) -> OutputVerdict:
        """Ask LiteRT, and then TFLite Micro unless LiteRT agrees."""
        steps = None if self._litert.error else measure(self._litert)
        if steps is not None and steps <= USUAL_ERROR_LSB:
            return OutputVerdict(steps, True)
        references = {_LITERT: self._litert, _MICRO: self._micro}
        distances = {name: measure(r) for name, r in references.items() if not r.error}
        if not distances:
            return OutputVerdict(None, None, f"The outputs cannot be checked. {self._litert.error}")
        phrases = (
            f"of another size than those of {name}" if n is None else f"{n:,} LSB from {name}"
            for name, n in distances.items()
        )
        remark = f"The board's outputs are {', and '.join(phrases)}."
        nearest = min((n for n in distances.values() if n is not None), default=None)
        if nearest is not None and nearest <= USUAL_ERROR_LSB:
            if self._litert.error:
                return OutputVerdict(None, True)
            remark += " The two runtimes disagree on this model, so the board is not at fault."
        elif len(distances) == 1:
            remark += " No second runtime can run the model here."
        return OutputVerdict(steps, nearest is not None and nearest <= MAX_ERROR_LSB, remark)
