"""Find the candidates that meet the budgets on the search's part of the data.

Each quantization is first tried whole. One that is good on the goal and misses a score is repaired:
by another calibration, and then by keeping its most harmful layers in float.
"""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from profiler_cli.commands.optimize.candidates import Candidate, Start
from profiler_cli.commands.optimize.float_layers import FloatLayers, Unit, units_of
from profiler_cli.commands.optimize.limits import TIMING_MARGIN, Limits
from profiler_cli.commands.optimize.trials import CandidateError, Setting, Trials
from profiler_cli.commands.pipeline.accuracy_pass import Evaluator
from profiler_cli.commands.pipeline.job import with_quality
from profiler_cli.core.errors import InputError
from profiler_cli.core.record import Result
from profiler_cli.core.validation import literal_pattern
from profiler_cli.report.labels import target_of
from profiler_cli.report.ranking import MAX_DRIFT, typical_ms
from profiler_cli.report.verdicts import budget_text, is_too_big

_MAX_REPAIRS = 8
#: Half the noise.
_SNR_STEP_DB = 3
#: A smaller gain is no reason to leave a default.
_MIN_GAIN_DB = 0.5
_MEMORY_BUDGETS = ("ram", "activations")


@dataclass(frozen=True, slots=True)
class Trial:
    """What the search knows of a candidate."""

    candidate: Candidate
    #: With its time, and its scores unless it was pruned. None if the candidate cannot be made.
    result: Result | None
    error: str | None = None

    @property
    def sound(self) -> Result:
        """The result of a trial that has no error."""
        assert self.result
        return self.result

    @property
    def is_scored(self) -> bool:
        """Whether it ran, and has its scores."""
        return not self.error and self.sound.quality is not None


class Search:
    """The candidates so far, and the choice of the next."""

    def __init__(
        self,
        trials: Trials,
        evaluator: Evaluator,
        limits: Limits,
        goal: str,
        deadline: float,
        on_candidate: Callable[[int], None],
    ) -> None:
        """`on_candidate` gets the number of candidates so far, before each new one."""
        self._trials, self._evaluator, self._limits, self._goal = trials, evaluator, limits, goal
        self._deadline, self._on_candidate = deadline, on_candidate
        self.tried: dict[Candidate, Trial] = {}
        #: Whether each candidate that was scored on the held-out items passed there.
        self.verdicts: dict[Candidate, bool] = {}
        self._min_snr_db = -math.inf
        #: The thread count that the candidates are timed at, by their runtime and back end.
        self.threads: dict[object, int] = {}
        self.is_cut_short = False

    def value(self, result: Result) -> float:
        """Return a result's value of the goal."""
        return (
            typical_ms(result) if self._goal == "latency" else result.model.file_bytes or math.inf
        )

    def passing(self) -> list[Trial]:
        """Return the candidates that may meet all budgets, the best first."""
        found = (
            trial
            for trial in self.tried.values()
            if trial.is_scored and not self._limits.missed(trial.sound, TIMING_MARGIN)
            if self.verdicts.get(trial.candidate, _snr_db(trial) >= self._min_snr_db)
        )
        return sorted(found, key=lambda trial: self.value(trial.sound))

    def note_verdict(self, trial: Trial, has_passed: bool) -> None:
        """After a failure, only clearly less noisy candidates may try. Others could be lucky."""
        self.verdicts[trial.candidate] = has_passed
        if not has_passed and trial.candidate.quantize:
            self._min_snr_db = max(self._min_snr_db, _snr_db(trial) + _SNR_STEP_DB)

    def run(self, starts: Sequence[Start], threads: Collection[int]) -> None:
        """Search, or after a failed verdict, search on."""
        for is_slow in (False, True):
            promising = (s for s in starts if s.is_slow == is_slow and self._is_promising(s))
            whole = [trial for s in promising if (trial := self._try_whole(s.candidate, threads))]
            harmed = [trial for trial in whole if trial.is_scored and trial.candidate.quantize]
            for trial in sorted(harmed, key=lambda trial: self.value(trial.sound)):
                is_close = self._excess(trial) <= 1
                if self._may_win(trial.sound) and not (is_close or self._limits.is_beyond_source):
                    self._keep_in_float(self._recalibrated(trial))

    def _excess(self, trial: Trial) -> float:
        return max(
            self._limits.excess(trial.sound), 10 ** ((self._min_snr_db - _snr_db(trial)) / 10)
        )

    def _is_promising(self, start: Start) -> bool:
        if not (best := self.passing()[:1]) or start.candidate in self.tried:
            return True
        if self._goal == "size":
            return start.least_bytes < self.value(best[0].sound)
        return not start.is_slow

    def _try_whole(self, start: Candidate, threads: Collection[int]) -> Trial | None:
        """Try a quantization, and split it if it needs too much RAM."""
        trial = self._try(start, threads)
        missed = self._limits.missed(trial.result) if trial and trial.result else ()
        lacks_ram = trial and trial.result and is_too_big(trial.result)
        if lacks_ram or any(budget.name in _MEMORY_BUDGETS for budget in missed):
            return self._try(replace(start, is_split=True), threads)
        return trial

    def _try(self, candidate: Candidate, threads: Collection[int] = ()) -> Trial | None:
        """Return a candidate's trial, or None if the time is up."""
        known = self.tried.get(candidate)
        if known and (known.error or known.is_scored or not self._may_win(known.sound)):
            return known
        if self._is_out_of_time():
            return known
        self._on_candidate(len(self.tried))
        try:
            result = self._timed(candidate, threads)
            if result.status == "ok" and self._may_win(result, MAX_DRIFT):
                result = self._timed_again(candidate, result)
            if result.status == "ok" and self._may_win(result):
                scored = self._trials.score(candidate, self._evaluator)
                result = with_quality(result, scored) if scored.status == "ok" else scored
            trial = Trial(candidate, result, result.error)
        except CandidateError as error:
            trial = Trial(candidate, None, str(error))
        self.tried[candidate] = trial
        return trial

    def _is_out_of_time(self) -> bool:
        """The first candidate always runs."""
        self.is_cut_short |= bool(self.tried) and time.monotonic() > self._deadline
        return self.is_cut_short

    def _timed(self, candidate: Candidate, threads: Collection[int]) -> Result:
        """The first candidate of a back end is timed at each thread count, and sets the others'."""
        place = candidate.runtime, candidate.backend
        counts = [self.threads[place]] if place in self.threads else list(threads)
        if not counts or candidate.backend.accelerator not in ("cpu", "xnnpack"):
            counts = counts[:1] if len(counts) == 1 else [self._trials.default_threads(candidate)]
        results = {}
        for count in sorted(counts, reverse=True):
            results[count] = result = self._trials.time_briefly(Setting(candidate, count))
            if result.status != "ok":
                return result
        self.threads[place] = min(results, key=lambda count: typical_ms(results[count]))
        result = results[self.threads[place]]
        for verdict in self._limits.checker.with_verdicts(result).budgets or ():
            if verdict.doubt and verdict.value is not None:
                raise InputError(budget_text(verdict))  # no candidate could pass
        return result

    def _timed_again(self, candidate: Candidate, first: Result) -> Result:
        """Return the better of two short runs. Other work on a device only ever adds time."""
        again = self._trials.time_briefly(Setting(candidate, target_of(first).threads), attempt=2)
        return min(first, again, key=typical_ms) if again.latency else first

    def _may_win(self, result: Result, margin: float = TIMING_MARGIN) -> bool:
        """Return False for a result that a passing candidate clearly beats on the goal."""
        best, margin = self.passing()[:1], margin if self._goal == "latency" else 1
        return not best or self.value(result) <= margin * self.value(best[0].sound)

    def _recalibrated(self, trial: Trial) -> Trial:
        """Return the best of some calibrations. Clipping a transformer's outliers only harms."""
        conversion, best = trial.sound.conversion, trial
        if trial.candidate.quantize != "int8" or (conversion and conversion.only_weighted):
            return trial
        for change in self._calibrations(trial.candidate):
            other = self._try(replace(best.candidate, **change))
            if other and other.is_scored and self._may_win(other.sound):
                if self._excess(other) <= 1:
                    return other
                best = other if _snr_db(other) > _snr_db(best) + _MIN_GAIN_DB else best
        return best

    def _calibrations(self, candidate: Candidate) -> Iterator[dict[str, Any]]:
        yield {"calibration_method": "percentile"}
        yield {"calibration_method": "entropy"}
        if not candidate.quantize_ops:  # which is set for a board
            yield {"quantize_ops": "weighted"}

    def _keep_in_float(self, base: Trial) -> None:
        """Keep as few layers in float as will do. A board runs integers only."""
        excess = self._excess(base)
        if excess <= 1 or self._trials.executor.device.info.capabilities.is_bare_metal:
            return
        is_affordable = self._affordable(base)
        if self._is_out_of_time() or not is_affordable([]):
            return
        if not (layers := self._trials.sensitivity(base.candidate)):
            return
        units = units_of(layers, self._trials.float_costs(base.candidate), self._goal)
        choice = FloatLayers(units, is_affordable, excess)
        for _ in range(_MAX_REPAIRS):
            if (kept := choice.next()) is None:
                return
            names = {literal_pattern(name): None for unit in kept for name in unit.names}
            trial = self._try(replace(base.candidate, keep_float=tuple(names)))
            if trial is None or trial.error:
                return
            found = self._excess(trial) if trial.is_scored else 0
            choice.note(kept, found)

    def _affordable(self, base: Trial) -> Callable[[Sequence[Unit]], bool]:
        """Estimate whether some layers in float would still win, and still be small enough.

        The time is interpolated between the quantized model's and the float one's, by the MACs.
        """
        plain = self.tried.get(Candidate(base.candidate.runtime, base.candidate.backend))
        base_ms, base_bytes = typical_ms(base.sound), base.sound.model.file_bytes or 0
        float_ms = typical_ms(plain.sound) if plain and not plain.error else base_ms
        bytes_added = 2 if base.candidate.quantize == "fp16" else 3
        rival = min((self.value(t.sound) for t in self.passing()), default=math.inf)

        def is_affordable(units: Sequence[Unit]) -> bool:
            size = base_bytes + bytes_added * sum(unit.parameters for unit in units)
            ms = base_ms + (float_ms - base_ms) * sum(unit.mac_fraction for unit in units)
            is_better = size < rival if self._goal == "size" else ms < rival
            return is_better and size <= (self._limits.limit("size") or size)

        return is_affordable


def _snr_db(trial: Trial) -> float:
    return (trial.sound.quality or {}).get("snr_db") or 0
