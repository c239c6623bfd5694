"""The metrics that `--metric` names."""

import re
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from profiler_cli.errors import InputError, suggestion
from profiler_cli.evaluation.metrics import own, precision
from profiler_cli.evaluation.metrics.base import Context, Scorer
from profiler_cli.evaluation.metrics.classes import MeanIou, TopK
from profiler_cli.evaluation.metrics.errors import MeanError
from profiler_cli.evaluation.metrics.likeness import Likeness
from profiler_cli.measure.budgets import known_figure

_FUNCTION = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*")
_LABELS = ("classes", "values")


class Family(NamedTuple):
    """Figures that are worked out together."""

    #: Their keys in `quality`. Only running one of the user's own tells all of its keys.
    figures: tuple[str, ...]
    make: Callable[[Context], Scorer]
    #: The kinds of label that will do, if it needs any.
    labels: Collection[str] = ()
    #: The user's own.
    function: Callable[..., object] | None = None


LIKENESS = Family(("agreement", "snr_db"), Likeness)
_FAMILIES = (
    Family(("top1",), partial(TopK, k=1), _LABELS),
    Family(("top5",), partial(TopK, k=5), _LABELS),
    Family(("mse",), partial(MeanError, name="mse", power=2), _LABELS),
    Family(("mae",), partial(MeanError, name="mae", power=1), _LABELS),
    Family(("miou",), MeanIou, _LABELS),
    Family(precision.FIGURES, precision.AveragePrecision, ("boxes",)),
    LIKENESS,
)


def metric_named(text: str | Callable[..., object]) -> tuple[str, Family]:
    """Return a figure's key and its family, or raise InputError."""
    if callable(text):
        return _own(getattr(text, "__name__", "metric").strip("<>"), text)
    if _FUNCTION.fullmatch(text):
        return _own(text, own.load_function(text))
    name = known_figure(text)
    family = next((each for each in _FAMILIES if name in each.figures), None)
    if name is None or family is None:
        advice = suggestion(text, [name for each in _FAMILIES for name in each.figures])
        raise InputError(
            f'--metric "{text}" is unknown. {advice} One of your own is package.module:function.',
            option="--metric",
        )
    return name, family


def _own(name: str, function: Callable[..., object]) -> tuple[str, Family]:
    key, make = own.short_name(name), partial(own.OwnMetric, name=name, function=function)
    return key, Family((key,), make, function=function)
