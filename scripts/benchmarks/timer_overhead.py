"""mprof's median against a bare loop around the same session, on one thread."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import profiler_cli
from benchmarks import Row, models
from profiler_cli.graph.examples import write_example

_PAIRS = 30


def run(folder: Path) -> Iterator[Row]:
    """Yield a row for each model."""
    cases = {
        "SqueezeNet": models.light("squeezenet"),
        "example:mobilenet": write_example("mobilenet", folder),
        "ResNet-50": models.light("resnet50"),
    }
    if quantized := models.public_tflite("mobilenet_v2_int8"):
        cases["mobilenet_v2_int8"] = quantized
    for case, path in cases.items():
        pairs = _pairs(path)
        error = median(ours / bare - 1 for ours, bare in pairs)
        yield Row(case, *_medians(pairs), f"{error:+.1%}", "within 3%", abs(error) <= 0.03)

    kws = models.public_tflite("kws_int8")
    pairs = _pairs(kws or write_example("kws", folder))
    error = 1000 * median(ours - bare for ours, bare in pairs)
    case = "kws_int8" if kws else "example:kws"
    yield Row(case, *_medians(pairs), f"{error:+.2f} µs", "within 2 µs", abs(error) <= 2)


def _pairs(path: Path) -> list[tuple[float, float]]:
    """Alternate fresh processes as ABBA, so that the machine's drift falls on both alike."""
    pairs = []
    for number in range(_PAIRS):
        order = (_ours, _bare) if number % 2 else (_bare, _ours)
        times = {side: side(path) for side in order}
        pairs.append((times[_ours], times[_bare]))
    return pairs


def _ours(path: Path) -> float:
    (result,) = profiler_cli.profile(path, threads=1, processes=1).results
    if result.latency is None or result.latency.median_ms is None:
        sys.exit(result.error)
    return result.latency.median_ms


def _bare(path: Path) -> float:
    command = [sys.executable, str(Path(__file__).with_name("bare_loop.py")), str(path)]
    return float(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def _medians(pairs: list[tuple[float, float]]) -> tuple[str, str]:
    ours, bare = (f"{median(side):.4g} ms" for side in zip(*pairs, strict=True))
    return ours, bare
