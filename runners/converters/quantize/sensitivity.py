"""Rank a model's layers by the harm that quantizing each does, from a float and a quantized file.

A layer's own error is what the quantized layer writes, less what the float layer writes from the
same inputs. That error is added to the float model alone, and its harm is read at the outputs. So
the method needs to know no quantizer, and sees what the real kernels compute.
"""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..job import Array, Job, RejectedError, Reply
from .layer_pairs import Layer, Pairing, pair_layers
from .network import Edit, Network, Rounding, is_float, read_network
from .ranges import MAX_MAGNITUDE, OUTLIER_RATIO, Extremes

#: Samples are added for this long. Each takes one inference for each layer.
_TIME_S, _MIN_SAMPLES = 3, 2
#: The most harmful layers get two more inferences, which part their error by its cause.
_EXPLAINED = 10
#: A smaller error is the rounding of floats.
_MIN_ERROR = 1e-5
#: Rounding to 8 bits alone adds less to a channel than this.
_ORDINARY_ERROR = 0.03
_UNSCALED_CHANNELS = 0.9
#: As in the proof, an output's spread counts as at least this times its RMS.
_MIN_SPREAD = 0.03


@dataclass
class _Totals:
    """What the samples have shown of one layer. A noise has a sum of squares for each output."""

    noise: Array
    #: The noise of all causes, of rounded activations and of clipping, where that was measured.
    by_cause: Array
    #: For each channel, the squares of its values, of their error in the whole quantized model, and
    #: of the layer's own error.
    squares: Array = field(default_factory=lambda: np.zeros((3, 1)))
    extremes: dict[str, Extremes] = field(default_factory=lambda: defaultdict(Extremes))


def analyse(job: Job) -> Reply:
    """Compare the job's source with its quantized file."""
    source, quantized = (read_network(path, job.kind) for path in (job.source, job.quantized))
    pairing = pair_layers(source, quantized)
    if not pairing.layers:
        raise RejectedError(
            "none of its quantized layers is in the float model. Name the file that it was made "
            "from."
        )
    analysis, started = None, time.monotonic()
    for count, sample in enumerate(job.read_samples(), 1):
        analysis = analysis or _Analysis(source, quantized, pairing, job, list(sample.values()))
        analysis.add(list(sample.values()), sample.get(job.mask))
        if count >= _MIN_SAMPLES and time.monotonic() - started > _TIME_S:
            break
    assert analysis
    return Reply(layers=analysis.rows(), samples=count)


class _Analysis:
    def __init__(
        self, source: Network, quantized: Network, pairing: Pairing, job: Job, first: list[Array]
    ) -> None:
        self._source, self._quantized, self._pairing = source, quantized, pairing
        self._orders = [each.input_positions(job.sample_names) for each in (source, quantized)]
        # A variable's value changes with each run, so all runs on a sample are given the same.
        self._states = [op.outputs[0] for op in source.ops if op.kind == "readvariable"]
        watched = list({*pairing.tensors, *self._states, *_results(source)} - {*source.inputs})
        self._in_quantized = quantized.open(pairing.tensors.values(), {})
        values = source.open(watched, {}).run([first[n] for n in self._orders[0]], watched, {})
        # A mask, or the filler before a max pool, would drown every error.
        self._watched = [n for n in watched if is_float(values[n]) and _is_moderate(values[n])]
        self._results = [name for name in _results(source) if name in self._watched]
        if not self._results:
            raise RejectedError("no output of it holds floats, so no harm can be measured.")
        edited = {n: values[n] for n in self._watched if n in pairing.tensors or n in self._states}
        self._in_source = source.open(self._watched, edited)
        self._totals: dict[Layer, _Totals] = {}
        #: The count, the sum and the sum of squares of each result's values.
        self._moments = np.zeros((len(self._results), 3))

    def add(self, sample: Sequence[Array], mask: Array | None) -> None:
        """Measure every layer on one sample."""
        inputs, given = ([sample[n] for n in order] for order in self._orders)
        clean = self._in_source.run(inputs, self._watched, {})
        clean |= dict(zip(self._source.inputs, inputs, strict=True))
        pinned = {name: Edit(clean[name], True) for name in self._states if name in clean}
        actual = self._actual(given, clean)
        exact, clipped, rounded = (
            self._from_same_inputs(inputs, actual, pinned, step) for step in range(3)
        )
        expected = [_unpadded(clean[name], mask).astype(np.float64) for name in self._results]
        self._moments += [(a.size, a.sum(), np.square(a).sum()) for a in expected]

        def noise(name: str, error: Array) -> Array:
            found = self._in_source.run(inputs, self._results, pinned | {name: Edit(error, False)})
            if name in found:  # a result is read before its own edit
                found[name] = found[name] + error
            results = (_unpadded(found[result], mask) for result in self._results)
            return np.array(list(map(_squared_distance, expected, results)))

        noises = {}
        for layer in self._pairing.layers:
            name = layer.tensor
            if name in actual and _differ(exact[name], actual[name]):
                noises[layer] = noise(name, actual[name] - exact[name])
                self._count(layer, noises[layer], clean, exact[name], actual[name], mask)
        for layer in sorted(noises, key=self._harm, reverse=True)[:_EXPLAINED]:
            name, rounding = layer.tensor, self._pairing.roundings.get(layer.tensor)
            in_range = rounding.clipped(exact[name]) if rounding else exact[name]
            on_grid = rounding.real(rounding.stored(in_range)) if rounding else in_range
            by_rounding = noise(name, rounded[name] - clipped[name] + on_grid - in_range)
            by_clipping = noise(name, clipped[name] + in_range - 2 * exact[name])
            self._totals[layer].by_cause += [noises[layer], by_rounding, by_clipping]

    def rows(self) -> list[dict[str, object]]:
        """Describe each layer that adds an error, in the order of the graph."""
        rows = []
        for layer in (layer for layer in self._pairing.layers if layer in self._totals):
            error, harm = _relative_error(*self._totals[layer].squares[:2]), self._harm(layer)
            row = {"name": layer.op.name, "op": layer.op.type, "harm": harm, "error": error}
            row |= self._cause(layer)
            is_rounded = layer.tensor in self._pairing.roundings
            if is_rounded and (
                row.get("cause") in ("activations", "clipping") or not layer.op.has_weights
            ):
                row["readers"] = _readers(self._source, layer.tensor)
            rows.append(row)
        return rows

    def _actual(self, inputs: Sequence[Array], clean: Mapping[str, Array]) -> dict[str, Array]:
        """Return the quantized model's real values, by the float model's names for them."""
        pairs = {a: b for a, b in self._pairing.tensors.items() if a in self._watched}
        stored, found = self._in_quantized.run(inputs, list(set(pairs.values())), {}), {}
        for name, other in pairs.items():
            rounding = self._quantized.rounding(other)
            real = rounding.real(stored[other]) if rounding else stored[other]
            if is_float(real) and real.size == clean[name].size and np.isfinite(real).all():
                found[name] = real.astype(np.float32).reshape(clean[name].shape)
        return found

    def _from_same_inputs(
        self,
        inputs: Sequence[Array],
        actual: Mapping[str, Array],
        pinned: Mapping[str, Edit],
        step: int,
    ) -> dict[str, Array]:
        """Run each float layer on the quantized one's inputs: as they are, clipped, or rounded."""

        def taken(name: str, values: Array) -> Array:
            if not (step and name in self._pairing.input_roundings and is_float(values)):
                return values
            rounding = self._pairing.input_roundings[name] or _fitted(values)
            return rounding.clipped(values) if step == 1 else rounding.real(rounding.stored(values))

        edits = {name: Edit(taken(name, values), True) for name, values in actual.items()}
        given = list(map(taken, self._source.inputs, inputs))
        wanted = [layer.tensor for layer in self._pairing.layers if layer.tensor in actual]
        return self._in_source.run(given, wanted, {**pinned, **edits})

    def _count(
        self,
        layer: Layer,
        noise: Array,
        clean: Mapping[str, Array],
        exact: Array,
        actual: Array,
        mask: Array | None,
    ) -> None:
        empty = _Totals(np.zeros_like(noise), np.zeros((3, len(noise))))
        totals, expected = self._totals.setdefault(layer, empty), clean[layer.tensor]
        totals.noise += noise
        axis = self._source.channel_axis(layer.tensor, expected.ndim)
        sides = expected, actual - expected, actual - exact
        squares = np.array([_channel_squares(side, axis, mask) for side in sides])
        is_alike = totals.squares.shape[1] in (1, squares.shape[1])
        totals.squares = squares + (totals.squares if is_alike else 0)
        for name in (name for name in (layer.tensor, *layer.inputs) if is_float(clean.get(name))):
            totals.extremes[name].add(
                clean[name], self._source.channel_axis(name, clean[name].ndim)
            )

    def _harm(self, layer: Layer) -> float:
        return self._relative(self._totals[layer].noise)

    def _relative(self, noise: Array) -> float:
        """Return the mean over the results of the noise, as a fraction of their variance."""
        counts, sums, squares = self._moments.T
        variation = np.maximum(squares - sums**2 / counts.clip(1), _MIN_SPREAD**2 * squares)
        return float(np.mean(noise / variation.clip(1e-30)))

    def _cause(self, layer: Layer) -> dict[str, object]:
        """Independent errors add in their squares, so the weights have what is left over."""
        totals = self._totals[layer]
        whole, rounding, clipping = map(self._relative, totals.by_cause)
        weights = whole - rounding - clipping if layer.op.has_weights else 0
        if not whole:
            return {}
        if clipping > max(rounding, weights):
            return {"cause": "clipping"}
        if weights > rounding and _relative_error(*totals.squares[::2]) < _ORDINARY_ERROR:
            return {"cause": "weights"}  # any outlier among them has a scale of its own
        if weights > rounding:
            cause, outliers = "weights", {"weights": _weight_outlier(self._source, layer)}
        else:
            cause, pairing = "activations", self._pairing
            outliers = {
                "output" if name == layer.tensor else "input": extremes.outlier()
                for name, extremes in totals.extremes.items()
                if name in (pairing.roundings if name == layer.tensor else pairing.input_roundings)
            }
        place = max(outliers, key=lambda key: outliers[key][1], default=None)
        if place is None or outliers[place][1] <= OUTLIER_RATIO:
            return {"cause": cause}
        channel, ratio = outliers[place]
        return {
            "cause": "outlier",
            "outlier": {"tensor": place, "channel": channel, "ratio": ratio},
        }


def _results(network: Network) -> list[str]:
    """Return the outputs, and what a last softmax or sigmoid is given, since those hide errors."""
    last = filter(None, map(network.writers.get, network.outputs))
    logits = (op.inputs[0] for op in last if op.kind in ("softmax", "sigmoid", "logistic"))
    return list(dict.fromkeys((*network.outputs, *logits)))


def _readers(network: Network, name: str) -> list[str]:
    """Name the operators that would round a tensor, as far as those that compute anew from it."""
    found = list(network.readers(name))
    for op in found:
        if not op.has_weights and len(op.inputs) == 1:
            found += (each for t in op.outputs for each in network.readers(t) if each not in found)
    return [op.name for op in found]


def _weight_outlier(network: Network, layer: Layer) -> tuple[int, float]:
    """Return the channel of a layer's weights that stands out most, along any of their axes."""
    found = [(0, 1.0)]
    weights = network.constant(layer.op.constants[0]) if layer.op.constants else None
    for axis in range(0 if weights is None else weights.ndim):
        extremes = Extremes()
        extremes.add(np.asarray(weights), axis)
        found.append(extremes.outlier())
    return max(found, key=lambda outlier: outlier[1])


def _fitted(values: Array) -> Rounding:
    """Return the rounding that dynamic quantization gives a tensor."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    scale = (high - low) / 255 or 1
    return Rounding(scale, round(-low / scale), np.dtype(np.uint8))


def _unpadded(values: Array, mask: Array | None) -> Array:
    if mask is None or values.ndim <= mask.ndim or values.shape[: mask.ndim] != mask.shape:
        return values
    return np.asarray(values[mask != 0])


def _channel_squares(values: Array, axis: int, mask: Array | None) -> Array:
    last = np.moveaxis(np.atleast_1d(values), axis, -1)
    rows = _unpadded(last, mask).reshape(-1, last.shape[-1])
    return np.asarray(np.square(rows, dtype=np.float64).sum(0))


def _relative_error(signals: Array, noises: Array) -> float:
    """Return the relative RMS error, with the largest channels scaled down to the next largest."""
    live = signals[signals > 0]
    if not live.size:
        return 0.0
    ceiling = np.quantile(live, _UNSCALED_CHANNELS, method="lower" if live.size > 9 else "higher")
    weights = ceiling / np.maximum(signals, ceiling)
    return float(np.sqrt((weights @ noises) / (weights @ signals)))


def _is_moderate(values: Array) -> bool:
    return bool(np.abs(values).max() < MAX_MAGNITUDE)


def _differ(exact: Array, actual: Array) -> bool:
    return bool(np.abs(actual - exact).max() > _MIN_ERROR * np.abs(exact).max())


def _squared_distance(expected: Array, found: Array) -> float:
    """A result whose shape or finiteness has changed counts as wholly lost."""
    is_sound = found.shape == expected.shape and np.isfinite(found).all()
    return float(np.square(found - expected if is_sound else expected).sum())
