"""What MLPerf Tiny firmware takes as its input, and what it prints as its result.

Both depend on the benchmark, which the firmware names in its answer to `profile`. The source is
each `submitter_implemented.cpp` under benchmark/reference_submissions in mlcommons/tiny.
"""

from collections.abc import Callable, Sequence

import numpy as np

from profiler_cli.devices.mcu.output_check import ErrorMeasure, OutputVerdict
from profiler_cli.devices.protocol import InputFile
from profiler_cli.graph.ir.model import Model

#: These take unsigned pixels, and subtract 128 themselves.
_IMAGE_BENCHMARKS = ("ic01", "vww01")
#: This takes float32, quantizes it, and prints the mean squared difference of output and input.
_ANOMALY_BENCHMARK = "ad01"


def encode_input(benchmark: str, model: Model, files: Sequence[InputFile]) -> bytes:
    """Return the bytes from which a benchmark's firmware makes exactly these inputs."""
    parts = []
    for tensor, file in zip(model.graph.inputs, files, strict=True):
        data, quantization = file.path.read_bytes(), model.quantization.get(tensor)
        if benchmark == _ANOMALY_BENCHMARK and quantization:
            scale, zero = quantization
            values = np.frombuffer(data, file.dtype).astype(np.float64)
            data = ((values - zero) * scale).astype("<f4").tobytes()
        elif benchmark in _IMAGE_BENCHMARKS and file.dtype == "int8":
            data = bytes(byte ^ 0x80 for byte in data)
        parts.append(data)
    return b"".join(parts)


def check_results(
    benchmark: str,
    check: Callable[[ErrorMeasure], OutputVerdict],
    sent: bytes,
    results: Sequence[float],
) -> OutputVerdict:
    """Compare what the firmware printed for the input `sent` with the references."""
    if benchmark != _ANOMALY_BENCHMARK or len(results) != 1:
        return check(lambda reference: reference.lsb_from_reals(results))
    inputs = np.frombuffer(sent, "<f4", len(sent) // 4)
    verdict = check(lambda reference: reference.lsb_from_anomaly_score(results[0], inputs))
    remark = verdict.remark and f"The firmware prints only an anomaly score. {verdict.remark}"
    # A score does not tell the largest error of an output, so the record gets none.
    return OutputVerdict(None, verdict.is_confirmed, remark)
