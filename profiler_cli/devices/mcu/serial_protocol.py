"""The runner protocol over a serial line, as runners/firmware/mprof_runner.h speaks it."""

import re
import secrets
import time
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import accumulate

from profiler_cli.devices.mcu.serial_port import BoardError, LineReader, SerialPort

GREETING_S = 5.0
_GREETINGS = 5
_ANSWER_S = 10.0
_CHUNK_BYTES = 1024
_PREFIX = b"@mprof "
_NAMES = ("runtime", "runtime_version")
_SEALED = re.compile(rb"(.*)\*([0-9a-f]{4})")
#: A board that says this much more than it was asked is in a loop.
_MOST_OTHER_LINES = 10_000
#: The bits of the Configurable Fault Status Register, in words.
_FAULTS = {
    0x000000FF: "a memory protection fault",
    0x0000FF00: "a bus error",
    0x00010000: "an undefined instruction",
    0x00020000: "a jump to an invalid state",
    0x00080000: "a coprocessor that is off",
    0x01000000: "an unaligned access",
    0x02000000: "a division by zero",
}


class _Command(IntEnum):
    HELLO = 1
    INPUT = 2
    SAVE = 3
    RUN = 4
    OUTPUTS = 5
    LAYERS = 6


class RunnerProtocol:
    """The host asks, and the board answers up to a line `ready`. Times are in nanoseconds."""

    def __init__(self, line: SerialPort) -> None:
        self._listener = LineReader(line)
        self.facts: dict[str, str] = {}
        self.input_bytes: list[int] = []
        self._ticks_hz = 0

    def greet(self, wait_timeout_s: float = GREETING_S) -> None:
        """Learn the board's facts. Boot noise, and answers to earlier commands, are passed over."""
        for _ in range(_GREETINGS):
            token, deadline = secrets.randbits(31), time.monotonic() + wait_timeout_s / _GREETINGS
            self._send(_Command.HELLO, token, lead=b"\n")
            while (text := self._listener.next_line(deadline)) is not None:
                words = _unsealed(text) or []
                if words[:1] == ["fault"]:
                    raise _fault(words)
                if words[:1] == ["start"] and words[2:] == [f"{token:#010x}"]:
                    return self._describe(words[1])
                self._listener.note_noise(b"" if words else text)
        raise self._listener.no_greeting("mprof", wait_timeout_s)

    def load(self, inputs: Sequence[bytes]) -> None:
        """Send the inputs, and have the board keep a copy if it has the room."""
        for index, data in enumerate(inputs):
            for offset in range(0, len(data), _CHUNK_BYTES):
                self._ask(_Command.INPUT, index, offset, data[offset : offset + _CHUNK_BYTES])
        self._ask(_Command.SAVE)

    def time(self, count: int, wait_timeout_s: float) -> list[float]:
        """Run so many inferences, of which each may take so long."""
        return self._times(_Command.RUN, count, count, wait_timeout_s)

    def time_layers(self, wait_timeout_s: float) -> list[float]:
        """Run one inference a layer at a time."""
        return self._times(
            _Command.LAYERS, 0, _number(self.facts.get("layers", "0")), wait_timeout_s
        )

    def outputs(self, wait_timeout_s: float = _ANSWER_S) -> list[bytes]:
        """Return the last inference's."""
        self._send(_Command.OUTPUTS)
        try:
            return list(map(bytes.fromhex, self._values("data", wait_timeout_s)))
        except ValueError as error:
            raise BoardError("The firmware sent an output that is not hexadecimal.") from error

    def _describe(self, version: str) -> None:
        if version != "1":
            raise BoardError(f"The firmware speaks protocol {version}, not 1. Upgrade mprof.")
        self.input_bytes = list(map(_number, self._values("input", _ANSWER_S)))
        self._ticks_hz = _number(self.facts.get("ticks_hz", "0"))
        if not self._ticks_hz:
            raise BoardError("The firmware does not tell how fast it counts. Set its ticks_hz.")

    def _times(
        self, command: _Command, number: int, count: int, wait_timeout_s: float
    ) -> list[float]:
        self._send(command, number)
        ticks = list(map(_number, self._values("ticks", wait_timeout_s, count)))
        if len(ticks) != count:
            raise self._garbled()
        return [each * 1e9 / self._ticks_hz for each in ticks]

    def _ask(self, command: _Command, number: int = 0, offset: int = 0, data: bytes = b"") -> None:
        self._send(command, number, offset, data)
        list(self._answers(_ANSWER_S, 0))

    def _send(
        self, command: int, number: int = 0, offset: int = 0, data: bytes = b"", lead: bytes = b""
    ) -> None:
        text = f"{command:x} {number:x} {offset:x} {data.hex()}".encode()
        self._listener.line.write(lead + text + b"*" + _checksum(text) + b"\n")

    def _values(self, kind: str, wait_timeout_s: float, expected: int = 0) -> list[str]:
        """Return what follows the first word, in each of the answer's lines of one kind."""
        return [
            "".join(rest) for word, *rest in self._answers(wait_timeout_s, expected) if word == kind
        ]

    def _answers(self, wait_timeout_s: float, expected: int) -> Iterator[list[str]]:
        """Yield the lines up to `ready`. Only the protocol's own lines buy more time."""
        deadline, lines_left = time.monotonic() + wait_timeout_s, expected + _MOST_OTHER_LINES
        while (text := self._listener.next_line(deadline)) is not None:
            match words := _unsealed(text):
                case None if _PREFIX not in text and not _SEALED.fullmatch(text):
                    continue  # the firmware's own chatter
                case None | ["garbled"]:
                    raise self._garbled()
                case ["ready"]:
                    return
                case ["boot"]:
                    raise BoardError("The board restarted by itself. Check its power and watchdog.")
                case ["fault", *_]:
                    raise _fault(words)
                case ["error", status, *message]:
                    said = f"The firmware reports that {' '.join(map(_plain, message))}."
                    raise BoardError(said, "failed" if status == "failed" else "out_of_memory")
                case ["fact", key, *value]:
                    said = " ".join(value)
                    self.facts[key] = said if key in _NAMES else _plain(said)
                case [_, *_]:
                    yield words
            if not (lines_left := lines_left - 1):
                raise BoardError("The board's answer does not end. Check its firmware.")
            deadline = time.monotonic() + wait_timeout_s
        raise BoardError(
            f"The board fell silent for {wait_timeout_s:.3g} s. It may have hung or crashed. If it "
            "needs longer, set --timeout.",
            "timeout",
        )

    def _garbled(self) -> BoardError:
        return BoardError(
            f"There is garbage on the line to {self._listener.line.name}, so no figure from it can "
            "be trusted. Check the cable, and that nothing else uses the port."
        )


def _unsealed(text: bytes) -> list[str] | None:
    """Return a line's words if its checksum holds. Noise may come before it."""
    match = _SEALED.fullmatch(text[text.rfind(_PREFIX) :]) if _PREFIX in text else None
    if match is None or _checksum(match[1]) != match[2]:
        return None
    return match[1].decode(errors="replace").split()[1:]


def _checksum(text: bytes) -> bytes:
    return b"%02x%02x" % (sum(accumulate(text)) % 256, sum(text) % 256)


def _number(word: str) -> int:
    if not re.fullmatch(r"0x[0-9a-fA-F]{1,16}|0|[1-9][0-9]{0,18}", word):
        raise BoardError(f'The firmware sent "{word[:20]}" for a number. Check its mprof_runner.h.')
    return int(word, 0)


def _plain(word: str) -> str:
    return str(_number(word)) if re.fullmatch(r"0x[0-9a-f]+|\d{20,}", word) else word


def _fault(words: Sequence[str]) -> BoardError:
    address, status = map(_number, (*words[1:], "0", "0")[:2])
    causes = [text for mask, text in _FAULTS.items() if status & mask] or ["an unknown cause"]
    return BoardError(
        f"The board took a hard fault at {address:#010x}: {' and '.join(causes)} (CFSR "
        f"{status:#010x}). Check the core and the memories in its device file."
    )
