"""How a record was made: the settings, the devices, the machine and the versions."""

from collections.abc import Iterable, Iterator, Mapping

from profiler_cli.core.record import Record, Result
from profiler_cli.report.cells import counted
from profiler_cli.report.document import Facts, Heading
from profiler_cli.report.page.contents import Section
from profiler_cli.report.page.figures import sources_of

_MOST_VALUES = 8
_SOURCES = {
    "measured": "timed on the device itself",
    "emulated": "from an emulator or a stand-in, so no real hardware's time",
    "estimated": "worked out without running the model",
}
_Fact = tuple[str, object]


def sections(record: Record) -> Iterator[Section]:
    """Yield each kind of fact once, with all the values that the results have for it."""
    results = record.results
    sources = sources_of(results) + ["estimated"] * any(result.training for result in results)
    kinds: list[_Fact] = [(source.title(), _SOURCES[source]) for source in sources]
    topics: Mapping[str, Iterable[_Fact]] = {
        "How the times were taken": [*kinds, *(f for result in results for f in _settings(result))],
        "Where it ran": (f for r in results if not (r.estimate or r.training) for f in _device(r)),
        "The machine that ran mprof": _machine(results),
    }
    for title, facts in topics.items():
        values: dict[str, dict[str, None]] = {}
        for name, value in facts:
            if value is not None and value != "":
                values.setdefault(name, {})[str(value)] = None
        if values:
            yield Section(Heading(title), [Facts([(n, _joined(v)) for n, v in values.items()])])


def _joined(values: Iterable[str]) -> str:
    values = list(values)
    more = len(values) - _MOST_VALUES
    return "; ".join(values[:_MOST_VALUES]) + f"; and {more:,} more" * (more > 0)


def _settings(result: Result) -> Iterator[_Fact]:
    if (method := result.method) is None:
        return
    yield "Processes", f"{method.processes:,}, each fresh"
    yield "Warm-up", "until steady" if method.warmup is None else counted(method.warmup, "run")
    yield "Timed runs", method.runs and f"{method.runs:,} in all"
    yield "Duration", method.duration_s and f"{method.duration_s:g} s"
    yield "Interval", method.interval_ms and f"{method.interval_ms:g} ms"
    yield from (
        ("Inputs", f"{name}: {file or 'given'}") for name, file in method.input_files.items()
    )
    yield "Seed", method.seed
    yield "Timer", result.latency and result.latency.basis


def _device(result: Result) -> Iterator[_Fact]:
    if (target := result.target) is None:
        return
    yield "Device", ", ".join(filter(None, (target.device, target.device_model)))
    yield "Processor", target.processor
    yield "Adapter", ", ".join(filter(None, (target.adapter, target.driver)))
    yield "System", ", ".join(filter(None, (target.os, target.abi, target.os_build)))
    yield "Runtime", " ".join(filter(None, (target.runtime, target.runtime_version)))


def _machine(results: Iterable[Result]) -> Iterator[_Fact]:
    environments = [result.environment for result in results if result.environment]
    times = sorted(each.time for each in environments)
    yield "Time", " to ".join(dict.fromkeys(times[:1] + times[-1:]))
    for each in environments:
        yield from (("CPU", each.cpu), ("System", each.os), *each.versions.items())
