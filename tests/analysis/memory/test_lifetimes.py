from tests.support.onnx_models import static


def test_inputs_live_from_the_start_outputs_to_the_end_and_unused_tensors_for_a_step():
    text = """g (float[10] x, float[100] late) => (float[10] early, float[1] y) {
        early = Relu(x)
        unused = Concat <axis = 0> (early, early)
        y = ReduceSum(late)
    }"""
    cost = static(text)
    assert [layer.live_bytes for layer in cost.layers] == [
        40 + 400 + 40,
        400 + 40 + 80,
        400 + 40 + 4,
    ]
    assert (cost.peak_live_bytes, cost.no_reuse_bytes) == (520, 564)
    assert cost.arena_bytes == 400 + 48 + 80
