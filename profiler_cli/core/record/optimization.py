"""The section of the record that says what `optimize` tried, and what it chose."""

from dataclasses import dataclass
from typing import Literal

from profiler_cli.core.record.quality import Metric
from profiler_cli.core.record.timings import Source

Outcome = Literal[
    "chosen", "passed", "over_budget", "failed_held_out", "too_noisy", "pruned", "failed"
]


@dataclass(frozen=True, slots=True)
class TriedCandidate:
    """One variant of the model on one accelerator, as the search measured it."""

    name: str
    """Its format and quantization, and its accelerator if that is not the CPU."""
    outcome: Outcome
    """`passed` met the budgets in the search, and `failed_held_out` did only there. `too_noisy`
    got no verdict, being not clearly better than one that had failed it. `pruned` was not scored,
    as it could not win. `failed` did not convert, run or pass its proof."""
    reason: str | None = None
    """The budgets that it misses, or the error."""
    file_bytes: int | None = None
    """The size of its file."""
    latency_ms: float | None = None
    """Its median time in a short run."""
    source: Source | None = None
    """What kind of time that is."""
    score: float | None = None
    """Its value of the optimization's `metric`, on the search's items."""
    on_front: bool = False
    """Whether no other candidate is better on both the goal and `metric`."""


@dataclass(frozen=True, slots=True)
class Optimization:
    """A search for the best model within some budgets.

    If it found one, that is the record's first result, and the source is its second. Otherwise the
    results are the nearest candidates. All were timed in turns, and scored on the held-out items.
    """

    source: str
    """The model, as it was named."""
    goal: Literal["latency", "size"]
    """What was minimised."""
    metric: Metric
    """The score that the candidates are shown by."""
    default_floor: str | None
    """The rule that set the quality budget. Null if the user gave one."""
    search_items: int
    """The number of items that guided the search."""
    held_out_items: int
    """The number of other items, on which the verdict is given."""
    candidates: tuple[TriedCandidate, ...]
    """Every candidate, the best on the goal first."""
    notes: tuple[str, ...]
    """What the search found out on the way."""
    is_complete: bool
    """False if `--time-limit` ended the search."""
    output: str | None = None
    """The model that was written. Null if no candidate met the budgets."""
    commands: tuple[str, ...] = ()
    """The commands that make that file again. There are none if it is a copy of the source."""
    profile_command: str | None = None
    """The command that times it with the chosen settings, which its result's `target` has too."""
    obstacles: tuple[str, ...] = ()
    """Why no candidate met the budgets."""
