"""What a board says over its serial line, in either protocol, through to a result."""

import contextlib
import functools
import re
import tempfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from unittest import mock

import numpy as np

from fuzzing import written
from fuzzing._runs import check_report, mutate_text
from profiler_cli.analysis.hardware.device_files import find_board_file
from profiler_cli.devices.driver import ConnectionOptions
from profiler_cli.devices.mcu import output_check, session
from profiler_cli.devices.mcu.firmware import BoardJob
from profiler_cli.devices.mcu.mlperf import MlperfSession
from profiler_cli.devices.mcu.output_check import ReferenceOutputs
from profiler_cli.devices.mcu.runner_session import RunnerSession
from profiler_cli.devices.mcu.serial_port import BoardError
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.devices.protocol import InputFile, ModelWithInputs
from profiler_cli.devices.scenarios import LatencyScenario
from profiler_cli.graph.examples import write_example
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.model import Model

MUTATIONS = 120
mutate = mutate_text
#: The model's output, which the reference takes to be all zeros.
_CLASSES = 12


def seeds() -> Iterator[bytes]:
    """Yield a whole conversation in each protocol, and some that end in a fault."""
    layers = sum(not node.folded for node in _model().graph.nodes)
    facts = ["runtime own", "ticks_hz 0x1000", f"layers {layers:#x}", "stack_bytes 0x200"]
    hello = ["start 1 TOKEN", *(f"fact {fact}" for fact in facts), "input 0x1", "ready"]
    begun = [*hello, "ready", "fact keeps_inputs 0x1", "ready", "ticks 0x10", "ready"]
    begun += [f"data {'00' * _CLASSES}", "ready", "ready"]
    timed = ["ticks 0x10", "ticks 0x11", "ready", *3 * [*layers * ["ticks 0x2"], "ready"], *hello]
    for ending in (timed, ["fault 0x08000100 0x00010000"], ["error failed it returned 0x02"]):
        yield "".join(f"@mprof {line}\n" for line in ("boot", *begun, *ending)).encode()
    batch = f"m-lap-us-100\r\nm-lap-us-9100\r\nm-results-[{'0.500,' * _CLASSES}]\r\n"
    answers = ["m-name-dut-[own]\r\n", "m-profile-[1]\r\nm-model-[kws01]\r\n"]
    answers += ["m-[Expecting 1 bytes]\r\n", "m-load-done\r\n", batch, batch]
    yield "".join(f"{answer}m-ready\r\n" for answer in answers).encode()


def read(data: bytes, folder: Path) -> None:
    """Time a model on a board that says this, whatever it is asked."""
    model, spec = _model(), BoardSpec.of(find_board_file("nucleo-f401re"))
    feed = InputFile("x", "int8", (1,), written(folder / "input.bin", b"\0"))
    kind = MlperfSession if b"m-ready" in data else RunnerSession
    line, reference = _Replay(data), ReferenceOutputs(model, [np.zeros(_CLASSES)])
    with (
        mock.patch.object(session, "flash_and_connect", return_value=contextlib.closing(line)),
        mock.patch.object(output_check, "litert_reference", return_value=reference),
        mock.patch.object(output_check, "micro_reference", return_value=reference),
        contextlib.ExitStack() as held,
    ):
        board = kind(
            spec,
            BoardJob(model),
            ModelWithInputs("litert", model.path, (feed,)),
            ConnectionOptions(),
            held,
        )
        scenario = LatencyScenario(runs=2, warmup_runs=0, time_layers=True)
        scenario = scenario if len(data) % 4 else LatencyScenario(warmup_runs=0, time_layers=True)
        check_report(board.run(scenario, lambda report: None))


@functools.cache
def _model() -> Model:
    with tempfile.TemporaryDirectory() as scratch:
        return read_model(write_example("example:kws", Path(scratch)))


class _Replay:
    """Gives the runner protocol's lines their token and checksum, unless they have a checksum."""

    name = "the replay"

    def __init__(self, data: bytes) -> None:
        self._lines, self._token = iter(data.split(b"\n")), b""

    def write(self, data: bytes) -> None:
        if hello := re.match(rb"\n1 ([0-9a-f]+) ", data):
            self._token = b"0x" + hello[1].zfill(8)

    def read(self) -> bytes:
        if (line := next(self._lines, None)) is None:
            raise BoardError("The line broke.")
        if line.startswith(b"@mprof ") and b"*" not in line:
            line = line.replace(b"TOKEN", self._token)
            line += b"*%02x%02x" % (sum(accumulate(line)) % 256, sum(line) % 256)
        return line + b"\n"

    def close(self) -> None:
        pass
