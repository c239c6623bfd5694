"""The ways in which TFLite Micro is built, as far as they bear on its memory."""

from typing import NamedTuple

#: TFLite Micro's own kernels, and CMSIS-NN's for an Arm core with no DSP, with DSP, with Helium.
TFLM_KERNELS = ("reference", "cmsis", "dsp", "helium")


class StructSize(NamedTuple):
    """The `sizeof` of a struct whose size depends on that of a pointer."""

    with_32_bits: int
    with_64_bits: int


class MicroBuild(NamedTuple):
    """One build of TFLite Micro."""

    #: One of `TFLM_KERNELS`.
    kernels: str
    pointer_bytes: int = 4

    def size(self, struct: StructSize | int) -> int:
        """Return the bytes that a struct takes."""
        if isinstance(struct, int):
            return struct
        return struct.with_32_bits if self.pointer_bytes == 4 else struct.with_64_bits


#: The build in the `tflite-micro` wheel.
HOST_BUILD = MicroBuild("reference", 8)
