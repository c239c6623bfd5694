"""Run a model on a dataset, and score its outputs."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat
from statistics import fmean
from typing import NamedTuple

import numpy as np

from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.record import Evaluation
from profiler_cli.core.text import as_text
from profiler_cli.core.units import format_shape
from profiler_cli.measure.accuracy.batching import InputAdapter, match_arrays
from profiler_cli.measure.accuracy.config import EvalConfig
from profiler_cli.measure.accuracy.datasets.base import Dataset
from profiler_cli.measure.accuracy.datasets.folders import ImageFolderDataset
from profiler_cli.measure.accuracy.io_matching import Port
from profiler_cli.measure.accuracy.metrics import base
from profiler_cli.measure.accuracy.metrics.classes import ClassOrder
from profiler_cli.measure.accuracy.output_kinds import find_mask
from profiler_cli.measure.accuracy.stream import InferenceStream
from profiler_cli.measure.inputs.random import Array

_ON_WORST_OUTPUT = ("cosine", "snr_db")


@dataclass(frozen=True, slots=True)
class ModelUnderTest:
    """A model that is ready to be run on data."""

    adapters: Sequence[InputAdapter]
    outputs: Sequence[Port]
    #: For each output, whether it may be class scores.
    holds_scores: Sequence[bool]
    #: The positions of the outputs that are more than a state to feed back.
    answers: Sequence[int]
    batch: int
    channels_last: bool
    stream: InferenceStream

    def sets(self, dataset: Dataset, needs_labels: bool) -> Iterator[Sequence[Array]]:
        """Yield the inputs of each inference."""
        names = match_arrays([adapter.port for adapter in self.adapters], dataset, needs_labels)
        pairs = zip(self.adapters, names, strict=True)
        return zip(*(adapter.tensors(dataset, name) for adapter, name in pairs), strict=True)

    def item_outputs(
        self, dataset: Dataset, needs_labels: bool, on_progress: Callable[[float], None]
    ) -> Generator[list[Array], None, None]:
        """Yield each item's dequantized outputs, including those that pad the last batch."""
        total = -(-dataset.count // self.batch)
        sets = self.sets(dataset, needs_labels)
        run = self.stream.outputs(sets, lambda n: on_progress(n / total))
        with closing(run):
            for outputs in run:
                pairs = zip(self.outputs, outputs, strict=True)
                items = (self._items(port, port.real(array)) for port, array in pairs)
                yield from map(list, zip(*items, strict=True))

    def _items(self, port: Port, array: Array) -> list[Array]:
        if self.batch == 1:
            # An output whose length depends on data keeps its first axis when that happens to be 1.
            is_fixed = array.shape[:1] == (1,) and (port.shape or (1,))[0] is not None
            return [array.reshape(array.shape[1:]) if is_fixed else array]
        if array.shape[:1] != (self.batch,):
            raise InputError(
                f'its output "{port.names[0]}" is {format_shape(array.shape)}, which does not '
                f"start with the batch of {self.batch}. Use --batch 1."
            )
        return list(map(np.asarray, array))


class Scores(NamedTuple):
    """The sections that an evaluation adds to a result."""

    quality: Mapping[str, float | None]
    evaluation: Evaluation
    warnings: Sequence[str]


def score(
    model: ModelUnderTest,
    reference: ModelUnderTest | None,
    config: EvalConfig,
    dataset: Dataset,
    on_progress: Callable[[float], None],
) -> Scores:
    """Score every item. Raise InputError for a bad item, and DeviceError for a failed run."""
    expected = reference.outputs if reference else ()
    image = model.adapters[0].image if model.adapters else None
    is_classifier = config.asks_for_agreement or dataset.label_kind == "classes"
    are_scores = [is_classifier or each for each in (reference or model).holds_scores]
    context = base.MetricContext(
        dataset,
        config.preprocessing,
        model.outputs,
        expected,
        model.channels_last,
        image,
        are_scores,
        model.answers[0],
    )
    with ExitStack() as stack:
        scorers = [stack.enter_context(closing(f.make(context))) for f in config.families]
        sides: list[Iterator[list[Array]]] = [repeat([]), repeat([])]
        fractions = [0.0] * (2 if reference else 1)

        def advance(index: int, fraction: float) -> None:
            fractions[index] = fraction
            on_progress(fmean(fractions))

        for index, side in enumerate(filter(None, (model, reference))):
            run = side.item_outputs(dataset, config.needs_labels, partial(advance, index))
            sides[index] = stack.enter_context(closing(run))
        has_labels = dataset.label_kind in ("classes", "values")
        is_wanted = config.needs_labels or config.custom_metrics
        labels = dataset.labels() if has_labels and is_wanted else repeat(np.zeros(0))
        if is_wanted and isinstance(dataset, ImageFolderDataset) and dataset.guessed_classes:
            scorers.insert(0, ClassOrder(context, dataset.guessed_classes))
        mask = find_mask(dataset.shapes) if reference else None
        masks = map(np.asarray, dataset.values(mask)) if mask else repeat(None)
        items = islice(zip(sides[0], labels, sides[1], masks, strict=False), dataset.count)
        for position, item in enumerate(items):
            _add(base.EvalItem(position, *item), scorers, dataset)
        scores = _in_order([s for scorer in scorers for s in _labelled_scores(scorer)], config)
    evaluation = Evaluation(
        data=dataset.name,
        items=dataset.count,
        available_items=dataset.available,
        metrics=tuple(metric for metric, _ in scores),
        reference=config.reference and as_text(config.reference),
        preprocessing=config.preprocessing.stated(),
        fingerprint=dataset.fingerprint,
    )
    quality = {metric.name: value for metric, value in scores}
    return Scores(quality, evaluation, list(_warnings(model, context, scorers, evaluation)))


def _add(item: base.EvalItem, scorers: Sequence[base.Scorer], dataset: Dataset) -> None:
    try:
        for scorer in scorers:
            scorer.add(item)
    except base.ItemError as error:
        raise InputError(f"{dataset.item_name(item.position)} {error}") from error
    except base.NotANumberError as error:
        problem = f"The output for {dataset.item_name(item.position)} is NaN or infinite"
        raise DeviceError(f"{problem}, so it has no score.") from error


def _labelled_scores(scorer: base.Scorer) -> Iterator[base.Score]:
    outputs = scorer.context.outputs
    for metric, value in scorer.scores():
        index = scorer.output_index(metric.name) if len(outputs) > 1 else None
        yield replace(metric, output=None if index is None else outputs[index].names[0]), value


def _in_order(scores: list[base.Score], config: EvalConfig) -> list[base.Score]:
    """Put first the metric that the user named first."""
    names = [metric.name for metric, _ in scores]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f'two metrics are called "{twice}". Rename yours.')
    main = next(iter(config.metrics))
    return sorted(scores, key=lambda pair: pair[0].name != main)


def _warnings(
    model: ModelUnderTest,
    context: base.MetricContext,
    scorers: Sequence[base.Scorer],
    found: Evaluation,
) -> Iterator[str]:
    yield from context.dataset.warnings
    yield from (warning for adapter in model.adapters for warning in adapter.warnings())
    yield from (warning for scorer in scorers for warning in scorer.warnings())
    on_one_output = [m.name for m in found.metrics if m.output and m.name not in _ON_WORST_OUTPUT]
    if context.preprocessing.output is None and on_one_output and len(model.answers) > 1:
        yield (
            f'The output "{model.outputs[context.default_output].names[0]}" was scored for '
            f'{listing(on_one_output)}. For another, set "output" in a --preprocess file.'
        )
