"""The processor cores that mprof knows, and what follows from each."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from profiler_cli.analysis.hardware.datasheet import UncertainValue
from profiler_cli.analysis.hardware.device_files import core_key


class Architecture(Enum):
    """Cores that share their start-up code, their way to report a fault, and their emulator."""

    ARMV6M = "Armv6-M"
    #: Armv7-M, and the main line of Armv8-M, which extends it.
    ARMV7M = "Armv7-M"
    RV32 = "RV32"
    XTENSA = "Xtensa"


#: The cores that the simulator times, in the order of `enum pipeline` in its machine.h.
PIPELINES = ("M0", "M0+", "M3", "M4", "M33", "M7")


@dataclass(frozen=True, slots=True)
class CoreTiming:
    """How well a core's cycles are known. docs/explanation/emulation.md has the evidence."""

    #: For code that the simulator cannot run, from memory with no wait states.
    cycles_per_instruction: UncertainValue
    #: How far either way the simulator's time is trusted, as a fraction.
    tolerance: float = 0.2
    #: The chips whose measured times the simulator has been compared with, and the largest error.
    checked_on: tuple[str, ...] = ()
    largest_error: float = 0

    @property
    def min_cycles_per_instruction(self) -> float:
        """No range goes below this. Only a core that issues two at a time takes less than 1."""
        return min(self.cycles_per_instruction.low, 1)


_TIMINGS = {
    "M0": CoreTiming(UncertainValue(1.3, 1.6, 1.9)),
    "M0+": CoreTiming(UncertainValue(1.2, 1.45, 1.8), 0.15, ("STM32G0B1",), 0.1),
    "M3": CoreTiming(UncertainValue(1.2, 1.5, 2.0)),
    "M4": CoreTiming(UncertainValue(1.1, 1.3, 1.7), 0.1, ("STM32L4R5",), 0.08),
    "M33": CoreTiming(UncertainValue(1.0, 1.2, 1.5), 0.15, ("STM32U575",), 0.12),
    "M7": CoreTiming(UncertainValue(0.6, 0.8, 1.2), 0.2, ("STM32F746", "STM32H7A3"), 0.16),
    "M55": CoreTiming(UncertainValue(1.0, 1.4, 2.0)),
    "M85": CoreTiming(UncertainValue(0.7, 1.2, 2.0)),
}
#: A core with a short pipeline, which issues one instruction at a time.
USUAL_TIMING = CoreTiming(UncertainValue(1.0, 1.3, 1.8))


@dataclass(frozen=True, slots=True)
class Core:
    """A processor core."""

    name: str
    architecture: Architecture
    #: The best of mprof's kernels for it.
    kernels: str
    #: The best of TFLM_KERNELS for it.
    tflm_kernels: str
    #: The compiler's name for it with each FPU, the default first. Empty if mprof has no compiler.
    cpus: Mapping[str, str]
    timing: CoreTiming = USUAL_TIMING
    #: One of PIPELINES, if the simulator has this core.
    pipeline: str | None = None

    def compiler_flags(self, fpu: str) -> tuple[str, ...]:
        """Return the flags that select the core and one of its FPUs in zig."""
        if self.architecture is Architecture.RV32:
            target = "riscv32-freestanding-none"
        else:
            target = "thumb-freestanding-eabi" if fpu == "none" else "thumb-freestanding-eabihf"
        return "-target", target, f"-mcpu={self.cpus[fpu]}"


def _cortex(name: str, kernels: str, **cpus: str) -> Core:
    architecture = Architecture.ARMV6M if name.startswith("M0") else Architecture.ARMV7M
    tflm_kernels = "cmsis" if kernels == "portable" else kernels
    timed = _TIMINGS[name], name if name in PIPELINES else None
    return Core(f"Cortex-{name}", architecture, kernels, tflm_kernels, cpus, *timed)


def _other(name: str, architecture: Architecture, **cpus: str) -> Core:
    return Core(name, architecture, "portable", "reference", cpus)


CORES = (
    _cortex("M0", "portable", none="cortex_m0"),
    _cortex("M0+", "portable", none="cortex_m0plus"),
    _cortex("M3", "portable", none="cortex_m3"),
    _cortex("M4", "dsp", none="cortex_m4", single="cortex_m4+vfp4d16sp"),
    _cortex(
        "M7",
        "dsp",
        none="cortex_m7",
        single="cortex_m7+fp_armv8d16sp",
        double="cortex_m7+fp_armv8d16",
    ),
    _cortex("M33", "dsp", none="cortex_m33+dsp", single="cortex_m33+dsp+fp_armv8d16sp"),
    _cortex("M55", "helium", single="cortex_m55+mve_fp", double="cortex_m55+mve_fp"),
    _cortex("M85", "helium", single="cortex_m85+mve_fp", double="cortex_m85+mve_fp"),
    _other("RV32IMC", Architecture.RV32, none="generic_rv32+m+c+zicsr"),
    _other("RV32IMAC", Architecture.RV32, none="generic_rv32+m+a+c+zicsr"),
    _other("RV32IMAFC", Architecture.RV32, single="generic_rv32+m+a+f+c+zicsr"),
    _other("Xtensa LX6", Architecture.XTENSA),
    _other("Xtensa LX7", Architecture.XTENSA),
)


def find_core(name: str) -> Core | None:
    """Return the core that a device file names, in any of its usual spellings."""
    return next((core for core in CORES if core_key(core.name) == core_key(name)), None)
