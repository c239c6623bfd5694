"""`fit --runtime mprof`: the linked image's verdict, tiles as loops, and their cost in time."""

from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.core.errors import DeviceError
from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.rewrite.tflite_writer import TfliteContents
from profiler_cli.graph.rewrite.tiles import Tiling
from profiler_cli.transform.fit.tiling_cost import Split, TilingCostModel
from tests.devices.mcu.codegen.running import on_host, on_micro, seeded_inputs
from tests.devices.mcu.codegen.usual_layers import UsualLayers
from tests.support.boards import on_board
from tests.support.command import mprof
from tests.support.public import public_model


def bottleneck(height):
    """Save an inverted residual block, whose inner tensors are 12 times its input."""
    b, shape, scale = UsualLayers(), [1, height, 32], (0.05, -3)
    x = b.source([*shape, 4], scale)

    def convolved(name, options, source, filters, channels, **fields):
        inputs = [source, b.stored(filters, (0.003, 0))]
        return b.layer(
            name, inputs, [*shape, channels], scale, options, strideH=1, strideW=1, **fields
        )

    y = convolved("CONV_2D", "Conv2D", x, [48, 1, 1, 4], 48)
    y = convolved("DEPTHWISE_CONV_2D", "DepthwiseConv2D", y, [1, 3, 3, 48], 48, depthMultiplier=1)
    y = convolved("CONV_2D", "Conv2D", y, [4, 1, 1, 48], 4)
    return b.returns(b.layer("ADD", [x, y], [*shape, 4], scale, "Add")).save(f"{height}.tflite")


def split(height):
    """Leave room for the input, the output and a few rows."""
    ram_bytes, path = 2 * 128 * height + 16 * 1024, Path(f"split{height}.tflite")
    (result,) = profiler_cli.fit(
        bottleneck(height), path, ram_bytes=ram_bytes, runtime="mprof"
    ).results
    assert result.fit.written
    return path, result


def tiled(height):
    """Cut it into four bands of columns, and those into single rows."""
    model, path = read_model(bottleneck(height)), Path(f"tiled{height}.tflite")
    contents, tiling = TfliteContents(model), Tiling(1, height, True, 2, 4)
    contents.write(TilingCostModel(model.graph, contents).apply([Split(0, 4, tiling)]), path)
    return path


@pytest.mark.cc
@pytest.mark.slow
def test_four_times_the_tiles_take_no_more_calls_and_give_the_same_bytes():
    few, many = tiled(24), tiled(96)
    short, long = (generate(read_model(path), "dsp") for path in (few, many))
    assert len(long.layers) > 3.9 * len(short.layers)
    assert long.weight_bytes == short.weight_bytes
    assert long.code_bytes - short.code_bytes <= 2 * (len(long.layers) - len(short.layers)) + 64
    samples = seeded_inputs(many, 2)
    expected = on_micro(Path("96.tflite"), samples)
    assert on_host(many, samples) == on_host(many, samples, by_layer=True) == expected


@pytest.mark.qemu
@pytest.mark.parametrize(("device", "kernels"), [("qemu-m4", "dsp"), ("qemu-m55", "helium")])
def test_the_ram_and_the_time_that_it_reports_hold_in_the_emulator(device, kernels):
    path, result = split(48)
    whole, tiled = (on_board(device, each, [[]]) for each in (Path("48.tflite"), path))
    assert tiled.ram_bytes <= result.budgets[0].value
    before, after = (needs.instructions[kernels] for needs in (result.fit.before, result.fit.after))
    assert after / before == pytest.approx(tiled.instructions / whole.instructions, abs=0.05)


@pytest.mark.public_models
@pytest.mark.qemu
def test_mobilenet_v2_runs_in_224_kib_for_a_fifth_more_instructions():
    source = public_model("mobilenet_v2_int8.tflite")
    profiler_cli.fit(source, "out.tflite", ram_bytes=224 * 1024, runtime="mprof", time_limit_s=600)
    whole, tiled = (on_board("qemu-m4", path, [[]]) for path in (source, "out.tflite"))
    assert tiled.ram_bytes <= 224 * 1024
    assert tiled.instructions <= 1.2 * whole.instructions
    assert tiled.outputs == whole.outputs


@pytest.mark.slow
def test_the_report_says_when_only_one_runtime_fits():
    words = "fit", bottleneck(96), "--ram", "36KiB", "-o", "out.tflite"
    assert "Only mprof's C fits, in" in " ".join(mprof(*words, code=1).stdout.split())
    text = " ".join(mprof(*words, "--runtime", "mprof").stdout.split())
    assert "Only mprof's C fits with this file: TFLite Micro needs" in text
    assert "Splitting costs time in mprof's C: +" in text


def test_a_model_that_tflite_micro_cannot_run_is_sent_to_the_c():
    b = UsualLayers()
    with pytest.raises(DeviceError, match=r"no kernel for GELU\. Only mprof's C runs it"):
        profiler_cli.fit(b.returns(b.curve("GELU")).save(), "out.tflite", ram_bytes=2**20)
