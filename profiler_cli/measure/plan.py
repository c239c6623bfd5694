"""Which processes a measurement takes."""

from profiler_cli.devices.protocol import Schedule
from profiler_cli.record import Method


def schedules(method: Method, threads: int) -> list[Schedule]:
    """Return each process's schedule. A count of runs, or a duration, is shared out evenly."""
    share, spare = divmod(method.runs or 0, method.processes)
    return [
        Schedule(
            threads=threads,
            runs=None if method.runs is None else share + (index < spare),
            duration_s=method.duration_s and method.duration_s / method.processes,
            warmup_runs=method.warmup,
            interval_s=(method.interval_ms or 0) / 1000,
            timeout_s=method.timeout_s,
            max_memory_bytes=method.max_memory_bytes,
            per_op=method.per_op and index == method.processes - 1,
        )
        for index in range(method.processes)
    ]
