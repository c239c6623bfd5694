"""What is estimated for mprof's C against what the emulators count, for whole and split models."""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import profiler_cli
from benchmarks import Row, only_result
from bootstrap import ROOT
from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.graph.formats.registry import read_model

_SHARED = ROOT.parent / "shared"
_DEVICES = {"dsp": "qemu-m4", "helium": "qemu-m55"}
#: Each model, and the KiB of RAM to split it for.
_MODELS = {
    "cases/tinyml/mnv2_035_int8": (160, 96, 64),
    "cases/tinyml/fomo_int8": (96, 48),
    "models/resnet8_int8": (26,),
    "models/vww_int8": (38,),
    "models/mobilenet_v2_int8": (224,),
}
_MAX_ERROR_POINTS = 5
_BOARDS = ("nucleo-l4r5zi", "nucleo-u575zi", "nucleo-g0b1re", "nucleo-f746zg", "raspberry-pi-pico")
_MAX_ERROR, _MAX_MS = 0.1, 10_000


def run_times(folder: Path) -> Iterator[Row]:
    """Yield `estimate` against `profile --emulate`, on boards with room for every model."""
    paths = [
        *sorted(_SHARED.glob("cases/tinyml/*.tflite")),
        *sorted(_SHARED.glob("models/*.tflite")),
    ]
    paths += (split for _, *splits in _with_splits(folder) for split in splits)
    for board in _BOARDS:
        device, errors = folder / f"{board}.yaml", []
        device.write_text(f"like: {board}\nhardware: {{ram: 4 MiB, flash: 16 MiB}}")
        for path in paths:
            ours = only_result(profiler_cli.estimate(path, device=device)).estimate
            # A model that takes many seconds on a board is of no use there, and slow to emulate.
            if not ours or ours.basis != "cycle model" or ours.expected_ms > _MAX_MS:
                continue
            record = profiler_cli.profile(path, device=device, emulate=True, processes=1)
            latency = only_result(record).latency
            assert latency
            errors.append(error := ours.expected_ms / latency.mean_ms - 1)
            texts = f"{ours.expected_ms:.3g} ms", f"{latency.mean_ms:.3g} ms", f"{error:+.1%}"
            yield Row(
                f"{path.stem}, {board}", *texts, f"{_MAX_ERROR:.0%}", abs(error) <= _MAX_ERROR
            )
        sizes = list(map(abs, errors))
        summary = f"median {median(sizes):.1%}, worst {max(sizes):.1%}"
        yield Row(f"{len(errors)} models, {board}", "", "", summary, "", True)


def run_instructions(folder: Path) -> Iterator[Row]:
    """Yield what splitting adds, as estimated and as counted."""
    for whole, *splits in _with_splits(folder):
        for kernels in _DEVICES:
            before = _estimated(whole, kernels), _counted(whole, kernels)
            error = f"{before[0] / before[1] - 1:+.1%}"
            yield Row(
                f"{whole.stem}, {kernels}", f"{before[0]:,}", f"{before[1]:,}", error, "", True
            )
            for split in splits:
                ours = _estimated(split, kernels) / before[0] - 1
                counted = _counted(split, kernels) / before[1] - 1
                points = 100 * (ours - counted)
                texts = f"{ours:+.1%}", f"{counted:+.1%}", f"{points:+.1f} points"
                is_met = abs(points) <= _MAX_ERROR_POINTS
                yield Row(f"{split.stem}, {kernels}", *texts, f"{_MAX_ERROR_POINTS} points", is_met)


def _with_splits(folder: Path) -> Iterator[list[Path]]:
    for name, sizes in _MODELS.items():
        paths = [_SHARED / f"{name}.tflite"]
        for size in sizes:
            paths.append(folder / f"{paths[0].stem}_in_{size}KiB.tflite")
            record = profiler_cli.fit(paths[0], paths[-1], ram_bytes=size * 1024, runtime="mprof")
            if not paths[-1].exists():
                sys.exit(f"{name} does not fit {size} KiB: {record.results[0].budgets}")
        yield paths


def _estimated(path: Path, kernels: str) -> int:
    return generate(read_model(path), kernels).instructions


def _counted(path: Path, kernels: str) -> int:
    latency = only_result(profiler_cli.profile(path, device=_DEVICES[kernels])).latency
    assert latency
    return latency.instructions or 0
