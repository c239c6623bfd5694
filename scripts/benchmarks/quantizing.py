"""Quantizing and `optimize`: on models from the Hub, beside NNCF, and beside trying everything."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import psutil
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper

import profiler_cli
from benchmarks import Row, only_result, quantizing_data
from profiler_cli import Result
from profiler_cli.core.errors import InputError
from profiler_cli.core.paths import cache_folder
from profiler_cli.report.ranking import by_latency

_MINILM = "Xenova/all-MiniLM-L6-v2"
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PEER = [sys.executable, str(Path(__file__).with_name("nncf_tuning.py"))]


class _Case(NamedTuple):
    name: str
    model: Path
    #: The files of `calibration`, `search` and `test` items.
    data: dict[str, Path]
    floor: float


def run(folder: Path) -> Iterator[Row]:
    """Yield each model's plain int8 and its optimized form, both scored on items of their own."""
    for case in _cases(folder):
        plain = folder / "plain.onnx"
        profiler_cli.convert(
            case.model, plain, quantize="int8", calibration=case.data["calibration"]
        )
        before, after = _timed_and_scored([case.model, plain], case)
        is_met = _cosine(after) >= 0.97
        yield Row(
            f"{case.name}, int8", _text(after), _text(before), _gain(before, after), "0.97", is_met
        )
        seconds, best = _optimize(case.model, case.data["search"], folder, case.floor)
        before, after = _timed_and_scored([case.model, best], case)
        result, target = f"{_gain(before, after)}, in {seconds:.0f} s", f"{case.floor}, 600 s"
        is_met = _cosine(after) >= case.floor and seconds <= 600
        yield Row(f"{case.name}, optimize", _text(after), _text(before), result, target, is_met)


def run_against_peer(folder: Path) -> Iterator[Row]:
    """Yield each result's latency, and the time to find it. NNCF gets half of the data."""
    for case in itertools.islice(_cases(folder), 2):
        ours_s, ours = _optimize(case.model, case.data["search"], folder, case.floor)
        half, theirs = folder / "half.npz", folder / "nncf.onnx"
        np.savez(
            half, allow_pickle=False, **{k: a[::2] for k, a in np.load(case.data["search"]).items()}
        )
        words = [
            case.model,
            half,
            "cosine",
            case.floor,
            theirs,
            *["transformer"] * (case.name == "MiniLM"),
        ]
        started = time.monotonic()
        environment = os.environ | {"CI": "true", "NNCF_CI": "1"}  # either turns off its telemetry
        subprocess.run([*_PEER, *map(str, words)], env=environment, capture_output=True, check=True)
        theirs_s = time.monotonic() - started
        a, b = _timed_and_scored([theirs, ours], case)
        is_met = not by_latency(a).beats(by_latency(b))
        yield Row(f"{case.name}, latency", _text(b), _text(a), _gain(a, b), "not slower", is_met)
        times = f"{ours_s:.0f} s", f"{theirs_s:.0f} s", f"{theirs_s / ours_s:.2f}x"
        yield Row(f"{case.name}, time to find", *times, "1x", ours_s <= theirs_s)


def run_scaling(folder: Path) -> Iterator[Row]:
    """Yield the distance from the best of all candidates, and the cost of more data and layers."""
    yield _against_everything(folder)
    model = _chain(folder / "wide.onnx", [4096, 64, 64], {})
    small, large = (_peak_mb(model, _vectors(folder, n, 4096), folder) for n in (2_000, 20_000))
    texts = f"{large:.0f} MB", f"{small:.0f} MB", f"{large / small - 1:+.1%}"
    yield Row("peak memory, 328 MB of data against 33 MB", *texts, "+10%", large <= 1.1 * small)
    few, many = (
        _optimize(
            _chain(folder / "deep.onnx", [256] * (n + 1), {2: 100}),
            _vectors(folder, 200, 256),
            folder,
            0.99,
        )[0]
        for n in (10, 100)
    )
    yield Row(
        "100 layers against 10", f"{many:.0f} s", f"{few:.0f} s", f"{many / few:.1f}x", "", True
    )


def _against_everything(folder: Path) -> Row:
    """Try dynamic int8 and each calibration, with every subset of five layers in float."""
    model = _chain(folder / "small.onnx", [512, 1024, 256, 1024, 512, 64], {1: 40, 3: 25}, rows=32)
    data = _vectors(folder, 200, 512, rows=32)
    case = _Case("", model, {"test": data}, 0.999)
    ours = _optimize(model, data, folder, case.floor)[1]
    subsets = [s for n in range(5) for s in itertools.combinations([f"fc{n}" for n in range(5)], n)]
    modes: list[dict[str, Any]] = [{"quantize": "dynamic", "scheme": "u8s8"}]
    for method in ("minmax", "percentile", "entropy"):
        modes.append({"quantize": "int8", "calibration": data, "calibration_method": method})
    times = {model: _ms(model)}
    for number, (mode, subset) in enumerate(itertools.product(modes, subsets)):
        path = folder / f"{number}.onnx"
        try:
            profiler_cli.convert(model, path, keep_float=subset, min_r2=0, **mode)
        except InputError:  # nothing is left to quantize, which is the float model
            continue
        if _cosine(only_result(profiler_cli.evaluate(path, data, reference=model))) >= case.floor:
            times[path] = _ms(path)
    found, *others = _timed_and_scored([ours, *sorted(times, key=times.__getitem__)[:4]], case)
    best = min(others, key=lambda result: by_latency(result).value)
    ratio = by_latency(found).value / by_latency(best).value
    name = f"against the best of {len(modes) * len(subsets) + 1} candidates"
    return Row(name, _text(found), _text(best), f"{ratio - 1:+.1%}", "+5%", ratio <= 1.05)


def _cases(folder: Path) -> Iterator[_Case]:
    text = quantizing_data.sentences(_MINILM, folder, calibration=64, search=256, test=120)
    yield _Case("MiniLM", Path(hf_hub_download(_MINILM, "onnx/model.onnx")), text, 0.99)
    for name, source, (mean, std), floor in (
        ("ResNet-18", "timm/resnet18.a1_in1k", _IMAGENET, 0.9998),
        ("ViT-B/16", "google/vit-base-patch16-224", ((0.5,) * 3,) * 2, 0.995),
    ):
        model = folder / f"{name[:3]}.onnx"
        profiler_cli.convert(f"hf:{source}", model)
        photos = quantizing_data.photos(mean, std, folder, calibration=32, search=128, test=128)
        yield _Case(name, model, photos, floor)


def _command(
    model: Path, data: Path, folder: Path, floor: float
) -> tuple[list[str], dict[str, str]]:
    """Return a search that starts from a cache with the tools and no results."""
    cache = folder / f"cache{time.monotonic_ns()}"
    cache.mkdir()
    (cache / "environments").symlink_to(cache_folder() / "environments")
    words = [model, "--data", data, "--budget", f"cosine>={floor}", "-o", folder / "best.onnx"]
    command = [sys.executable, "-m", "profiler_cli", "optimize", *map(str, words)]
    return command, os.environ | {"MPROF_CACHE": str(cache)}


def _optimize(model: Path, data: Path, folder: Path, floor: float) -> tuple[float, Path]:
    (command, environment), started = _command(model, data, folder, floor), time.monotonic()
    subprocess.run(
        command, env=environment, stdout=sys.stderr, stderr=subprocess.DEVNULL, check=True
    )
    return time.monotonic() - started, folder / "best.onnx"


def _peak_mb(model: Path, data: Path, folder: Path) -> float:
    """Return the highest resident memory of a search's processes together."""
    command, environment = _command(model, data, folder, 0.99)
    peak, quiet = 0, subprocess.DEVNULL
    with psutil.Popen(command, env=environment, stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = (process, *process.children(recursive=True))
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.02)
    return peak / 1e6


def _timed_and_scored(models: list[Path], case: _Case) -> tuple[Result, ...]:
    options: dict[str, Any] = {"data": case.data["test"], "reference": case.model}
    return profiler_cli.profile(models, processes=10, threads=2, **options).results


def _ms(model: Path) -> float:
    return by_latency(only_result(profiler_cli.profile(model, runs=600, processes=2))).value


def _cosine(result: Result) -> float:
    return (result.quality or {})["cosine"] or 0


def _text(result: Result) -> str:
    agreement = (result.quality or {}).get("agreement")
    parts = [f"{by_latency(result).value:.3g} ms", f"{(result.model.file_bytes or 0) / 1e6:.1f} MB"]
    parts += [f"cosine {_cosine(result):.5f}", *([f"top-1 {agreement:.3f}"] if agreement else [])]
    return ", ".join(parts)


def _gain(before: Result, after: Result) -> str:
    return f"{by_latency(before).value / by_latency(after).value:.2f}x"


def _vectors(folder: Path, count: int, width: int, rows: int = 0) -> Path:
    shape = (count, rows, width) if rows else (count, width)
    np.savez(folder / "vectors.npz", x=np.random.default_rng(1).standard_normal(shape, np.float32))
    return folder / "vectors.npz"


def _chain(path: Path, widths: list[int], outliers: dict[int, int], rows: int = 0) -> Path:
    """Write orthogonal dense layers. An outlier scales up a channel, which the next scales back."""
    rng, nodes, value = np.random.default_rng(0), [], "x"
    weights = [_orthogonal(rng, *sizes) for sizes in itertools.pairwise(widths)]
    for layer, factor in outliers.items():
        weights[layer][:, 0] *= factor
        weights[layer + 1][0] /= factor
    for n in range(len(weights)):
        nodes.append(helper.make_node("MatMul", [value, f"w{n}"], [value := f"a{n}"], f"fc{n}"))
    nodes[-1].output[0] = "embedding"
    lead = [1, rows] if rows else [1]
    ports = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [*lead, width])]
        for name, width in (("x", widths[0]), ("embedding", widths[-1]))
    )
    stored = [numpy_helper.from_array(array, f"w{n}") for n, array in enumerate(weights)]
    graph = helper.make_graph(nodes, "chain", next(ports), next(ports), stored)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path
    )
    return path


def _orthogonal(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    tall = np.linalg.qr(rng.standard_normal(sorted((rows, columns), reverse=True)))[0]
    return np.array(tall if rows >= columns else tall.T, np.float32)
