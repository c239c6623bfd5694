"""Run a model on some data, and score what comes out."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat
from statistics import fmean
from typing import NamedTuple

import numpy as np

from profiler_cli.errors import DeviceError, InputError, listing
from profiler_cli.evaluation.datasets.base import Dataset
from profiler_cli.evaluation.datasets.folders import Folders
from profiler_cli.evaluation.exam import Exam
from profiler_cli.evaluation.feeding import Inlet, names_for
from profiler_cli.evaluation.metrics.base import (
    Case,
    Context,
    ItemError,
    NotANumberError,
    Score,
    Scorer,
)
from profiler_cli.evaluation.metrics.class_order import ClassOrder
from profiler_cli.evaluation.ports import Port
from profiler_cli.evaluation.streaming import Stream
from profiler_cli.measure.generated import Array
from profiler_cli.record import Evaluation
from profiler_cli.text_file import as_text
from profiler_cli.units import format_shape


@dataclass(frozen=True, slots=True)
class Candidate:
    """A model that is ready to be run on data."""

    inlets: Sequence[Inlet]
    outputs: Sequence[Port]
    batch: int
    channels_last: bool
    stream: Stream

    def sets(self, dataset: Dataset, needs_labels: bool) -> Iterator[Sequence[Array]]:
        """Yield the inputs of each inference."""
        names = names_for([inlet.port for inlet in self.inlets], dataset, needs_labels)
        pairs = zip(self.inlets, names, strict=True)
        return zip(*(inlet.tensors(dataset, name) for inlet, name in pairs), strict=True)

    def answers(
        self, dataset: Dataset, needs_labels: bool, on_progress: Callable[[float], None]
    ) -> Generator[list[Array], None, None]:
        """Yield the real outputs of each item, and of those that fill up the last batch."""
        total = -(-dataset.count // self.batch)
        run = self.stream.outputs(
            self.sets(dataset, needs_labels), lambda n: on_progress(n / total)
        )
        with contextlib.closing(run):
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


class Scored(NamedTuple):
    """The sections of a result."""

    quality: Mapping[str, float | None]
    evaluation: Evaluation
    warnings: Sequence[str]


def score(
    model: Candidate,
    reference: Candidate | None,
    exam: Exam,
    dataset: Dataset,
    on_progress: Callable[[float], None],
) -> Scored:
    """Score every item. One that cannot be is an InputError, and a failed run a DeviceError."""
    theirs = reference.outputs if reference else ()
    canvas = model.inlets[0].canvas if model.inlets else None
    context = Context(dataset, exam.rules, model.outputs, theirs, model.channels_last, canvas)
    with contextlib.ExitStack() as stack:
        scorers = [stack.enter_context(contextlib.closing(f.make(context))) for f in exam.families]
        sides: list[Iterator[list[Array]]] = [repeat([]), repeat([])]
        shares = [0.0] * (2 if reference else 1)

        def tell(place: int, share: float) -> None:
            shares[place] = share
            on_progress(fmean(shares))

        for place, side in enumerate(filter(None, (model, reference))):
            run = side.answers(dataset, exam.needs_labels, partial(tell, place))
            sides[place] = stack.enter_context(contextlib.closing(run))
        has_labels = dataset.label_kind in ("classes", "values")
        is_wanted = exam.needs_labels or exam.own_metrics
        labels = dataset.labels() if has_labels and is_wanted else repeat(np.zeros(0))
        if is_wanted and isinstance(dataset, Folders) and dataset.guessed_classes:
            scorers.insert(0, ClassOrder(context, dataset.guessed_classes))
        cases = islice(zip(sides[0], labels, sides[1], strict=False), dataset.count)
        for position, case in enumerate(cases):
            _add(Case(position, *case), scorers, dataset)
        scores = _in_order([each for scorer in scorers for each in _scores_of(scorer)], exam)
    evaluation = Evaluation(
        data=dataset.name,
        items=dataset.count,
        available_items=dataset.available,
        metrics=tuple(metric for metric, _ in scores),
        reference=exam.reference and as_text(exam.reference),
        preprocessing=exam.rules.stated(),
        fingerprint=dataset.fingerprint,
    )
    quality = {metric.name: value for metric, value in scores}
    return Scored(quality, evaluation, list(_warnings(model, context, scorers, evaluation)))


def _add(case: Case, scorers: Sequence[Scorer], dataset: Dataset) -> None:
    try:
        for scorer in scorers:
            scorer.add(case)
    except ItemError as error:
        raise InputError(f"{dataset.item_name(case.position)} {error}") from error
    except NotANumberError as error:
        item = dataset.item_name(case.position)
        raise DeviceError(
            f"Its output for {item} is NaN or infinite, so it has no score."
        ) from error


def _scores_of(scorer: Scorer) -> Iterator[Score]:
    outputs = scorer.context.outputs
    for metric, value in scorer.scores():
        place = scorer.output_of(metric.name) if len(outputs) > 1 else None
        yield replace(metric, output=None if place is None else outputs[place].names[0]), value


def _in_order(scores: list[Score], exam: Exam) -> list[Score]:
    """Put the figure that was named first, first."""
    names = [metric.name for metric, _ in scores]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f'two metrics are called "{twice}". Rename yours.')
    main = next(iter(exam.metrics))
    return sorted(scores, key=lambda each: each[0].name != main)


def _warnings(
    model: Candidate, context: Context, scorers: Sequence[Scorer], found: Evaluation
) -> Iterator[str]:
    yield from context.dataset.warnings
    yield from (warning for inlet in model.inlets for warning in inlet.warnings())
    yield from (warning for scorer in scorers for warning in scorer.warnings())
    of_first = [each.name for each in found.metrics if each.output and each.name != "snr_db"]
    if context.rules.output is None and of_first:
        yield (
            f'Its first output, "{model.outputs[0].names[0]}", was scored for {listing(of_first)}. '
            'For another, set "output" in a --preprocess file.'
        )
