"""The portable kernels under AddressSanitizer and UBSan."""

import io
import subprocess
from itertools import chain
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from profiler_cli.devices.mcu.codegen import program
from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.every_operator import every_layer
from tests.devices.mcu.codegen.layers import Layers, tuned_layers
from tests.devices.mcu.codegen.running import (
    JUDGES,
    SANITIZERS,
    STRICT,
    cc,
    differences,
    on_micro,
    seeded_inputs,
    seeds,
    write,
)

pytestmark = pytest.mark.cc


def sanitized(path, samples):
    """Return each sample's outputs. A call may touch only its own tensors."""
    model = read_model(path)
    with mock.patch.object(program, "roll", wraps=program.roll) as rolling:
        write(program.generate(model, "portable"), ".")
    layout = rolling.call_args.args[0]
    spans = (
        f"{{{number}, {layout.offsets[tensor]}, {tensor.nbytes}}},"
        for number, (_, call) in enumerate(layout.steps)
        for tensor in (*call.reads, *call.writes)
        if tensor in layout.offsets
    )
    Path("spans.h").write_text("\n".join(spans))
    cc(*STRICT, *SANITIZERS, "-I.", Path(__file__).with_name("sanitized.c"), "-o", "model")
    data = b"".join(array.tobytes() for array in chain(*samples))
    options = {"capture_output": True, "env": {"ASAN_OPTIONS": "detect_leaks=0"}}
    done = subprocess.run(["./model"], input=data, **options)
    assert done.returncode == 0, done.stderr.decode()
    written = io.BytesIO(done.stdout)
    return [[written.read(tensor.nbytes) for tensor in model.graph.outputs] for _ in samples]


def with_extremes(path):
    samples = seeded_inputs(path, 2)
    return samples + [[np.full_like(a, end(a)) for a in samples[0]] for end in (np.min, np.max)]


def test_random_filters_stay_within_their_tensors_and_within_defined_c():
    for seed in seeds(1):
        samples = with_extremes(path := tuned_layers(seed))
        assert sanitized(path, samples) == on_micro(path, samples), seed


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("is_float", [False, True])
def test_every_operator_stays_within_its_tensors_and_within_defined_c(judge, is_float):
    for seed in seeds(2):
        samples = with_extremes(path := every_layer(seed, judge, is_float))
        assert not differences(path, sanitized(path, samples), JUDGES[judge](path, samples)), seed


def test_a_sum_beyond_32_bits_wraps():
    b, depth = Layers(), 70_000
    x = b.source([1, depth], (1.0, -128))
    weights = b.scaled(b.constant(np.full((1, depth), 127, np.int8)), [1.0])
    path = b.returns(
        b.layer("FULLY_CONNECTED", [x, weights], [1, 1], (2.0**25, 0), "FullyConnected")
    ).save()
    wrapped = (255 * 127 * depth - 2**32) / 2**25
    found = sanitized(path, [[np.full(depth, 127, np.int8)]])
    assert np.frombuffer(found[0][0], np.int8) == [round(wrapped)]
