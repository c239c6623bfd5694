"""Time one synthetic network after another, for one runtime at one setting."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle
from statistics import median

from profiler_cli.analysis.estimate.calibration import Calibration
from profiler_cli.analysis.estimate.kernels import list_kernels
from profiler_cli.analysis.estimate.terms import count_terms
from profiler_cli.commands.calibrate import as_onnx, as_tflite
from profiler_cli.commands.calibrate.generators import (
    GENERATORS,
    Network,
    SizeLimits,
    SizeSampler,
    draw,
)
from profiler_cli.commands.calibrate.regression import NetworkTiming, fit
from profiler_cli.core.errors import InputError, UnconfirmedError, UntrustedError
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import ResolvedBackend
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import LatencyScenario, Scenario
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Format
from profiler_cli.measure.inputs.workload import make_workload
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor
from profiler_cli.measure.timing.sections import reported_source

#: Networks grow until an inference takes this long. Even the slowest device gets `_MIN_MACS`.
_INFERENCE_MS = 40
_MIN_MACS = 8_000_000
_MAX_FAILURES = 3
MIN_NETWORKS = 15
_IDLE_TIMEOUT_S = 120


@dataclass(frozen=True, slots=True)
class CalibrationTarget:
    """What one calibration is for."""

    runtime: str
    format: Format
    dtype: str
    backend: ResolvedBackend
    threads: int


@dataclass
class CalibrationRun:
    """Times a network from each generator in turn, and drops generators that always fail."""

    executor: DeviceExecutor
    target: CalibrationTarget
    limits: SizeLimits
    seed: int
    timings: list[NetworkTiming] = field(default_factory=list)
    #: The latest successful process's report, and the latest failure's message.
    report: RunReport | None = None
    failure: str | None = None
    #: The networks of which an accelerator left a part to the CPU.
    split: int = 0

    def __post_init__(self) -> None:
        self._sampler = SizeSampler(f"{self.seed} {self.target.format} {self.target.dtype}")
        self._failures = dict.fromkeys(GENERATORS, 0)
        # Each generator comes once before any comes twice, so that a short calibration lacks none.
        rounds = max(turns for _, turns in GENERATORS.values())
        order = [
            name for n in range(rounds) for name, (_, turns) in GENERATORS.items() if turns > n
        ]
        self._order = cycle(order)

    @property
    def device_name(self) -> str:
        """The name of the device that the networks run on."""
        return self.target.backend.part or self.executor.device.info.name

    @property
    def always_fails(self) -> bool:
        """Whether so many generators have failed that the run should stop."""
        failures = sum(map(bool, self._failures.values()))
        return failures == len(GENERATORS) or (not self.timings and failures >= _MAX_FAILURES)

    @property
    def shortfall(self) -> str | None:
        """Why there are too few timings to fit, if there are."""
        if len(self.timings) >= MIN_NETWORKS:
            return None
        what = f"{self.target.dtype} {self.target.format} on {self.target.runtime}"
        counts = f"{len(self.timings)} networks ran, and a fit takes {MIN_NETWORKS}"
        advice = self.failure if self.always_fails else "Raise --time-limit."
        return f"There is no calibration of {what}: {counts}. {advice}"

    def fitted(self) -> Calibration:
        """Fit the timings so far."""
        target, info = self.target, self.executor.device.info
        report, adapter = self.report or RunReport(), target.backend.adapter
        found = fit(self.timings)
        return Calibration(
            runtime=target.runtime,
            format=target.format,
            dtype=target.dtype,
            accelerator=target.backend.accelerator,
            source=reported_source([report], info),
            device=self.device_name,
            threads=target.threads,
            cores=target.backend.cores,
            version=report.facts.get("runtime_version"),
            processor=adapter.name if adapter else info.processor,
            networks=len(self.timings),
            error=found.error,
            caches=found.caches,
            shared_ns=found.shared_ns,
            kinds=found.kinds,
        )

    def step(self) -> None:
        """Try one more network."""
        name = next(each for each in self._order if self._failures[each] < _MAX_FAILURES)
        network = draw(GENERATORS[name][0], self._sampler, self.limits)
        if network is None:  # the size limits may yet grow
            return
        report = self._time(network)
        if report.status == "ok":
            self._failures[name], self.report = 0, report
            if report.facts.get("nodes_on_cpu", "0") != "0":
                self.split += 1
            within_time = int(network.macs / self.timings[-1].ms * _INFERENCE_MS)
            self.limits = replace(self.limits, macs=max(self.limits.macs, within_time))
        else:
            self._failures[name] += _MAX_FAILURES if report.status == "unsupported" else 1
            self.failure = report.error or self.failure

    def _time(self, network: Network) -> RunReport:
        target, is_onnx = self.target, self.target.format == "onnx"
        if not is_onnx and any(step.op in as_tflite.LACKS[target.dtype] for step in network.steps):
            return RunReport(status="unsupported")
        with scratch_folder() as scratch:
            path = scratch / f"synthetic.{target.format}"
            data = as_onnx.write(network) if is_onnx else as_tflite.write(network, target.dtype)
            path.write_bytes(data)
            model = read_model(path, ShapeRequest())
            workload = make_workload(model, {}, 0, scratch)
            workload = replace(workload, runtime=target.runtime, is_kept=False)
            try:
                report = self.executor.run(Deployment(workload, target.backend), self._scenario())
            except (UnconfirmedError, UntrustedError):
                raise
            except InputError as error:
                return RunReport(status="unsupported", error=str(error))
        if report.status == "ok":
            ms = report.summary.mean_ms if report.summary else median(report.samples_ns) / 1e6
            counts, layers = count_terms(list_kernels(model)), report.layers
            kernels_ms = [
                sum(layers[n].mean_ms for n in each.kernel.places) for each in counts if layers
            ]
            self.timings.append(NetworkTiming(counts, max(ms, 1e-6), kernels_ms))
        return report

    def _scenario(self) -> Scenario:
        """Return a short scenario. Processes differ, so many short ones beat a few long ones."""
        short = partial(
            LatencyScenario, threads=self.target.threads, idle_timeout_s=_IDLE_TIMEOUT_S
        )
        if self.executor.device.info.capabilities.is_bare_metal:
            return short(runs=1, warmup_runs=0, time_layers=True)
        return short(min_runs=3, min_s=0.08, max_s=1, warmup_runs=3)


def initial_limits(
    target: CalibrationTarget, ram_bytes: int | None, flash_bytes: int | None
) -> SizeLimits:
    """Return the initial size limits for a device. Only a board has `flash_bytes`."""
    size = 1 if target.dtype == "int8" else 4
    tensor_bytes, weight_bytes = 16 << 20, 192 << 20
    if ram_bytes:
        tensor_bytes = min(tensor_bytes, ram_bytes // 4)
        weight_bytes = min(weight_bytes, flash_bytes // 3 if flash_bytes else ram_bytes // 16)
    return SizeLimits(_MIN_MACS, min(tensor_bytes // size, 4 << 20), weight_bytes // size)
