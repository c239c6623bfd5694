"""mprof's time on a software GPU, against bare loops that do and do not read the output."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import profiler_cli
from benchmarks import Row, models
from bootstrap import LAVAPIPE, install_lavapipe
from profiler_cli.graph.examples import write_example

_ROUNDS = 5
_LOOP = """
import math, statistics, sys, time
import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator

model = CompiledModel.from_file(sys.argv[1], HardwareAccelerator.GPU)
inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
output = outputs[0].get_tensor_details()
submitted, finished = [], []
for _ in range(100):
    start = time.perf_counter()
    model.run_by_index(0, inputs, outputs)
    submitted.append(time.perf_counter() - start)
    outputs[0].read(math.prod(output["shape"]), np.dtype(output["dtype"]).type)
    finished.append(time.perf_counter() - start)
print(1000 * statistics.median(submitted), 1000 * statistics.median(finished))
"""


def run(folder: Path) -> Iterator[Row]:
    """Yield one row."""
    install_lavapipe()
    (manifest,) = LAVAPIPE.glob("share/vulkan/icd.d/lvp_icd.*.json")
    os.environ["VK_DRIVER_FILES"] = os.environ["VK_ICD_FILENAMES"] = str(manifest)
    path = models.public_tflite("resnet8_float") or write_example("kws", folder)
    rounds = [(_ours(path), *_bare(path)) for _ in range(_ROUNDS)]
    ours, submitted, finished = map(median, zip(*rounds, strict=True))
    peer = f"{finished:.3g} ms finished, {submitted:.3g} ms submitted"
    error = ours / finished - 1
    yield Row(path.stem, f"{ours:.3g} ms", peer, f"{error:+.1%}", "within 15%", abs(error) <= 0.15)


def _ours(path: Path) -> float:
    record = profiler_cli.profile(path, device="gpu", allow_software_gpu=True, processes=1)
    (result,) = record.results
    if result.latency is None or result.latency.median_ms is None:
        sys.exit(result.error)
    return result.latency.median_ms


def _bare(path: Path) -> list[float]:
    command = [sys.executable, "-c", _LOOP, str(path)]
    return list(map(float, subprocess.check_output(command, stderr=subprocess.DEVNULL).split()))
