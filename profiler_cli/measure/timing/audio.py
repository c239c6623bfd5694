"""The real-time factor: the time that a model takes, over the audio that it handles."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from profiler_cli.core.errors import InputError
from profiler_cli.core.record import ModelInfo, Result
from profiler_cli.devices.protocol import RunReport
from profiler_cli.measure.timing.statistics import interval_95

_STEREO = 2


def waveform_output(model: ModelInfo) -> int:
    """Return the position of the output that holds the audio: the longest that is no state."""
    sizes = {
        position: math.prod(math.inf if size is None else size for size in tensor.shape or [None])
        for position, tensor in enumerate(model.outputs)
        if tensor.name not in model.carry
        and (tensor.dtype == "int16" or "float" in (tensor.dtype or "float"))
    }
    if not sizes:
        raise InputError("it has no output that can be audio. Leave --sample-rate out.")
    return max(sizes, key=sizes.__getitem__)


def with_real_time_factor(result: Result, reports: Sequence[RunReport]) -> Result:
    """Add the factor to a timed result, if its method says how much audio a call stands for."""
    latency, method = result.latency, result.method
    if latency is None or method is None or not (method.audio_ms or method.sample_rate):
        return result
    audios_ms = [
        method.audio_ms or 1000 * _samples(result, report) / (method.sample_rate or 1)
        for report in reports
    ]
    if not all(audios_ms):
        warning = "There is no real-time factor, since the length of the output is 0 or not known."
        return replace(result, warnings=(*result.warnings, warning))
    time_ms, times_ms = latency.mean_ms, [process.mean_ms for process in latency.processes]
    if generation := result.generation:
        firsts_ms, steps = map(fmean, generation.ttft_samples_ms or ()), generation.new_tokens - 1
        time_ms = generation.ttft_ms + steps * time_ms
        times_ms = [first + steps * each for first, each in zip(firsts_ms, times_ms, strict=True)]
    factors = [ms / audio_ms for ms, audio_ms in zip(times_ms, audios_ms, strict=True)]
    latency = replace(
        latency,
        audio_ms=fmean(audios_ms),
        real_time_factor=time_ms / fmean(audios_ms),
        real_time_factor_ci95=interval_95(factors),
    )
    return replace(result, latency=latency)


def _samples(result: Result, report: RunReport) -> float:
    """Return the mean samples of one channel of one item in the output, or 0 if that is unknown."""
    shape = result.model.outputs[waveform_output(result.model)].shape or (None,)
    elements = int(report.facts.get("output_elements", math.prod(size or 0 for size in shape)))
    batch = (result.target and result.target.batch) or 1
    is_stereo = _STEREO in (shape[1:] if shape[0] == batch else shape)
    return elements / batch / (_STEREO if is_stereo else 1)
