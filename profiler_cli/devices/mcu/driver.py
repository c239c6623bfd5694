"""The driver for microcontroller boards, each of which has a device file."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from profiler_cli.analysis.hardware.device_files import device_files, find_device_file
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.text import command_line
from profiler_cli.core.version import __version__
from profiler_cli.devices import driver
from profiler_cli.devices.mcu.emulator import QEMU_ARM, QEMU_RISCV, Qemu, qemu_for
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.devices.trust import require_trust


class McuDriver(driver.Driver):
    """Finds each board that has a device file. Only using a board shows whether it is attached."""

    def find(self, name: str, connection: driver.ConnectionOptions) -> driver.Device | None:
        """Return the board of that name."""
        entry = find_device_file(name)
        if entry is None or not entry.is_board:
            return None
        spec = BoardSpec.of(entry, connection.emulate)
        spec.check()
        flash = None if spec.is_simulated else spec.board.flash
        commands = [command_line(words) for words in (spec.board.build, flash) if words]
        if commands and not connection.trust:
            require_trust(entry.path, [Path(entry.path)], commands)
        return _Board(spec, connection)

    def discover(self) -> Sequence[driver.DeviceInfo]:
        """List the emulated boards whose QEMU is installed."""
        installed = [qemu for qemu in (QEMU_ARM, QEMU_RISCV) if shutil.which(qemu.program)]
        specs = map(BoardSpec.of, device_files()) if installed else ()
        emulated = [spec for spec in specs if spec.board.qemu and not spec.board.protocol]
        return [_info(spec) for spec in emulated if qemu_for(spec) in installed]

    def diagnose(self) -> Sequence[driver.HealthCheck]:
        """Report which of QEMU's programs are installed. Only the emulated boards need them."""
        return [_qemu_check(QEMU_ARM), _qemu_check(QEMU_RISCV)]


def _qemu_check(qemu: Qemu) -> driver.HealthCheck:
    name = f"QEMU for {qemu.architecture}"
    if program := shutil.which(qemu.program):
        return driver.HealthCheck(name, True, program, None)
    detail = f"{qemu.program} is not installed, and only emulated boards need it"
    return driver.HealthCheck(name, True, detail, qemu.remedy)


class _Board(driver.Device):
    def __init__(self, spec: BoardSpec, connection: driver.ConnectionOptions) -> None:
        self.info, self._spec, self._connection = _info(spec), spec, connection
        self._held = contextlib.ExitStack()

    def place(self, runtime: str, requested: driver.RequestedBackend) -> driver.ResolvedBackend:
        if runtime != "litert" and not self._spec.board.protocol:
            raise driver.UnsupportedOptionError(
                f"{self.info.name} runs TFLite models. Add --runtime litert --quantize int8."
            )
        return super().place(runtime, requested)

    @contextlib.contextmanager
    def open(
        self, workload: ModelWithInputs, backend: driver.ResolvedBackend
    ) -> Iterator[driver.Session]:
        from profiler_cli.devices.mcu.firmware import prepare_job
        from profiler_cli.devices.mcu.mlperf import MlperfSession
        from profiler_cli.devices.mcu.runner_session import RunnerSession

        session_type = MlperfSession if self._spec.board.protocol == "mlperf" else RunnerSession
        with scratch_folder() as scratch, self._held:
            job = prepare_job(self._spec, workload, scratch, self._connection.notify)
            yield session_type(self._spec, job, workload, self._connection, self._held)

    def runs_sets(self, backend: driver.ResolvedBackend) -> bool:
        # MLPerf Tiny prints one output to three places, which would turn close scores into ties.
        return self._spec.board.protocol != "mlperf"

    def runtime_version(self, runtime: str, backend: driver.ResolvedBackend) -> str | None:
        return None if self._spec.board.protocol else __version__

    def reconnect(self) -> None:
        """Do nothing, since each job connects to the board's ADB host again."""


def _info(spec: BoardSpec) -> driver.DeviceInfo:
    board = spec.board
    return driver.DeviceInfo(
        name=spec.name,
        kind="mcu",
        capabilities=driver.Capabilities(dtypes=("int8",), times_layers=True, is_bare_metal=True),
        identity=f"board-{spec.name}",
        processor=spec.core,
        cores=1,
        default_threads=1,
        runtimes=(board.protocol or "mprof's kernels",),
        source="emulated" if spec.is_emulated else "measured",
        model=spec.hardware.soc,
        # Two files may describe the same board, so all boards of one host share a lock.
        runs_on="cpu" if spec.is_emulated else f"boards-{board.adb_host or 'here'}",
    )
