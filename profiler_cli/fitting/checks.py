"""Run a model and its rewrite in one engine, and compare what they give."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from profiler_cli.conversion.readings import logits_behind
from profiler_cli.errors import DeviceError, InputError
from profiler_cli.evaluation.agreement import difference, share_of_peak
from profiler_cli.evaluation.outputs import RunError, generated_inputs, run_samples
from profiler_cli.fitting.attempts import Attempt
from profiler_cli.fitting.detections import written_rows
from profiler_cli.fitting.second_opinion import Runs, SecondOpinion
from profiler_cli.graph.families import READS_ONLY_SHAPE
from profiler_cli.graph.model import RUNTIMES, Graph, Model, Tensor
from profiler_cli.measure.generated import Array
from profiler_cli.measure.processes import Operator, this_machine
from profiler_cli.micro.interpreter import run_micro
from profiler_cli.notices import Notify
from profiler_cli.record import EngineCheck, MicroArena
from profiler_cli.rewrite.copies import also_returning
from profiler_cli.rewrite.drafts import JOIN, Piece

_SAMPLES = 3
_SOURCE_IS_WRONG = (
    "TFLite Micro gets the original model wrong. Its outputs for the new one match LiteRT's."
)
_MICRO_DIFFERS = (
    "TFLite Micro's outputs differ from LiteRT's, for the original model too. Score the model in "
    "the runtime that you ship."
)


class Checked(NamedTuple):
    """A check, and whether the source's tensors differed from one sample to the next."""

    check: EngineCheck
    is_telling: bool
    warning: str | None = None


class Checker:
    """Holds rewrites to one source, in each engine that runs it."""

    def __init__(
        self, source: Model, arrays: Mapping[str, Array], tolerance: float | None, notify: Notify
    ) -> None:
        self._source, self._tolerance, self._notify = source, tolerance, notify
        self._samples = [generated_inputs(source, arrays, n) for n in range(_SAMPLES)]
        found = run_micro(source, self._samples, notify) if source.format == "tflite" else None
        #: Why TFLite Micro does not run a TFLite source.
        self.micro_complaint = found.complaint if found else None
        self._micro = None if self.micro_complaint else found

    @property
    def is_source_rewritten(self) -> bool:
        """Whether TFLite Micro runs the source only in a copy that stores its shapes or weights."""
        return bool(self._micro and self._micro.rewritten_because)

    @property
    def micro_arena(self) -> MicroArena | None:
        """What the source takes in TFLite Micro, if that runs it."""
        return self._micro.arena if self._micro else None

    def check(self, attempt: Attempt, needs_micro: bool) -> tuple[Attempt, list[Checked]]:
        """Return the attempt too, since running can add to TFLite Micro's arena.

        With `needs_micro`, a model that TFLite Micro gets wrong fails, though its source is as bad.
        """
        checks, operator = [], this_machine(self._notify)
        if self._micro:
            found = run_micro(attempt.model, self._samples, self._notify)
            if found.complaint:
                raise DeviceError(f"The rewritten model does not run. {found.complaint}")
            attempt = replace(attempt, micro=found.arena)
            checks.append(self._in_micro(self._micro.outputs, found.outputs, needs_micro, operator))
        self._notify("Comparing the outputs", None)
        try:
            checks.append(self._on_host(attempt, operator))
        except RunError as error:
            try:
                run_samples(self._source, self._samples[:1], operator)
            except RunError as own:
                if not checks:
                    raise InputError(
                        f"it does not run, so no rewrite can be checked: {own}"
                    ) from own
            else:
                raise DeviceError(f"The rewritten model does not run: {error}") from error
        return attempt, checks

    def _in_micro(self, old: Runs, new: Runs, needs_micro: bool, operator: Operator) -> Checked:
        """Compare TFLite Micro's outputs for both models, and let LiteRT say which are right."""
        graph = self._source.graph
        own = self._compare("tflite-micro", old, new)
        litert = SecondOpinion(self._source, self._samples, operator)
        old_rows, new_rows = ([written_rows(graph, run) for run in side] for side in (old, new))

        def against_litert(passed: bool, warning: str) -> Checked:
            assert litert.outputs
            found = _compare("tflite-micro", litert.outputs, new_rows[: len(litert.outputs)], None)
            check = replace(found.check, passed=passed, against="litert")
            return Checked(check, own.is_telling, warning)

        if not own.check.passed:
            if litert.prefers(new_rows, old_rows):
                return against_litert(True, _SOURCE_IS_WRONG)
            if litert.differs_from(old_rows):  # so the source's outputs are no standard
                return against_litert(False, _MICRO_DIFFERS)
        elif litert.rules_out(new_rows):
            if needs_micro:
                return against_litert(False, _MICRO_DIFFERS)
            return own._replace(warning=_MICRO_DIFFERS)
        return own

    def _on_host(self, attempt: Attempt, operator: Operator) -> Checked:
        """Run the files themselves, and then copies that also return what a softmax would hide."""
        source, samples = self._source, self._samples
        graphs = _steps_outputs(attempt.draft), _steps_outputs(attempt.model.graph)
        twins = dict(zip(*graphs, strict=True))
        inner = [t for t in _telling(source.graph, attempt.draft) if t in twins]
        # XNNPACK takes more of a graph once its sizes are stored, and rounds in its own way.
        measures = (node for node in source.graph.nodes if node.key in READS_ONLY_SHAPE)
        is_plain = source.format == "tflite" and any(node.folded for node in measures)
        run = partial(run_samples, fuses_signed=True, uses_reference_kernels=is_plain)
        sides = []
        for model, tensors in ((source, inner), (attempt.model, [twins[t] for t in inner])):
            sides.append(run(model, samples[:1], operator))
            with also_returning(model, tensors) as copy:
                sides[-1] += run(copy, samples[1:], operator)
        return self._compare(RUNTIMES[source.format], sides[0], sides[1])

    def _compare(self, engine: str, expected: Runs, found: Runs) -> Checked:
        sides = (
            [written_rows(self._source.graph, run) for run in side] for side in (expected, found)
        )
        return _compare(engine, next(sides), next(sides), self._tolerance)


def _compare(engine: str, expected: Runs, found: Runs, tolerance: float | None) -> Checked:
    """Integers must be equal unless a tolerance is given. Floats may differ by rounding."""
    error, passed, tensors = 0.0, True, 0
    for theirs, ours in zip(expected, found, strict=True):
        tensors = max(tensors, min(len(theirs), len(ours)))
        for reference, other in zip(theirs, ours, strict=False):
            share = _share(reference, other)
            rounding = {2: 1e-2}.get(reference.itemsize, 1e-4) * (reference.dtype.kind == "f")
            passed &= share <= (rounding if tolerance is None else tolerance)
            error = max(error, share)
    varies = any(not np.array_equal(a, b) for a, b in zip(*expected[-2:], strict=False))
    check = EngineCheck(engine, len(found), tensors, error if error < math.inf else None, passed)
    return Checked(check, varies)


def _share(reference: Array, other: Array) -> float:
    is_alike = reference.shape == other.shape
    return share_of_peak(difference("", reference, other)) if is_alike else math.inf


def _telling(source: Graph, draft: Graph) -> Iterable[Tensor]:
    """Return the logits and each stage's outputs, where they are not outputs already."""
    logits = (logits_behind(source, output) for output in source.outputs)
    joined = (node.output() for node in draft.nodes if node.op == JOIN)
    found = (t for t in (*joined, *logits) if t and not isinstance(t, Piece))
    return [tensor for tensor in dict.fromkeys(found) if tensor not in source.outputs]


def _steps_outputs(graph: Graph) -> list[Tensor]:
    return [t for node in graph.nodes if not node.folded for t in node.outputs if t]
