"""TFLite Micro's time on a board, from the estimate for mprof's own kernels."""

from collections import Counter
from collections.abc import Sequence

from profiler_cli.analysis.estimate.kernels import Kernel
from profiler_cli.analysis.hardware.datasheet import UncertainValue
from profiler_cli.core.record import DeploymentTime, Estimate
from profiler_cli.devices.mcu.codegen.program import CProgram

#: On a Cortex-M4, CMSIS-NN takes 1.4 to 2.2 times the cycles of mprof's kernels for the same
#: products of the MLPerf Tiny models (docs/explanation/estimates.md).
_SLOWDOWN = UncertainValue(1.3, 2.0, 2.4)
#: The operators whose instructions were counted.
_COUNTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "AVERAGE_POOL_2D")
_PACKED = ("dsp_convolve", "dsp_dense", "dsp_depthwise")
#: The fraction of the time that must be in layers like those.
_MIN_COUNTED_FRACTION = 0.9


def micro_time(
    own: Estimate, kernels: Sequence[Kernel], program: CProgram, tflm_kernels: Sequence[str]
) -> DeploymentTime | None:
    """Scale the estimate for mprof's C. Return None unless the counts cover core and model."""
    if tuple(tflm_kernels) != ("dsp",):
        return None
    packed_macs: Counter[int] = Counter()
    for call in program.work:
        packed_macs[call.layer] += call.macs if call.parts[0][0].startswith(_PACKED) else 0
    macs_of = {program.layers[layer]: macs for layer, macs in packed_macs.items()}
    # TFLite Micro also computes the dead channels that mprof's C leaves out.
    scales = {
        kernel.places[0]: kernel.macs / macs_of[kernel.lead.node] if kernel.macs else 1
        for kernel in filter(_is_like_the_counted, kernels)
        if not kernel.macs or macs_of.get(kernel.lead.node)
    }
    counted = [row for row in own.layers if row.members and row.members[0] in scales]
    counted_ms = sum(row.expected_ms or 0 for row in counted)
    if counted_ms < _MIN_COUNTED_FRACTION * own.expected_ms:
        return None
    added_ms = sum((row.expected_ms or 0) * (scales[row.members[0]] - 1) for row in counted)
    scale = 1 + added_ms / own.expected_ms
    return DeploymentTime(
        "estimated",
        own.expected_ms * scale * _SLOWDOWN.expected,
        own.low_ms * scale * _SLOWDOWN.low,
        own.high_ms * scale * _SLOWDOWN.high,
    )


def _is_like_the_counted(kernel: Kernel) -> bool:
    """CMSIS-NN has slower, general kernels for dilation."""
    node = kernel.lead.node
    is_dilated = any(node.integer(f"dilation_{axis}_factor", 1) > 1 for axis in "hw")
    is_slow = is_dilated and kernel.op == "DEPTHWISE_CONV_2D"
    return kernel.op in _COUNTED and kernel.input_dtype == "int8" and not is_slow
