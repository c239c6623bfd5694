"""The journal of a sweep or of `optimize`, through to the record that is made of it."""

import json
from collections.abc import Iterator
from pathlib import Path
from random import Random

from fuzzing import written
from fuzzing._records import example, mutate_json
from profiler_cli.commands.sweep.journal import SweepFolder
from profiler_cli.core.atomic_write import SWEEP_JOURNAL
from profiler_cli.core.record import Record, Result
from profiler_cli.report.json_format import render_json
from profiler_cli.report.saved import parse_record

_SECTIONS = ("status", "error", "warnings", "model", "target", "latency", "environment", "point")
_SCORED = ("quality", "evaluation", "conversion", "footprint")


def seeds() -> Iterator[bytes]:
    """Yield a line of each kind."""
    whole = example(Result)
    result = {name: whole[name] for name in _SECTIONS}
    scored = result | {name: whole[name] for name in _SCORED}
    time = result["environment"]["time"]
    lines = [
        {"type": "started", "format_version": 1, "time": time},
        {"type": "point", "key": "a", "stamp": "b", "results": [result]},
        {"type": "point", "key": "c", "stamp": "b", "results": [scored]},
        {"type": "ended", "time": time, "failures": 0},
    ]
    yield "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()


def read(data: bytes, folder: Path) -> None:
    """Read it, and use its times and its results as a sweep that goes on does."""
    written(folder / SWEEP_JOURNAL, data)
    journal = SweepFolder(folder).read()
    sorted(filter(None, (journal.since, *(end.time for end in journal.ends))))
    results = tuple(result for saved in journal.points.values() for result in saved.results)
    assert all(saved.results for saved in journal.points.values())  # optimize takes the first
    parse_record(folder, render_json(Record(results=results)).encode())


def mutate(data: bytes, rng: Random) -> bytes:
    """Change one value of one line."""
    lines = data.split(b"\n")
    place = rng.randrange(len(lines))
    lines[place] = mutate_json(lines[place], rng)
    return b"\n".join(lines)
