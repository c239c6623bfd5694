"""The sections of the record that check results against limits, or compare them."""

from dataclasses import dataclass
from typing import Literal

from profiler_cli.core.record.timings import Source

Unit = Literal["ms", "bytes", "count", "per_s", "tokens_per_s", "fraction", "db", "number"]
Verdict = Literal["pass", "fail", "inconclusive"]
Scope = Literal["activations", "bundle"]
LayerMatch = Literal["name", "structure", "added", "removed", "remainder"]
MustPass = Literal["all", "one"]


@dataclass(frozen=True, slots=True)
class BudgetVerdict:
    """The verdict on one budget for one result."""

    name: str
    """The budget, as `--budget` names it. Those of `fit` are `activations`, `ram` and `flash`."""
    unit: Unit
    """The unit of the limit and the value."""
    limit: float
    """The maximum, or the minimum."""
    at_least: bool
    """Whether the limit is a minimum."""
    value: float | None
    """The result's value."""
    passed: bool
    """Whether the value is within the limit, and can be relied on."""
    doubt: str | None = None
    """Why the budget cannot pass, whatever the value is."""
    scope: Scope | None = None
    """Set when `ram` covers only the planned activations, or `size` a whole bundle."""


@dataclass(frozen=True, slots=True)
class LatencyRatio:
    """B's latency over A's."""

    a_ms: float
    """A's time: the geometric mean over its processes."""
    b_ms: float
    """B's time."""
    ratio: float
    """Above 1, B is slower."""
    interval: tuple[float, float] | None
    """The ratio's confidence interval. Null when a side has one process."""
    confidence: float
    """The interval's level: 0.95, or more where a gate makes several tests."""
    test: Literal["paired", "welch"]
    """`paired` for interleaved processes, and `welch` when a side is a stored record."""
    statistic: Literal["median", "mean"]
    """What stands for a process: its `median`, or its `mean` where a program prints no more."""
    in_turns: bool = False
    """Whether both were loaded at once and took short turns, and not a whole process each."""
    misses_target: bool = False
    """Whether the interval is wider than `--target-ci` asked for."""


@dataclass(frozen=True, slots=True)
class OutputDifference:
    """How far one of B's outputs is from A's, on the same inputs."""

    name: str
    """The output's name in A."""
    max_error: float | None
    """The largest absolute difference. Null when only one of them is NaN or infinite somewhere."""
    snr_db: float | None
    """The power of A's output over that of the difference. Null when either is 0 or unknown."""
    top1_agreement: float | None
    """The fraction of rows whose largest element is the same one. Null for an output that is not
    class scores, and for generated inputs to a model whose ranges such inputs set."""
    peak: float | None = None
    """The largest magnitude in A's output."""
    cosine: float | None = None
    """The mean over the items of the cosine between the two outputs. Null for single values."""


@dataclass(frozen=True, slots=True)
class LayerChange:
    """How the time of a layer, or of some that a runtime fused, changed from A to B."""

    name: str
    """The costliest of the layers, by its name in B. For one that was removed, its name in A."""
    op: str
    """Its operator."""
    a_ms: float
    """The layers' fraction of A's operator times, multiplied by A's latency. 0 if A lacks them."""
    b_ms: float
    """The same for B."""
    match: LayerMatch
    """How the layer was found in both: by `name` or by `structure`. Otherwise it was `added` or
    `removed`. The last row is the `remainder`: the runtime's own work, which is no layer's."""
    a_name: str | None = None
    """The layer's name in A."""
    a_op: str | None = None
    """Its operator in A."""
    a_macs: int | None = None
    """The layers' MACs in A."""
    b_macs: int | None = None
    """The layers' MACs in B."""
    a_shape: tuple[int | None, ...] | None = None
    """The shape of the layer's first output in A."""
    b_shape: tuple[int | None, ...] | None = None
    """The same in B."""


@dataclass(frozen=True, slots=True)
class Gate:
    """The outcome of `--max-slowdown`."""

    max_slowdown: float
    """The slowdown that is allowed, as a fraction."""
    verdict: Verdict
    """Whether the interval lies wholly under the limit, wholly over it, or across it."""
    cause: str | None = None
    """Why the gate fails whatever the times are."""
    metric: Literal["latency", "ttft"] = "latency"
    """The time that decided. A decoder must pass on both, and its `latency` is a token's."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """One result, B, compared with another, A."""

    a: int
    """The position of A in `results`."""
    b: int
    """The position of B."""
    ratios: dict[str, float | None]
    """B's values over A's, by field name. Null where one is unknown or partial, or A's is 0."""
    latency: LatencyRatio | None = None
    """The ratio of the latencies. Null unless both were timed."""
    outputs: tuple[OutputDifference, ...] = ()
    """How far B's outputs are from A's, in one inference on A's `method.input_files` and on
    generated data for any other input. Empty unless both are models that take the same inputs."""
    gate: Gate | None = None
    """The gate's outcome. Null without `--max-slowdown`, or when a run failed."""
    warnings: tuple[str, ...] = ()
    """What to know before trusting the comparison."""
    same_work: bool = True
    """False when the two differ in their data, their batch or a size that was set."""
    layers: tuple[LayerChange, ...] | None = None
    """Under `--per-op` or for a failed gate, each layer's change, the largest first. The rows add
    up to `latency.a_ms` and `latency.b_ms`."""
    ttft: LatencyRatio | None = None
    """The same as `latency` for the time to the first token, if both sides generate."""


@dataclass(frozen=True, slots=True)
class HistoryEntry:
    """One result of a history."""

    result: int
    """Its position in `results`."""
    ratio: float | None = None
    """Its latency over that of the last timed entry before it. Null for the first."""
    interval: tuple[float, float] | None = None
    """The ratio's 99% interval, by Welch's t. Null when either has one process."""
    exceeds_noise: bool = False
    """Whether the change is clearly more than the noise within runs, and between them."""


@dataclass(frozen=True, slots=True)
class History:
    """Results of one model at one setting, from several records."""

    entries: tuple[HistoryEntry, ...]
    """In order of time."""


@dataclass(frozen=True, slots=True)
class SweepPoint:
    """A result's place in a sweep."""

    settings: dict[str, str]
    """The point's value on each axis that has several, by the key in the config."""
    reused: bool
    """Whether an earlier, unfinished run measured the point. `environment.time` says when."""


@dataclass(frozen=True, slots=True)
class Ranking:
    """The best of the results that did one and the same work, as positions in `results`.

    Where a list has several, no clear difference lies between the first and the others.
    """

    work: dict[str, str]
    """The sizes, inputs and signature that they share. Empty when the whole sweep does."""
    lowest_latency: tuple[int, ...]
    """The lowest median."""
    highest_throughput: tuple[int, ...]
    """The most items per second."""
    pareto: tuple[int, ...]
    """The results that no other clearly beats on one of those two without losing on the other."""
    best_on_goal: tuple[int, ...]
    """The best on the goal, within the budgets. Empty for a goal that holds across all sizes."""


@dataclass(frozen=True, slots=True)
class SweepSummary:
    """What a sweep found. Its choices are positions in `results`."""

    config: str
    """The config file, as it was named."""
    points: int
    """The number of points that were planned."""
    done: int
    """How many of those have a result, good or bad."""
    seed: int
    """The seed of the order in which they ran."""
    source: Source | None
    """The kind of time that was ranked: measured, unless there is none."""
    best_latency: int | None
    """The lowest median. Null, like the next two, when there are several `rankings`."""
    best_throughput: int | None
    """The most items per second."""
    pareto: tuple[int, ...]
    """The results that no other beats on both, fastest first."""
    goal: str | None = None
    """The metric to optimise, among the results that pass every budget."""
    chosen: int | None = None
    """The best on the goal. Null when none passes, or when each of the `rankings` has its own."""
    must_pass: MustPass = "all"
    """How many results must pass every budget for the sweep to pass."""
    rankings: tuple[Ranking, ...] = ()
    """One for each kind of work, such as each sequence length, with the ties."""
    unranked: tuple[str, ...] = ()
    """Why some timed results are in no ranking."""

    def all_rankings(self) -> tuple[Ranking, ...]:
        """Return `rankings`. A record of the first release has its one in the other fields."""
        if self.rankings or self.best_latency is None:
            return self.rankings
        best = self.best_latency, self.best_throughput, self.chosen
        latency, throughput, chosen = (() if position is None else (position,) for position in best)
        return (Ranking({}, latency, throughput, self.pareto, chosen),)
