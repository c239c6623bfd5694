"""Describe a board to the simulator, from its device file."""

from collections import Counter
from typing import NamedTuple

from profiler_cli.analysis.hardware.flash_timing import FlashCache, FlashSwitch, FlashTiming
from profiler_cli.devices.mcu.cores import PIPELINES, Architecture
from profiler_cli.devices.mcu.serial_port import BoardError
from profiler_cli.devices.mcu.simulator.native import MAX_REGIONS, SimulatorSetup
from profiler_cli.devices.mcu.spec import BoardSpec

# The parts of the instruction set, as in instruction.h.
_THUMB2, _DSP, _SINGLE, _DOUBLE, _FPV5 = 1, 2, 4, 8, 16
_FPUS = {"none": 0, "single": _SINGLE, "double": _SINGLE | _DOUBLE}
#: The RP2040's vector table follows the code that sets up its flash.
_BOOT_CODE_BYTES = {"rp2040": 256}
_FIRST_IRQ = 16
#: The memory of a vector table that lies outside the flash.
_VECTOR_MEMORY_BYTES = 1 << 20


class _UartRegisters(NamedTuple):
    """Offsets from the UART's address. It is always ready to send."""

    receive: int
    transmit: int
    #: Each status register, with its values while no byte is waiting and while one is.
    statuses: tuple[tuple[int, int, int], ...]
    #: The register that enables interrupts, and its bits for receiving and for sending.
    interrupts: tuple[int, int, int] | None = None


#: Besides TXE and TC, ST's drivers wait for TEACK and REACK.
_STM32 = _UartRegisters(0x24, 0x28, ((0x1C, 0x6000C0, 0x6000E0),), (0x00, 0x20, 0xC0))
_UARTS = {
    "cmsdk": _UartRegisters(0x00, 0x00, ((0x04, 0, 2),)),
    "stm32f4": _UartRegisters(0x04, 0x04, ((0x00, 0xC0, 0xE0),), (0x0C, 0x20, 0xC0)),
    "stm32f7": _STM32,
    "stm32lp": _STM32,
    "nrf52": _UartRegisters(0x518, 0x51C, ((0x108, 0, 1), (0x11C, 1, 1))),
    "pl011": _UartRegisters(0x00, 0x00, ((0x18, 0x90, 0x80),)),
    "ns16550": _UartRegisters(0x00, 0x00, ((0x04, 0x6000, 0x6100),)),
}


def simulator_setup(spec: BoardSpec) -> SimulatorSetup:
    """Return the core, the memories and the UART of a board that has a cycle model."""
    board, core = spec.board, spec.known_core
    assert core
    assert core.pipeline
    assert board.memory_map
    assert board.uart
    uart, base = _UARTS[board.uart.kind], board.uart.address
    setup = SimulatorSetup(
        pipeline=PIPELINES.index(core.pipeline),
        instruction_set=_instruction_set(spec),
        vectors=board.memory_map.vectors + _BOOT_CODE_BYTES.get(board.boot_rom or "", 0),
        regions=_regions(spec),
        uart_receive=base + uart.receive,
        uart_transmit=base + uart.transmit,
        uart_statuses=tuple((base + offset, *values) for offset, *values in uart.statuses),
    )
    if uart.interrupts and board.uart.interrupt is not None:
        offset, setup.uart_receive_mask, setup.uart_transmit_mask = uart.interrupts
        setup.uart_exception, setup.uart_interrupts = (
            _FIRST_IRQ + board.uart.interrupt,
            base + offset,
        )
    _set_flash(setup, spec.flash_timing)
    at_reset = Counter(dict(board.registers or ()))
    for which in spec.flash_timing.switches:
        at_reset[which.register] |= which.is_on_at_reset << which.bit
    setup.presets = tuple(at_reset.items())
    return setup


def _instruction_set(spec: BoardSpec) -> int:
    core = spec.known_core
    assert core
    if core.architecture is Architecture.ARMV6M:
        return 0
    # Where the file names no FPU, a user's firmware may still have been built for one.
    fpu = _FPUS[spec.board.fpu or list(core.cpus)[-1]]
    has_fpv5 = fpu and core.pipeline != "M4"
    return _THUMB2 | (_DSP if core.kernels == "dsp" else 0) | fpu | (_FPV5 if has_fpv5 else 0)


def _regions(spec: BoardSpec) -> tuple[tuple[int, int, bool], ...]:
    """List each memory's address and size, and whether it is flash. Neighbours are joined."""
    places, hardware = spec.board.memory_map, spec.hardware
    assert places
    rams = [(each.address, each.size_bytes) for each in hardware.ram_regions]
    regions: list[tuple[int, int, bool]] = []
    for address, size in rams or [(places.ram, hardware.ram_bytes or 0)]:
        if regions and regions[-1][0] + regions[-1][1] == address:
            address, size = regions[-1][0], regions.pop()[1] + size
        regions.append((address, size, False))
    flash_bytes = hardware.flash_bytes or 0
    regions.append((places.flash, flash_bytes, True))
    if not 0 <= places.vectors - places.flash < flash_bytes:
        regions.append((places.vectors, _VECTOR_MEMORY_BYTES, False))
    if len(regions) > MAX_REGIONS or any(start + size > 2**32 for start, size, _ in regions):
        raise BoardError(
            f"{spec.path}: the cycle model takes up to {MAX_REGIONS} memories, within 32 bits."
        )
    return tuple(regions)


def _set_flash(setup: SimulatorSetup, timing: FlashTiming) -> None:
    def switch(which: FlashSwitch | None) -> tuple[int, int]:
        return (which.register, 1 << which.bit) if which else (0, 0)

    def cache(which: FlashCache | None) -> tuple[int, ...]:
        if which is None:
            return ()
        shift = (which.line_bytes // timing.line_bytes).bit_length() - 1
        return which.size_bytes // which.line_bytes, which.ways, shift, *switch(which.switch)

    setup.wait_states = timing.wait_states
    setup.sequential_wait_states = timing.sequential_wait_states
    setup.flash_line_bytes = timing.line_bytes
    setup.is_unified, setup.has_prefetch = timing.is_unified, timing.has_prefetch
    setup.prefetch_enabled_by = switch(timing.prefetch_switch)
    setup.code_cache, setup.data_cache = cache(timing.code_cache), cache(timing.data_cache)
