"""Put a fault that a board reports into words."""

from profiler_cli.devices.mcu.cores import Architecture

#: The bits of Arm's Configurable Fault Status Register.
_CFSR_CAUSES = {
    0x000000FF: "a memory protection fault",
    0x0000FF00: "a bus error",
    0x00010000: "an undefined instruction",
    0x00020000: "a jump to an invalid state",
    0x00080000: "a coprocessor that is off",
    0x01000000: "an unaligned access",
    0x02000000: "a division by zero",
}
#: The values of RISC-V's mcause.
_TRAP_CAUSES = {
    0: "a jump to an unaligned address",
    1: "a bus error on fetching an instruction",
    2: "an undefined instruction",
    3: "a breakpoint",
    4: "an unaligned load",
    5: "a bus error on a load",
    6: "an unaligned store",
    7: "a bus error on a store",
}
_UNKNOWN = "an unknown cause"


def describe_fault(architecture: Architecture, address: int, status: int, accessed: int = 0) -> str:
    """Describe a fault from the instruction's address, and the core's record of the cause."""
    match architecture:
        case Architecture.ARMV7M:
            causes = [text for mask, text in _CFSR_CAUSES.items() if status & mask] or [_UNKNOWN]
            kind, cause = "a hard fault", f"{' and '.join(causes)} (CFSR {status:#010x})"
        case Architecture.ARMV6M:
            kind = "a hard fault"
            cause = "this core records no cause, but a common one is an unaligned access"
        case Architecture.RV32:
            kind, cause = "a trap", f"{_TRAP_CAUSES.get(status, _UNKNOWN)} (mcause {status:#x})"
        case Architecture.XTENSA:
            kind, cause = "an exception", f"its firmware gives the cause as {status:#x}"
    if accessed:
        cause += f", on reading or writing {accessed:#010x}"
    return (
        f"The board took {kind} at {address:#010x}: {cause}. Check the core and the memories in "
        "its device file."
    )
