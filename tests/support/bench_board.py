"""A stand-in for a board on the desk: a port that stays, and a core that each flash restarts."""

import contextlib
import os
import re
import select
import threading
import time
from pathlib import Path

import pytest

from profiler_cli.analysis.hardware.device_files import find_device_file
from profiler_cli.devices.mcu.emulator import emulate
from profiler_cli.devices.mcu.spec import BoardSpec

_CLOCK_HZ = 168e6


class BenchBoard:
    """QEMU's STM32F4 behind a pseudo-terminal. Moving an ELF file to `inbox` flashes it."""

    def __init__(self, folder):
        tty = pytest.importorskip("tty")
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.port, self.inbox = os.ttyname(self._slave), Path(folder, "inbox.elf")
        self.flash_command = (
            f"sh -c 'cp \"$0\" {folder}/part; mv {folder}/part {self.inbox}' {{image}}"
        )
        #: What the cable does to the board's bytes, and what comes out when there is no firmware.
        self.spoil, self.babble, self.flashes = (lambda data: data), b"", 0
        self._line, self._laps_us = b"", []
        self._ended, self._thread = threading.Event(), threading.Thread(target=self._relay)
        os.set_blocking(self._master, False)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        self._thread.join()
        os.close(self._master)
        os.close(self._slave)

    def _relay(self):
        spec, line = BoardSpec.of(find_device_file("qemu-stm32f4")), None
        with contextlib.ExitStack() as running:
            while not self._ended.is_set():
                if self.inbox.exists():
                    running.close()
                    image = self.inbox.replace(self.inbox.with_name("running.elf"))
                    line, self.flashes = (
                        running.enter_context(emulate(spec, image)),
                        self.flashes + 1,
                    )
                ends = [self._master, *([line._port] if line else [])]
                ready = select.select(ends, [], [], 0.02)[0]
                if self._master in ready:
                    asked = os.read(self._master, 4096)
                    line.write(asked) if line else self._say(self.babble)
                if line and line._port in ready:
                    self._say(self.spoil(self._paced(line.read())))

    def _paced(self, data):
        """Let as much time pass as the firmware reports, since QEMU's clock runs ahead."""
        *lines, self._line = (self._line + data).split(b"\n")
        for line in lines:
            if ticks := re.search(rb"@mprof ticks (\w+)", line):
                time.sleep(int(ticks[1], 0) / _CLOCK_HZ)
            self._laps_us += map(int, re.findall(rb"m-lap-us-(\d+)", line))
            if len(self._laps_us) == 2:
                time.sleep((self._laps_us.pop() - self._laps_us.pop()) % 2**32 / 1e6)
        return data

    def _say(self, data):
        with contextlib.suppress(BlockingIOError):
            os.write(self._master, data)
