"""Time a model on a board that speaks MLPerf Tiny's protocol."""

import re
import time
from collections.abc import Callable
from typing import NamedTuple

from profiler_cli.devices.mcu.output_check import OutputVerdict
from profiler_cli.devices.mcu.serial_port import (
    HANDSHAKE_TIMEOUT_S,
    BoardError,
    LineReader,
    SerialPort,
)
from profiler_cli.devices.mcu.session import BoardSession
from profiler_cli.devices.protocol import RunReport, Summary
from profiler_cli.devices.scenarios import LatencyScenario, Scenario, TimedScenario

_GREETINGS = 5
_ANSWER_S = 10.0
# A command may have 80 characters.
_CHUNK_BYTES = 32
_READY = "m-ready"


class MlperfBatch(NamedTuple):
    """Some inferences, which the firmware times as one."""

    total_ns: float
    #: The last one's first output, as real numbers.
    results: list[float]


class MlperfProtocol:
    """Each command ends in a percent sign, and each answer in `m-ready`."""

    def __init__(self, line: SerialPort) -> None:
        self._reader = LineReader(line)
        self.facts: dict[str, str] = {}

    def greet(self, wait_timeout_s: float = HANDSHAKE_TIMEOUT_S) -> None:
        """Learn the firmware's name. The first command may have noise before it, and be refused."""
        for _ in range(_GREETINGS):
            self._reader.line.write(b"name%")
            deadline, name = time.monotonic() + wait_timeout_s / _GREETINGS, None
            while (text := self._reader.next_line(deadline)) is not None:
                if name and text.endswith(_READY.encode()):
                    return self._describe(name)
                name = name or re.search(rb"m-name-.*?\[(.*)\]", text)
                self._reader.note_noise(text)
        raise self._reader.no_greeting("MLPerf Tiny", wait_timeout_s)

    def load(self, data: bytes) -> None:
        """Fill the firmware's buffer."""
        answer = self._ask(f"db load {len(data)}", _ANSWER_S)
        if "m-[Expecting" not in answer:
            raise BoardError(
                f'The firmware takes no input of {len(data):,} bytes: "{answer.strip()[:80]}". '
                "Check that it holds this model."
            )
        for offset in range(0, len(data), _CHUNK_BYTES):
            answer = self._ask(f"db {data[offset : offset + _CHUNK_BYTES].hex()}", _ANSWER_S)
        if "m-load-done" not in answer:
            raise BoardError("The firmware lost part of the input. Check the cable.")

    def infer(self, count: int, warmup: int, wait_timeout_s: float) -> MlperfBatch:
        """Run so many inferences, which may take so long in all."""
        answer = self._ask(f"infer {count} {warmup}", wait_timeout_s)
        laps = re.findall(r"(?m)^m-lap-us-(-?\d{1,20})$", answer)
        results = re.search(r"(?m)^m-results-\[(.*)\]$", answer)
        if len(laps) != 2:
            cause = "garbled" if "lap" in answer else "missing, as in its energy mode"
            raise BoardError(
                f"The firmware's timestamps are {cause}. Check the build and the line."
            )
        try:
            values = [float(word) for word in results[1].split(",") if word] if results else []
        except ValueError:
            values = []
        # Its microseconds have 32 bits.
        if not (total_us := (int(laps[1]) - int(laps[0])) % 2**32):
            raise BoardError("The board's clock does not run. Check its timer.")
        return MlperfBatch(total_us * 1e3, values)

    def _describe(self, name: re.Match[bytes]) -> None:
        # An earlier greeting may yet be answered.
        answer = self._ask("profile", _ANSWER_S, until="m-profile-")
        told = dict(re.findall(r"m-(profile|model)-\[(.*)\]", answer))
        vendor = name[1].decode(errors="replace")
        self.facts["runtime"] = f"mlperf-tiny ({vendor})"
        self.facts["runtime_version"] = " ".join(told.values())

    def _ask(self, command: str, wait_timeout_s: float, until: str = "") -> str:
        self._reader.line.write(f"{command}%".encode())
        deadline, lines = time.monotonic() + wait_timeout_s, []
        while (raw := self._reader.next_line(deadline)) is not None:
            lines.append(text := raw.decode(errors="replace").strip())
            if text.startswith("e-["):
                raise BoardError(f'The firmware refused "{command[:16]}": {text[3:].rstrip("]")}.')
            if text == "m-init-done":
                raise BoardError("The board restarted by itself. Check its power and watchdog.")
            if text == _READY and until in (answer := "\n".join(lines[:-1])):
                return answer
        raise BoardError(
            f'The board did not finish "{command[:16]}" in {wait_timeout_s:.3g} s. '
            "It may have hung or "
            "crashed. If it needs longer, set --timeout.",
            "timeout",
        )


#: How much slower than the first inference the others may be.
_SLOWDOWN = 10


class MlperfSession(BoardSession):
    """Firmware that speaks MLPerf Tiny, which times a batch and no single inference."""

    def _begin(self, line: SerialPort, greeting_s: float, wait_timeout_s: float) -> float:
        self._protocol = protocol = MlperfProtocol(line)
        protocol.greet(greeting_s)
        self._facts |= protocol.facts
        input_files = self._workload.input_files
        data = b"".join(input_file.path.read_bytes() for input_file in input_files)
        first_ns, finding = self._try(data, wait_timeout_s)
        if finding.is_confirmed is False and all(
            input_file.dtype == "int8" for input_file in input_files
        ):
            # MLPerf's firmware for images takes unsigned pixels, and subtracts 128 itself.
            unsigned = self._try(bytes(byte ^ 0x80 for byte in data), wait_timeout_s)
            if unsigned[1].is_confirmed:
                first_ns, finding = unsigned
            else:
                protocol.load(data)
        self._accept(finding)
        return first_ns

    def _try(self, data: bytes, wait_timeout_s: float) -> tuple[float, OutputVerdict]:
        """Run one inference on an input, and return its time and how its outputs stand."""
        self._protocol.load(data)
        started = time.monotonic()
        first = self._protocol.infer(1, 0, wait_timeout_s)
        self._first_on_host_s = time.monotonic() - started
        return first.total_ns, self._examine(lambda each: each.steps_from_reals(first.results))

    def _measure(
        self,
        report: RunReport,
        scenario: Scenario,
        wait_timeout_s: float,
        on_progress: Callable[[RunReport], None],
    ) -> None:
        assert isinstance(scenario, TimedScenario)  # `runs_sets` is false for this protocol
        warmup, count = self._counts(scenario)
        # It says nothing within a batch, so a hang shows only by the first inference's time.
        wait_timeout_s += _SLOWDOWN * self._first_on_host_s * (count + warmup)
        (total_ns,) = self._clocked(
            report,
            lambda: [self._protocol.infer(count, warmup, wait_timeout_s).total_ns],
            lines=50,
            scale=1 + warmup / count,
        )
        report.warmup_runs = warmup
        report.summary = Summary(count, self._clock.in_time(total_ns / count) / 1e6)
        report.facts |= self._clock.facts(total_ns / count, "the firmware's timestamps")
        # Its first timestamp is printed after it is taken, inside the timed span.
        if not self._spec.board.qemu and total_ns / 1e9 < 100 * 200 / self._spec.baud:
            report.warnings.append(
                "Printing a timestamp may be over 1% of so few runs. Add --runs."
            )
        if isinstance(scenario, LatencyScenario) and scenario.time_layers:
            report.warnings.append("MLPerf Tiny has no command for --per-op.")
