"""Budgets: limits on a result's metrics, and the verdict on each."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis import caveats
from profiler_cli.core import metrics, units
from profiler_cli.core.errors import listing, suggestion
from profiler_cli.core.record import BudgetVerdict, Result, Scope, Unit

#: The caveats that `--accept` can lift.
ACCEPTABLE = ("partial", "defaults", "generated", "unmeasured")
_BUDGET = re.compile(r"\s*([\w.-]+)\s*(?:[=:]\s*(?=[<>]))?(<=?|>=?|=|:)(.*)", re.S)


@dataclass(frozen=True, slots=True)
class Budget:
    """A limit on one metric."""

    name: str
    limit: float
    #: For a custom metric, whether the limit is a minimum. None for a built-in one.
    is_minimum: bool | None = None

    @property
    def metric(self) -> metrics.MetricSpec:
        """The metric that the budget names."""
        if self.is_minimum is None:
            return metrics.METRICS[self.name]
        return metrics.score_metric(self.name, higher_is_better=self.is_minimum)

    def allows(self, value: float) -> bool:
        """Return whether a value is within the limit."""
        return value >= self.limit if self.metric.higher_is_better else value <= self.limit


def parse_budget(text: str, custom: Collection[str] = ()) -> Budget:
    """Read `latency=20ms` or `top1>=0.9`, or raise ValueError.

    With `custom` metrics any name is valid, since one custom metric may return several scores.
    """
    match = _BUDGET.fullmatch(text)
    if match is None:
        message = f'"{text}" is not a budget. Write NAME=LIMIT, as in latency=20ms.'
        if metrics.find_metric_name(text):
            message += f" In a shell, quote a sign: '{text}>=LIMIT'."
        raise ValueError(message)
    name, sign, limit = match[1].lower(), match[2][0], match[3].strip()
    if name in map(str.lower, custom) or (custom and not metrics.find_metric_name(name)):
        if sign not in "<>":
            raise ValueError(f"a custom metric needs a sign: {name}>=LIMIT or {name}<=LIMIT.")
        return Budget(name, _parse_signed(limit), is_minimum=sign == ">")
    name = metrics.parse_metric_name(match[1])
    metric = metrics.METRICS[name]
    kind, right_sign = ("minimum", ">") if metric.higher_is_better else ("maximum", "<")
    if sign in "<>" and sign != right_sign:
        raise ValueError(f"a budget for {name} is a {kind}. Write {name}{right_sign}=LIMIT.")
    return Budget(name, _PARSERS[metric.unit](limit))


def custom_scores(results: Sequence[Result]) -> set[str]:
    """Return the names of the scores that custom metrics gave to some results."""
    return {name for result in results for name in result.quality or ()} - metrics.METRICS.keys()


def parse_acceptance(text: str) -> str:
    """Read one of ACCEPTABLE, or raise ValueError."""
    word = text.strip().lower()
    word = "unmeasured" if word in ("emulated", "estimated") else word
    if word not in ACCEPTABLE:
        raise ValueError(f'"{text}" cannot be accepted. {suggestion(word, ACCEPTABLE)}')
    return word


def _parse_rate(text: str) -> float:
    number = re.sub(r"\s*(items|tokens|tok|t)?\s*(/\s*s|fps)$", "", text, flags=re.I)
    return float(number) if re.fullmatch(r"\d*\.\d+", number) else units.parse_count(number)


def _parse_fraction(text: str) -> float:
    fraction = units.parse_percent(text) if text.endswith("%") else units.parse_number(text)
    if fraction > 1:
        raise ValueError(f'"{text}" is over 100%. Write a fraction, as in 0.9 or 90%.')
    return fraction


def _parse_signed(text: str) -> float:
    return -units.parse_number(text[1:]) if text.startswith("-") else units.parse_number(text)


_PARSERS: dict[Unit, Callable[[str], float]] = {
    "ms": units.parse_milliseconds,
    "bytes": units.parse_bytes,
    "count": units.parse_count,
    "per_s": _parse_rate,
    "tokens_per_s": _parse_rate,
    "fraction": _parse_fraction,
    "db": lambda text: _parse_signed(re.sub(r"\s*db$", "", text, flags=re.I)),
    "number": units.parse_number,
}


@dataclass(frozen=True, slots=True)
class BudgetChecker:
    """Some budgets, and the caveats that the user accepts."""

    budgets: Sequence[Budget] = ()
    accepted: Collection[str] = ()

    def with_verdicts(self, result: Result) -> Result:
        """Add the verdicts to a result. A failed result has no values, and gets none."""
        applicable = self.budgets if result.status == "ok" else ()
        return replace(result, budgets=tuple(self._verdict(b, result) for b in applicable) or None)

    def _verdict(self, budget: Budget, result: Result) -> BudgetVerdict:
        name, metric = budget.name, budget.metric
        value = metric.read(result)
        caveat = _why_unknown(metric, result) if value is None else None
        caveat = caveat or next(filter(None, self._caveats(metric, result)), None)
        if not caveat and metric.is_speed and value and budget.allows(value):
            caveat = _estimate_caveat(budget, value, result)
        scope: Scope | None = None
        is_linked = result.footprint and result.footprint.ram_bytes is not None
        if result.ethos_u and name in ("ram", "flash"):
            if metrics.read_field(result, f"ethos_u.required_{name}_bytes") is None:
                value, caveat = None, "TFLite Micro's needs are not known. The warning says why."
        elif name == "ram" and not (result.training or is_linked):
            scope = "activations"
            if not caveat and _is_for_board(result):
                caveat = (
                    'A board\'s RAM is known only from timing a linked image. Use "mprof profile", '
                    'with an ELF "image" for your own firmware.'
                )
        elif name == "size" and result.model.bundle_bytes:
            scope = "bundle"
        passed = caveat is None and budget.allows(value or 0)
        return BudgetVerdict(
            name, metric.unit, budget.limit, metric.higher_is_better, value, passed, caveat, scope
        )

    def _caveats(self, metric: metrics.MetricSpec, result: Result) -> Iterator[str | None]:
        kinds = set(metric.caveats)
        if metric.is_speed and (result.estimate or result.training):
            kinds.add("partial")  # an estimated time is as partial as the counts behind it
        kinds -= set(self.accepted)
        if "partial" in kinds:
            yield caveats.partial_count(result)
        if "defaults" in kinds:
            yield caveats.guessed_model(result.model)
        is_observed = result.static and result.static.totals == "observed"
        if "generated" in kinds and metric.needs == "score":
            yield caveats.generated_items(result)
        elif "generated" in kinds or (
            is_observed and "partial" in kinds and "generated" not in self.accepted
        ):
            yield caveats.generated_data(result)
        if "unmeasured" in kinds:
            yield caveats.unmeasured_time(result) or caveats.flawed_time(result)


def _is_for_board(result: Result) -> bool:
    is_checked = result.target is not None and result.target.output_error_steps is not None
    is_estimated = result.estimate is not None and result.estimate.is_board
    return is_checked or is_estimated or bool(result.latency and result.latency.basis)


def _estimate_caveat(budget: Budget, value: float, result: Result) -> str | None:
    """Say why an estimated or emulated time that is within its limit still cannot pass."""
    estimate, training = result.estimate, result.training
    if training:
        expected_ms, (low_ms, high_ms) = training.step_ms, training.range_ms
        for memory in training.memory:
            if memory.capacity_bytes and memory.total_bytes > memory.capacity_bytes:
                return f"The step does not fit the memory of {memory.device}. Lower --batch."
    elif estimate:
        generation = result.generation
        expected_ms, low_ms, high_ms = estimate.expected_ms, estimate.low_ms, estimate.high_ms
        if generation and generation.ttft_range_ms and budget.name in ("ttft", "prefill"):
            expected_ms, (low_ms, high_ms) = generation.ttft_ms, generation.ttft_range_ms
        if estimate.lack_of_room:
            return estimate.lack_of_room
    elif result.latency and result.latency.range_ms:
        expected_ms, (low_ms, high_ms) = result.latency.mean_ms, result.latency.range_ms
    else:
        return None
    is_rate = budget.metric.higher_is_better
    worst, best = (
        value * expected_ms / ms if is_rate else value * ms / expected_ms
        for ms in (high_ms, low_ms or expected_ms)
    )
    if budget.allows(worst):
        return None
    span = " to ".join(map(units.format_number, sorted((worst, best))))
    span += units.SPEED_SUFFIXES.get(budget.metric.unit, "")
    whose = "The estimate's" if estimate or training else "The emulated time's"
    return f"{whose} range, {span}, spans the limit. Time the model on the device."


def _why_unknown(metric: metrics.MetricSpec, result: Result) -> str:
    if result.training and metric.is_speed:
        return "Training has no latency. Use step."
    if metric.needs == "timing" and result.target and not result.target.timed:
        return f"The emulator of {result.target.device} cannot measure this. Use a real device."
    if metric.needs == "score":
        known = [name for name, score in (result.quality or {}).items() if score is not None]
        if not known:
            return "Nothing was scored."
        return f"This output is scored by {listing(known)} only. Put the budget on that."
    if metric.needs == "model" and result.model.format == "ort":
        return "An .ort file is not counted. Check the ONNX file that it was made from."
    if metric.needs == "model" and not result.static:
        return "The value is unknown."
    return metric.if_unknown
