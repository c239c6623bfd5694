"""Limits on a result's figures, and whether a result keeps to them."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from profiler_cli.analysis import caveats
from profiler_cli.core.errors import listing, suggestion
from profiler_cli.core.record import BudgetVerdict, Result, Scope, Unit
from profiler_cli.core.units import (
    format_number,
    parse_bytes,
    parse_count,
    parse_milliseconds,
    parse_number,
    parse_percent,
)

#: The doubts that `--accept` can lift.
ACCEPTABLE = ("partial", "defaults", "generated", "unmeasured")


class BudgetMetric(NamedTuple):
    """What a budget's name stands for."""

    unit: Unit
    #: The fields of a result that hold it. The first that is known counts.
    fields: tuple[str, ...]
    #: The doubts to which it is open.
    doubts: tuple[str, ...]
    at_least: bool = False

    def of(self, result: Result) -> float | None:
        """Return a result's figure."""
        places = (field.split(".", 1) for field in self.fields)
        if self.is_quality:
            scores = {name.lower(): score for name, score in (result.quality or {}).items()}
            return scores.get(next(places)[1])
        image = result.footprint
        if "footprint.ram_bytes" in self.fields and image and image.ram_bytes is not None:
            return image.ram_bytes + (image.stack_bytes or 0)
        values = (getattr(getattr(result, section), name, None) for section, name in places)
        return next((value for value in values if value is not None), None)

    @property
    def is_quality(self) -> bool:
        """Whether it is a score on some data."""
        return self.fields[0].startswith("quality.")


def _score(name: str, unit: Unit, at_least: bool) -> BudgetMetric:
    return BudgetMetric(unit, (f"quality.{name}",), ("generated",), at_least)


_FRACTIONS: tuple[str, ...] = ("top1", "top5", "miou", "agreement")
_FRACTIONS += ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
_COUNTED, _TIMED = ("partial", "defaults"), ("defaults", "generated", "unmeasured")
FIGURES = {
    "latency": BudgetMetric("ms", ("latency.median_ms",), _TIMED),
    "latency.mean": BudgetMetric("ms", ("latency.mean_ms",), _TIMED),
    "latency.p90": BudgetMetric("ms", ("latency.p90_ms",), _TIMED),
    "latency.p99": BudgetMetric("ms", ("latency.p99_ms",), _TIMED),
    "throughput": BudgetMetric("per_s", ("latency.throughput_per_s",), _TIMED, at_least=True),
    "step": BudgetMetric("ms", ("training.step_ms",), _TIMED),
    "size": BudgetMetric("bytes", ("model.bundle_bytes", "model.file_bytes"), ()),
    "ram": BudgetMetric(
        "bytes", ("training.peak_bytes", "footprint.ram_bytes", "static.arena_bytes"), _COUNTED
    ),
    "activations": BudgetMetric("bytes", ("static.arena_bytes",), _COUNTED),
    "rss": BudgetMetric("bytes", ("footprint.peak_rss_bytes",), ("defaults", "generated")),
    "flash": BudgetMetric("bytes", ("footprint.flash_bytes",), ()),
    "macs": BudgetMetric("count", ("static.macs",), _COUNTED),
    "flops": BudgetMetric("count", ("static.flops",), _COUNTED),
    "parameters": BudgetMetric("count", ("static.parameters",), ("partial",)),
    **{name: _score(name, "fraction", at_least=True) for name in _FRACTIONS},
    "snr_db": _score("snr_db", "db", at_least=True),
    "mse": _score("mse", "number", at_least=False),
    "mae": _score("mae", "number", at_least=False),
}
#: Each figure by its spellings, without their punctuation.
_NAMES = {re.sub(r"[._]", "", name): name for name in FIGURES}
_NAMES |= {"latencymedian": "latency", "params": "parameters", "trainingstep": "step"}
_NAMES |= {"accuracy": "top1", "snr": "snr_db", "coco": "ap", "cocoap": "ap", "map": "ap"}
_BUDGET = re.compile(r"\s*([\w.-]+)\s*(?:[=:]\s*(?=[<>]))?(<=?|>=?|=|:)(.*)", re.S)


@dataclass(frozen=True, slots=True)
class Budget:
    """A limit on one figure."""

    name: str
    limit: float
    #: For a metric of the user's own, whether the limit is a minimum.
    own_minimum: bool | None = None

    @property
    def figure(self) -> BudgetMetric:
        """What its name stands for."""
        if self.own_minimum is None:
            return FIGURES[self.name]
        return _score(self.name, "number", self.own_minimum)

    def allows(self, value: float) -> bool:
        """Tell whether a value is within the limit."""
        return value >= self.limit if self.figure.at_least else value <= self.limit

    @property
    def needs_device(self) -> bool:
        """Whether only running the model gives its figure."""
        return not self.figure.fields[-1].startswith(("static", "model"))

    @property
    def needs_timing(self) -> bool:
        """Whether scoring the model is not enough."""
        return self.needs_device and not self.figure.is_quality


def figure_named(text: str) -> str:
    """Return a figure's own name, or raise ValueError."""
    if (name := known_figure(text)) is None:
        advice = suggestion(text.strip().lower(), FIGURES)
        raise ValueError(f'"{text.strip()}" is not a known figure. {advice}')
    return name


def known_figure(text: str) -> str | None:
    """Return a figure's own name, if it is one of mprof's."""
    return _NAMES.get(re.sub(r"[\s._-]", "", text.lower()))


def parse_budget(text: str, own: Collection[str] = ()) -> Budget:
    """Read `latency=20ms` or `top1>=0.9`, or raise ValueError.

    With metrics of the user's `own`, any name will do, since one may return several figures.
    """
    match = _BUDGET.fullmatch(text)
    if match is None:
        quote = f" In a shell, quote a sign: '{text}>=LIMIT'." * bool(known_figure(text))
        raise ValueError(f'"{text}" is not a budget. Write NAME=LIMIT, as in latency=20ms.{quote}')
    name = match[1].lower()
    if name in map(str.lower, own) or (own and not known_figure(name)):
        if match[2][0] not in "<>":
            raise ValueError(f"say which way {name} is held: {name}>=LIMIT or {name}<=LIMIT.")
        return Budget(name, _parse_signed(match[3].strip()), own_minimum=match[2][0] == ">")
    name = figure_named(match[1])
    figure = FIGURES[name]
    if match[2][0] == "<>"[not figure.at_least]:
        kind, sign = ("minimum", ">=") if figure.at_least else ("maximum", "<=")
        raise ValueError(f"a budget for {name} is a {kind}. Write {name}{sign}LIMIT.")
    return Budget(name, _PARSERS[figure.unit](match[3].strip()))


def own_scores(results: Sequence[Result]) -> set[str]:
    """Return the keys that the user's own metrics have in some results."""
    return {name for result in results for name in result.quality or ()} - FIGURES.keys()


def parse_acceptance(text: str) -> str:
    """Read one of ACCEPTABLE, or raise ValueError."""
    word = text.strip().lower()
    word = "unmeasured" if word in ("emulated", "estimated") else word
    if word not in ACCEPTABLE:
        raise ValueError(f'"{text}" cannot be accepted. {suggestion(word, ACCEPTABLE)}')
    return word


def _parse_rate(text: str) -> float:
    number = re.sub(r"\s*(items\s*)?(/\s*s|fps)$", "", text, flags=re.I)
    return float(number) if re.fullmatch(r"\d*\.\d+", number) else parse_count(number)


def _parse_fraction(text: str) -> float:
    share = parse_percent(text) if text.endswith("%") else parse_number(text)
    if share > 1:
        raise ValueError(f'"{text}" is more than all. Write a share as in 0.9 or 90%.')
    return share


def _parse_signed(text: str) -> float:
    return -parse_number(text[1:]) if text.startswith("-") else parse_number(text)


_PARSERS: dict[Unit, Callable[[str], float]] = {
    "ms": parse_milliseconds,
    "bytes": parse_bytes,
    "count": parse_count,
    "per_s": _parse_rate,
    "fraction": _parse_fraction,
    "db": lambda text: _parse_signed(re.sub(r"\s*db$", "", text, flags=re.I)),
    "number": parse_number,
}


@dataclass(frozen=True, slots=True)
class BudgetChecker:
    """Some budgets, and the doubts that the user accepts."""

    budgets: Sequence[Budget] = ()
    accepted: Collection[str] = ()

    def judged(self, result: Result) -> Result:
        """Add the verdicts to a result. One that failed has no figures to judge."""
        applicable = self.budgets if result.status == "ok" else ()
        return replace(result, budgets=tuple(self._verdict(b, result) for b in applicable) or None)

    def _verdict(self, budget: Budget, result: Result) -> BudgetVerdict:
        figure = budget.figure
        value = figure.of(result)
        doubt = _why_unknown(budget, result) if value is None else None
        doubt = doubt or next(filter(None, self._caveats(figure, result)), None)
        if not doubt and figure.doubts == _TIMED:
            doubt = _beyond_estimate(budget, result)
        is_whole = result.training or (result.footprint and result.footprint.ram_bytes is not None)
        if budget.name == "ram" and not is_whole and _is_for_board(result):
            doubt = doubt or (
                'Only timing a linked image tells a board\'s RAM. Use "mprof profile", with an ELF '
                '"image" for your own firmware.'
            )
        passed = doubt is None and budget.allows(value or 0)
        scope: Scope | None = None
        if budget.name == "ram" and not is_whole:
            scope = "activations"
        elif budget.name == "size" and result.model.bundle_bytes:
            scope = "bundle"
        return BudgetVerdict(
            budget.name, figure.unit, budget.limit, figure.at_least, value, passed, doubt, scope
        )

    def _caveats(self, figure: BudgetMetric, result: Result) -> Iterator[str | None]:
        # An estimated time is as partial as the counts that it is made from.
        is_counted = bool(result.estimate or result.training) and figure.doubts == _TIMED
        open_to = {*figure.doubts, *["partial"] * is_counted} - set(self.accepted)
        if "partial" in open_to:
            yield caveats.partial_count(result)
        if "defaults" in open_to:
            yield caveats.guessed_model(result.model)
        is_observed = result.static and result.static.totals == "observed"
        if "generated" in open_to and figure.is_quality:
            yield caveats.generated_items(result)
        elif "generated" in open_to or (
            is_observed and "partial" in open_to and "generated" not in self.accepted
        ):
            yield caveats.generated_data(result)
        if "unmeasured" in open_to:
            yield caveats.unmeasured_time(result) or caveats.flawed_time(result)


def _is_for_board(result: Result) -> bool:
    is_checked = result.target is not None and result.target.output_error_steps is not None
    is_estimated = result.estimate is not None and result.estimate.is_board
    return is_checked or is_estimated or bool(result.latency and result.latency.basis)


def _beyond_estimate(budget: Budget, result: Result) -> str | None:
    """Say why an estimated time that is within its limit still cannot promise to keep it."""
    estimate, training, value = result.estimate, result.training, budget.figure.of(result)
    if not value or not budget.allows(value):
        return None
    if training:
        expected_ms, (low_ms, high_ms) = training.step_ms, training.range_ms
        for each in training.memory:
            if each.capacity_bytes and each.total_bytes > each.capacity_bytes:
                return f"The step does not fit the memory of {each.device}. Lower --batch."
    elif estimate:
        expected_ms, low_ms, high_ms = estimate.expected_ms, estimate.low_ms, estimate.high_ms
        if estimate.lack_of_room:
            return estimate.lack_of_room
    else:
        return None
    slowest = high_ms / expected_ms
    if budget.allows(value / slowest if budget.figure.at_least else value * slowest):
        return None
    span = f"{format_number(low_ms)} to {format_number(high_ms)} ms"
    return f"The estimate's range, {span}, spans the limit. Measure it on the device."


def _why_unknown(budget: Budget, result: Result) -> str:
    if result.training and budget.figure.doubts == _TIMED:
        return "Training has no latency. Use step."
    if budget.figure.is_quality:
        known = [name for name, score in (result.quality or {}).items() if score is not None]
        return f"It has scores for {listing(known)} only." if known else "It was not scored."
    if result.model.format == "ort" and not budget.needs_device:
        return "An .ort file is not counted. Check the ONNX file behind it."
    if budget.name == "parameters" and result.static:
        return "Some weights are compiled or fed as inputs. Check the model that stores them."
    if budget.name == "size" and result.static:
        return "A file of the model's weights is missing. Put it beside the model."
    advice = {
        "step": "Only estimate --training has a step. Use latency.",
        "latency": "This runner prints no median. Use latency.mean.",
        "latency.p99": "A 99th percentile takes 1,000 samples. Raise --runs.",
        "flash": "Only a microcontroller has a linked image. Use size.",
    }
    return advice.get(budget.name, "The figure is not known.")
