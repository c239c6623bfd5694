"""Time a model on a board, in either protocol."""

import contextlib
import math
import time
from abc import abstractmethod
from collections.abc import Callable
from statistics import fmean

from profiler_cli.cost.layers import CostCounter
from profiler_cli.cost.weights import Weights
from profiler_cli.devices.driver import Access, Session
from profiler_cli.devices.mcu.emulator import NS_AN_INSTRUCTION
from profiler_cli.devices.mcu.job import Job, run_build
from profiler_cli.devices.mcu.layers import layer_times
from profiler_cli.devices.mcu.line import BoardError, Line
from profiler_cli.devices.mcu.loading import loaded
from profiler_cli.devices.mcu.mlperf import MlperfTalk
from profiler_cli.devices.mcu.reference import MOST_STEPS, USUAL_STEPS, Reference
from profiler_cli.devices.mcu.spec import Spec
from profiler_cli.devices.mcu.talk import GREETING_S, RunnerTalk
from profiler_cli.devices.protocol import RunReport, Schedule, Summary, Workload
from profiler_cli.units import format_hertz

# An inference gets this long, and so many cycles a FLOP of a clock this slow.
_LEAST_PATIENCE_S, _CYCLES_A_FLOP, _SLOW_HZ = 10.0, 50, 16e6
# QEMU takes a second to notice its terminal, and longer on a busy machine.
_EMULATED_GREETING_S = 20.0
_BATCH_S = 2.0
_LAYER_PASSES = 3


class BoardSession(Session):
    """A job on a board, which holds one job at a time. A process is a batch of inferences."""

    #: What the board sends after each inference.
    _bits_a_run = 0

    def __init__(
        self, spec: Spec, job: Job, workload: Workload, access: Access, held: contextlib.ExitStack
    ) -> None:
        """`held` has the line of whichever session is on the board."""
        self._spec, self._job, self._workload, self._access = spec, job, workload, access
        self._held, self._is_on_board, self._first_ns = held, False, 0.0
        self._facts, self._warnings = dict(job.facts), list[str]()
        self._reference: Reference | None = None
        graph = job.model.graph
        flops = sum(cost.flops or 0 for cost in CostCounter(Weights(graph)).count(graph))
        self._usual_s = _LEAST_PATIENCE_S + _CYCLES_A_FLOP * flops / (spec.clock_hz or _SLOW_HZ)

    def run(self, schedule: Schedule, on_progress: Callable[[RunReport], None]) -> RunReport:
        """Put the job on the board if it is not there, check its outputs, and time it."""
        report, patience_s = RunReport(), schedule.timeout_s or self._usual_s
        try:
            self._refuse_unsuited(schedule)
            if not self._is_on_board:
                self._put_on_board(patience_s)
            report.first_ns = round(self._in_time(self._first_ns))
            on_progress(report)
            self._measure(report, schedule, patience_s, on_progress)
            report.status = "ok"
        except BoardError as error:
            self._held.close()
            report.fail(error.status, str(error))
        report.facts = {**self._facts, **report.facts}
        report.warnings += self._warnings
        return report

    @abstractmethod
    def _begin(self, line: Line, greeting_s: float, patience_s: float) -> float:
        """Greet, send the inputs, run once and check that. Return its time by the board's clock."""

    @abstractmethod
    def _measure(
        self,
        report: RunReport,
        schedule: Schedule,
        patience_s: float,
        on_progress: Callable[[RunReport], None],
    ) -> None:
        """Add one process's timings to a report."""

    def _refuse_unsuited(self, schedule: Schedule) -> None:
        if self._job.refusal:
            raise self._job.refusal
        unsuited = {
            f"--threads {schedule.threads}": schedule.threads > 1,
            "--interval": schedule.interval_s,
            "--duration": schedule.duration_s and self._spec.board.qemu,
        }
        if flag := next((flag for flag, is_given in unsuited.items() if is_given), None):
            raise BoardError(f"{flag} does not apply to {self._spec.name}.", "unsupported")

    def _put_on_board(self, patience_s: float) -> None:
        self._held.close()
        if self._job.image is None:  # what is flashed is then whatever was built last
            run_build(self._spec, self._job.model, self._access.notify)
        line = self._held.enter_context(loaded(self._spec, self._job.image, self._access))
        self._held.callback(setattr, self, "_is_on_board", False)
        self._reference = self._reference or Reference(self._job.model, self._workload)
        self._warnings.clear()
        usual_s = _EMULATED_GREETING_S if self._spec.board.qemu else GREETING_S
        self._first_ns = self._begin(line, self._access.patience_s(usual_s) or 1, patience_s)
        if self._first_ns <= 0:
            raise BoardError("The board's clock does not run. Check its timer.")
        self._is_on_board = True

    def _judge(self, measure: Callable[[Reference], int | None], is_binding: bool) -> None:
        """Hold the board's outputs against the reference."""
        assert self._reference
        if self._reference.complaint:
            self._warnings.append(f"The outputs are unchecked. {self._reference.complaint}")
            return
        steps = measure(self._reference)
        if steps is not None:
            self._facts["output_error_steps"] = str(steps)
        if steps is None or steps > USUAL_STEPS:
            found = "are of another size than" if steps is None else f"are {steps:,} steps from"
            text = f"The board's outputs {found} those of LiteRT's reference kernels."
            if is_binding and (steps is None or steps > MOST_STEPS):
                raise BoardError(f"{text} It does not compute this model, so it was not timed.")
            doubt = "" if is_binding else " It may hold another model, or change its input."
            self._warnings.append(text + doubt)

    def _counts(self, schedule: Schedule) -> tuple[int, int]:
        """Return the inferences of warm-up, and the timed ones. An emulator's are all alike."""
        is_emulated, first_s = bool(self._spec.board.qemu), self._pace_s
        warmup = int(not is_emulated) if schedule.warmup_runs is None else schedule.warmup_runs
        if schedule.runs or is_emulated:
            return warmup, schedule.runs or 1
        if schedule.duration_s:
            return warmup, math.ceil(schedule.duration_s / first_s)
        wanted = max(schedule.min_runs, math.ceil(schedule.min_s / first_s))
        return warmup, min(wanted, max(3, int(schedule.max_s / first_s)))

    @property
    def _pace_s(self) -> float:
        """The time from one inference to the next."""
        return self._first_ns / 1e9 + self._bits_a_run / self._spec.baud

    def _in_time(self, board_ns: float) -> float:
        """Turn an emulator's count into time, at one instruction a cycle."""
        if not self._spec.board.qemu:
            return board_ns
        return board_ns / NS_AN_INSTRUCTION * 1e9 / (self._spec.clock_hz or 1)

    def _work(self, board_ns: float) -> dict[str, int]:
        """Return the instructions in an emulator, or the cycles of a board whose clock is known."""
        if self._spec.board.qemu:
            return {"instructions": round(board_ns / NS_AN_INSTRUCTION)}
        clock_hz = self._spec.clock_hz
        return {"cycles": round(board_ns * clock_hz / 1e9)} if clock_hz else {}

    def _tell_work(self, report: RunReport, board_ns: float, timer: str) -> None:
        report.facts |= {key: str(count) for key, count in self._work(board_ns).items()}
        clock = f" at {format_hertz(self._spec.clock_hz)}" if self._spec.clock_hz else ""
        report.facts["basis"] = (
            f"timed by {timer}, with the core{clock}" if clock else f"timed by {timer}"
        )
        if self._spec.board.qemu:
            report.facts["basis"] = f"the time assumes one instruction a cycle{clock}"

    def _check_clock(self, report: RunReport, board_ns: float, host_s: float, lines: int) -> None:
        """The host's clock is too coarse to time by, but it shows a board's that is far off."""
        board_s, talk_s = board_ns / 1e9, 0.5 + lines * 400 / self._spec.baud
        is_off = board_s > 1.1 * host_s + 0.01 or 1.25 * board_s + talk_s < host_s
        if is_off and not self._spec.board.qemu:
            report.warnings.append(
                "The board's clock disagrees with this machine's, so the times may be wrong. "
                "Check its clock rate."
            )


class RunnerSession(BoardSession):
    """mprof's firmware, or another that has its header."""

    _bits_a_run = 300

    def _begin(self, line: Line, greeting_s: float, patience_s: float) -> float:
        self._talk = talk = RunnerTalk(line)
        talk.greet(greeting_s)
        if self._job.build is not None and talk.facts.get("build") != str(self._job.build):
            raise BoardError(
                f"{line.name} leads to other firmware than was flashed. Check the port."
            )
        inputs = [feed.path.read_bytes() for feed in self._workload.feeds]
        if (sizes := list(map(len, inputs))) != talk.input_bytes:
            raise BoardError(
                f"The firmware's inputs have {talk.input_bytes} bytes, and the model's {sizes}. "
                "Check that it holds this model."
            )
        talk.load(inputs)
        (first_ns,) = talk.time(1, patience_s)
        self._outputs = self._read_outputs()
        self._facts |= {k: v for k, v in talk.facts.items() if k.startswith("runtime")}
        self._judge(lambda reference: reference.steps_from_bytes(self._outputs), is_binding=True)
        if talk.facts.get("keeps_inputs") != "1" and any(f.chosen for f in self._workload.feeds):
            self._warnings.append(
                "The board keeps no copy of the input, which a run may overwrite."
            )
        return first_ns

    def _measure(
        self,
        report: RunReport,
        schedule: Schedule,
        patience_s: float,
        on_progress: Callable[[RunReport], None],
    ) -> None:
        if schedule.sets:
            self._run_sets(report, schedule, patience_s, on_progress)
            return
        talk, (warmup, count) = self._talk, self._counts(schedule)
        talk.time(warmup, patience_s)
        report.warmup_runs, times = warmup, list[float]()
        while len(times) < count:
            started = time.monotonic()
            batch = talk.time(
                min(count - len(times), math.ceil(_BATCH_S / self._pace_s)), patience_s
            )
            self._check_clock(report, sum(batch), time.monotonic() - started, len(batch))
            times += batch
            report.samples_ns += (round(self._in_time(each)) for each in batch)
            on_progress(report)
        if schedule.per_op:
            self._time_layers(report, patience_s)
        talk.greet()
        report.facts |= {key: talk.facts[key] for key in ("stack_bytes",) if key in talk.facts}
        self._tell_work(report, fmean(times), talk.facts.get("timer", "the firmware"))
        if schedule.outputs:
            for index, tensor in enumerate(self._job.model.graph.outputs):
                (schedule.outputs / f"output_{index}.bin").write_bytes(self._outputs[index])
                report.outputs.append((tensor.dtype or "", tensor.dims))

    def _run_sets(
        self,
        report: RunReport,
        schedule: Schedule,
        patience_s: float,
        on_progress: Callable[[RunReport], None],
    ) -> None:
        folder, tensors = schedule.outputs, self._job.model.graph.outputs
        assert folder
        if self._workload.has_state:
            raise BoardError("A board cannot clear a model's state between items.", "unsupported")
        with contextlib.ExitStack() as stack:
            names = (feed.path.name for feed in self._workload.feeds)
            sources = [stack.enter_context((folder / name).open("rb")) for name in names]
            paths = (folder / f"output_{index}.bin" for index in range(len(tensors)))
            files = [stack.enter_context(path.open("wb")) for path in paths]
            for _ in range(schedule.sets):
                sizes = zip(sources, self._talk.input_bytes, strict=True)
                self._talk.load([source.read(size) for source, size in sizes])
                self._talk.time(1, patience_s)
                for file, data in zip(files, self._read_outputs(), strict=True):
                    file.write(data)
                report.outputs += ((tensor.dtype or "", tensor.dims) for tensor in tensors)
                on_progress(report)

    def _read_outputs(self) -> list[bytes]:
        output_bytes = sum(tensor.nbytes or 0 for tensor in self._job.model.graph.outputs)
        return self._talk.outputs(_LEAST_PATIENCE_S + 30 * output_bytes / self._spec.baud)

    def _time_layers(self, report: RunReport, patience_s: float) -> None:
        graph = self._job.model.graph
        costs = CostCounter(Weights(graph)).count(graph)
        if self._talk.facts.get("layers") != str(len(costs)):
            report.warnings.append("The firmware does not run this model's layers one by one.")
            return
        count = 1 if self._spec.board.qemu else _LAYER_PASSES
        passes = [self._talk.time_layers(patience_s) for _ in range(count)]
        times_ns = list(map(fmean, zip(*passes, strict=True)))
        times = [(self._in_time(each) / 1e6, self._work(each)) for each in times_ns]
        report.layers += layer_times(costs, times)


class MlperfSession(BoardSession):
    """Firmware that speaks MLPerf Tiny, which times a batch and no single inference."""

    def _begin(self, line: Line, greeting_s: float, patience_s: float) -> float:
        self._talk = talk = MlperfTalk(line)
        talk.greet(greeting_s)
        self._facts |= talk.facts
        talk.load(b"".join(feed.path.read_bytes() for feed in self._workload.feeds))
        first = talk.infer(1, 0, patience_s)
        self._judge(lambda reference: reference.steps_from_reals(first.results), is_binding=False)
        return first.total_ns

    def _measure(
        self,
        report: RunReport,
        schedule: Schedule,
        patience_s: float,
        on_progress: Callable[[RunReport], None],
    ) -> None:
        (warmup, count), started = self._counts(schedule), time.monotonic()
        total_ns = self._talk.infer(count, warmup, patience_s).total_ns
        self._check_clock(report, total_ns * (1 + warmup / count), time.monotonic() - started, 50)
        report.warmup_runs = warmup
        report.summary = Summary(count, self._in_time(total_ns / count) / 1e6)
        self._tell_work(report, total_ns / count, "the firmware's timestamps")
        # Its first timestamp is printed after it is taken, inside the timed span.
        if not self._spec.board.qemu and total_ns / 1e9 < 100 * 200 / self._spec.baud:
            report.warnings.append(
                "Printing a timestamp may be over 1% of so few runs. Add --runs."
            )
        if schedule.per_op:
            report.warnings.append("MLPerf Tiny has no command for --per-op.")
