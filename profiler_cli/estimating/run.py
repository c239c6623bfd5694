"""Estimate each model on each device at each setting, and measure it too if that is asked."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from profiler_cli.arguments import Settings
from profiler_cli.devices.driver import Access
from profiler_cli.devices.files import DESCRIBED
from profiler_cli.devices.registry import find_devices
from profiler_cli.errors import InputError
from profiler_cli.estimating import results
from profiler_cli.estimating.bases import Described, basis_for
from profiler_cli.estimation.beside import beside
from profiler_cli.estimation.kernels import Kernel, kernels_of, main_dtype
from profiler_cli.estimation.training.plan import Plan
from profiler_cli.measure.processes import Operator
from profiler_cli.profiling.grid import grid_of, profile_all
from profiler_cli.profiling.points import OnProgress
from profiler_cli.record import Result
from profiler_cli.subjects import Subject, about
from profiler_cli.units import format_cores


@dataclass(frozen=True, slots=True)
class Estimator:
    """One `estimate` command."""

    settings: Settings
    #: The type that takes the place of the model's floats.
    dtype: str | None
    plan: Plan | None
    #: How to reach the devices, under `--measure`.
    access: Access | None
    on_progress: OnProgress

    def run(self, subjects: Sequence[Subject], devices: Sequence[Described]) -> Iterator[Result]:
        """Yield the results. A setting may suit only some, but one that suits none is a mistake."""
        named = [s.accelerator if s.names_accelerator else None for s in self.settings.setups]
        grid = product(subjects, devices, named, self.settings.threads or [None])
        # A GPU has no threads, so several counts come to one result.
        found: dict[object, tuple[Subject, Described, Result]] = {}
        kernels = {id(each): kernels_of(each.model) for each in subjects if each.result.static}
        for subject, device, accelerator, threads in grid:
            result = self._estimate(subject, kernels.get(id(subject)), device, accelerator, threads)
            key = id(subject), device.given, repr(result.target), result.error
            found.setdefault(key, (subject, device, result))
        if all(result.error for _, _, result in found.values()):
            subject, _, result = next(iter(found.values()))
            with about(subject.result.model.path):
                raise InputError(result.error)
        with contextlib.ExitStack() as stack:
            operators = {each.given: self._operator(each, stack) for each in devices if self.access}
            for subject, device, result in found.values():
                if result.estimate and operators:
                    yield from self._with_measurement(result, subject, operators[device.given])
                else:
                    yield result

    def _estimate(
        self,
        subject: Subject,
        kernels: Sequence[Kernel] | None,
        device: Described,
        accelerator: str | None,
        threads: int | None,
    ) -> Result:
        try:
            if kernels is None:
                raise InputError("Its layers cannot be read. Install ai-edge-litert.")
            by_sheet = bool(self.plan or self.dtype)
            basis = basis_for(device, subject, main_dtype(kernels), accelerator, threads, by_sheet)
            if self.plan:
                return results.training(subject, device, basis, self.dtype, self.plan)
            return results.inference(subject, kernels, device, basis, self.dtype)
        except InputError as error:
            return results.refused(subject, device, accelerator, str(error))

    def _operator(self, device: Described, stack: contextlib.ExitStack) -> Operator:
        assert self.access is not None
        name = device.given
        if device.entry.kind == DESCRIBED and device.calibrations:
            name = device.calibrations[0].device or device.entry.name
        (found,) = find_devices([name], self.access)
        return Operator(stack.enter_context(contextlib.closing(found)), self.access)

    def _with_measurement(
        self, result: Result, subject: Subject, operator: Operator
    ) -> list[Result]:
        target, estimate, settings = result.target, result.estimate, self.settings
        assert target is not None
        assert estimate is not None
        setup = replace(settings.setups[0], accelerator=target.accelerator, names_accelerator=True)
        setup = replace(setup, cores=format_cores(target.cores) if target.cores else None)
        threads = (target.threads,) if target.threads else ()
        method = replace(settings.method, per_op=True, energy=False)
        settings = replace(settings, setups=(setup,), threads=threads, method=method)
        (measured,) = profile_all(
            grid_of([subject], [operator], settings), settings, self.on_progress
        )
        if measured.latency is None or measured.target is None:
            return [result, measured]
        notes, theirs = [], target.processor
        ours = measured.target.adapter or measured.target.processor
        if estimate.basis == "calibration" and theirs != ours:
            notes.append(f"The calibration was made on {theirs}, and the measurement on {ours}.")
        estimate = beside(estimate, measured.latency)
        return [replace(result, estimate=estimate, warnings=(*result.warnings, *notes)), measured]
