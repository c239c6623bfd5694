"""Compiled models on this machine and in QEMU, and what TFLite Micro gives for the same inputs."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.graph.formats.registry import read_model
from tests.support import boards
from tests.support.micro import interpreter

STRICT = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
SANITIZERS = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
BOARDS = ["qemu-m4", "qemu-m7", "qemu-m55"]
IS_THOROUGH = "MPROF_TEST_SEEDS" in os.environ


def seeds(usually):
    return range(int(os.environ.get("MPROF_TEST_SEEDS", usually)))


def cc(*arguments):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler named cc")
    done = subprocess.run(["cc", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def write(program, folder):
    for name, text in program.files.items():
        Path(folder, name).write_text(text)


def on_host(path, samples, by_layer=False):
    """Return each sample's outputs as bytes, from the portable kernels."""
    model, folder = read_model(path), Path(tempfile.mkdtemp(dir=Path.cwd()))
    program = generate(model, "portable")
    write(program, folder)
    cc(*STRICT, "-O1", "-shared", "-fPIC", folder / "model.c", "-o", folder / "model.so")
    library, found = ctypes.CDLL(str(folder / "model.so")), []
    library.model_input.restype = library.model_output.restype = ctypes.c_void_p
    for sample in samples:
        for index, array in enumerate(sample):
            assert library.model_input_bytes(index) == array.nbytes
            ctypes.memmove(library.model_input(index), array.tobytes(), array.nbytes)
        if by_layer:
            for index in range(len(program.layers)):
                library.model_run_layer(index)
        else:
            library.model_run()
        found.append(
            [
                ctypes.string_at(library.model_output(index), library.model_output_bytes(index))
                for index in range(len(model.graph.outputs))
            ]
        )
    return found


def on_device(device, path, samples):
    """Return each sample's outputs from the host, or from the firmware over its serial line.

    QEMU's UART takes in about 10 kB a second, so only a thorough run sends the inputs that way.
    Otherwise they are linked into the flash.
    """
    if device == "host":
        return on_host(path, samples)
    if IS_THOROUGH:
        return boards.on_board(device, path, samples).outputs
    data = b"".join(array.tobytes() for sample in samples for array in sample)

    def with_samples(model, kernels):
        program = generate(model, kernels)
        files = {
            "network.h": program.files["model.c"],
            "samples.h": 'static const char samples[] = "\\x'
            + data.hex(" ").replace(" ", "\\x")
            + '";',
            "model.c": Path(__file__).with_name("stored_inputs.c").read_text(),
        }
        return replace(program, files={**program.files, **files})

    with mock.patch.object(boards, "generate", with_samples):
        return boards.on_board(device, path, [[] for _ in samples]).outputs


def differing_layers(device, path, samples):
    """Describe each layer whose output is not TFLite Micro's."""
    found, expected = on_device(device, path, samples), on_micro(path, samples)
    graph = read_model(path).graph
    writers = {node.output(): node for node in graph.nodes}
    return [
        (node.op, [tensor.shape for tensor in node.inputs if tensor], node.attributes)
        for index, node in enumerate(map(writers.get, graph.outputs))
        if any(ours[index] != theirs[index] for ours, theirs in zip(found, expected, strict=True))
    ]


def on_micro(path, samples):
    micro, count, found = interpreter(path), len(read_model(path).graph.outputs), []
    for sample in samples:
        for index, array in enumerate(sample):
            micro.set_input(array, index)
        micro.invoke()
        found.append([micro.get_output(index).tobytes() for index in range(count)])
    return found


def seeded_inputs(path, count):
    """Make inputs of many spreads and centres, since plain noise all looks alike to a network."""
    rng, tensors = np.random.default_rng(0), read_model(path).graph.inputs

    def make(tensor, is_plain):
        if tensor.dtype == "float32":
            return (rng.integers(-400, 400, tensor.dims) / 32).astype(np.float32)
        values = rng.integers(-128, 128, tensor.dims)
        if not is_plain:
            values = np.clip(values * rng.uniform(0.1, 1.5) + rng.integers(-60, 60), -128, 127)
        return values.astype(np.int8).view(tensor.dtype)

    return [[make(tensor, index == 0) for tensor in tensors] for index in range(count)]
