"""The compiled kernels against Plumerai's measured times, CMSIS-NN, and TFLite Micro's arena."""

import csv
from collections.abc import Iterator
from pathlib import Path

import profiler_cli
from benchmarks import Row, only_result
from bootstrap import ROOT
from profiler_cli.core.record import Latency

_SHARED = ROOT.parent / "shared"
_MOST_RATIO = 0.7
#: Inferences a second on a NUCLEO-L4R5ZI, in MLPerf Tiny 1.1.
_PLUMERAI = {"ad01_int8": 246.814, "kws_int8": 20.929, "resnet8_int8": 5.961, "vww_int8": 10.126}


def run(folder: Path) -> Iterator[Row]:
    """Yield each model's time and instructions on a Cortex-M4, its RAM, and the M55's count."""
    with (_SHARED / "reference.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["cmsis_nn_m4"]]
    for row in rows:
        path = _SHARED / "models" / row["model"]
        (board, ram_bytes), (helium, _) = _run(path, "nucleo-l4r5zi"), _run(path, "qemu-m55")
        ms, peer_ms = board.mean_ms, 1000 / _PLUMERAI[path.stem]
        figures = f"{ms:.2f} ms, emulated", f"{peer_ms:.2f} ms, measured", f"{ms / peer_ms:.2f}x"
        yield Row(f"{path.stem}, L4R5", *figures, "1x", ms <= peer_ms)
        m4, m55 = board.instructions or 0, helium.instructions or 0
        peer, peer_bytes = int(row["cmsis_nn_m4"]), int(row["tflm_total"])
        figures = f"{m4:,}", f"{peer:,}", f"{m4 / peer:.2f}x"
        yield Row(f"{path.stem}, M4", *figures, f"{_MOST_RATIO}x", m4 <= _MOST_RATIO * peer)
        figures = f"{ram_bytes:,}", f"{peer_bytes:,}", f"{ram_bytes / peer_bytes:.2f}x"
        yield Row(f"{path.stem}, RAM", *figures, "below 1x", ram_bytes < peer_bytes)
        yield Row(f"{path.stem}, M55", f"{m55:,}", "", f"{m55 / m4:.2f}x M4", "below 1x", m55 < m4)


def _run(path: Path, device: str) -> tuple[Latency, int]:
    result = only_result(profiler_cli.profile(path, device=device, emulate=True, processes=1))
    assert result.latency, result.error
    assert result.footprint
    assert result.footprint.ram_bytes
    assert result.footprint.stack_bytes
    return result.latency, result.footprint.ram_bytes + result.footprint.stack_bytes
