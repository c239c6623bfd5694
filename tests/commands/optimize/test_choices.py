"""The search's decisions, on measurements that are given."""

import itertools
import random
from dataclasses import replace
from errno import ENOENT, ENOSPC
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from profiler_cli.analysis.budgets import Budget, BudgetChecker
from profiler_cli.commands.optimize import summary
from profiler_cli.commands.optimize.candidates import SearchCandidate, Start
from profiler_cli.commands.optimize.finals import Finals
from profiler_cli.commands.optimize.float_layers import FloatLayers, LayerGroup
from profiler_cli.commands.optimize.limits import Limits
from profiler_cli.commands.optimize.search import Search
from profiler_cli.commands.optimize.trials import CandidateError, Trials
from profiler_cli.commands.pipeline.loaded_model import about
from profiler_cli.core.errors import InputError
from profiler_cli.devices.driver import Capabilities, RequestedBackend
from profiler_cli.transform.convert.options import ConversionOptions
from tests.support.page_records import inspected, scored, timed

PLAIN = SearchCandidate("onnxruntime", RequestedBackend())


class Replay:
    """Stands for the device. Each mode has its brief and final time, two top1 scores and an SNR."""

    executor = SimpleNamespace(
        device=SimpleNamespace(info=SimpleNamespace(capabilities=Capabilities()))
    )

    def __init__(self, **modes):
        self.modes, self.scored, self.model = modes, [], inspected()

    def _row(self, candidate):
        return self.modes[candidate.quantize or "none"]

    def time_briefly(self, setting, attempt=1):
        return timed(self.model, self._row(setting.candidate)[0])

    def time_in_turns(self, settings, slowest_ms, is_brief=False):
        return [timed(self.model, self._row(setting.candidate)[1]) for setting in settings]

    def score(self, candidate, part):
        self.scored.append((candidate.quantize, part))
        *_, on_search, held_out, snr_db = self._row(candidate)
        result = scored(self.model, on_search if part == "search" else held_out)
        return replace(result, quality={**result.quality, "snr_db": snr_db})

    def default_threads(self, candidate):
        return 1

    def proved(self, candidate):
        return self.model

    def sensitivity(self, candidate):
        return ()


def decide(**modes):
    trials = Replay(**modes)
    limits = Limits.of(BudgetChecker([Budget("top1", 0.8)]), scored(trials.model, 0.9))
    search = Search(trials, "search", limits, "latency", float("inf"), lambda done: None)
    finals = Finals(search, trials, "held out", limits, "latency", [1], lambda *stage: None)
    starts = [Start(replace(PLAIN, quantize=None if mode == "none" else mode)) for mode in modes]
    chosen = finals.decide(starts)[0].setting.candidate
    return chosen.quantize, trials.scored, list(summary.notes(search, chosen))


def test_int8_that_is_slower_than_float_is_not_scored_and_float_is_kept():
    chosen, scores, notes = decide(none=(10, 10, 0.9, 0.9, 300), int8=(20, 20, 0.9, 0.9, 30))
    assert chosen is None
    assert all(mode is None for mode, _ in scores)
    assert notes == ["onnx int8 is 2.00x slower than float here, so the model stays in float."]


def test_a_burst_of_load_on_a_short_run_does_not_lose_int8():
    assert decide(none=(10, 10, 0.9, 0.9, 300), int8=(40, 4, 0.9, 0.9, 30))[0] == "int8"


def test_float_wins_if_the_finals_show_that_its_short_run_was_unlucky():
    assert decide(none=(30, 10, 0.9, 0.9, 300), int8=(12, 12, 0.9, 0.9, 30))[0] is None


def test_a_lucky_short_run_does_not_pick_the_winner():
    modes = {"int8": (4, 6, 0.9, 0.9, 30), "dynamic": (5, 5, 0.9, 0.9, 30)}
    assert decide(none=(10, 10, 0.9, 0.9, 300), **modes)[0] == "dynamic"


def test_after_a_failed_verdict_an_equally_noisy_candidate_gets_no_try():
    modes = {"int8": (4, 4, 0.85, 0.7, 30), "dynamic": (5, 5, 0.85, 0.9, 31)}
    chosen, scores, _ = decide(none=(10, 10, 0.9, 0.9, 300), fp16=(5.5, 6, 0.9, 0.9, 60), **modes)
    assert chosen == "fp16"
    assert ("dynamic", "held out") not in scores


@pytest.mark.parametrize("seed", range(20))
def test_the_layers_chosen_cost_little_more_than_the_best_of_all_subsets(seed):
    rng = random.Random(seed)
    costs = [rng.uniform(0.02, 0.18) for _ in range(10)]
    units = [
        LayerGroup((str(n),), rng.lognormvariate(0, 1.5), c, 0, c) for n, c in enumerate(costs)
    ]
    units.sort(key=lambda unit: -unit.harm / unit.cost)
    total = sum(unit.harm for unit in units)

    def excess(kept):
        return (total - sum(unit.harm for unit in kept)) / (0.3 * total)

    def time(kept):
        return 1 + 2 * sum(unit.cost for unit in kept)

    choice, tried = FloatLayers(units, lambda kept: True, excess(())), []
    while (kept := choice.next()) is not None:
        choice.note(kept, excess(kept))
        tried.append(kept)
    subsets = (kept for n in range(11) for kept in itertools.combinations(units, n))
    best = min(time(kept) for kept in subsets if excess(kept) <= 1)
    assert min(time(kept) for kept in tried if excess(kept) <= 1) <= 1.05 * best
    assert len(tried) <= 8


@pytest.mark.parametrize(("number", "error"), [(ENOSPC, InputError), (ENOENT, CandidateError)])
def test_a_full_disk_ends_the_search_and_is_not_held_against_a_candidate(number, error):
    def convert(*arguments):
        with about("model.onnx"):
            raise OSError(number, "It failed")

    request = SimpleNamespace(variants=[ConversionOptions()], shape_request=None)
    file = SimpleNamespace(at=convert, name="model.onnx")
    with pytest.raises(error):
        Trials(file, request, None, Mock(), {}, None, None).load(PLAIN)
