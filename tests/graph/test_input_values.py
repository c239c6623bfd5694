"""Values given with --input choose branches and lengths."""

import numpy as np
import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.measure.accuracy.outputs import generated_inputs
from tests.support.decoders import decoder_with_length_inputs, grouped_decoder, grouped_macs
from tests.support.onnx_models import inspected, save

QUICK = {"runs": 1, "warmup": 0}


def two_rates():
    text = """g (float[1,samples] audio, int64 rate) => (float[] y) <int64 high = {16000}> {
        is_high = Equal(rate, high)
        y = If(is_high) <
            then_branch = a () => (float[] p) { p = MatMul(audio, wide) },
            else_branch = b () => (float[] q) { q = MatMul(audio, narrow) }
        >
    }"""
    return save(text, wide=(64, 8), narrow=(32, 8))


def counted(result):
    return result.static.macs, result.static.totals


@pytest.mark.parametrize(("samples", "rate"), [(64, 16000), (32, 8000), (64, 16000.0)])
def test_a_value_chooses_the_branch_and_the_other_causes_no_error(samples, rate):
    options = {"dims": {"samples": samples}, "inputs": {"rate": np.array(rate)}}
    (result,) = profiler_cli.profile(two_rates(), **options, **QUICK).results
    assert (result.status, *counted(result)) == ("ok", samples * 8, "exact")


def test_the_branch_that_a_value_chooses_must_take_the_shapes():
    with pytest.raises(InputError, match="cannot take 1x32 and 64x8"):
        inspected(two_rates(), dims={"samples": 32}, inputs={"rate": np.array(16000)})


@pytest.mark.parametrize("samples", [64, 32])
def test_with_no_value_the_branch_that_fits_is_counted_and_timed(samples):
    path, dims = two_rates(), {"samples": samples}
    assert counted(inspected(path, dims=dims)) == (samples * 8, "upper_bound")
    (result,) = profiler_cli.profile(path, dims=dims, **QUICK).results
    assert (result.status, *counted(result)) == ("ok", samples * 8, "observed")


def test_shapes_that_suit_no_branch_are_an_error():
    with pytest.raises(InputError, match="cannot take 1x5"):
        inspected(two_rates(), dims={"samples": 5})


def test_a_size_that_only_one_branch_needs_is_not_solved():
    assert inspected(two_rates()).model.defaulted_dims == ("samples",)


def test_a_value_chooses_the_branch_that_then_decides_a_dimension():
    result = inspected(two_rates(), inputs={"rate": np.array(8000)})
    assert (result.model.dims, *counted(result)) == ({"samples": 32}, 32 * 8, "exact")


def repeated(width=4):
    text = f"""g (float[1,{width}] x, int64 steps) => (float[] y) <bool go = {{1}}> {{
        y = Loop <body = b (int64 i, bool c, float[] a) => (bool d, float[] e) {{
            d = Identity(c)
            e = MatMul(a, w)
        }}> (steps, go, x)
    }}"""
    return save(text, w=(4, 4))


def test_a_value_sets_a_trip_count():
    assert counted(inspected(repeated(), inputs={"steps": np.array(7)})) == (7 * 16, "exact")


def test_a_loop_that_never_runs_causes_no_error():
    result = inspected(repeated("F"), dims={"F": 5}, inputs={"steps": np.array(0)})
    assert (result.model.outputs[0].shape, *counted(result)) == ((1, 5), 0, "exact")


def test_a_few_floats_set_a_size():
    text = 'g (float[1,1,8,8] x, float[4] s) => (float[] y) { y = Resize(x, "", s) }'
    result = inspected(save(text), inputs={"s": np.array([1, 1, 2, 0.5])})
    assert (result.model.outputs[0].shape, result.static.totals) == ((1, 1, 16, 4), "exact")


@pytest.mark.parametrize(
    ("past", "last", "total"), [(127, 127, 128), (512, 15, 16), (512, 15, 512)]
)
def test_attention_counts_the_keys_that_its_lengths_give(past, last, total):
    inputs = {"last_keys": np.array([last]), "total": np.array(total)}
    result = inspected(decoder_with_length_inputs(), dims={"past": past, "new": 1}, inputs=inputs)
    assert counted(result) == (grouped_macs(1, last + 1), "exact")
    assert result.model.outputs[1].shape == (1, 2, max(past, total), 8)


def test_the_lengths_of_one_item_stand_for_a_whole_batch():
    inputs = {"last_keys": np.array([15]), "total": np.array(64)}
    dims = {"past": 64, "new": 1}
    result = inspected(decoder_with_length_inputs(), batch=3, dims=dims, inputs=inputs)
    assert result.static.macs == 3 * grouped_macs(1, 16)


def test_a_mask_tells_how_much_of_a_shared_buffer_is_in_use():
    dims = {"sequence_length": 1, "past_sequence_length": 64}
    mask = (np.arange(64) < 10).astype(np.int64)[None]
    result = inspected(grouped_decoder()[0], dims=dims, inputs={"mask": mask})
    assert counted(result) == (grouped_macs(1, 10), "exact")


def test_generated_lengths_use_the_whole_cache():
    dims = {"past": 31, "new": 1}
    (result,) = profiler_cli.profile(decoder_with_length_inputs(), dims=dims, **QUICK).results
    assert (result.status, *counted(result)) == ("ok", grouped_macs(1, 32), "observed")


def test_a_recurrent_layer_runs_for_its_longest_item():
    text = """g (float[20,2,3] x, int32[2] lengths) => (float[] y) {
        y = RNN <hidden_size = 5> (x, w, r, , lengths)
    }"""
    result = inspected(save(text, w=(1, 5, 3), r=(1, 5, 5)), inputs={"lengths": np.array([4, 7])})
    assert result.static.macs == 7 * 2 * (15 + 25)


def test_a_shared_buffer_counts_as_full_unless_its_length_is_given():
    text = """g (float[1,1,8] q, float[1,2,30,4] k, float[1,2,30,4] v, int32[1] used)
        => (float[] y, float[] new_k, float[] new_v) {
        y, new_k, new_v = com.microsoft.MultiHeadAttention <num_heads = 2>
            (q, q, q, , , , k, v, used)
    }"""
    path = save(text)
    assert inspected(path).static.macs == 2 * 8 * 30
    assert inspected(path, inputs={"used": np.array([9])}).static.macs == 2 * 8 * 10
    assert generated_inputs(read_model(path), {}, seed=0)[3] == [29]
