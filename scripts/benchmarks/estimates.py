"""`estimate` after `calibrate`, against `profile`. The peer is MACs over the best rate."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median
from typing import Any

import profiler_cli
from benchmarks import Row, models, only_result

_ONNX = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19"
_ON_BOARDS = ("kws_int8", "resnet8_int8", "vww_int8", "ad01_int8")
_TFLITE = (
    *_ON_BOARDS,
    "micro_speech_int8",
    "mobilenet_v2_int8",
    "resnet8_float",
    "vww_float",
    "kws_hybrid",
    "mnist_lstm_float",
    "keyword_svdf",
)
_ROUNDS = 5


def run_cpu(folder: Path) -> Iterator[Row]:
    """Yield a row for each model, and the median and the worst of each format."""
    file = folder / "cpu.yaml"
    profiler_cli.calibrate(file, threads=1)
    onnx = {name: models.light(name) for name in (*_ONNX.split(), "zfnet512")}
    yield from _against_profile("ONNX", onnx | {"MiniLM": models.minilm()}, file, (0.1, 0.3))
    if tflite := _public(_TFLITE):
        yield from _against_profile("TFLite", tflite, file, None)


def run_board(folder: Path) -> Iterator[Row]:
    """Yield a row for each model, as a calibration of an emulated board estimates it."""
    file = folder / "board.yaml"
    profiler_cli.calibrate(file, device="qemu-m4")
    for name, path in _public(_ON_BOARDS).items():
        estimate = only_result(profiler_cli.estimate(path, device=file)).estimate
        latency = only_result(profiler_cli.profile(path, device="qemu-m4", runs=1)).latency
        assert estimate
        assert latency
        error = estimate.expected_ms / latency.mean_ms - 1
        times = f"{estimate.expected_ms:.1f} ms", f"{latency.mean_ms:.1f} ms"
        yield Row(name, *times, f"{error:+.1%}", "within 10%", abs(error) <= 0.1)


def _against_profile(
    title: str, paths: Mapping[str, Path], file: Path, targets: tuple[float, float] | None
) -> Iterator[Row]:
    # The models take turns, so that the machine's drift falls on all alike.
    rounds = [{name: _measured_ms(path) for name, path in paths.items()} for _ in range(_ROUNDS)]
    errors, rates = [], []
    for name, path in paths.items():
        result = only_result(profiler_cli.estimate(path, device=file, **_options(path)))
        assert result.estimate is not None
        assert result.static is not None
        ours, real = result.estimate, median(each[name] for each in rounds)
        errors.append(ours.expected_ms / real - 1)
        rates.append((result.static.macs or 0) / real)
        expected = f"{ours.expected_ms:.3g} ms ({ours.low_ms:.3g} to {ours.high_ms:.3g})"
        yield Row(name, expected, f"{real:.3g} ms", f"{errors[-1]:+.1%}", "", True)
    misses, peers = list(map(abs, errors)), [1 - rate / max(rates) for rate in rates]
    figures = {"median": (median(misses), median(peers)), "worst": (max(misses), max(peers))}
    for (which, (error, peer)), target in zip(figures.items(), targets or (0, 0), strict=True):
        case, wanted = f"{title}: {which} error", f"at most {target:.0%}" if target else ""
        yield Row(case, f"{error:.1%}", f"{peer:.1%}", "", wanted, error <= (target or error))


def _public(names: tuple[str, ...]) -> dict[str, Path]:
    return {name: path for name in names if (path := models.public_tflite(name))}


def _options(path: Path) -> dict[str, Any]:
    return {"threads": 1, "dims": {"sequence_length": 128} if "MiniLM" in str(path) else {}}


def _measured_ms(path: Path) -> float:
    latency = only_result(
        profiler_cli.profile(path, processes=1, energy=False, **_options(path))
    ).latency
    assert latency is not None
    return latency.median_ms or latency.mean_ms
