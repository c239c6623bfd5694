"""The compiled kernels in QEMU, against CMSIS-NN's instructions and TFLite Micro's arena."""

import csv
from collections.abc import Iterator
from pathlib import Path

import profiler_cli
from benchmarks import Row
from bootstrap import ROOT

_SHARED = ROOT.parent / "shared"
_MOST_RATIO = 0.7


def run(folder: Path) -> Iterator[Row]:
    """Yield each model's instructions on a Cortex-M4, its RAM with the stack, and the M55's."""
    with (_SHARED / "reference.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["cmsis_nn_m4"]]
    for row in rows:
        path = _SHARED / "models" / row["model"]
        (m4, ram_bytes), (m55, _) = _measure(path, "qemu-m4"), _measure(path, "qemu-m55")
        peer, peer_bytes = int(row["cmsis_nn_m4"]), int(row["tflm_total"])
        figures = f"{m4:,}", f"{peer:,}", f"{m4 / peer:.2f}x"
        yield Row(f"{path.stem}, M4", *figures, f"{_MOST_RATIO}x", m4 <= _MOST_RATIO * peer)
        figures = f"{ram_bytes:,}", f"{peer_bytes:,}", f"{ram_bytes / peer_bytes:.2f}x"
        yield Row(f"{path.stem}, RAM", *figures, "below 1x", ram_bytes < peer_bytes)
        yield Row(f"{path.stem}, M55", f"{m55:,}", "", f"{m55 / m4:.2f}x M4", "below 1x", m55 < m4)


def _measure(path: Path, device: str) -> tuple[int, int]:
    result = profiler_cli.profile(path, device=device).results[0]
    assert result.latency, result.error
    assert result.latency.instructions
    assert result.footprint
    assert result.footprint.ram_bytes
    assert result.footprint.stack_bytes
    return result.latency.instructions, result.footprint.ram_bytes + result.footprint.stack_bytes
