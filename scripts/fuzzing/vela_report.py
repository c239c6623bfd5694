"""The schedule that Vela gives for a model, through to the estimate of each layer."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import msgspec

import profiler_cli
from fuzzing import written
from fuzzing._records import mutate_json
from fuzzing._runs import check_record
from profiler_cli.transform.vela import VelaReport

MUTATIONS = 8
mutate = mutate_json
_REASONS = (
    "Unsupported opType X",
    "Operation has tensor with unsupported DataType Int64",
    "a:\n-b",
)


def seeds() -> Iterator[bytes]:
    """Yield a schedule on the NPU alone, and one that leaves layers to the CPU."""
    for reasons in ((), _REASONS):
        steps = [_step(position, 100, None) for position in (None, 0, 1, 1, 2)]
        steps += (_step(position, 0, reason) for position, reason in enumerate(reasons, 9))
        used = {"sram": 9000, "dram": 0, "flash": 30000}
        places = {"weights_in": "flash", "arena_in": "sram", "used_bytes": used}
        yield json.dumps(
            {"clock_hz": 10**8, "cycles": 500, **places, "subgraphs": [steps]}
        ).encode()


def read(data: bytes, folder: Path) -> None:
    """Estimate with it, if it has the form that runners/converters/for_ethos_u.py gives."""
    try:
        report = msgspec.json.decode(data, type=VelaReport)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return
    steps = (step.cycles for steps in report.subgraphs for step in steps)
    counts = (report.clock_hz - 2, *report.used_bytes.values(), *steps)
    if len(report.used_bytes) < 3 or not all(0 <= count < 2**64 for count in counts):
        return

    def run_task(task: object, job: dict[str, Any], *others: object) -> mock.Mock:
        written(Path(job["output"], "report.json"), data)
        shutil.copyfile(job["source"], Path(job["output"], "model_vela.tflite"))
        return mock.Mock(tools={"vela": "5"})

    with mock.patch("profiler_cli.transform.vela.run_task", run_task):
        check_record(profiler_cli.estimate("example:kws", device="ethos-u55-128"))


def _step(position: int | None, cycles: int, reason: str | None) -> dict[str, object]:
    reasons = {"": reason} if reason else {}
    return {"position": position, "cycles": cycles, "is_on_cpu": bool(reason), "reasons": reasons}
