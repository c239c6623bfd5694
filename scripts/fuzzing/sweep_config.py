"""A sweep's config, through to its points."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
import yaml

from fuzzing import written
from fuzzing._trees import change
from profiler_cli.commands.sweep.config import read_config
from profiler_cli.commands.sweep.keys import KEYS, SWEEP_KEYS

MUTATIONS = 100
_CONFIGS = (
    """models: [a.onnx, "*.tflite", example:kws]
threads: 1, 2
batch: [1, max]
dims: {length: [8, 16]}
exclude: [{threads: 2, model: a.onnx}, {dims: {length: 8}}]
budgets: {latency: 20ms, macs: 300M}
goal: max throughput
""",
    """model: a.onnx
devices: [cpu, board.yaml]
shapes: [[1, 3], 2x3]
quantize: [none, int8]
calibration: data.npz
interval: 33ms
budgets: [size=5MB, top1>0.5]
accept: partial
must_pass: one
wait: 2m
""",
    """format_version: 1
models: net.py:build
data: data.npz
reference: a.onnx
metric: [top1, own.py:score]
goal: {best: score}
accelerator: cuda
provider_options: {key: [a, b]}
dims: {<<: {n: 1}}
inputs: {x: x.npy}
""",
    """models: [a.onnx, "hf:owner/repo"]
devices: [boards, "ssh:pi@host"]
prompt: [8, 16]
generate: 4
depth: 0, 8
context: 64
carry: [h_out=h_in]
audio: 32ms
quantize: [int4, int16x8]
keep_float: [head*]
interleave: false
budgets: {ttft: 1s}
""",
)
_VALUES: tuple[object, ...] = (
    *(0, 1, -1, 2**70, 0.5, True, [], {}, [[1, 2], [3]], {"": 1}),
    *("default", "none", "max", "int8", "gpu", "0-3", "big", "1x0", "1e99s", "0ms", "5%", ",", "."),
    *("a.onnx", "a**", "[", "~", "a\0", "\ud800", "a" * 300, ":", "a:b", "example:", "ram=1"),
)


def seeds() -> Iterator[bytes]:
    """Yield configs that use each kind of key."""
    return map(str.encode, _CONFIGS)


def read(data: bytes, folder: Path) -> None:
    """Read it, beside some files that it may name."""
    if b"**" in data and b"/" in data:  # a pattern may ask for a search of the whole disk
        return
    for name in ("a.onnx", "b.tflite", "data.npz"):
        (folder / name).touch()
    if not (folder / "x.npy").exists():
        np.save(folder / "x.npy", np.zeros(2))
    read_config(written(folder / "sweep.yaml", data))


def mutate(data: bytes, rng: Random) -> bytes:
    """Set a key, or change a value."""
    with contextlib.suppress(
        yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError
    ):
        tree = yaml.safe_load(data)
        if isinstance(tree, dict) and rng.random() < 0.4:
            tree[rng.choice([*KEYS, *SWEEP_KEYS])] = rng.choice(_VALUES)
        else:
            change(tree, rng, _VALUES)
        return yaml.safe_dump(tree, sort_keys=False).encode()
    return data
