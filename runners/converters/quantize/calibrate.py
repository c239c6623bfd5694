"""Prepare a float model for static quantization, and find the range of each activation."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..job import Array, Job, Reply
from .network import Network, is_float, read_network
from .plan import candidates
from .ranges import Extremes, Histogram, Range, write_ranges

_Ranges = dict[str, Range]
#: Their outputs have a fixed range, which clipping would only spoil.
_BOUNDED = ("softmax", "sigmoid", "logistic", "tanh")


def convert(job: Job) -> Reply:
    """Write the prepared model to the job's output, and its ranges to the job's folder."""
    if job.kind == "onnx":
        from .prepare_onnx import write_prepared
    else:
        from .prepare_tflite import write_prepared
    write_prepared(job)
    network = read_network(job.output, job.kind)
    ops = candidates(network, job)
    states = [(network.outputs[output], network.inputs[taken]) for output, taken in job.carries]
    watched = {name for op in ops for name in (*op.inputs, *op.outputs)}.union(*states)

    extremes: dict[str, Extremes] = {}
    for name, values in _activations(network, job, sorted(watched)):
        extremes.setdefault(name, Extremes()).add(values, network.channel_axis(name, values.ndim))
    ranges = {name: each.range() for name, each in extremes.items()}
    clipped = _clipped(network, job, ranges) if job.clips else {}
    # Weights have scales of their own, and a Clip's bounds are not quantized.
    for op in (op for op in ops if not op.has_weights and op.kind != "clip"):
        for name in op.constants:
            if (constant := network.constant(name)) is not None and constant.size:
                ranges[name] = Range(float(constant.min()), float(constant.max()))
    for method, changes in ({"minmax": ranges} | clipped).items():
        write_ranges(job.ranges, method, _with_shared_states(ranges | changes, states))
    return Reply()


def _with_shared_states(ranges: _Ranges, states: Sequence[tuple[str, str]]) -> _Ranges:
    for names in (pair for pair in states if ranges.keys() >= set(pair)):
        lows, highs, *_ = zip(*(ranges[name] for name in names), strict=True)
        ranges |= dict.fromkeys(names, Range(min(lows), max(highs)))
    return ranges


def _activations(network: Network, job: Job, watched: Sequence[str]) -> Iterator[tuple[str, Array]]:
    """Run the samples in order with each state fed back, and again with the states they hold."""
    inner = [
        name for name in dict.fromkeys((*watched, *network.outputs)) if name in network.writers
    ]
    probe, positions = network.open(inner, {}), network.input_positions(job.sample_names)
    for carries in (job.carries, ()) if job.carries else [()]:
        state: dict[int, Array] = {}
        for sample in job.read_samples():
            arrays = list(sample.values())
            inputs = [state.get(n, arrays[position]) for n, position in enumerate(positions)]
            found = dict(zip(network.inputs, inputs, strict=True)) | probe.run(inputs, inner, {})
            state = {taken: found[network.outputs[output]] for output, taken in carries}
            yield from ((name, found[name]) for name in watched if is_float(found.get(name)))


def _clipped(network: Network, job: Job, ranges: _Ranges) -> dict[str, _Ranges]:
    """Run the samples again for histograms, and return each method's ranges. Outputs stay whole."""
    whole = set(network.outputs)
    for op in reversed(network.ops):  # the highest logit is the rarest value, and the answer
        if not op.has_weights and len(op.inputs) == 1 and whole.intersection(op.outputs):
            whole.update(op.inputs)
    whole.update(name for op in network.ops if op.kind in _BOUNDED for name in op.outputs)
    histograms = {
        name: Histogram(low, high)
        for name, (low, high, *_) in ranges.items()
        if name not in whole and np.isfinite([low, high]).all() and high - low > 1e-30
    }
    for name, values in _activations(network, job, list(histograms)):
        histograms[name].add(values)
    methods = {"percentile": Histogram.by_percentile, "entropy": Histogram.by_entropy}
    return {
        method: {name: Range(*choose(each), *ranges[name][2:]) for name, each in histograms.items()}
        for method, choose in methods.items()
    }
