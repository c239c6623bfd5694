"""Time a model on a board that speaks MLPerf Tiny's protocol."""

import re
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

from profiler_cli.devices.mcu.clocks import BoardTime, mean_time
from profiler_cli.devices.mcu.mlperf_benchmarks import check_results, encode_input
from profiler_cli.devices.mcu.serial_port import BoardError, LineReader, LocalSerialPort, SerialPort
from profiler_cli.devices.mcu.session import BoardSession
from profiler_cli.devices.mcu.simulator.port import CycleCounts, SentLine
from profiler_cli.devices.protocol import OnReport, RunReport, Summary
from profiler_cli.devices.scenarios import LatencyScenario, Scenario, TimedScenario

_HANDSHAKE_ATTEMPTS = 5
_ANSWER_S = 10.0
# A command may have at most 80 characters.
_CHUNK_BYTES = 32
_READY, _LAP = "m-ready", b"m-lap-us"
#: How much slower than the first inference the others may be.
_MAX_SLOWDOWN = 10
#: The reference firmware for anomaly detection has this rate, and the other three have 115,200.
_ANOMALY_BAUD = 921_600
#: An error, or the line with which the firmware leaves an input of the wrong size unused.
_COMPLAINT = re.compile(r"(?<![\w-])e-\[([^\]]*)|(Input db has .*)")


class RejectedCommandError(BoardError):
    """The firmware answered a command with an error."""


class MlperfBatch(NamedTuple):
    """A batch of inferences, which the firmware times as a whole."""

    total_ns: float
    #: The first output of the last inference, dequantized, or an anomaly score.
    results: list[float]


class MlperfProtocol:
    """The host's side of the protocol. A command ends in `%`, and an answer in `m-ready`."""

    def __init__(self, port: SerialPort) -> None:
        self._reader = LineReader(port)
        self.facts: dict[str, str] = {}
        #: The benchmark that the firmware names, such as `kws01`.
        self.benchmark = ""

    @classmethod
    def connect(cls, port: SerialPort, timeout_s: float) -> Self:
        """Read the firmware's name and its benchmark."""
        protocol = cls(port)
        protocol._describe(protocol._ask_name(timeout_s))
        return protocol

    def load(self, data: bytes) -> None:
        """Send an input to the firmware's buffer."""
        answer = self._ask(f"db load {len(data)}", _ANSWER_S)
        if "m-[Expecting" not in answer:
            raise BoardError(
                f'The firmware rejects an input of {len(data):,} bytes: "{answer.strip()[:80]}". '
                "Check that it holds this model."
            )
        for offset in range(0, len(data), _CHUNK_BYTES):
            answer = self._ask(f"db {data[offset : offset + _CHUNK_BYTES].hex()}", _ANSWER_S)
        if "m-load-done" not in answer:
            raise BoardError("The firmware lost part of the input. Check the cable.")

    def infer(self, count: int, warmup: int, timeout_s: float) -> MlperfBatch:
        """Run `warmup` and then `count` inferences, with `timeout_s` for all of them together."""
        answer = self._ask(f"infer {count} {warmup}", timeout_s)
        laps = re.findall(r"(?m)^m-lap-us-(-?\d{1,20})$", answer)
        results = re.search(r"(?m)^m-results-\[(.*)\]$", answer)
        if len(laps) != 2:
            cause = "garbled" if "lap" in answer else "missing, as in its energy mode"
            raise BoardError(f"The firmware's timestamps are {cause}. Check its build and cable.")
        try:
            values = [float(word) for word in results[1].split(",") if word] if results else []
        except ValueError:
            values = []
        # The firmware counts microseconds in 32 bits.
        return MlperfBatch((int(laps[1]) - int(laps[0])) % 2**32 * 1e3, values)

    def _ask_name(self, timeout_s: float) -> str:
        """Ask several times, since noise before the first command may spoil it."""
        rejection = None
        for _ in range(_HANDSHAKE_ATTEMPTS):
            self._reader.port.write(b"name%")
            deadline, name = time.monotonic() + timeout_s / _HANDSHAKE_ATTEMPTS, None
            while (raw := self._reader.next_line(deadline)) is not None:
                text = raw.decode(errors="replace")
                if name and text.endswith(_READY):
                    return name[1]
                name = name or re.search(r"m-name-.*?\[(.*)\]", text)
                if error := _rejection("name", text):
                    if "Unknown command" not in text:  # then noise is not the cause
                        raise error
                    rejection = error
                self._reader.note_noise(raw)
        raise rejection or self._reader.handshake_error("MLPerf Tiny", timeout_s)

    def _describe(self, vendor: str) -> None:
        # The answer to an earlier `name` command may still arrive.
        answer = self._ask("profile", _ANSWER_S, until="m-profile-")
        fields = dict(re.findall(r"m-(profile|model)-\[(.*)\]", answer))
        self.benchmark = fields.get("model", "")
        self.facts["runtime"] = f"mlperf-tiny ({vendor})"
        self.facts["runtime_version"] = " ".join(fields.values())

    def _ask(self, command: str, timeout_s: float, until: str = "") -> str:
        self._reader.port.write(f"{command}%".encode())
        deadline, lines = time.monotonic() + timeout_s, []
        while (raw := self._reader.next_line(deadline)) is not None:
            lines.append(text := raw.decode(errors="replace").strip())
            if error := _rejection(command, text):
                raise error
            if text == "m-init-done":
                raise BoardError("The board restarted by itself. Check its power and watchdog.")
            if text == _READY and until in (answer := "\n".join(lines[:-1])):
                return answer
        raise BoardError(
            f'The board did not finish "{command[:16]}" in {timeout_s:.3g} s. It may have hung or '
            "crashed. If it needs longer, set --timeout.",
            "timeout",
        )


def _rejection(command: str, line: str) -> RejectedCommandError | None:
    """Return the error that a line reports, if it reports one."""
    if not (match := _COMPLAINT.search(line)):
        return None
    advice = " Check that it holds this model." if match[2] else ""
    reason = (match[2] or match[1])[:120]
    return RejectedCommandError(f'The firmware rejected "{command[:16]}": {reason}.{advice}')


class MlperfSession(BoardSession):
    """A session with MLPerf Tiny firmware, which times batches and not single inferences."""

    def _begin(self, port: SerialPort, handshake_s: float) -> BoardTime:
        self._protocol = protocol = self._greet(port, handshake_s)
        self._facts |= protocol.facts
        data = encode_input(protocol.benchmark, self._job.model, self._workload.input_files)
        protocol.load(data)
        started = time.monotonic()
        first = protocol.infer(1, 0, self._timeout_s)
        self._first_on_host_s = time.monotonic() - started
        self._accept(check_results(protocol.benchmark, self._check_outputs, data, first.results))
        return self._clock.times([first.total_ns], self._timeout_s)[0]

    def _find_counts(self, lines: Sequence[SentLine]) -> list[CycleCounts]:
        """A batch runs between two timestamps, with no other line between them."""
        laps = pairwise(lines)
        return [end.before for start, end in laps if _LAP in start.text and _LAP in end.text]

    def _greet(self, port: SerialPort, handshake_s: float) -> MlperfProtocol:
        """Connect at the device file's baud rate, or at either rate of the reference firmware."""
        try:
            return MlperfProtocol.connect(port, handshake_s)
        except RejectedCommandError:
            raise
        except BoardError as error:
            board, first_error = self._spec.board, error
            if board.baud or board.qemu or not isinstance(port, LocalSerialPort):
                raise
        try:
            port.set_baud(_ANOMALY_BAUD)
            return MlperfProtocol.connect(port, handshake_s)
        except RejectedCommandError:
            raise
        except BoardError:
            raise first_error from None

    def _measure(self, report: RunReport, scenario: Scenario, on_progress: OnReport) -> None:
        assert isinstance(scenario, TimedScenario)  # `runs_sets` is false for this protocol
        warmup, count = self._run_counts(scenario)
        # The firmware is silent during a batch, so the limit comes from the first inference.
        timeout_s = self._timeout_s + _MAX_SLOWDOWN * self._first_on_host_s * (count + warmup)
        (total,) = self._time_checked(
            lambda: [self._protocol.infer(count, warmup, timeout_s).total_ns],
            lines=50,
            scale=1 + warmup / count,
        )
        report.warmup_runs, mean = warmup, mean_time([total], count)
        report.summary = Summary(count, mean.ns / 1e6)
        report.facts |= self._clock.facts(mean, "the firmware's timestamps")
        # The first timestamp is printed after it is taken, so printing is inside the timed span.
        if not self._spec.is_emulated and total.ns / 1e9 < 100 * 200 / self._spec.baud:
            report.warnings.append(
                "With so few runs, printing a timestamp may add over 1% to the time. Raise --runs."
            )
        if isinstance(scenario, LatencyScenario) and scenario.time_layers:
            report.warnings.append("MLPerf Tiny has no command for --per-op.")
