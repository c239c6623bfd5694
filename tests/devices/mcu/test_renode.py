"""Each physical board's own firmware in Renode, flashed and driven as a user's board is."""

import contextlib
import re
from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.analysis.hardware.device_files import find_device_file
from profiler_cli.devices.mcu.spec import BoardSpec
from tests.devices.mcu.clock_trees import CLOCK_TREES
from tests.support.boards import PHYSICAL
from tests.support.public import public_model
from tests.support.renode import start_renode

pytestmark = [pytest.mark.renode, pytest.mark.public_models]

PLATFORMS = Path(__file__).parent / "platforms"
#: Where the RP2040's boot ROM runs the flash's first 256 bytes.
SECOND_STAGE = 0x20041F00


def boot_commands(spec):
    """Start the core as its reset, its boot ROM or its bootloader would."""
    flash = spec.board.memory_map.flash
    if spec.board.boot_rom != "rp2040":
        return [f"cpu VectorTableOffset {flash:#x}"]
    copies = [
        f"sysbus WriteDoubleWord {SECOND_STAGE + n:#x} `sysbus ReadDoubleWord {flash + n:#x}`"
        for n in range(0, 256, 4)
    ]
    return [*copies, f"cpu SP {SECOND_STAGE:#x}", f"cpu PC {SECOND_STAGE:#x}"]


@contextlib.contextmanager
def board_in_renode(name, setup=""):
    """Start a board's chip, and write `desk.yaml` for it."""
    spec = BoardSpec.of(find_device_file(name))
    with start_renode(PLATFORMS / f"{spec.hardware.soc.lower()}.repl", "renode") as renode:
        flash = renode.flash_command(spec.board.memory_map.flash, boot_commands(spec))
        Path("desk.yaml").write_text(f"like: {name}\nport: {renode.port}\nflash: {flash}\n{setup}")
        yield spec, renode


def profile_on_desk():
    # ad01 has 640 outputs, fills a quarter of a MiB of flash, and is quick to simulate.
    model = public_model("ad01_int8.tflite")
    options = {"trust": True, "yes": True, "runs": 2, "processes": 1, "wait_s": 15}
    return profiler_cli.profile(model, device="desk.yaml", **options).results[0]


@pytest.mark.parametrize("name", PHYSICAL)
def test_a_boards_firmware_sets_its_clocks_and_computes_the_model(name):
    with board_in_renode(name) as (spec, renode):
        result = profile_on_desk()
        assert result.error is None
        assert result.target.output_error_steps <= 2
        timer = "SysTick" if spec.core == "Cortex-M0+" else "the cycle counter"
        assert result.latency.basis.startswith(f"timed by {timer}")
        # Renode takes 10 ns for an instruction, and each of the 264,192 MACs needs at least half.
        assert 1.3 < result.latency.mean_ms < 50
        rates = CLOCK_TREES[spec.hardware.soc](
            lambda address, lowest, count: renode.read(address) >> lowest & (1 << count) - 1
        )
        assert (rates.core_hz, rates.uart_hz) == (spec.clock_hz, spec.board.uart.clock_hz)
        assert rates.baud == pytest.approx(115_200, rel=0.005)
        assert not re.findall(".*non existing peripheral.*", renode.log)


def test_a_clock_that_does_not_start_gives_no_time():
    steps = "set 0x40023840 0x20000", "await 0x40023800 0x02000000"  # the PLL was never started
    with board_in_renode("nucleo-f401re", f"setup: [{', '.join(steps)}]"):
        result = profile_on_desk()
    assert result.latency is None
    assert "a clock did not start, at setup step 2" in result.error


@pytest.mark.parametrize(
    ("revision", "stored", "written"), [(5, 0x5A, [0x5A]), (6, 0x00, [0x00]), (4, 0xFF, [])]
)
def test_the_nrf52840_dk_holds_rts_low_and_opens_its_debug_port_as_nrfx_does(
    revision, stored, written
):
    with board_in_renode("nrf52840-dk") as (_, renode):
        renode.run(
            f"sysbus WriteDoubleWord 0x10000134 {revision}",
            f"sysbus WriteDoubleWord 0x10001208 {stored}",  # UICR APPROTECT
            "sysbus WriteDoubleWord 0x50000504 0x20",  # P0 OUT, as other firmware may leave it
        )
        assert profile_on_desk().error is None
        directions, levels = renode.read(0x50000514), renode.read(0x50000504)
        assert (directions & 0x20, levels & 0x20) == (0x20, 0)
        # Renode has no APPROTECT DISABLE, and so logs each write to it.
        writes = re.findall(r"clock: Unhandled write to offset 0x558\b.*value (\w+)", renode.log)
        assert [int(value, 16) for value in writes] == written
