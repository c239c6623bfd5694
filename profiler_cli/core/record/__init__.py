"""The record: what every command finds, and the only thing that reports read.

The names here are the JSON field names, so they never change. A field that is added needs a
default, so that older files still open. `scripts/docs` makes the JSON Schema from this package.
"""

# ruff: noqa: F401  (the sections are imported here for other packages to use)

from dataclasses import dataclass
from typing import Any

from profiler_cli.core.record.conversions import (
    Conversion,
    Export,
    LayerSensitivity,
    Original,
    Outlier,
    Proof,
)
from profiler_cli.core.record.costs import (
    InexactNode,
    Layer,
    LayerWeights,
    ModelInfo,
    OperatorTotal,
    Rewrite,
    Static,
    TensorInfo,
    Totals,
    WeightFigures,
)
from profiler_cli.core.record.deployments import BoardDeployment, BoardRuntime, DeploymentTime
from profiler_cli.core.record.estimates import (
    Calibrated,
    Estimate,
    EthosUEstimate,
    LayerEstimate,
    Limit,
    ScalingPoint,
    Training,
    TrainingLayer,
    TrainingMemory,
    TrainingNetwork,
    TrainingTransfer,
)
from profiler_cli.core.record.generation import CacheKind, DecoderCost, Generation, PhaseOperators
from profiler_cli.core.record.operators import LayerTime, OperatorPass
from profiler_cli.core.record.optimization import Optimization, Outcome, TriedCandidate
from profiler_cli.core.record.plans import (
    Alternative,
    BuildArena,
    EngineCheck,
    Fit,
    Memory,
    MicroArena,
    Needs,
    OtherRuntime,
    PlacedBuffer,
    Reordering,
    SplitStage,
    Step,
    TileAxes,
)
from profiler_cli.core.record.quality import Evaluation, Metric
from profiler_cli.core.record.timings import (
    UNDER_VOLTAGE,
    BatchSearch,
    BatchTrial,
    Conditions,
    Copies,
    Energy,
    Footprint,
    Latency,
    Method,
    Paired,
    ProcessSummary,
    Share,
    Source,
    Status,
    Target,
)
from profiler_cli.core.record.verdicts import (
    BudgetVerdict,
    Comparison,
    Gate,
    History,
    HistoryEntry,
    LatencyRatio,
    LayerChange,
    LayerMatch,
    MustPass,
    OutputDifference,
    Ranking,
    Scope,
    SweepPoint,
    SweepSummary,
    Unit,
    Verdict,
)

FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Environment:
    """The machine that ran mprof."""

    time: str
    """When the result was made, in ISO 8601 and UTC."""
    os: str
    """The operating system and architecture."""
    cpu: str | None
    """The CPU model."""
    versions: dict[str, str]
    """The versions of mprof and Python."""


@dataclass(frozen=True, slots=True)
class Result:
    """One model under one setting. A section that does not apply is absent from the JSON."""

    status: Status
    """Whether the run gave its values."""
    error: str | None
    """What went wrong, when the status is not `ok`."""
    warnings: tuple[str, ...]
    """What to know before trusting the values."""
    model: ModelInfo
    """The model."""
    static: Static | None = None
    """The cost of one inference, counted from the file."""
    target: Target | None = None
    """Where the model ran."""
    method: Method | None = None
    """How the model was timed."""
    latency: Latency | None = None
    """How fast the model ran."""
    footprint: Footprint | None = None
    """The memory that running the model took."""
    environment: Environment | None = None
    """The machine that ran mprof."""
    budgets: tuple[BudgetVerdict, ...] | None = None
    """The verdict on each budget."""
    batch_search: BatchSearch | None = None
    """The search that chose the batch size."""
    point: SweepPoint | None = None
    """The result's place in a sweep."""
    conversion: Conversion | None = None
    """How the model came from another, and whether it computes the same."""
    memory: Memory | None = None
    """The memory plan for the activations."""
    fit: Fit | None = None
    """How the model was rewritten to need less RAM."""
    export: Export | None = None
    """The C that the model was compiled to."""
    energy: Energy | None = None
    """The energy of one inference."""
    estimate: Estimate | None = None
    """The time that `estimate` expects, layer by layer."""
    training: Training | None = None
    """What `estimate --training` expects."""
    quality: dict[str, float | None] | None = None
    """The scores, by metric. The first is the main one."""
    evaluation: Evaluation | None = None
    """The data and the metrics behind `quality`."""
    weights: WeightFigures | None = None
    """What `inspect --weights` found in the weights."""
    paired: Paired | None = None
    """The result's speed relative to those with which it took turns."""
    label: str | None = None
    """The name that `--label` gave the run."""
    decoder: DecoderCost | None = None
    """What a generation costs, for a model that generates."""
    generation: Generation | None = None
    """How fast the model generates."""
    sensitivity: tuple[LayerSensitivity, ...] | None = None
    """What `convert --sensitivity` found. The most harmful layer comes first."""
    deployments: tuple[BoardDeployment, ...] | None = None
    """Whether the model fits the board that `--device` named, with each runtime."""
    ethos_u: EthosUEstimate | None = None
    """The cycles and the memory on an Ethos-U, beside `estimate`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    """The results of one command."""

    format_version: int = FORMAT_VERSION
    """The version of this layout."""
    results: tuple[Result, ...]
    """One for each model, device and thread count, in that order."""
    comparisons: tuple[Comparison, ...] | None = None
    """What `compare` found. Absent otherwise."""
    sweep: SweepSummary | None = None
    """What `sweep` found. Absent otherwise."""
    calibrations: tuple[Calibrated, ...] | None = None
    """What `calibrate` fitted. Absent otherwise."""
    histories: tuple[History, ...] | None = None
    """What `report` found in several records of one model. Absent otherwise."""
    optimization: Optimization | None = None
    """What `optimize` tried and chose. Absent otherwise."""

    def to_dict(self) -> dict[str, Any]:
        """Return what `--format json` prints, as plain lists and dictionaries."""
        plain: dict[str, Any] = _plain(self)
        return plain


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, (int, float, str)):
        return value
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return dict(value)
    fields = {name: _plain(getattr(value, name)) for name in value.__slots__}
    if isinstance(value, (Result, Record)):
        return {name: item for name, item in fields.items() if item is not None or name == "error"}
    return fields
