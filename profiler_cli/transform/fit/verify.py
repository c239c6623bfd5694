"""Run a model and its rewrite in one runtime, and compare what they give."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import EngineCheck
from profiler_cli.devices.mcu.output_check import MAX_ERROR_LSB, USUAL_ERROR_LSB, ReferenceOutputs
from profiler_cli.devices.mcu.tflite_micro import run_micro
from profiler_cli.graph.formats.registry import FORMATS
from profiler_cli.graph.ir.families import CUSTOM, READS_ONLY_SHAPE
from profiler_cli.graph.ir.model import Graph, Model, Tensor
from profiler_cli.graph.rewrite.drafts import JOIN, TensorSlice
from profiler_cli.graph.rewrite.shape_propagation import also_returning
from profiler_cli.measure.accuracy import outputs
from profiler_cli.measure.accuracy.outputs import RunError, run_samples
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.timing.executor import DeviceExecutor, this_machine
from profiler_cli.transform.convert.outputs import logits_behind
from profiler_cli.transform.fit.candidates import Candidate

Runs = Sequence[Sequence[Array]]
_SAMPLES = 3
_SOURCE_IS_WRONG = (
    "TFLite Micro gets the original model wrong. Its outputs for the new one match LiteRT's."
)
_MICRO_DIFFERS = (
    "TFLite Micro's outputs differ from LiteRT's, for the original model too. Score the model in "
    "the runtime that you ship."
)


class CheckResult(NamedTuple):
    """A check, and whether the source's tensors differed from one sample to the next."""

    check: EngineCheck
    is_conclusive: bool
    warning: str | None = None


def written_rows(graph: Graph, run: Sequence[Array]) -> list[Array]:
    """Drop the rows after a detector's last box, which its kernel does not write."""
    arrays = list(run)
    for node in graph.nodes:
        is_detector = node.key == (CUSTOM, "TFLite_Detection_PostProcess")
        if is_detector and node.outputs[-1] in graph.outputs:
            count = int(arrays[graph.outputs.index(node.outputs[-1])].item())
            for position, tensor in enumerate(graph.outputs):
                if tensor in node.outputs[:-1]:
                    arrays[position] = arrays[position][:, :count]
    return arrays


class LiteRTReference:
    """LiteRT's outputs for a TFLite source, as a second opinion. They are computed lazily."""

    def __init__(self, source: Model, samples: Runs, executor: DeviceExecutor) -> None:
        # TFLite Micro carries state from one sample to the next, and LiteRT starts each afresh.
        self._samples = samples[:1] if source.state else samples
        self._source, self._executor = source, executor

    @cached_property
    def expected(self) -> Runs | None:
        """The outputs of LiteRT's reference kernels, or None if those cannot run the source."""
        return self._run(is_reference=True)

    def prefers(self, these: Runs, those: Runs) -> bool:
        """Return whether `these` are LiteRT's outputs but for rounding, and `those` are not."""
        if self.expected is None:
            return False
        near, far = (self._error_lsb(self.expected, runs) for runs in (these, those))
        return near == 0 < far or near <= USUAL_ERROR_LSB < far

    def differs_from(self, runs: Runs) -> bool:
        """Return whether some outputs are further from LiteRT's than rounding explains."""
        return self.expected is not None and self._error_lsb(self.expected, runs) > USUAL_ERROR_LSB

    def rules_out(self, runs: Runs) -> bool:
        """Return whether LiteRT's two sets of kernels agree that some outputs are wrong.

        Where they differ as much from each other, the model magnifies rounding, as an argmax does.
        """
        if self.expected is None or (lsb := self._error_lsb(self.expected, runs)) <= MAX_ERROR_LSB:
            return False
        optimised = self._run(is_reference=False)
        return optimised is None or (
            self._error_lsb(optimised, runs) > MAX_ERROR_LSB
            and self._error_lsb(self.expected, optimised) < lsb / 2
        )

    def _run(self, is_reference: bool) -> Runs | None:
        try:
            runs = run_samples(
                self._source, self._samples, self._executor, uses_reference_kernels=is_reference
            )
        except RunError:
            return None
        return [written_rows(self._source.graph, run) for run in runs]

    def _error_lsb(self, expected: Runs, found: Runs) -> int:
        return max(
            ReferenceOutputs.of(self._source, theirs).lsb_from_arrays(ours)
            for theirs, ours in zip(expected, found, strict=False)
        )


class RewriteVerifier:
    """Checks rewrites against one source, in each runtime that can run the source."""

    def __init__(
        self, source: Model, arrays: Mapping[str, Array], tolerance: float | None, notify: Notify
    ) -> None:
        self._source, self._tolerance, self._notify = source, tolerance, notify
        self._samples = [outputs.generated_inputs(source, arrays, n) for n in range(_SAMPLES)]
        is_tflite = source.format == "tflite"
        #: The source's run in the real TFLite Micro, which may have failed. None for ONNX.
        self.micro_run = run_micro(source, self._samples, notify) if is_tflite else None

    def check(self, candidate: Candidate, needs_micro: bool) -> list[CheckResult]:
        """Compare a candidate with the source.

        With `needs_micro`, a model that TFLite Micro gets wrong fails, even if its source does too.
        """
        checks, executor = [], this_machine(self._notify)
        if self.micro_run and not self.micro_run.error:
            found = run_micro(candidate.model, self._samples, self._notify)
            if found.error:
                raise DeviceError(f"The rewritten model does not run. {found.error}")
            checks.append(
                self._in_micro(self.micro_run.outputs, found.outputs, needs_micro, executor)
            )
        self._notify("Comparing the outputs", None)
        try:
            checks.append(self._on_host(candidate, executor))
        except RunError as error:
            try:
                run_samples(self._source, self._samples[:1], executor)
            except RunError as source_error:
                if not checks:
                    raise InputError(
                        f"the model does not run, so no rewrite can be checked: {source_error}"
                    ) from source_error
            else:
                raise DeviceError(f"The rewritten model does not run: {error}") from error
        return checks

    def _in_micro(
        self, old: Runs, new: Runs, needs_micro: bool, executor: DeviceExecutor
    ) -> CheckResult:
        """Compare TFLite Micro's outputs for both models, and let LiteRT say which are right."""
        graph = self._source.graph
        direct = self._compare("tflite-micro", old, new)
        litert = LiteRTReference(self._source, self._samples, executor)
        old_rows, new_rows = ([written_rows(graph, run) for run in side] for side in (old, new))

        def against_litert(passed: bool, warning: str) -> CheckResult:
            assert litert.expected
            found = _compare(
                "tflite-micro", litert.expected, new_rows[: len(litert.expected)], None
            )
            check = replace(found.check, passed=passed, against="litert")
            return CheckResult(check, direct.is_conclusive, warning)

        if not direct.check.passed:
            if litert.prefers(new_rows, old_rows):
                return against_litert(True, _SOURCE_IS_WRONG)
            if litert.differs_from(old_rows):  # so the source's outputs are no standard
                return against_litert(False, _MICRO_DIFFERS)
        elif litert.rules_out(new_rows):
            if needs_micro:
                return against_litert(False, _MICRO_DIFFERS)
            return direct._replace(warning=_MICRO_DIFFERS)
        return direct

    def _on_host(self, candidate: Candidate, executor: DeviceExecutor) -> CheckResult:
        """Run the files themselves, and then copies that also return what a softmax would hide."""
        source, samples = self._source, self._samples
        graphs = _steps_outputs(candidate.draft), _steps_outputs(candidate.model.graph)
        counterparts = dict(zip(*graphs, strict=True))
        inner = [t for t in _sensitive_tensors(source.graph, candidate.draft) if t in counterparts]
        # XNNPACK takes more of a graph once its sizes are stored, and rounds in its own way.
        measures = (node for node in source.graph.nodes if node.key in READS_ONLY_SHAPE)
        is_plain = source.format == "tflite" and any(node.folded for node in measures)
        run = partial(run_samples, fuses_signed=True, uses_reference_kernels=is_plain)
        sides = []
        for model, tensors in (
            (source, inner),
            (candidate.model, [counterparts[t] for t in inner]),
        ):
            sides.append(run(model, samples[:1], executor))
            with also_returning(model, tensors) as copy:
                sides[-1] += run(copy, samples[1:], executor)
        return self._compare(FORMATS[source.format].runtime, sides[0], sides[1])

    def _compare(self, runtime: str, expected: Runs, found: Runs) -> CheckResult:
        sides = (
            [written_rows(self._source.graph, run) for run in side] for side in (expected, found)
        )
        return _compare(runtime, next(sides), next(sides), self._tolerance)


def _compare(runtime: str, expected: Runs, found: Runs, tolerance: float | None) -> CheckResult:
    """Integers must be equal unless a tolerance is given. Floats may differ by rounding."""
    error, passed, tensors = 0.0, True, 0
    for theirs, ours in zip(expected, found, strict=True):
        tensors = max(tensors, min(len(theirs), len(ours)))
        for reference, other in zip(theirs, ours, strict=False):
            relative = _relative_error(reference, other)
            rounding = 0.0
            if reference.dtype.kind == "f":
                rounding = 1e-2 if reference.itemsize == 2 else 1e-4
            passed &= relative <= (rounding if tolerance is None else tolerance)
            error = max(error, relative)
    varies = any(not np.array_equal(a, b) for a, b in zip(*expected[-2:], strict=False))
    check = EngineCheck(runtime, len(found), tensors, error if error < math.inf else None, passed)
    return CheckResult(check, varies)


def _relative_error(reference: Array, other: Array) -> float:
    is_alike = reference.shape == other.shape
    return (
        outputs.relative_error(outputs.difference("", reference, other)) if is_alike else math.inf
    )


def _sensitive_tensors(source: Graph, draft: Graph) -> Iterable[Tensor]:
    """Return the logits and each stage's outputs, where they are not outputs already."""
    logits = (logits_behind(source, output) for output in source.outputs)
    joined = (node.output() for node in draft.nodes if node.op == JOIN)
    found = (t for t in (*joined, *logits) if t and not isinstance(t, TensorSlice))
    return [tensor for tensor in dict.fromkeys(found) if tensor not in source.outputs]


def _steps_outputs(graph: Graph) -> list[Tensor]:
    return [t for node in graph.nodes if not node.folded for t in node.outputs if t]
