"""The metrics that `--metric` names."""

import re
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from profiler_cli.core.errors import InputError, suggestion
from profiler_cli.core.metrics import find_metric_name
from profiler_cli.measure.accuracy.metrics import coco_ap, custom
from profiler_cli.measure.accuracy.metrics.base import MetricContext, Scorer
from profiler_cli.measure.accuracy.metrics.classes import MeanIou, TopK
from profiler_cli.measure.accuracy.metrics.regression import MeanError
from profiler_cli.measure.accuracy.metrics.similarity import Similarity

_FUNCTION = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")
_LABELS = ("classes", "values")


class MetricFamily(NamedTuple):
    """Figures that are worked out together."""

    #: Their keys in `quality`. Only running one of the user's own tells all of its keys.
    figures: tuple[str, ...]
    make: Callable[[MetricContext], Scorer]
    #: The kinds of label that will do, if it needs any.
    labels: Collection[str] = ()
    #: The user's own.
    function: Callable[..., object] | None = None


SIMILARITY = MetricFamily(("agreement", "snr_db"), Similarity)
_FAMILIES = (
    MetricFamily(("top1",), partial(TopK, k=1), _LABELS),
    MetricFamily(("top5",), partial(TopK, k=5), _LABELS),
    MetricFamily(("mse",), partial(MeanError, name="mse", power=2), _LABELS),
    MetricFamily(("mae",), partial(MeanError, name="mae", power=1), _LABELS),
    MetricFamily(("miou",), MeanIou, _LABELS),
    MetricFamily(coco_ap.METRICS, coco_ap.AveragePrecision, ("boxes",)),
    SIMILARITY,
)


def find_metric(text: str | Callable[..., object]) -> tuple[str, MetricFamily]:
    """Return a figure's key and its family, or raise InputError."""
    if callable(text):
        return _own(getattr(text, "__name__", "metric").strip("<>"), text)
    if _FUNCTION.fullmatch(text):
        return _own(text, custom.load_function(text))
    name = find_metric_name(text)
    family = next((each for each in _FAMILIES if name in each.figures), None)
    if name is None or family is None:
        advice = suggestion(text, [name for each in _FAMILIES for name in each.figures])
        raise InputError(
            f'--metric "{text}" is unknown. {advice} One of your own is package.module:function.',
            option="--metric",
        )
    return name, family


def _own(name: str, function: Callable[..., object]) -> tuple[str, MetricFamily]:
    key, make = custom.short_name(name), partial(custom.CustomMetric, name=name, function=function)
    return key, MetricFamily((key,), make, function=function)
