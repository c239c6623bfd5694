"""Any run of layers, in any tiling, must give what the real runtimes give for the whole."""

import os
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnxruntime import InferenceSession

from profiler_cli.analysis.static import analyse
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.rewrite.onnx_writer import OnnxContents
from profiler_cli.graph.rewrite.tflite_writer import TfliteContents
from profiler_cli.graph.rewrite.tiles import Tiling, UntileableError
from profiler_cli.graph.rewrite.windows import fold_pads
from profiler_cli.transform.fit.tiling_cost import Split, TilingCostModel
from tests.support.micro import micro_outputs
from tests.support.networks import random_onnx, random_tflite

SEEDS = range(int(os.environ.get("MPROF_TEST_SEEDS", 25)))


def tiled_copies(model, contents, seed):
    """Yield the file with its pads folded, and then with a random stage in a random tiling."""
    rng, graph = random.Random(seed), fold_pads(model.graph, contents)[0]
    costs, path = TilingCostModel(graph, contents), Path(f"tiled.{model.format}")
    contents.write(graph, path)
    yield None, path
    for _ in range(6):
        begin = rng.randrange(-(-len(costs.steps) // 2))
        end = rng.randint(begin + 1, len(costs.steps))
        axes = rng.sample(range(len(graph.inputs[0].dims)), 2)
        tiling = Tiling(
            axes[0], rng.choice([2, 3, 4, 11]), rng.random() < 0.6, axes[1], rng.choice([1, 1, 2])
        )
        try:
            if all(map(costs.can_split, costs.steps[begin:end])):
                contents.write(costs.apply([Split(begin, end, tiling)]), path)
                yield tiling, path
        except UntileableError:
            pass


def litert_outputs(path, x):
    kernels = OpResolverType.BUILTIN_REF
    run = Interpreter(str(path), experimental_op_resolver_type=kernels).get_signature_runner()
    return [array for _, array in sorted(run(arg0=x).items())]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_tiled_tflite_models_are_bit_identical_in_tflite_micro_and_litert(dtype):
    tilings = []
    for seed in SEEDS:
        model = read_model(random_tflite(seed, dtype))
        x = np.random.default_rng(0).uniform(-100, 100, model.graph.inputs[0].dims).astype(dtype)
        count, macs = len(model.graph.outputs), analyse(model).macs
        expected = [*micro_outputs(model.path, x, count), *litert_outputs(model.path, x)]
        for tiling, path in tiled_copies(model, TfliteContents(model), seed):
            found = [*micro_outputs(path, x, count), *litert_outputs(path, x)]
            assert all(map(np.array_equal, found, expected)), (seed, tiling)
            if tiling and tiling.keeps_overlap and tiling.bands == 1:
                assert analyse(read_model(path)).macs <= macs, (seed, tiling)
            tilings += filter(None, [tiling])
    assert len({(t.strip_axis, t.keeps_overlap) for t in tilings if t.strip_axis}) == 6


def test_tiled_onnx_models_are_valid_and_give_the_same_outputs_in_onnxruntime():
    tilings = []
    for seed in SEEDS:
        model = read_model(Path(random_onnx(seed)))
        x = np.random.default_rng(0).standard_normal(model.graph.inputs[0].dims, "f")
        expected = InferenceSession(model.path).run(None, {"x": x})
        for tiling, path in tiled_copies(model, OnnxContents(model), seed):
            onnx.checker.check_model(path, full_check=True)
            for ours, theirs in zip(
                InferenceSession(path).run(None, {"x": x}), expected, strict=True
            ):
                np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4, err_msg=str((seed, tiling)))
            tilings += filter(None, [tiling])
    assert len({(t.strip_axis, t.keeps_overlap) for t in tilings}) == 8
