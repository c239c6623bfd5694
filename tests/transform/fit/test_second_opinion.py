"""Where TFLite Micro's outputs are in doubt, LiteRT is asked before anything is blamed."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from profiler_cli import fit
from profiler_cli.graph.rewrite import tflite_writer
from tests.support.command import mprof, results
from tests.support.copies import noise
from tests.support.micro import micro_outputs, rescaling_relu6
from tests.support.public import public_case
from tests.support.tflite_models import Builder


def litert_output(path, x):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def two_layers(has_overlapping_plan=False):
    """Only TFLite Micro reads a plan, so only there does a bad one spoil the outputs."""
    b = Builder()
    b.returns(b.dense(b.dense(b.input([1, 16]), 16, 16), 16, 16))
    if has_overlapping_plan:
        offsets = [-1 if tensor.buffer else 0 for tensor in b.graph.tensors]
        plan = np.int32([0, 0, len(offsets), *offsets])
        b.model.buffers.append(schema.BufferT(plan.view(np.uint8)))
        b.model.metadata = [schema.MetadataT("OfflineMemoryAllocation", len(b.model.buffers) - 1)]
    return b.save()


@pytest.mark.public_models
def test_a_dilated_network_that_tflite_micro_gets_wrong_is_fitted_and_then_right():
    source, x = public_case("tinyml/tcn_tf_int8.tflite"), noise(1, 128, 3, dtype="int8")
    finished = mprof("fit", source, "--device", "nucleo-f401re", "-o", "out.tflite")
    assert "the original file" in finished.stderr
    assert not np.array_equal(micro_outputs(source, x)[0], litert_output(source, x))
    np.testing.assert_array_equal(micro_outputs("out.tflite", x)[0], litert_output(source, x))


@pytest.mark.slow
def test_the_original_is_blamed_where_litert_sides_with_the_new_model():
    source, x = two_layers(has_overlapping_plan=True), noise(1, 16)
    expected = litert_output(source, x)
    assert not np.allclose(micro_outputs(source, x)[0], expected, atol=0.1)
    (result,) = results("fit", source, "--ram", "8KiB", "-o", "out.tflite")
    assert "gets the original model wrong" in result["warnings"][0]
    np.testing.assert_allclose(micro_outputs("out.tflite", x)[0], expected, atol=1e-3)


@pytest.mark.slow
def test_the_new_model_is_blamed_where_litert_sides_with_the_original(monkeypatch):
    pack = tflite_writer.pack
    monkeypatch.setattr(
        tflite_writer, "pack", lambda file, path, plan: pack(file, path, dict.fromkeys(plan, 0))
    )
    found = fit(two_layers(), "out.tflite").results[0].fit
    assert [(check.passed, check.against) for check in found.checks] == [
        (False, None),
        (True, None),
    ]
    assert not Path("out.tflite").exists()


@pytest.mark.slow
def test_a_model_that_tflite_micro_gets_wrong_either_way_does_not_fit_it():
    source, x = rescaling_relu6(), noise(1, 64, dtype="int8")
    assert np.abs(micro_outputs(source, x)[0].astype(int) - litert_output(source, x)).max() > 24
    text = mprof("fit", source, "--ram", "8KiB", "-o", "out.tflite", code=1).stdout
    assert "FAILED: in tflite-micro against the source in litert" in text
    assert "TFLite Micro's outputs differ from LiteRT's" in text
    assert not Path("out.tflite").exists()
    mprof("fit", source, "--ram", "8KiB", "--runtime", "mprof", "-o", "out.tflite")
