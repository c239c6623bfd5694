"""Time a model on a board that speaks the runner protocol (runners/firmware/mprof_runner.h).

The host drives the board one command at a time. The firmware then holds no schedule, which keeps
its RAM small and its header short.
"""

import contextlib
import math
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import partial
from itertools import accumulate
from typing import Any

from profiler_cli.analysis.cost.layers import LayerCost, outermost_layers
from profiler_cli.core.record.operators import LayerTime, with_rates
from profiler_cli.devices import scenarios
from profiler_cli.devices.mcu.clocks import BoardTime, mean_time
from profiler_cli.devices.mcu.cores import Architecture
from profiler_cli.devices.mcu.faults import describe_fault
from profiler_cli.devices.mcu.serial_port import HANDSHAKE_S, BoardError, LineReader, SerialPort
from profiler_cli.devices.mcu.session import MIN_TIMEOUT_S, BoardSession
from profiler_cli.devices.mcu.simulator.port import CycleCounts, SentLine
from profiler_cli.devices.protocol import OnReport, RunReport
from profiler_cli.devices.scenarios import DatasetScenario, Scenario
from profiler_cli.graph.ir.families import VIEWS

_HANDSHAKE_ATTEMPTS = 5
_ANSWER_S = 10.0
_CHUNK_BYTES = 1024
_PREFIX = b"@mprof "
_TEXT_FACTS = ("runtime", "runtime_version")
_WITH_CHECKSUM = re.compile(rb"(.*)\*([0-9a-f]{4})")
#: A board that sends this many more lines than expected is stuck in a loop.
_MAX_EXTRA_LINES = 10_000
_BATCH_S = 2.0
_LAYER_PASSES = 3


class _Command(IntEnum):
    HELLO = 1
    INPUT = 2
    SAVE = 3
    RUN = 4
    OUTPUTS = 5
    LAYERS = 6
    RESET = 7


class RunnerProtocol:
    """The host sends a command, and the board answers up to a line `ready`. Times are in ns."""

    def __init__(self, port: SerialPort, architecture: Architecture = Architecture.ARMV7M) -> None:
        self._reader, self._architecture = LineReader(port), architecture
        self.facts: dict[str, str] = {}
        self.input_bytes: list[int] = []
        self._ticks_hz = 0

    def greet(self, timeout_s: float = HANDSHAKE_S) -> None:
        """Read the board's facts. Boot noise and answers to earlier commands are skipped."""
        for _ in range(_HANDSHAKE_ATTEMPTS):
            token = secrets.randbits(31)
            deadline = time.monotonic() + timeout_s / _HANDSHAKE_ATTEMPTS
            self._send(_Command.HELLO, token, lead=b"\n")
            while (text := self._reader.next_line(deadline)) is not None:
                words = _verified_words(text) or []
                if words[:1] == ["fault"]:
                    raise self._fault(words)
                if words[:1] == ["start"] and words[2:] == [f"{token:#010x}"]:
                    return self._describe(words[1])
                self._reader.note_noise(b"" if words else text)
        raise self._reader.handshake_error("mprof", timeout_s)

    def load(self, inputs: Sequence[bytes]) -> None:
        """Send the inputs, and have the board keep a copy if it has the room."""
        for index, data in enumerate(inputs):
            for offset in range(0, len(data), _CHUNK_BYTES):
                self._ask(_Command.INPUT, index, offset, data[offset : offset + _CHUNK_BYTES])
        self._ask(_Command.SAVE)

    def reset(self) -> None:
        """Clear the model's state, if the firmware can."""
        self._ask(_Command.RESET)

    def time(self, count: int, timeout_s: float) -> list[float]:
        """Time `count` inferences, each of which may take `timeout_s`."""
        return self._times(_Command.RUN, count, count, timeout_s)

    def time_layers(self, timeout_s: float) -> list[float]:
        """Run one inference layer by layer, and return the time of each layer."""
        return self._times(_Command.LAYERS, 0, _number(self.facts.get("layers", "0")), timeout_s)

    def outputs(self, timeout_s: float = _ANSWER_S) -> list[bytes]:
        """Return the outputs of the last inference."""
        self._send(_Command.OUTPUTS)
        try:
            return list(map(bytes.fromhex, self._values("data", timeout_s)))
        except ValueError as error:
            raise BoardError("The firmware sent an output that is not hexadecimal.") from error

    def _describe(self, version: str) -> None:
        if version != "1":
            raise BoardError(f"The firmware speaks protocol {version}, not 1. Upgrade mprof.")
        self.input_bytes = list(map(_number, self._values("input", _ANSWER_S)))
        self._ticks_hz = _number(self.facts.get("ticks_hz", "0"))
        if not self._ticks_hz:
            raise BoardError("The firmware does not report its timer's rate. Set its ticks_hz.")

    def _times(self, command: _Command, number: int, count: int, timeout_s: float) -> list[float]:
        self._send(command, number)
        ticks = list(map(_number, self._values("ticks", timeout_s, count)))
        if len(ticks) != count:
            raise self._garbled()
        return [t * 1e9 / self._ticks_hz for t in ticks]

    def _ask(self, command: _Command, number: int = 0, offset: int = 0, data: bytes = b"") -> None:
        self._send(command, number, offset, data)
        list(self._answers(_ANSWER_S, 0))

    def _send(
        self, command: int, number: int = 0, offset: int = 0, data: bytes = b"", lead: bytes = b""
    ) -> None:
        text = f"{command:x} {number:x} {offset:x} {data.hex()}".encode()
        self._reader.port.write(lead + text + b"*" + _checksum(text) + b"\n")

    def _values(self, kind: str, timeout_s: float, expected: int = 0) -> list[str]:
        """Return what follows the first word, in each of the answer's lines of one kind."""
        return ["".join(rest) for word, *rest in self._answers(timeout_s, expected) if word == kind]

    def _answers(self, timeout_s: float, expected: int) -> Iterator[list[str]]:
        """Yield the lines up to `ready`. Only lines of the protocol extend the deadline."""
        deadline, lines_left = time.monotonic() + timeout_s, expected + _MAX_EXTRA_LINES
        while (text := self._reader.next_line(deadline)) is not None:
            match words := _verified_words(text):
                case None if _PREFIX not in text and not _WITH_CHECKSUM.fullmatch(text):
                    continue  # the firmware's own log
                case None | ["garbled"]:
                    raise self._garbled()
                case ["ready"]:
                    return
                case ["boot"]:
                    raise BoardError("The board restarted by itself. Check its power and watchdog.")
                case ["fault", *_]:
                    raise self._fault(words)
                case ["error", status, *message]:
                    detail = f"The firmware reports that {' '.join(map(_as_decimal, message))}."
                    raise BoardError(detail, "failed" if status == "failed" else "out_of_memory")
                case ["fact", key, *value]:
                    detail = " ".join(value)
                    self.facts[key] = detail if key in _TEXT_FACTS else _as_decimal(detail)
                case [_, *_]:
                    yield words
            if not (lines_left := lines_left - 1):
                raise BoardError("The board's answer does not end. Check its firmware.")
            deadline = time.monotonic() + timeout_s
        raise BoardError(
            f"The board fell silent for {timeout_s:.3g} s. It may have hung or crashed. If it "
            "needs longer, set --timeout.",
            "timeout",
        )

    def _fault(self, words: Sequence[str]) -> BoardError:
        address, status = map(_number, (*words[1:], "0", "0")[:2])
        return BoardError(describe_fault(self._architecture, address, status))

    def _garbled(self) -> BoardError:
        return BoardError(
            f"There is garbage in the data from {self._reader.port.name}, so no timing can be "
            "trusted. Check the cable, and that nothing else uses the port."
        )


def _verified_words(text: bytes) -> list[str] | None:
    """Return a line's words if its checksum is right. Noise may come before the line."""
    match = _WITH_CHECKSUM.fullmatch(text[text.rfind(_PREFIX) :]) if _PREFIX in text else None
    if match is None or _checksum(match[1]) != match[2]:
        return None
    return match[1].decode(errors="replace").split()[1:]


def _checksum(text: bytes) -> bytes:
    return b"%02x%02x" % (sum(accumulate(text)) % 256, sum(text) % 256)


def _number(word: str) -> int:
    if not re.fullmatch(r"0x[0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,18}", word):
        raise BoardError(f'The firmware sent "{word[:20]}" for a number. Check its mprof_runner.h.')
    return int(word, 0)


def _as_decimal(word: str) -> str:
    return str(_number(word)) if re.fullmatch(r"0x[0-9a-f]+|\d{20,}", word) else word


def _layer_times(costs: Sequence[LayerCost], times: Sequence[BoardTime]) -> tuple[LayerTime, ...]:
    """Build the per-layer rows from each layer's time. A board times a loop as one layer."""
    rows = []
    for (cost, members), layer_time in zip(outermost_layers(costs), times, strict=True):
        flops = [costs[member].flops for member in members]
        has_traffic = cost.node.key not in VIEWS and not cost.node.bodies
        row = LayerTime(
            cost.name,
            cost.node.op,
            layer_time.ns / 1e6,
            members=tuple(members),
            flops=None if None in flops else sum(filter(None, flops)),
            traffic_bytes=cost.working_set_bytes if has_traffic else None,
        )
        counts: dict[str, Any] = layer_time.counts
        rows.append(replace(row, **counts))
    return with_rates(rows)


class RunnerSession(BoardSession):
    """A session with mprof's firmware, or with another that includes its header."""

    _bits_per_run = 300

    def _begin(self, port: SerialPort, handshake_s: float) -> BoardTime:
        self._protocol = protocol = RunnerProtocol(port, self._spec.architecture)
        protocol.greet(handshake_s)
        if self._job.build is not None and protocol.facts.get("build") != str(self._job.build):
            raise BoardError(f"{port.name} has other firmware than was flashed. Check the port.")
        inputs = [file.path.read_bytes() for file in self._workload.input_files]
        if (sizes := list(map(len, inputs))) != protocol.input_bytes:
            raise BoardError(
                f"The firmware expects inputs of {protocol.input_bytes} bytes, but the model's "
                f"inputs have {sizes}. Check that the firmware was built for this model."
            )
        protocol.reset()
        protocol.load(inputs)
        (first,) = self._clock.times(protocol.time(1, self._timeout_s), self._timeout_s)
        self._outputs = self._read_outputs()
        protocol.reset()
        self._facts |= {k: v for k, v in protocol.facts.items() if k in _TEXT_FACTS}
        self._accept(self._check_outputs(lambda reference: reference.lsb_from_bytes(self._outputs)))
        has_user_inputs = any(file.chosen for file in self._workload.input_files)
        if has_user_inputs and protocol.facts.get("keeps_inputs") != "1":
            self._warnings.append("The board keeps no copy of the input, so a run may change it.")
        return first

    def _find_counts(self, lines: Sequence[SentLine]) -> list[CycleCounts]:
        return [line.timed or line.before for line in lines if _PREFIX + b"ticks" in line.text]

    def _measure(self, report: RunReport, scenario: Scenario, on_progress: OnReport) -> None:
        if isinstance(scenario, DatasetScenario):
            with self._untimed():
                self._run_sets(report, scenario, on_progress)
            return
        protocol, (warmup, count) = self._protocol, self._run_counts(scenario)
        report.warmup_runs, times = warmup, list[BoardTime]()
        if known := self._known_time(scenario):
            times.append(known)
            report.samples_ns.append(round(known.ns))
        else:
            self._clock.times(protocol.time(warmup, self._timeout_s), self._timeout_s)
        while len(times) < count:
            runs = min(count - len(times), math.ceil(_BATCH_S / self._period_s))
            batch = self._time_checked(partial(protocol.time, runs, self._timeout_s), runs)
            times += batch
            report.samples_ns += (round(each.ns) for each in batch)
            on_progress(report)
        self._last_timed = times[-1]
        if isinstance(scenario, scenarios.LatencyScenario) and scenario.time_layers:
            self._time_layers(report)
        protocol.greet()
        if "stack_bytes" in protocol.facts:
            report.facts["stack_bytes"] = protocol.facts["stack_bytes"]
        report.facts |= self._clock.facts(
            mean_time(times), protocol.facts.get("timer", "the firmware")
        )
        if isinstance(scenario, scenarios.OutputsScenario):
            for index, tensor in enumerate(self._job.model.graph.outputs):
                (scenario.folder / f"output_{index}.bin").write_bytes(self._outputs[index])
                report.outputs.append((tensor.dtype or "", tensor.dims))

    def _run_sets(
        self, report: RunReport, scenario: DatasetScenario, on_progress: OnReport
    ) -> None:
        folder, tensors = scenario.folder, self._job.model.graph.outputs
        has_state = self._workload.has_state
        if has_state and self._protocol.facts.get("resets") != "1":
            problem = "The firmware cannot clear the model's state between items."
            raise BoardError(f"{problem} Set `reset` in its mprof_runner.", "unsupported")
        with contextlib.ExitStack() as stack:
            names = (file.path.name for file in self._workload.input_files)
            sources = [stack.enter_context((folder / name).open("rb")) for name in names]
            paths = (folder / f"output_{index}.bin" for index in range(len(tensors)))
            files = [stack.enter_context(path.open("wb")) for path in paths]
            for _ in range(scenario.sets):
                if has_state:
                    self._protocol.reset()
                sizes = zip(sources, self._protocol.input_bytes, strict=True)
                self._protocol.load([source.read(size) for source, size in sizes])
                self._protocol.time(1, self._timeout_s)
                for file, data in zip(files, self._read_outputs(), strict=True):
                    file.write(data)
                report.outputs += ((tensor.dtype or "", tensor.dims) for tensor in tensors)
                on_progress(report)

    def _read_outputs(self) -> list[bytes]:
        output_bytes = sum(tensor.nbytes or 0 for tensor in self._job.model.graph.outputs)
        return self._protocol.outputs(MIN_TIMEOUT_S + 30 * output_bytes / self._spec.baud)

    def _time_layers(self, report: RunReport) -> None:
        if self._protocol.facts.get("layers") != str(len(outermost_layers(self._costs))):
            report.warnings.append("The firmware does not run this model's layers one by one.")
            return
        count, timeout_s = 1 if self._spec.is_emulated else _LAYER_PASSES, self._timeout_s
        passes = [
            self._clock.times(self._protocol.time_layers(timeout_s), timeout_s)
            for _ in range(count)
        ]
        report.layers += _layer_times(self._costs, list(map(mean_time, zip(*passes, strict=True))))
