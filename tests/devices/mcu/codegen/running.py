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
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.layers import random_values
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
    """Return each sample's outputs as bytes, from the portable kernels. None resets the state."""
    model, folder = read_model(path), Path(tempfile.mkdtemp(dir=Path.cwd()))
    program = generate(model, "portable")
    write(program, folder)
    cc(*STRICT, "-O1", "-shared", "-fPIC", folder / "model.c", "-o", folder / "model.so")
    library, found = ctypes.CDLL(str(folder / "model.so")), []
    library.model_input.restype = library.model_output.restype = ctypes.c_void_p
    for sample in samples:
        if sample is None:
            library.model_reset()
            continue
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


def differing_layers(device, path, samples, judge="micro"):
    return differences(path, on_device(device, path, samples), JUDGES[judge](path, samples))


def differences(path, found, expected):
    """Describe each layer whose output differs. Only floats may, in their last few bits."""
    graph = read_model(path).graph
    writers = {tensor: node for node in graph.nodes for tensor in node.outputs}

    def is_same(tensor, ours, theirs):
        if tensor.dtype != "float32":
            return ours == theirs
        return np.allclose(*(np.frombuffer(x, np.float32) for x in (ours, theirs)), 1e-5, 1e-5)

    return [
        (node.op, [(t.dtype, t.shape) for t in node.inputs if t], node.attributes)
        for index, (tensor, node) in enumerate((t, writers[t]) for t in graph.outputs)
        if not all(
            is_same(tensor, a[index], b[index]) for a, b in zip(found, expected, strict=True)
        )
    ]


def on_litert(path, samples):
    litert = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    found = []
    for sample in samples:
        for port, array in zip(litert.get_input_details(), sample, strict=True):
            litert.set_tensor(port["index"], array)
        litert.invoke()
        found.append([litert.get_tensor(p["index"]).tobytes() for p in litert.get_output_details()])
    return found


def on_micro(path, samples):
    micro, count, found = interpreter(path), len(read_model(path).graph.outputs), []
    for sample in samples:
        for index, array in enumerate(sample):
            micro.set_input(array, index)
        micro.invoke()
        found.append([micro.get_output(index).tobytes() for index in range(count)])
    return found


JUDGES = {"micro": on_micro, "litert": on_litert}


def seeded_inputs(path, count):
    """Make inputs of many spreads and centres, since plain noise all looks alike to a network."""
    rng, tensors = np.random.default_rng(0), read_model(path).graph.inputs

    def make(tensor, is_plain):
        if tensor.dtype == "float32":
            return (rng.integers(-400, 400, tensor.dims) / 32).astype(np.float32)
        if tensor.dtype not in ("int8", "uint8"):
            return random_values(rng, tensor.dims, tensor.dtype)
        values = rng.integers(-128, 128, tensor.dims)
        if not is_plain:
            values = np.clip(values * rng.uniform(0.1, 1.5) + rng.integers(-60, 60), -128, 127)
        return values.astype(np.int8).view(tensor.dtype)

    return [[np.asarray(make(tensor, index == 0)) for tensor in tensors] for index in range(count)]
