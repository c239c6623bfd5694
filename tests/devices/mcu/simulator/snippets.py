"""Firmware whose "layers" are pieces of assembly, and whose tensors are their data."""

import contextlib
from pathlib import Path

from profiler_cli.analysis.hardware.device_files import find_device_file
from profiler_cli.core.progress import ignore
from profiler_cli.devices.mcu.firmware import build_firmware
from profiler_cli.devices.mcu.runner_session import RunnerProtocol
from profiler_cli.devices.mcu.simulator.port import SimulatedPort
from profiler_cli.devices.mcu.spec import BoardSpec

_MAIN = (Path(__file__).parent / "snippets.c").read_text()


def board(text):
    Path("board.yaml").write_text(text)
    return BoardSpec.of(find_device_file("board.yaml"))


def image_with(spec, snippets, input_bytes=4, output_bytes=4):
    """Each snippet starts on a new flash line, with the input in r4 and the output in r5."""
    code = "".join(
        f".balign 32\n.thumb_func\nsnippet_{n}: push {{r4-r7, lr}}\n mov r4, r0\n mov r5, r1\n"
        f"nop\n{text.replace(';', chr(10))}\n nop\n pop {{r4-r7, pc}}\n"
        for n, text in enumerate(snippets)
    )
    table = ", ".join(f"snippet_{n}" for n in range(len(snippets)))
    lines = f".syntax unified\n.text\n{code}.balign 4\n.global snippets\nsnippets: .word {table}"
    assembly = "".join(f'"{line}\\n"\n' for line in lines.splitlines())
    sizes = f"SNIPPETS = {len(snippets)}, IN_BYTES = {input_bytes}, OUT_BYTES = {output_bytes}"
    source = f"enum {{ {sizes} }};\n__asm__({assembly});\n{_MAIN}"
    return build_firmware(spec, {"main.c": source}, ignore).image


def costs(spec, snippets):
    """Return what each snippet adds to an empty one."""
    image = image_with(spec, ["", *snippets], input_bytes=256, output_bytes=256)
    with contextlib.closing(SimulatedPort(spec, image, ignore)) as port:
        talk = RunnerProtocol(port)
        talk.greet(30)
        talk.time_layers(30)
        empty, *found = (line.timed for line in port.take_lines() if b"ticks 0x" in line.text)
    return [empty._make(a - b for a, b in zip(each, empty, strict=True)) for each in found]
