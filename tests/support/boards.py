"""mprof's real firmware in QEMU, over a real pseudo-terminal."""

import contextlib
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from profiler_cli.analysis.hardware.device_files import device_files, find_device_file
from profiler_cli.core.progress import ignore
from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.devices.mcu.emulator import NS_PER_INSTRUCTION, QEMU_ARM, emulate, qemu_for
from profiler_cli.devices.mcu.firmware import build_firmware, image_size
from profiler_cli.devices.mcu.runner_session import RunnerProtocol
from profiler_cli.devices.mcu.simulator.port import SimulatedPort
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.graph.formats.registry import read_model
from tests.support.tiers import require_mark

#: The physical boards for which mprof builds firmware.
PHYSICAL = [e.name for e in device_files() if e.is_board and e.board.uart and not e.board.qemu]


class BoardRun(NamedTuple):
    outputs: list
    instructions: int
    layers: list
    ram_bytes: int
    flash_bytes: int


def need_qemu(device=None):
    """Skip the test unless QEMU is installed: Arm's, or the one for a device."""
    require_mark("qemu")
    qemu = qemu_for(BoardSpec.of(find_device_file(device))) if device else QEMU_ARM
    if shutil.which(qemu.program) is None:
        pytest.skip(f"{qemu.program} is not installed")


def image_for(device, path, **replaced):
    """Build the firmware, with other text for some of its C files: `main="..."`."""
    spec = BoardSpec.of(find_device_file(device))
    files = {**generate(read_model(Path(path)), spec.kernels).files}
    files |= {f"{name}.c": text for name, text in replaced.items()}
    return spec, build_firmware(spec, files, ignore).image


def on_board(device, path, samples, per_op=False):
    """Run each sample, a list of input arrays."""
    need_qemu(device)
    spec, image = image_for(device, path)
    with emulate(spec, image) as line:
        talk, outputs = RunnerProtocol(line, spec.architecture), []
        talk.greet(60)
        for sample in samples:
            talk.load([array.tobytes() for array in sample])
            (time_ns,) = talk.time(1, 600)
            outputs.append(talk.outputs(600))
        layers = talk.time_layers(600) if per_op else []
        talk.greet(60)
    whole, *layers = (round(each / NS_PER_INSTRUCTION) for each in (time_ns, *layers))
    size = image_size(image)
    ram_bytes = size.ram_bytes + int(talk.facts["stack_bytes"])
    return BoardRun(outputs, whole, layers, ram_bytes, size.flash_bytes)


def layers_in_simulator(spec, image, inputs):
    """Return the counts of each layer of one inference."""
    with contextlib.closing(SimulatedPort(spec, image, ignore)) as port:
        talk = RunnerProtocol(port)
        talk.greet(60)
        talk.load([array.tobytes() for array in inputs])
        talk.time_layers(600)
        return [line.timed for line in port.take_lines() if b"@mprof ticks" in line.text]
