"""Ask LiteRT about what TFLite Micro computes, before a model or a runtime is blamed."""

from collections.abc import Sequence
from functools import cached_property

from profiler_cli.devices.mcu.reference import MOST_STEPS, USUAL_STEPS, Reference
from profiler_cli.evaluation.outputs import RunError, run_samples
from profiler_cli.fitting.detections import written_rows
from profiler_cli.graph.model import Model
from profiler_cli.measure.generated import Array
from profiler_cli.measure.processes import Operator

Runs = Sequence[Sequence[Array]]


class SecondOpinion:
    """What LiteRT gives for a TFLite source. It runs only when it is asked."""

    def __init__(self, source: Model, samples: Runs, operator: Operator) -> None:
        # TFLite Micro carries state from one sample to the next, and LiteRT starts each afresh.
        self._samples = samples[:1] if source.state else samples
        self._source, self._operator = source, operator

    @cached_property
    def outputs(self) -> Runs | None:
        """Those of its reference kernels, or None if they cannot run the source."""
        return self._run(uses_reference_kernels=True)

    def prefers(self, these: Runs, those: Runs) -> bool:
        """Tell whether `these` are LiteRT's outputs but for rounding, and `those` are not."""
        if self.outputs is None:
            return False
        near, far = (self._steps(self.outputs, runs) for runs in (these, those))
        return near == 0 < far or near <= USUAL_STEPS < far

    def differs_from(self, runs: Runs) -> bool:
        """Tell whether some outputs are further from LiteRT's than rounding usually takes them."""
        return self.outputs is not None and self._steps(self.outputs, runs) > USUAL_STEPS

    def rules_out(self, runs: Runs) -> bool:
        """Tell whether LiteRT's two sets of kernels agree that some outputs are wrong.

        Where they differ as much from each other, the model magnifies rounding, as an argmax does.
        """
        if self.outputs is None or (steps := self._steps(self.outputs, runs)) <= MOST_STEPS:
            return False
        optimised = self._run(uses_reference_kernels=False)
        return optimised is None or (
            self._steps(optimised, runs) > MOST_STEPS
            and self._steps(self.outputs, optimised) < steps / 2
        )

    def _run(self, uses_reference_kernels: bool) -> Runs | None:
        try:
            runs = run_samples(
                self._source,
                self._samples,
                self._operator,
                uses_reference_kernels=uses_reference_kernels,
            )
        except RunError:
            return None
        return [written_rows(self._source.graph, run) for run in runs]

    def _steps(self, expected: Runs, found: Runs) -> int:
        return max(
            Reference.of(self._source, theirs).steps_from_arrays(ours)
            for theirs, ours in zip(expected, found, strict=False)
        )
