"""What CUDA and TensorRT need of NVIDIA's driver and of the card. Each answer is a clause.

Sources, all on docs.nvidia.com: "Minor Version Compatibility", the "CUDA Toolkit, Driver, and
Architecture Matrix", and TensorRT's support matrix for 10.1 and release notes for 10.5.
"""

from profiler_cli.devices.driver import Adapter

#: By CUDA's major version, its first driver and the lowest compute capability that it supports.
_FIRST_DRIVER = {12: 525, 13: 580}
_LOWEST_CAPABILITY = {12: (5, 0), 13: (7, 5)}
#: Releases from 1.27 on are built for CUDA 13.
_FOR_CUDA_12 = 'pip install "onnxruntime-gpu[cuda,cudnn]<1.27"'


def cuda_problem(card: Adapter, driver_cuda: int, built_for: int) -> str | None:
    """Say why an onnxruntime cannot use a card. Both numbers are major versions of CUDA."""
    capability = card.compute_capability
    lowest = _LOWEST_CAPABILITY.get(built_for, max(_LOWEST_CAPABILITY.values()))
    suits_cuda_12 = driver_cuda >= 12 and (capability or lowest) >= _LOWEST_CAPABILITY[12]
    # The card comes first, since no driver can help one that is too old.
    if built_for >= 12 and capability and capability < lowest:
        remedy = f"run {_FOR_CUDA_12}, which is for CUDA 12" if suits_cuda_12 else "use a newer GPU"
        return f"{_too_old(card, f'CUDA {built_for}', lowest)}: {remedy}"
    if driver_cuda < built_for:
        first = _FIRST_DRIVER.get(built_for)
        remedy = f"update the driver to {first} or later" if first else "update the driver"
        remedy += f", or run {_FOR_CUDA_12}" if suits_cuda_12 else ""
        return (
            f"NVIDIA's driver supports CUDA {driver_cuda}, "
            f"and this onnxruntime needs CUDA {built_for}: {remedy}"
        )
    return None


def tensorrt_problem(card: Adapter, version: tuple[int, ...]) -> str | None:
    """Say why a version of TensorRT cannot use a card."""
    lowest = (7, 5) if version >= (10, 5) else (7, 0)
    if card.compute_capability and card.compute_capability < lowest:
        return f"{_too_old(card, f'TensorRT {dotted(version)}', lowest)}: use --accelerator cuda"
    return None


def dotted(version: tuple[int, ...]) -> str:
    """Write a version, such as 7.5."""
    return ".".join(map(str, version))


def _too_old(card: Adapter, software: str, lowest: tuple[int, int]) -> str:
    has = dotted(card.compute_capability or ())
    return f"{card.name} has compute capability {has}, and {software} needs {dotted(lowest)}"
