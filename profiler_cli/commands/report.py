"""`report`: join several records, and find the history of each model in them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from math import log
from pathlib import PureWindowsPath
from statistics import median

from profiler_cli.core import intervals
from profiler_cli.core.metrics import read_field
from profiler_cli.core.record import History, HistoryEntry, Method, Record, Result
from profiler_cli.report.history import CONFIDENCE
from profiler_cli.report.labels import grouped, series_name, time_source
from profiler_cli.report.ranking import typical_ms

#: The smallest step that counts. A process's memory layout alone can move its time by as much.
_MIN_STEP = 0.02
#: A step this large is worth a look, however much the machine varies between runs.
_MAX_NOISE = 0.15
#: This many steps with the same model and runtime show how much the machine varies between runs.
_MIN_STEPS_FOR_SPREAD = 6
#: Three standard deviations of a normal distribution, in medians of its magnitude.
_SPREAD_IN_MEDIANS = 4.45


def join_records(records: Sequence[Record]) -> Record:
    """Return one record with the results of all, in the same order."""
    if len(records) == 1:
        return records[0]
    results = tuple(result for record in records for result in record.results)
    series = grouped(enumerate(_series_keys(records)), lambda item: item[1])
    positions = ([n for n, _ in items] for key, items in series.items() if key and len(items) > 1)
    return Record(results=results, histories=tuple(_history(results, p) for p in positions) or None)


def _series_keys(records: Sequence[Record]) -> Iterator[Hashable]:
    """Yield for each result what its history goes by: the model, the work and the machine."""
    for record in records:
        seen: Counter[Hashable] = Counter()
        for result in record.results:
            if not _has_history(result):
                yield None
                continue
            target, method = result.target, result.method or Method(1)
            key = (
                PureWindowsPath(result.model.path),
                series_name(result, {result.model.path: ""}),
                tuple(tensor.shape for tensor in result.model.inputs),
                result.model.signature,
                (method.duration_s is None, *sorted(method.input_hashes.values())),
                target and (target.processor, target.device_model, target.adapter),
                # A run that failed belongs with the measured ones.
                time_source(result) or ("measured" if target else None),
            )
            seen[key] += 1
            yield key, seen[key]


def _has_history(result: Result) -> bool:
    """Only the results of `profile` and `inspect` do. The others have more to show than a row."""
    is_other = result.estimate or result.training or result.memory or result.fit or result.export
    return bool(result.environment and not is_other and (result.method or not result.target))


def _history(results: Sequence[Result], positions: Sequence[int]) -> History:
    order = sorted(positions, key=lambda n: getattr(results[n].environment, "time", ""))
    timed = [n for n in order if results[n].latency and typical_ms(results[n]) > 0]
    steps = {n: _step(results[before], results[n], n) for before, n in pairwise(timed)}
    alike = (
        n for before, n in pairwise(timed) if _version(results[before]) == _version(results[n])
    )
    noise, drifts = _MIN_STEP, [abs(log(steps[n].ratio or 1)) for n in alike]
    if len(drifts) >= _MIN_STEPS_FOR_SPREAD:
        noise = max(noise, min(_SPREAD_IN_MEDIANS * median(drifts), _MAX_NOISE))
    for n, step in steps.items():
        low, high = step.interval or (1, 1)
        is_large = abs(log(step.ratio or 1)) > noise
        steps[n] = replace(step, exceeds_noise=is_large and not low <= 1 <= high)
    return History(tuple(steps.get(n) or HistoryEntry(n) for n in order))


def _version(result: Result) -> object:
    macs = read_field(result, "static.macs")
    return result.model.file_bytes, macs, result.target and result.target.runtime_version


def _step(before: Result, after: Result, position: int) -> HistoryEntry:
    assert before.latency
    assert after.latency
    for statistic in ("median", "mean"):
        a, b = before.latency.log_times(statistic), after.latency.log_times(statistic)
        if a and b:
            ratio = intervals.welch(a, b, CONFIDENCE)
            return HistoryEntry(position, ratio.value, ratio.interval)
    return HistoryEntry(position, typical_ms(after) / typical_ms(before))
