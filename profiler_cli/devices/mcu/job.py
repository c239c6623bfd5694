"""Make a workload ready for a board: compile it, build the image, and see that it fits."""

import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from profiler_cli.core.progress import Notify
from profiler_cli.core.units import format_bytes
from profiler_cli.core.version import __version__
from profiler_cli.devices.mcu.capacity import STACK_ROOM_BYTES
from profiler_cli.devices.mcu.codegen.program import UnsupportedModelError, generate
from profiler_cli.devices.mcu.commands import filled, run_command
from profiler_cli.devices.mcu.firmware import ImageSize, build_firmware, image_size
from profiler_cli.devices.mcu.serial_port import BoardError
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Model


@dataclass(frozen=True, slots=True)
class BoardJob:
    """A model and its image. With a `refusal`, it must not be flashed."""

    model: Model
    image: Path | None = None
    #: What the firmware must tell, if it is mprof's.
    build: int | None = None
    facts: dict[str, str] = field(default_factory=dict)
    refusal: BoardError | None = None


def prepare(spec: BoardSpec, workload: ModelWithInputs, folder: Path, notify: Notify) -> BoardJob:
    """Build mprof's firmware, or run the device file's own build."""
    shapes = {feed.name: feed.shape for feed in workload.input_files}
    model = read_model(workload.model, ShapeRequest(shapes=shapes, signature=workload.signature))
    if spec.board.protocol:
        return _theirs(spec, model, folder, notify)
    facts = {"runtime": f"mprof-{spec.kernels}", "runtime_version": __version__}
    try:
        notify("Compiling the model to C", None)
        program = generate(model, spec.kernels)
    except UnsupportedModelError as error:
        refusal = BoardError(f"mprof's firmware cannot run the model: {error}", "unsupported")
        return BoardJob(model, facts=facts, refusal=refusal)
    firmware = build_firmware(spec, program.files, notify)
    size = image_size(firmware.image)
    assert size
    over = ImageSize(
        size.flash_bytes - (spec.hardware.flash_bytes or 0),
        size.ram_bytes + STACK_ROOM_BYTES - (spec.hardware.ram_bytes or 0),
    )
    facts |= _facts(size)
    facts |= {k.replace("_", "_over_"): str(n) for k, n in over._asdict().items() if n > 0}
    too_big = _too_big(spec, workload, over, program.arena_bytes) if max(over) > 0 else None
    return BoardJob(model, firmware.image, firmware.build, facts, too_big)


def run_build(spec: BoardSpec, model: Model, notify: Notify) -> None:
    """Run the device file's build command, if it has one."""
    if board_build := spec.board.build:
        words = filled(board_build, {"model": model.path.absolute(), "image": spec.board.image})
        run_command("build", words, Path(spec.path).parent, notify)


def _theirs(spec: BoardSpec, model: Model, folder: Path, notify: Notify) -> BoardJob:
    board, facts = spec.board, {"runtime": "its own firmware"}
    if board.image is None:
        return BoardJob(model, facts=facts)
    run_build(spec, model, notify)
    if not Path(board.image).is_file():
        raise BoardError(f'There is no {board.image}. Check "image" and "build" in {spec.path}.')
    # A comparison builds another model into the same file, and then flashes this one again.
    image = Path(shutil.copy(board.image, folder))
    if (size := image_size(image)) is None and board.qemu:
        raise BoardError(f"{board.image} is not an ELF file, which QEMU needs.")
    return BoardJob(model, image, facts=facts | (_facts(size) if size else {}))


def _facts(size: ImageSize) -> dict[str, str]:
    return {key: str(value) for key, value in size._asdict().items()}


def _too_big(
    spec: BoardSpec, workload: ModelWithInputs, over: ImageSize, arena_bytes: int
) -> BoardError:
    sizes = spec.hardware.flash_bytes, spec.hardware.ram_bytes
    parts = [
        f"{excess:,} bytes over its {format_bytes(size or 0)} of {memory}"
        for excess, size, memory in zip(over, sizes, ("flash", "RAM"), strict=True)
        if excess > 0
    ]
    advice = ["The weights must shrink, or the board grow."] * (over.flash_bytes > 0)
    if 0 < over.ram_bytes < arena_bytes:
        source = shlex.quote(workload.source or "MODEL")
        target = f"--device {shlex.quote(spec.argument)} --runtime mprof"
        advice.append(f"For the RAM, try: mprof fit {source} {target} -o small.tflite")
    message = (
        f"The model does not fit {spec.name}, and was not flashed: it is {' and '.join(parts)}."
    )
    return BoardError(" ".join([message, *advice]), "out_of_memory")
