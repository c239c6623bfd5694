"""Time the search's best candidates afresh and in turns, and give the verdict on held-out data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from profiler_cli.analysis.budgets import Budget
from profiler_cli.commands.optimize.candidates import SearchCandidate, Start
from profiler_cli.commands.optimize.limits import TIMING_MARGIN, Limits
from profiler_cli.commands.optimize.search import Search, Trial
from profiler_cli.commands.optimize.trials import CandidateError, Setting, Trials
from profiler_cli.commands.pipeline.accuracy_pass import Evaluator
from profiler_cli.commands.pipeline.job import with_quality
from profiler_cli.core.progress import OnProgress
from profiler_cli.core.record import Result
from profiler_cli.report.ranking import by_latency, typical_ms
from profiler_cli.report.verdicts import passes_budgets, proof_text

_MAX_FINALISTS = 3
#: Beside the default, a thread count within this factor of the best goes on to the finals.
_CLOSE = 1.15
#: How often the search goes on after its leader has failed on the held-out items.
_MAX_ROUNDS = 4


class Finalist(NamedTuple):
    """A setting, with its final timing, its held-out scores and its verdicts."""

    setting: Setting
    result: Result


@dataclass(frozen=True, slots=True)
class Finals:
    """Picks the winner of a search."""

    search: Search
    trials: Trials
    evaluator: Evaluator
    limits: Limits
    goal: str
    threads: Collection[int]
    on_stage: OnProgress

    def decide(self, starts: Sequence[Start]) -> tuple[Finalist | None, list[Finalist]]:
        """Search, and return the winner with the source, or else the nearest misses."""
        for _ in range(_MAX_ROUNDS):
            self.search.run(starts, self.threads)
            leader = self.search.passing()[:1]
            if not leader or self._holds(leader[0]):
                break
        self.on_stage("Finals", 0.85)
        plain = [trial for trial in self.search.tried.values() if _is_plain(trial)][:1]
        checked: list[Trial] = []
        while contenders := self._contenders(checked):
            finalists = self._timed([*contenders, *plain], contenders[0])
            if winner := next((each for each in finalists if _passes(each.result)), None):
                sources = [] if _among([winner], plain) else _among(finalists, plain)[:1]
                return winner, [Finalist(s, replace(result, budgets=None)) for s, result in sources]
            checked += contenders
        nearest = self._nearest()
        # A short run may have made a candidate look too slow.
        passing = (each for each in nearest if _passes(each.result))
        winner = next(
            (f for f in passing if self._holds(self.search.tried[f.setting.candidate])), None
        )
        return winner, [] if winner else nearest

    def _holds(self, trial: Trial) -> bool:
        """Return whether a candidate meets the budgets on held-out items, and passes its proof.

        The proof covers every output, where a score may cover only one.
        """
        try:
            scored = self.trials.score(trial.candidate, self.evaluator)
            missed = set(self.limits.on_quality).intersection(self.limits.missed(scored))
            holds = scored.status == "ok" and not missed and self._is_proved(trial.candidate)
        except CandidateError:
            holds = False
        self.search.note_verdict(trial, holds)
        return holds

    def _is_proved(self, candidate: SearchCandidate) -> bool:
        conversion = self.trials.proved(candidate).conversion if candidate.quantize else None
        if conversion and conversion.proof and conversion.proof.passed is False:
            self.search.failed_proofs[candidate] = proof_text(conversion.proof)
        return candidate not in self.search.failed_proofs

    def _contenders(self, checked: Sequence[Trial]) -> list[Trial]:
        """Return the best candidates that hold, as far as noise could change their order."""
        found: list[Trial] = []
        margin, value = TIMING_MARGIN if self.goal == "latency" else 1.01, self.search.value
        while len(found) < _MAX_FINALISTS:
            trial = next((t for t in self.search.passing() if t not in (*checked, *found)), None)
            if trial is None or (found and value(trial.sound) > margin * value(found[0].sound)):
                break
            if self._holds(trial):
                found.append(trial)
        return found

    def _timed(self, trials: Sequence[Trial], tuned: Trial | None) -> list[Finalist]:
        """Return the finalists, the best on the goal first. `tuned` may get other threads."""
        settings = list({s: None for t in trials for s in self._settings(t, t is tuned)})
        slowest_ms = max(typical_ms(trial.sound) for trial in trials)
        finalists = []
        for setting, timed in zip(
            settings, self.trials.time_in_turns(settings, slowest_ms), strict=True
        ):
            scored = self.trials.score(setting.candidate, self.evaluator)
            result = self.limits.checker.with_verdicts(with_quality(timed, scored))
            finalists.append(Finalist(setting, result))
        return sorted((f for f in finalists if f.result.latency), key=self._rank)

    def _settings(self, trial: Trial, is_tuned: bool) -> list[Setting]:
        """A quantized model may be fastest at another thread count than the float one."""
        candidate, target = trial.candidate, trial.sound.target
        count = (target and target.threads) or 1
        if not is_tuned or not candidate.is_on_cpu:
            return [Setting(candidate, count)]
        near = (Setting(candidate, n) for n in self.threads if count / 2 <= n <= count * 2)
        briefly = {s: self.trials.time_briefly(s) for s in (Setting(candidate, count), *near)}
        times = {setting: typical_ms(r) for setting, r in briefly.items() if r.latency}
        usual = Setting(candidate, self.trials.default_threads(candidate))
        return [s for s, ms in times.items() if ms <= _CLOSE * min(times.values()) or s == usual]

    def _rank(self, finalist: Finalist) -> tuple[float, float]:
        size = finalist.result.model.file_bytes or 0
        return size if self.goal == "size" else 0, by_latency(finalist.result).value

    def _nearest(self) -> list[Finalist]:
        """Return the best candidate on each budget, of those that miss the fewest others."""
        scored = [trial for trial in self.search.tried.values() if trial.is_scored]
        if not scored:
            return []

        def others_missed(budget: Budget, trial: Trial) -> int:
            return len(set(self.limits.missed(trial.sound)) - {budget})

        def distance(budget: Budget, trial: Trial) -> tuple[int, float]:
            sign = -1 if budget.metric.higher_is_better else 1
            return others_missed(budget, trial), sign * (budget.metric.read(trial.sound) or 0)

        best = {b: min(scored, key=partial(distance, b)) for b in self.limits.checker.budgets}
        fewest = min(others_missed(*each) for each in best.items())
        nearest = {t.candidate: t for b, t in best.items() if others_missed(b, t) == fewest}
        return self._timed(list(nearest.values())[:_MAX_FINALISTS], None)


def _among(finalists: Sequence[Finalist], trials: Sequence[Trial]) -> list[Finalist]:
    wanted = {trial.candidate for trial in trials}
    return [finalist for finalist in finalists if finalist.setting.candidate in wanted]


def _is_plain(trial: Trial) -> bool:
    return not (trial.error or trial.candidate.quantize or trial.candidate.is_split)


def _passes(result: Result) -> bool:
    return result.status == "ok" and passes_budgets(result)
