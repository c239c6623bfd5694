"""Open saved results."""

from pathlib import Path

from profiler_cli.core.atomic_write import SWEEP_RECORD
from profiler_cli.core.paths import PathLike
from profiler_cli.core.record import Record
from profiler_cli.report.saved import looks_like_json, parse_record, read_bytes


def load_record(path: PathLike) -> Record:
    """Open a record that `-o FILE.json` wrote, a sweep's folder, or a vendor tool's log.

    Raises:
        InputError: The file is none of them, or comes from a later version of mprof.
    """
    path = Path(path, SWEEP_RECORD) if Path(path).is_dir() else path
    data = read_bytes(Path(path))
    if not looks_like_json(data):
        from profiler_cli.measure.vendor_logs import read_log

        if record := read_log(Path(path), data):
            return record
    return parse_record(Path(path), data)
