import numpy as np
import pytest

from profiler_cli import InputError
from profiler_cli.analysis.estimate.training.options import parse_training_options
from profiler_cli.analysis.estimate.training.step import train
from profiler_cli.graph.formats.registry import read_model
from tests.support.command import mprof, results
from tests.support.onnx_models import save
from tests.support.sheets import ONLY_COMPUTE, ONLY_MEMORY, toy_device


def perceptron():
    """Its layers have 40,000, 200 and 2,000 FLOPs, and move 12,800, 1,600 and 1,400 bytes."""
    body = "fc1 = MatMul(x, a) relu = Relu(fc1) fc2 = MatMul(relu, b)"
    return save(f"g (float[10,100] x) => (float[10,5] fc2) {{ {body} }}", a=(100, 20), b=(20, 5))


def network(body, **weights):
    """Each activation has 100 values."""
    return save(f"g (float[10,10] x) => (float[10,10] y) {{ {body} }}", **weights)


def estimate(path=None, figures=ONLY_COMPUTE, dtype=None, **options):
    device, plan = (
        toy_device(**figures),
        parse_training_options(training=True, **{"optimizer": "sgd"} | options),
    )
    return train(read_model(path or perceptron()), 10, device, device.sheets[0], None, dtype, plan)


def nanoseconds(layer):
    times = layer.forward_ms, layer.backward_data_ms, layer.backward_weights_ms, layer.update_ms
    return tuple(round(time * 1e6) for time in times)


def test_each_gradient_of_a_product_costs_a_forward_pass_and_the_input_needs_none():
    step, warnings = estimate(samples=95)
    expected = [(40_000, 0, 40_000, 4000), (200, 200, 0, 0), (2000, 2000, 2000, 200)]
    assert list(map(nanoseconds, step.layers)) == expected
    assert (step.step_ms, step.epoch_s) == pytest.approx((0.0906, 10 * 0.0906e-3))
    assert (step.source, step.parameters, warnings) == ("estimated", 2100, [])


def test_the_traffic_of_each_pass():
    step, _ = estimate(figures=ONLY_MEMORY, optimizer="adam")
    # A ReLU's gradient reads two tensors and writes one. Adam reads four values and writes three.
    expected = [(12_800, 0, 12_800, 56_000), (1600, 2400, 0, 0), (1400, 1400, 1400, 2800)]
    assert list(map(nanoseconds, step.layers)) == expected


def test_a_product_of_two_activations_has_two_gradients_and_a_fork_adds_its_own_up():
    path = network("h = MatMul(x, w) r = Relu(h) p = MatMul(h, r) y = Add(p, x)", w=(10, 10))
    _, _, product, add = map(nanoseconds, estimate(path)[0].layers)
    assert (product, add) == ((2000, 2 * 2000 + 100, 0, 0), (100, 0, 0, 0))


def test_a_tied_weight_has_two_gradients_and_one_update():
    step, _ = estimate(network("h = MatMul(x, w) y = MatMul(h, w)", w=(10, 10)))
    assert list(map(nanoseconds, step.layers)) == [(2000, 0, 2000, 200), (2000, 2000, 2000, 0)]


def test_normalisation_is_not_folded_and_its_statistics_are_not_trained():
    body = "h = MatMul(x, w) y = BatchNormalization(h, s, b, m, v)"
    path = network(body, w=(10, 10), s=(10,), b=(10,), m=(10,), v=(10,))
    step, _ = estimate(path, ONLY_MEMORY)
    # Forward it reads 400 bytes twice and 160 of weights, and writes 400.
    assert nanoseconds(step.layers[1]) == (1360, 1200, 800 + 80, 20 * 12)
    assert (step.parameters, step.memory[0].weight_bytes) == (120, 140 * 4)


def test_memory_and_the_largest_batch():
    step, _ = estimate(figures={"memory": "100 kB"}, optimizer="adam")
    (memory,) = step.memory
    assert (memory.weight_bytes, memory.gradient_bytes) == (8400, 8400)
    # The input and the ReLU's output are kept, and the ReLU's two gradients are the largest pair.
    assert (memory.activation_bytes, memory.working_bytes) == (4000 + 800, 1600)
    assert (memory.optimizer_bytes, memory.total_bytes) == (16_800, 40_000)
    assert step.largest_batch == (100_000 - 33_600) // 640


def test_half_precision_halves_activations_and_keeps_16_bytes_a_parameter_under_adam():
    step, _ = estimate(dtype="float16", optimizer="adam")
    assert (step.memory[0].total_bytes, step.largest_batch) == (16 * 2100 + 6400 // 2, None)


def test_a_batch_that_does_not_fit_is_warned_of_and_fits_once_it_is_shared_out():
    options = {"workers": "1,2", "scaling": "strong", "exchange": "ring"}
    step, (warning,) = estimate(figures={"memory": "20 kB"}, **options)
    assert warning.endswith("The largest that fits is 5.")
    assert [point.fits for point in step.points] == [False, True]


def test_weak_scaling_keeps_the_step_and_adds_the_exchange_at_its_own_share():
    options = {"network": "1 GB/s", "network_share": "50%", "compute_share": 0.25}
    (point,) = estimate(workers=4, exchange="tree", samples=400, **options)[0].points
    # 8,400 bytes cross four times.
    assert (point.batch, point.compute_ms) == (40, pytest.approx(4 * 0.0906))
    assert point.exchange_ms == pytest.approx(0.0672)
    assert (point.speedup, point.epoch_s) == pytest.approx((4 * 0.3624 / 0.4296, 4.296e-3))


def test_strong_scaling_shares_out_all_but_the_weights_and_their_update():
    options = {"workers": 4, "scaling": "strong", "exchange": "ring"}
    (point,) = estimate(**options)[0].points
    assert (point.worker_batch, point.compute_ms) == (3, pytest.approx(0.3 * 0.0864 + 0.0042))
    (point,) = estimate(figures=ONLY_MEMORY, **options)[0].points
    # Of the passes' 33,800 bytes, 2 x 8,000 + 3 x 400 are weights or their gradients.
    assert point.compute_ms == pytest.approx(0.0172 + 0.3 * 0.0166 + 0.0252)


@pytest.mark.parametrize("layers", ["fc2", "*2", "fc2..", "fc2..fc2"])
def test_a_layer_on_another_device_has_its_rates_and_its_input_goes_there_and_back(layers):
    toy_device("fast", peak={"float32": "2 GFLOP/s"}, **ONLY_COMPUTE)
    step, _ = estimate(assign={layers: "fast.yaml"}, network="1 GB/s", network_share=1)
    (transfer,) = step.transfers
    assert (transfer.tensor, transfer.receiver, transfer.moved_bytes) == ("relu", "fast", 1600)
    assert step.step_ms == pytest.approx(0.0906 - 0.0062 / 2 + 0.0016)
    assert [(each.device, each.activation_bytes) for each in step.memory] == [
        ("toy", 4800),
        ("fast", 800),
    ]


def test_a_layer_without_weights_stays_with_its_input():
    step, _ = estimate(assign="fc1=toy.yaml:1")
    assert [layer.device for layer in step.layers] == ["toy:1", "toy:1", "toy"]
    assert "assign to toy:1" in estimate(assign="fc1=toy.yaml")[1][0]


def test_an_unknown_operator_makes_the_step_partial_and_the_largest_batch_unknown():
    path = network("h = MatMul(x, w) y = custom.Mystery(h)", w=(10, 10))
    step, (warning,) = estimate(path, {"memory": "1 GB"})
    assert (step.partial, step.largest_batch, step.layers[1].forward_ms) == (True, None, None)
    assert "y (Mystery)" in warning


def test_a_model_that_cannot_be_trained_is_refused():
    with pytest.raises(InputError, match="no weights"):
        estimate(network("y = Relu(x)"))
    weights = {"q": np.ones((10, 10), np.int8), "s": np.float32(1)}
    with pytest.raises(InputError, match="quantized"):
        estimate(network("w = DequantizeLinear(q, s) y = MatMul(x, w)", **weights))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"workers": "0,2"}, "--workers must be a whole number"),
        ({"workers": 1.5}, "--workers must be a whole number"),
        ({"workers": 11, "scaling": "strong"}, "cannot share a batch of 10"),
        ({"network": "nvlink"}, "Add --workers"),
        ({"workers": 2, "network": "infinband"}, 'Did you mean "infiniband"'),
        ({"workers": 2, "network": "10"}, "with its unit"),
        ({"workers": 2, "network": "0 GB/s"}, "--network must be from"),
        ({"compute_share": 60}, "must be from 0.1% to 100%"),
        ({"optimizer": "adamw"}, 'Did you mean "adam"'),
        ({"assign": "fc2"}, "LAYERS=DEVICE"),
        ({"assign": "conv*=v100"}, r'no layer matches "conv\*"'),
        ({"assign": "fc2..fc1=v100"}, "Swap them"),
        ({"assign": "fc2=v10"}, 'Did you mean "v100"'),
    ],
)
def test_a_mistaken_option_is_refused_with_its_flag(options, cause):
    with pytest.raises(InputError, match=cause):
        estimate(**options)


def test_a_flag_of_training_needs_training():
    assert parse_training_options(workers=(), exchange=(), assign=()) is None
    with pytest.raises(InputError, match=r"--samples has no effect alone\. Add --training"):
        parse_training_options(samples=1000)


def test_every_format_says_that_it_is_an_estimate():
    arguments = ["estimate", perceptron(), "--device", "v100", "--training", "--workers", "1,4"]
    arguments += ["--assign", "fc2=t4", "--samples", "1M"]
    lines = mprof(*arguments, "--layers").stdout.splitlines()
    headings = [line for line in lines if line[:1].isupper()]
    assert len(headings) == 5
    assert all("estimated" in line for line in headings)
    assert max(map(len, lines)) <= 80
    rows = mprof(*arguments, "--format", "csv").stdout.splitlines()[1:]
    assert ["estimated" in row for row in rows] == [True] * 8
    assert results(*arguments)[0]["training"]["source"] == "estimated"
