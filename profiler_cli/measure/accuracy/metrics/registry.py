"""The table of the metrics that `--metric` names."""

import re
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from profiler_cli.core.errors import InputError, suggestion
from profiler_cli.core.metrics import find_metric_name
from profiler_cli.measure.accuracy.metrics import coco_ap, custom
from profiler_cli.measure.accuracy.metrics.base import MetricContext, Scorer
from profiler_cli.measure.accuracy.metrics.classes import MeanIou, TopK
from profiler_cli.measure.accuracy.metrics.similarity import MeanError, Similarity

_FUNCTION = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")
_LABELS = ("classes", "values")


class MetricFamily(NamedTuple):
    """Metrics that one scorer computes together."""

    #: The metrics' keys in `quality`. A user's function may add more, which show only when it runs.
    names: tuple[str, ...]
    make: Callable[[MetricContext], Scorer]
    #: The kinds of label that the family accepts. Empty if it needs none.
    labels: Collection[str] = ()
    #: The user's function, for a custom metric.
    function: Callable[..., object] | None = None


SIMILARITY = MetricFamily(("agreement", "cosine", "snr_db"), Similarity)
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
    """Return a metric's key and its family, or raise InputError."""
    if callable(text):
        return _custom(getattr(text, "__name__", "metric").strip("<>"), text)
    if _FUNCTION.fullmatch(text):
        return _custom(text, custom.load_function(text))
    name = find_metric_name(text)
    family = next((row for row in _FAMILIES if name in row.names), None)
    if name is None or family is None:
        advice = suggestion(text, [name for row in _FAMILIES for name in row.names])
        raise InputError(
            f'--metric "{text}" is unknown. {advice} For your own metric, write '
            "package.module:function.",
            option="--metric",
        )
    return name, family


def _custom(name: str, function: Callable[..., object]) -> tuple[str, MetricFamily]:
    key, make = custom.short_name(name), partial(custom.CustomMetric, name=name, function=function)
    return key, MetricFamily((key,), make, function=function)
