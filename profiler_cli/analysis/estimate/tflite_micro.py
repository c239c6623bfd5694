"""TFLite Micro's time on a board, from the estimate for mprof's own kernels."""

from collections.abc import Sequence

from profiler_cli.analysis.estimate.board_kernels import as_on_a_board
from profiler_cli.analysis.estimate.kernels import Kernel
from profiler_cli.analysis.hardware.datasheet import UncertainValue
from profiler_cli.core.record import DeploymentTime, Estimate

#: On a Cortex-M4, CMSIS-NN takes 1.9 to 2.5 times the instructions of mprof's kernels for the
#: MLPerf Tiny models (docs/performance.md). With flash wait states, its instructions can take as
#: few as 0.7 times the cycles of ours, which gives the low end. The middle is expected.
_SLOWDOWN = UncertainValue(1.3, 1.9, 2.5)
#: The operators whose instructions were counted.
_COUNTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "AVERAGE_POOL_2D")
#: The fraction of the time that must be in layers like those.
_MIN_COUNTED_FRACTION = 0.9


def micro_time(
    own: Estimate, kernels: Sequence[Kernel], tflm_kernels: Sequence[str]
) -> DeploymentTime | None:
    """Scale the estimate for mprof's C. Return None unless the counts cover core and model."""
    if tuple(tflm_kernels) != ("dsp",):
        return None
    counted = {kernel.places for kernel in as_on_a_board(kernels) if _is_like_the_counted(kernel)}
    rows = (row for row in own.layers if row.members in counted and row.bound != "launch")
    if sum(row.expected_ms or 0 for row in rows) < _MIN_COUNTED_FRACTION * own.expected_ms:
        return None
    return DeploymentTime(
        "estimated",
        own.expected_ms * _SLOWDOWN.expected,
        own.low_ms * _SLOWDOWN.low,
        own.high_ms * _SLOWDOWN.high,
    )


def _is_like_the_counted(kernel: Kernel) -> bool:
    """CMSIS-NN has slower, general kernels for dilation and for a depth multiplier."""
    node, product = kernel.lead.node, kernel.product
    if kernel.op not in _COUNTED or kernel.input_dtype != "int8" or kernel.family == "recurrent":
        return False
    if kernel.op != "DEPTHWISE_CONV_2D":
        return True
    is_dilated = any(node.integer(f"dilation_{axis}_factor", 1) > 1 for axis in "hw")
    return product is not None and product.columns == 1 and not is_dilated
