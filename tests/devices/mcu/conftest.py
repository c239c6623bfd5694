from pathlib import Path

import pytest

from tests.support.bench_board import BenchBoard
from tests.support.boards import need_qemu


@pytest.fixture
def _qemu():
    need_qemu()


@pytest.fixture
def bench(tmp_path):
    """A board named `desk`, which is flashed by a command."""
    with BenchBoard(tmp_path) as board:
        Path("desk.yaml").write_text(
            f"""
            memory_map: {{flash: 0x08000000, ram: 0x20000000}}
            uart: {{kind: stm32f4, address: 0x40004400, clock: 42 MHz}}
            fpu: single
            port: {board.port}
            flash: {board.flash_command}
            hardware:
              clusters: [{{core: Cortex-M4, count: 1, clock: 168 MHz}}]
              ram: 128 KiB
              flash: 1 MiB
            """
        )
        yield board
