"""The portable kernels under AddressSanitizer and UBSan."""

import subprocess
from itertools import chain
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from profiler_cli.devices.mcu.codegen import emit, program
from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.layers import Layers, other_layers, tuned_layers
from tests.devices.mcu.codegen.running import (
    SANITIZERS,
    STRICT,
    cc,
    on_micro,
    seeded_inputs,
    seeds,
    write,
)

pytestmark = pytest.mark.cc


def sanitized(path, samples):
    """Return the bytes of all outputs. A layer may touch only its own tensors."""
    with mock.patch.object(emit, "TableEmitter", wraps=emit.TableEmitter) as listing:
        compiled = program.generate(read_model(path), "portable")
    offsets = listing.call_args.args[1].offsets
    spans = (
        f"{{{number}, {offsets[tensor]}, {tensor.nbytes}}},"
        for number, node in enumerate(compiled.layers)
        for tensor in (*node.inputs, *node.outputs)
        if tensor in offsets
    )
    write(compiled, ".")
    Path("spans.h").write_text("\n".join(spans))
    cc(*STRICT, *SANITIZERS, "-I.", Path(__file__).with_name("sanitized.c"), "-o", "model")
    data = b"".join(array.tobytes() for array in chain(*samples))
    options = {"capture_output": True, "env": {"ASAN_OPTIONS": "detect_leaks=0"}}
    done = subprocess.run(["./model"], input=data, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@pytest.mark.parametrize("layers", [tuned_layers, other_layers])
def test_random_layers_stay_within_their_tensors_and_within_defined_c(layers):
    for seed in seeds(1):
        path = layers(seed)
        samples = seeded_inputs(path, 2)
        samples += [
            [np.full_like(a, extreme(a)) for a in samples[0]] for extreme in (np.min, np.max)
        ]
        assert sanitized(path, samples) == b"".join(chain(*on_micro(path, samples))), seed


def test_a_sum_beyond_32_bits_wraps():
    b, depth = Layers(), 70_000
    x = b.source([1, depth], (1.0, -128))
    weights = b.scaled(b.constant(np.full((1, depth), 127, np.int8)), [1.0])
    path = b.returns(
        b.layer("FULLY_CONNECTED", [x, weights], [1, 1], (2.0**25, 0), "FullyConnected")
    ).save()
    wrapped = (255 * 127 * depth - 2**32) / 2**25
    found = sanitized(path, [[np.full(depth, 127, np.int8)]])
    assert np.frombuffer(found, np.int8) == [round(wrapped)]
