"""Check that a board computes the model correctly, against LiteRT and then TFLite Micro.

Errors are in LSB, which is one quantization step of the output.
"""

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

#: Runtimes round differently, and later layers amplify that. A wrong kernel is much further off.
USUAL_ERROR_LSB, MAX_ERROR_LSB = 4, 24
_MISMATCH_LSB = 2**31
_Values = NDArray[np.float64]
_LITERT, _MICRO = "LiteRT's reference kernels", "TFLite Micro"


@dataclass(frozen=True, slots=True)
class ReferenceOutputs:
    """A reference runtime's outputs for one inference, or the error that prevented them."""

    model: Model
    outputs: Sequence[_Values]
    error: str | None = None

    @classmethod
    def of(cls, model: Model, outputs: Sequence[NDArray[Any]]) -> Self:
        """Wrap a runtime's outputs, which come in their own types and shapes."""
        return cls(model, [array.astype(np.float64).ravel() for array in outputs])

    def lsb_from_arrays(self, outputs: Sequence[NDArray[Any]]) -> int:
        """Return the largest error. Outputs of other sizes get the largest possible one."""
        if [array.size for array in outputs] != [array.size for array in self.outputs]:
            return _MISMATCH_LSB
        return max((self._error_lsb(n, out.ravel()) for n, out in enumerate(outputs)), default=0)

    def lsb_from_bytes(self, outputs: Sequence[bytes]) -> int | None:
        """Return the largest error of raw outputs, or None if their sizes are wrong."""
        tensors = self.model.graph.outputs
        if [len(data) for data in outputs] != [tensor.nbytes for tensor in tensors]:
            return None
        pairs = enumerate(zip(outputs, tensors, strict=True))
        return max(self._error_lsb(n, np.frombuffer(data, t.dtype)) for n, (data, t) in pairs)

    def lsb_from_reals(self, values: Sequence[float]) -> int | None:
        """Return the largest error of a first output that was dequantized and printed to 0.001."""
        tensor = self.model.graph.outputs[0]
        if len(values) != tensor.size:
            return None
        scale, zero = self.model.quantization.get(tensor, (1.0, 0))
        return self._error_lsb(0, np.array(values) / scale + zero, slack=0.001 / scale)

    def lsb_from_anomaly_score(self, score: float, inputs: NDArray[np.float32]) -> int | None:
        """Return the least Euclidean distance of a first output from this one, given its score.

        The score is the mean squared difference of output and input, printed to 0.001.
        """
        tensor = self.model.graph.outputs[0]
        if inputs.size != tensor.size:
            return None
        if not 0 <= score <= np.finfo(np.float32).max:
            return _MISMATCH_LSB
        scale, zero = self.model.quantization.get(tensor, (1.0, 0))
        expected = np.mean(((self.outputs[0] - zero) * scale - inputs) ** 2)
        nearest = np.clip(expected, score - 0.001, score + 0.001)
        distance = abs(np.sqrt(nearest) - np.sqrt(expected)) * np.sqrt(inputs.size) / scale
        return round(float(np.fmin(distance / self._lsb_size(0), _MISMATCH_LSB)))

    def _error_lsb(self, index: int, actual: NDArray[np.generic], slack: float = 0) -> int:
        expected = self.outputs[index]
        errors = np.abs(actual.astype(np.float64) - expected)
        errors[np.isnan(actual) & np.isnan(expected)] = 0
        worst = np.nan_to_num(errors, nan=_MISMATCH_LSB, posinf=_MISMATCH_LSB).max(initial=0)
        return round(max(0, worst - slack) / self._lsb_size(index))

    def _lsb_size(self, index: int) -> float:
        """Return one LSB. For floats it is the scale before DEQUANTIZE, or 1/255 of the peak."""
        graph = self.model.graph
        if graph.outputs[index].dtype == "int16":  # the limits assume an 8-bit range
            return 256
        if not (graph.outputs[index].dtype or "").startswith("float"):
            return 1
        stored = read_flatbuffer(self.model.path)
        main = stored.graphs[stored.subgraph_of(self.model.signature)]
        for node in main.operators:
            pair = node.op == "DEQUANTIZE" and main.tensors[node.inputs[0]].quantization
            if pair and main.outputs[index] in node.outputs:
                return pair[0]
        return float(np.abs(self.outputs[index]).max(initial=0)) / 255 or 1


def litert_reference(model: Model, workload: ModelWithInputs) -> ReferenceOutputs:
    """Run the model once, on LiteRT's reference kernels."""
    device = LocalDriver().find("cpu", ConnectionOptions())
    assert device
    reference = replace(workload, uses_reference_kernels=True)
    with (
        scratch_folder() as scratch,
        device.open(reference, device.place(reference.runtime, RequestedBackend())) as session,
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
    sample = [np.fromfile(f.path, f.dtype).reshape(f.shape) for f in workload.input_files]
    actual = run_micro(model, [sample], notify)
    if actual.error:
        return ReferenceOutputs(model, (), actual.error)
    return ReferenceOutputs.of(model, actual.outputs[0])


#: Returns a board's error against a reference in LSB, or None if their sizes differ.
ErrorMeasure = Callable[[ReferenceOutputs], int | None]


class OutputVerdict(NamedTuple):
    """The result of comparing a board's outputs with the references."""

    #: The largest error against LiteRT's reference kernels.
    error_lsb: int | None
    #: Whether a runtime confirms the outputs. None if no runtime can run the model.
    is_confirmed: bool | None
    remark: str | None = None


class OutputCheck:
    """The references for one workload, each of which runs at most once."""

    def __init__(self, model: Model, workload: ModelWithInputs, notify: Notify) -> None:
        self._model, self._workload, self._notify = model, workload, notify
        self._litert = litert_reference(model, workload)

    @cached_property
    def _micro(self) -> ReferenceOutputs:
        return micro_reference(self._model, self._workload, self._notify)

    def check(self, measure: ErrorMeasure) -> OutputVerdict:
        """Compare with LiteRT, and then with TFLite Micro unless LiteRT agrees."""
        error_lsb = None if self._litert.error else measure(self._litert)
        if error_lsb is not None and error_lsb <= USUAL_ERROR_LSB:
            return OutputVerdict(error_lsb, True)
        references = {_LITERT: self._litert, _MICRO: self._micro}
        distances = {name: measure(r) for name, r in references.items() if not r.error}
        if not distances:
            return OutputVerdict(None, None, f"The outputs cannot be checked. {self._litert.error}")
        phrases = (
            f"of a different size from those of {name}" if n is None else f"{n:,} LSB from {name}"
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
        return OutputVerdict(error_lsb, nearest is not None and nearest <= MAX_ERROR_LSB, remark)
