from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.measure.inputs.workload import make_workload
from tests.support.onnx_models import save, tiny
from tests.support.public import MINILM, PIPER, public_model
from tests.support.tflite_models import Builder


def generated(path, seed=0, **dims):
    workload = make_workload(read_model(path, ShapeRequest(dims=dims)), {}, seed, Path())
    return {feed.name: np.fromfile(feed.path, feed.dtype) for feed in workload.input_files}


def run(path, **options):
    (result,) = profiler_cli.profile(path, runs=1, warmup=0, **options).results
    return result


@pytest.mark.public_models
def test_token_ids_spread_over_their_own_table_and_masks_are_ones():
    inputs = generated(public_model(MINILM), sequence_length=128)
    assert 0 <= inputs["input_ids"].min() < 15_000 < inputs["input_ids"].max() < 30_522
    assert set(inputs["token_type_ids"]) == {0, 1}
    assert set(inputs["attention_mask"]) == {1}


@pytest.mark.public_models
def test_a_length_input_is_the_length_of_its_sequence():
    assert generated(public_model(PIPER), phonemes=12)["input_lengths"].tolist() == [12]
    assert run(public_model(PIPER), dims={"phonemes": 12}).status == "ok"


def test_ids_are_found_through_casts_and_reshapes():
    text = """g (float[4,50] x) => (float[] y) <int64[1] flat = {-1}> {
        whole = Cast <to = 7> (x)
        ids = Reshape(whole, flat)
        y = Gather <axis = 1> (table, ids)
    }"""
    assert set(generated(save(text, table=(9, 3)))["x"]) == {0, 1, 2}


def test_tflite_ids_stay_in_their_table_and_quantized_values_take_their_range():
    b = Builder()
    ids, pixels = b.input([200], "int32", "ids"), b.input([4000], "int8", "pixels")
    inputs = generated(
        b.returns(b.op("EMBEDDING_LOOKUP", [ids, b.constant((5, 2))], [200, 2]), pixels).save()
    )
    assert set(inputs["ids"]) == set(range(5))
    assert (inputs["pixels"].min(), inputs["pixels"].max()) == (-128, 127)


def test_the_seed_decides_the_inputs():
    first, again, other = (generated(tiny(), seed)["x"].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "kind",
    ["bool", "string", "uint8", "int32", "uint64", "float16", "double", "bfloat16", "float8e4m3fn"],
)
def test_an_onnx_input_of_any_type_runs(kind):
    ports = f"({kind}[2,3] x, {kind} s) => ({kind}[2,3] y, {kind} t)"
    result = run(save(f"g {ports} {{ y = Identity(x) t = Identity(s) }}"))
    assert (result.status, result.error) == ("ok", None)


@pytest.mark.parametrize("kind", ["bool", "string", "uint8", "int16", "int64", "complex64"])
def test_a_tflite_input_of_any_type_runs(kind):
    b = Builder()
    result = run(
        b.returns(b.op("SHAPE", [b.input([2, 3], kind)], [2], "int32", "Shape", outType=2)).save()
    )
    assert (result.status, result.error) == ("ok", None)


def test_an_input_that_cannot_be_fed_is_unsupported():
    result = run(save("g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }"))
    assert (result.status, result.static.exact) == ("unsupported", False)


def test_inputs_larger_than_memory_are_refused():
    with pytest.raises(InputError, match="more than this machine's memory"):
        run(save("g (float[N,N] x) => (float[] y) { y = Relu(x) }"), dims={"N": 10**8})


LOOKUP = "g (int32[N] ids) => (float[] y) { y = Gather(table, ids) }"


def test_a_real_input_sets_the_shape_and_reaches_the_model():
    path = save(LOOKUP, table=(5, 2))
    np.save("good.npy", np.array([0, 4, 2], ">i8"))
    np.savez("bad.npz", ids=[0, 99])
    assert run(path, inputs={"ids": "good.npy"}).model.outputs[0].shape == (3, 2)
    assert "idx=99" in run(path, inputs={"": "bad.npz"}).error


@pytest.mark.parametrize("values", [[0.5], [2**40], ["one"]])
def test_values_that_the_inputs_type_would_change_are_refused(values):
    with pytest.raises(InputError, match="int32, cannot hold"):
        run(save(LOOKUP, table=(5, 2)), inputs={"ids": values})


def test_a_pickle_is_never_loaded():
    np.save("objects.npy", np.array([{}], object))
    with pytest.raises(InputError, match=r"numpy\.save"):
        run(tiny(), inputs={"x": "objects.npy"})
