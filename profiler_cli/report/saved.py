"""Read a saved record back."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

import msgspec

from profiler_cli.core.atomic_write import SWEEP_RECORD
from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import note_inputs
from profiler_cli.core.record import FORMAT_VERSION, Record

_MAKE_ONE = 'Save one with "mprof profile MODEL -o FILE.json".'
#: Paired times are multiplied, and their logarithms taken.
_MIN_PAIRED = 1e-30


def read_bytes(path: Path) -> bytes:
    """Read a saved file."""
    note_inputs([path])
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def is_saved_result(path: Path) -> bool:
    """Return whether a path is a record, a sweep's folder or a vendor's log, and not a model."""
    if path.suffix.lower() in (".json", ".log", ".txt") or (path / SWEEP_RECORD).exists():
        return True
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return b'"format_version"' in file.read(200).replace(b"\0", b"")
    return path.exists() and not path.is_file() and not path.is_dir()  # a pipe holds no model


def looks_like_json(data: bytes) -> bool:
    """Return whether data starts like a record. A record's errors may quote a log's words."""
    return b'"format_version"' in data[:200].replace(b"\0", b"") or data.lstrip().startswith(b"{")


def parse_record(path: Path, data: bytes) -> Record:
    """Open a record, in any encoding that a shell's redirection gives it."""
    try:
        plain = json.loads(data, parse_constant=_reject, parse_float=_finite, parse_int=_whole)
    except (ValueError, RecursionError) as error:
        if not data.strip():
            raise InputError(f"{path} is empty. {_MAKE_ONE}") from error
        where = f" ({error})" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(
            f"{path} is not valid JSON{where}, so it is not a record. Nor is it a benchmark "
            f"program's log. {_MAKE_ONE}"
        ) from error
    version = plain.get("format_version") if isinstance(plain, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(
            f'{path} has no valid "format_version", so it is not a record. {_MAKE_ONE}'
        )
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this mprof reads up to {FORMAT_VERSION}. "
            "Upgrade mprof."
        )
    try:
        record = msgspec.convert(plain, Record)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{path} is not a valid record: {error}.") from error
    if fault := next(_contradictions(record), None):
        raise InputError(f"{path} is not a valid record: {fault}.")
    return record


def _contradictions(record: Record) -> Iterator[str]:
    """Yield each fault that the types allow, but that no command would write."""
    if not _has_valid_positions(record):
        yield "it points to a result that it lacks"
        return
    for pair in record.comparisons or ():
        if pair.gate and not pair.latency:
            yield 'a comparison has a "gate" and no "latency"'
        if pair.latency and not (record.results[pair.a].latency or record.results[pair.b].latency):
            yield 'it compares the times of results that have no "latency"'
    if (search := record.optimization) and search.output is not None:
        has_target = record.results and record.results[0].target
        if not has_target or sum(row.outcome == "chosen" for row in search.candidates) != 1:
            yield 'a search has an "output", and not one chosen candidate that ran'
    for result in record.results:
        if paired := result.paired:
            factors = paired.group_ms, *(paired.ratios or [0])
            if not all(_MIN_PAIRED < each < 1 / _MIN_PAIRED for each in factors):
                yield 'a result has a "paired" time that is not above 0, or is too large'
        if result.target and (result.target.batch or 0) < 0:
            yield 'a result has a "batch" below 0'
        if result.estimate and not result.target:
            yield 'a result has an "estimate" and no "target"'
        proof = result.conversion and result.conversion.proof
        is_judged = proof and None not in (proof.passed, proof.error)
        if proof and is_judged and proof.tolerance is None and proof.min_r2 is None:
            yield 'a proof has a verdict and no "tolerance" or "min_r2"'


def _has_valid_positions(record: Record) -> bool:
    compared = [position for pair in record.comparisons or () for position in (pair.a, pair.b)]
    compared += (entry.result for each in record.histories or () for entry in each.entries)
    ranked: list[int | None] = []
    if sweep := record.sweep:
        ranked += sweep.best_latency, sweep.best_throughput, sweep.chosen, *sweep.pareto
        for r in sweep.rankings:
            ranked += *r.lowest_latency, *r.highest_throughput, *r.pareto, *r.best_on_goal
    timed = {position for position, result in enumerate(record.results) if result.latency}
    return set(compared) <= set(range(len(record.results))) and set(ranked) <= {*timed, None}


def _reject(text: str) -> float:
    raise ValueError(f"{text} is not a finite number")


def _whole(text: str) -> int:
    _finite(text)
    return int(text)


def _finite(text: str) -> float:
    value = float(text)
    return value if abs(value) < 1e300 else _reject(text)
