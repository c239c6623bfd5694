"""Find the candidates that meet the budgets on the search's part of the data.

Each quantization is first tried whole. One that is good on the goal and misses a score is repaired:
by another calibration, and then by keeping its most harmful layers in float.
"""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from profiler_cli.commands.optimize.candidates import SearchCandidate, Start
from profiler_cli.commands.optimize.float_layers import FloatLayers, LayerGroup, groups_of
from profiler_cli.commands.optimize.limits import TIMING_MARGIN, Limits
from profiler_cli.commands.optimize.trials import CandidateError, Setting, Trials
from profiler_cli.commands.pipeline.accuracy_pass import Evaluator
from profiler_cli.commands.pipeline.job import with_quality
from profiler_cli.core.errors import InputError
from profiler_cli.core.record import LayerSensitivity, Result
from profiler_cli.core.validation import literal_pattern
from profiler_cli.report.labels import target_of
from profiler_cli.report.ranking import MAX_DRIFT, typical_ms
from profiler_cli.report.verdicts import budget_text, is_too_big

_MAX_REPAIRS = 8
#: A repair costs time, so a candidate needs this lead over one that passes to be worth any.
_MIN_LEAD = 0.05
_WEIGHTED = ("conv", "gemm", "matmul", "fully_connected", "gather")
_CALIBRATIONS = [{"calibration_method": "percentile"}, {"calibration_method": "entropy"}]
#: Activations that do half of the harm are worth a calibration, even if that cannot be enough.
_MAX_FRACTION_NEEDED = 0.5
#: Half the noise.
_SNR_STEP_DB = 3
#: A smaller gain is no reason to leave a default.
_MIN_GAIN_DB = 0.5
_MEMORY_BUDGETS = ("ram", "activations")


@dataclass(frozen=True, slots=True)
class Trial:
    """What the search knows of a candidate."""

    candidate: SearchCandidate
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
        self.tried: dict[SearchCandidate, Trial] = {}
        #: Whether each candidate that was scored on the held-out items passed there.
        self.verdicts: dict[SearchCandidate, bool] = {}
        self.failed_proofs: dict[SearchCandidate, str] = {}
        self._min_snr_db = -math.inf
        self._have_met_float: set[SearchCandidate] = set()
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
            self._confirm_all()
            harmed = [
                self.tried[t.candidate] for t in whole if t.is_scored and t.candidate.quantize
            ]
            for trial in sorted(harmed, key=lambda trial: self.value(trial.sound)):
                if self._excess(trial) > 1 and not self._limits.is_beyond_source:
                    self._repair(trial)
        self._confirm_all()

    def _excess(self, trial: Trial) -> float:
        return max(
            self._limits.excess(trial.sound), 10 ** ((self._min_snr_db - _snr_db(trial)) / 10)
        )

    def _is_promising(self, start: Start) -> bool:
        plain = self.tried.get(SearchCandidate(start.candidate.runtime, start.candidate.backend))
        if plain and plain.result is None:  # the model does not convert to this format
            return False
        if not (best := self.passing()[:1]) or start.candidate in self.tried:
            return True
        if self._goal == "size":
            return start.least_bytes < self.value(best[0].sound)
        return not start.is_slow

    def _try_whole(self, start: SearchCandidate, threads: Collection[int]) -> Trial | None:
        """Try a quantization, and split it if it needs too much RAM."""
        trial = self._try(start, threads)
        missed = self._limits.missed(trial.result) if trial and trial.result else ()
        lacks_ram = trial and trial.result and is_too_big(trial.result)
        if lacks_ram or any(budget.name in _MEMORY_BUDGETS for budget in missed):
            return self._try(replace(start, is_split=True), threads)
        return trial

    def _try(self, candidate: SearchCandidate, threads: Collection[int] = ()) -> Trial | None:
        """Return a candidate's trial, or None if the time is up."""
        known = self.tried.get(candidate)
        if known and (known.error or known.is_scored or not self._may_win(known.sound)):
            return known
        if self._is_out_of_time():
            return known
        self._on_candidate(len(self.tried))
        try:
            result = self._timed(candidate, threads)
            result = self._confirmed(candidate, result) if result.status == "ok" else result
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

    def _timed(self, candidate: SearchCandidate, threads: Collection[int]) -> Result:
        """The first candidate of a back end is timed at each thread count, and sets the others'."""
        place = candidate.runtime, candidate.backend
        counts = [self.threads[place]] if place in self.threads else list(threads)
        if not counts or not candidate.is_on_cpu:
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

    def _confirmed(self, candidate: SearchCandidate, first: Result) -> Result:
        """Time again a candidate that seems to lose. Other work on a device only ever adds time."""
        if self._goal != "latency" or self._may_win(first, 1):
            return first
        setting, rival = Setting(candidate, target_of(first).threads), self.passing()[0]
        if candidate.quantize and not rival.candidate.quantize:
            return self._beside_float(setting, first, rival)
        if not self._may_win(first, MAX_DRIFT):
            return first
        again = self._trials.time_briefly(setting, attempt=2)
        is_faster = again.latency and typical_ms(again) < typical_ms(first)
        return replace(first, latency=again.latency) if is_faster else first

    def _beside_float(self, setting: Setting, first: Result, plain: Trial) -> Result:
        """A burst of load must not cost all that quantizing gains, so the two take turns."""
        if setting.candidate in self._have_met_float:
            return first
        self._have_met_float.add(setting.candidate)
        settings = setting, Setting(plain.candidate, target_of(plain.sound).threads)
        ours, theirs = self._trials.time_in_turns(settings, typical_ms(first), is_brief=True)
        if not (ours.latency and theirs.latency):
            return first
        self.tried[plain.candidate] = replace(
            plain, result=replace(plain.sound, latency=theirs.latency)
        )
        return replace(first, latency=ours.latency)

    def _confirm_all(self) -> None:
        for candidate, trial in self.tried.items():
            if trial.is_scored and candidate.quantize:
                self.tried[candidate] = replace(
                    trial, result=self._confirmed(candidate, trial.sound)
                )

    def _may_win(self, result: Result, margin: float = TIMING_MARGIN) -> bool:
        """Return False for a result that a passing candidate clearly beats on the goal."""
        best, margin = self.passing()[:1], margin if self._goal == "latency" else 1
        return not best or self.value(result) <= margin * self.value(best[0].sound)

    def _repair(self, base: Trial) -> None:
        """A board runs integers only, so there a calibration is all that can change."""
        if self._is_out_of_time() or not self._may_win(base.sound, 1 - _MIN_LEAD):
            return
        if self._trials.executor.device.info.capabilities.is_bare_metal:
            self._recalibrated(base, _CALIBRATIONS)
            return
        layers = self._trials.sensitivity(base.candidate)
        best = self._recalibrated(base, self._remedies(base, layers))
        if self._excess(best) > 1 and layers:
            self._keep_in_float(
                best, layers if best is base else self._trials.sensitivity(best.candidate)
            )

    def _remedies(self, base: Trial, layers: Sequence[LayerSensitivity]) -> list[dict[str, Any]]:
        """Return the other calibrations, if the activations do enough of the harm to matter.

        Clipping a transformer's outliers only harms it.
        """
        conversion, explained = base.sound.conversion, [layer for layer in layers if layer.cause]
        if base.candidate.quantize != "int8" or (conversion and conversion.only_weighted):
            return []
        by_weights = sum(layer.harm for layer in explained if layer.cause == "weights")
        needed = min(_MAX_FRACTION_NEEDED, 1 - 1 / self._excess(base))
        if by_weights > (1 - needed) * sum(layer.harm for layer in explained):
            return []
        by_others = sum(x.harm for x in layers if not any(w in x.op.lower() for w in _WEIGHTED))
        are_others_harmful = by_others > needed * sum(layer.harm for layer in layers)
        return [*_CALIBRATIONS, *([{"quantize_ops": "weighted"}] if are_others_harmful else [])]

    def _recalibrated(self, base: Trial, changes: Sequence[dict[str, Any]]) -> Trial:
        """Return the first changed candidate that passes, or else the least noisy one."""
        best = base
        for change in changes:
            other = self._try(replace(best.candidate, **change))
            if other and other.is_scored:
                if self._excess(other) <= 1:
                    return other
                best = other if _snr_db(other) > _snr_db(best) + _MIN_GAIN_DB else best
        return best

    def _keep_in_float(self, base: Trial, layers: Sequence[LayerSensitivity]) -> None:
        """Keep as few layers in float as will do."""
        groups = groups_of(layers, self._trials.float_costs(base.candidate), self._goal)
        choice = FloatLayers(groups, self._affordable(base), self._excess(base))
        for _ in range(_MAX_REPAIRS):
            if (kept := choice.next()) is None:
                return
            names = {literal_pattern(name): None for group in kept for name in group.names}
            trial = self._try(replace(base.candidate, keep_float=tuple(names)))
            if trial is None or trial.error:
                return
            found = self._excess(trial) if trial.is_scored else 0
            choice.note(kept, found)

    def _affordable(self, base: Trial) -> Callable[[Sequence[LayerGroup]], bool]:
        """Estimate whether some layers in float would still win, and still be small enough.

        The time is interpolated between the quantized model's and the float one's, by the work.
        """
        plain = self.tried.get(SearchCandidate(base.candidate.runtime, base.candidate.backend))
        base_ms, base_bytes = typical_ms(base.sound), base.sound.model.file_bytes or 0
        float_ms = typical_ms(plain.sound) if plain and not plain.error else base_ms
        bytes_added = 2 if base.candidate.quantize == "fp16" else 3
        rival = min((self.value(t.sound) for t in self.passing()), default=math.inf)

        def is_affordable(groups: Sequence[LayerGroup]) -> bool:
            size = base_bytes + bytes_added * sum(group.parameters for group in groups)
            ms = base_ms + (float_ms - base_ms) * sum(group.work_fraction for group in groups)
            is_better = size < rival if self._goal == "size" else ms < rival
            return is_better and size <= (self._limits.limit("size") or size)

        return is_affordable


def _snr_db(trial: Trial) -> float:
    return (trial.sound.quality or {}).get("snr_db") or 0
