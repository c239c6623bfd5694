"""What the targets that read a runner's or a board's words have in common."""

import math
import re
from random import Random

from profiler_cli.core.record import DecoderCost, Method, ModelInfo, Record, Result, Target
from profiler_cli.devices.driver import DeviceInfo
from profiler_cli.devices.protocol import RunReport
from profiler_cli.measure.timing.executor import Process
from profiler_cli.measure.timing.sections import conclude
from profiler_cli.report.document import View
from profiler_cli.report.formats import render

_NUMBERS = (
    *(b"0", b"1", b"7", b"-1", b"1.5", b"1e-320", b"1e300", b"1e999", b"nan", b"", b"\xd9\xa3"),
    *(b"4294967296", b"9" * 19, b"9" * 400, b"9" * 5000, b"0x", b"0x0", b"0x" + b"f" * 4000),
)
#: A prompt of 4 tokens, and 3 new ones.
_DECODER = DecoderCost(4, 3, 0, 7, None, "shared", 4, *[None] * 8)


def mutate_text(data: bytes, rng: Random) -> bytes:
    """Put an odd number in the place of one, or move, repeat or drop a line or a word."""
    numbers = list(re.finditer(rb"0x[0-9a-f]+|\d[\d.]*", data))
    if numbers and rng.random() < 0.6:
        found = rng.choice(numbers)
        return data[: found.start()] + rng.choice(_NUMBERS) + data[found.end() :]
    between = rng.choice([b"\n", b" "])
    parts = data.split(between)
    place, other = rng.randrange(len(parts)), rng.choice(parts)
    parts[place : place + rng.randrange(2)] = [other] * rng.randrange(2)
    return between.join(parts)


def check_report(report: RunReport, generates: bool = False) -> None:
    """Make a result of what a runner said, as `profile` does, and check that."""
    assert report.status == "ok" or report.error
    if report.status == "ok" and not (report.samples_ns or report.summary):
        return  # whoever runs the process fails it for that
    model, target = ModelInfo("m", "tflite", 1, (), ()), Target("d", "litert", "gpu", 1, 1)
    blank = Result(
        "ok",
        None,
        (),
        model,
        target=target,
        method=Method(1),
        decoder=_DECODER if generates else None,
    )
    check_record(
        Record(
            results=(
                conclude(
                    blank, blank.method or Method(1), [Process(report)], DeviceInfo("d", "k", "d")
                ),
            )
        )
    )


def check_record(record: Record) -> None:
    """Its figures must be possible, and it must print."""
    for result in record.results:
        target, latency = result.target, result.latency
        if target and target.providers:
            assert min(target.providers.values()) >= 0
        if target and target.nodes is not None:
            assert 0 <= (target.nodes_on_cpu or 0) <= target.nodes
        if latency:
            low, high = latency.min_ms or 0, math.inf if latency.max_ms is None else latency.max_ms
            assert 0.99 * low <= latency.mean_ms <= 1.01 * high
            assert all(process.count != 0 for process in latency.processes)
    assert not re.search(r": -?(Infinity|NaN),?\n", render(record, "json", View()))
    render(record, "table", View(layers=True)).encode()
