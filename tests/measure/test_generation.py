"""Generating tokens: the loop, its figures, and what it rejects."""

import json
from pathlib import Path
from statistics import fmean

import numpy as np
import onnx
import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.devices.local import machine
from tests.support import language_models as lm
from tests.support.command import mprof
from tests.support.lab import ready

PROMPT = [5, 17, 3, 42, 8, 8, 30]
QUICK = {"runs": 1, "warmup": 0, "threads": 1}


def generate(model, **options):
    (result,) = profiler_cli.profile(model, **QUICK | options).results
    assert result.status == "ok", result.error
    return result


def name_of_tokens(style):
    return {"unnamed": "words", "fixed": "token", "shifted": "token"}.get(style, "input_ids")


@pytest.mark.parametrize("style", lm.STYLES)
def test_the_tokens_are_those_of_a_loop_with_no_cache(style, device):
    prompt = {name_of_tokens(style): np.array([PROMPT])}
    result = generate(
        lm.decoder(style), inputs=prompt, generate=20, runs=2, warmup=1, device=device
    )
    assert result.generation.tokens == lm.greedy(PROMPT, 20)
    assert len(set(result.generation.tokens)) > 5
    assert result.static.kv_bytes_per_token == lm.BYTES_PER_TOKEN
    assert result.decoder.cache == {"shared": "shared", "fixed": "fixed", "shifted": "fixed"}.get(
        style, "growing"
    )


@pytest.mark.parametrize("style", ["optimum", "shared", "fixed"])
def test_a_depth_puts_seeded_tokens_before_the_prompt(style, device):
    prompt = {name_of_tokens(style): np.array([PROMPT])}
    result = generate(lm.decoder(style), inputs=prompt, depth=11, generate=9, runs=2, device=device)
    before = np.random.default_rng(0).integers(0, lm.VOCABULARY, 11 + len(PROMPT))[:11]
    assert result.generation.tokens == lm.greedy([*before, *PROMPT], 9)


@pytest.mark.parametrize("is_merged", [True, False])
def test_the_first_token_of_an_exported_folder_includes_its_encoder(is_merged, device):
    folder = lm.encoder_decoder("export", is_merged)
    result = generate(folder, inputs={"input_ids": np.array(PROMPT)}, generate=12, device=device)
    assert result.generation.tokens == lm.greedy([3], 12, encoded=PROMPT)
    assert result.generation.prompt_tokens == len(PROMPT)
    assert 0 < result.generation.encoder_ms < result.generation.ttft_ms
    assert result.model.file_bytes == sum(p.stat().st_size for p in Path(folder).glob("*.onnx"))


def test_latency_is_one_decoded_token_and_the_rates_follow_from_the_samples():
    result = generate(lm.decoder(), prompt=10, generate=5, runs=6, processes=3)
    found, latency = result.generation, result.latency
    assert [len(samples) for samples in latency.samples_ms] == [2 * 4] * 3
    assert found.decode_tokens_per_s == pytest.approx(1000 / fmean(np.ravel(latency.samples_ms)))
    assert found.ttft_ms == pytest.approx(np.mean(found.ttft_samples_ms))
    assert found.ttft_std_ms == pytest.approx(np.std(found.ttft_samples_ms, ddof=1))
    assert found.prefill_tokens_per_s == pytest.approx(10_000 / found.ttft_ms)
    assert found.token_ms == pytest.approx(np.median(np.reshape(latency.samples_ms, (6, 4)), 0))
    means = np.mean(found.ttft_samples_ms, axis=1)
    margin = 4.3027 * means.std(ddof=1) / 3**0.5  # Student's t for 2 degrees of freedom
    assert found.ttft_ci95_ms == pytest.approx(
        (means.mean() - margin, means.mean() + margin), abs=margin / 100
    )


@pytest.mark.parametrize(
    ("style", "limit"), [("optimum", 96), ("no_positions", 96), ("merged", 96), ("fixed", 40)]
)
def test_the_defaults_stay_within_the_limit_that_the_graph_shows(style, limit):
    result = generate(lm.decoder(style))
    assert result.decoder.max_context == limit
    assert result.generation.prompt_tokens + result.generation.new_tokens == limit


def test_a_config_gives_the_limit_only_if_it_is_this_models():
    model = lm.decoder()
    for vocabulary, limit in ((lm.VOCABULARY, 64), (f"{lm.VOCABULARY}.0", 64), (999, 96)):
        config = {"vocab_size": vocabulary, "max_position_embeddings": 64}
        Path("config.json").write_text(json.dumps(config))
        assert profiler_cli.inspect(model).results[0].decoder.max_context == limit


def test_sizes_still_time_one_call():
    result = generate(lm.decoder(), dims={"sequence_length": 4, "past_sequence_length": 6})
    assert (result.generation, result.decoder) == (None, None)
    assert result.model.inputs[0].shape == (1, 4)
    assert result.static.kv_bytes_per_token == lm.BYTES_PER_TOKEN


@pytest.mark.parametrize("style", ["optimum", "merged", "shared"])
def test_inspect_counts_the_prefill_and_the_middle_decode_step(style):
    (result,) = profiler_cli.inspect(
        lm.decoder(style), prompt=10, generate=6, depth=4, context=64
    ).results
    cost, weights = result.decoder, 3 * 16 * 16 + 16 * 50
    assert cost.cached_tokens == 16
    assert cost.decode_macs == result.static.macs == weights + 2 * 16 * 17
    assert cost.prefill_macs == 10 * (weights + 2 * 16 * 14)
    assert cost.cache_bytes == 64 * lm.BYTES_PER_TOKEN
    assert cost.memory_bytes == result.static.weight_bytes + cost.cache_bytes


def test_each_count_of_a_list_is_a_result():
    results = profiler_cli.inspect(lm.decoder(), prompt=[4, 8], generate=2, depth=[0, 16]).results
    assert [(r.decoder.prompt_tokens, r.decoder.depth) for r in results] == [
        (4, 0),
        (4, 16),
        (8, 0),
        (8, 16),
    ]
    assert results[1].model.varied_sizes == {"prompt": 4, "depth": 16}


def test_per_op_times_the_encoder_the_prefill_and_a_decode_step_apart(device):
    folder = lm.encoder_decoder("export", is_merged=True)
    result = generate(folder, prompt=8, generate=4, per_op=True, device=device)
    encoder, prefill = result.generation.phases
    assert "Tanh" in {row.op for row in encoder.layers}
    flops = [
        sum(row.flops or 0 for row in rows) for rows in (prefill.layers, result.latency.layers)
    ]
    assert flops[0] > 2 * 8 * 16 * 16 > flops[1] - 2 * (3 * 16 * 16 + 16 * 50) > 0


def test_nan_logits_are_reported(device):
    broken = lambda text: text.replace("Mul(raw, quarter)", "Sqrt(raw)")  # noqa: E731
    result = generate(lm.decoder(edit=broken), prompt=8, generate=3, device=device)
    assert result.latency.non_finite_outputs == {"logits": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": 95}, "a prompt of 95 and 2 new tokens need 97 positions, and its limit is 96"),
        ({"depth": 80, "prompt": 10, "generate": 10}, "Lower --prompt or --generate or --depth"),
        ({"prompt": 30, "generate": 8, "context": 32}, "need 38 positions, and --context is 32"),
        ({"context": 97}, "--context 97 is beyond its limit of 96"),
        ({"generate": 1}, "--generate must be a whole number from 2"),
        ({"prompt": 4, "batch": 2}, "one sequence at a time"),
        ({"prompt": 4, "dims": {"past_sequence_length": 3}}, "is for a single call"),
        (
            {"inputs": {"input_ids": np.array([[1, 50]])}},
            "token id 50, and its ids go from 0 to 49",
        ),
        ({"inputs": {"input_ids": np.ones((2, 3), int)}}, "one row of token ids"),
        ({"inputs": {"input_ids": np.ones(3, int)}, "prompt": 4}, "Drop one of them"),
        ({"interval_ms": 10}, "--interval does not apply"),
    ],
)
def test_counts_that_cannot_run_are_rejected_before_any_timing(options, message):
    with pytest.raises(InputError, match=message):
        profiler_cli.profile(lm.decoder(), **options)


def test_a_context_that_does_not_fit_in_memory_is_rejected(monkeypatch):
    monkeypatch.setattr(machine, "free_memory_bytes", lambda: 20_000)
    with pytest.raises(InputError, match=r"cache for 90 tokens 11\.2 KiB, and cpu has 19\.5 KiB"):
        profiler_cli.profile(lm.decoder("shared"), context=90)


def test_a_cache_with_no_output_is_rejected_and_still_counted_as_one_call():
    model = lm.decoder(edit=lambda text: text.replace(", float[] present_0_value", ""))
    with pytest.raises(
        InputError, match='no output continues its cache input "past_key_values_0_v'
    ):
        profiler_cli.profile(model)
    (result,) = profiler_cli.inspect(model).results
    assert result.decoder is None
    assert "count of a single call" in " ".join(result.warnings)


def test_an_output_with_only_the_new_keys_is_rejected():
    def edit(text):
        text = text.replace("float[] present_0_key", "float[] new_key_0")
        return text.replace("keys = Squeeze", "new_key_0 = Identity(k4) keys = Squeeze")

    with pytest.raises(InputError, match="returns the whole cache"):
        profiler_cli.profile(lm.decoder(edit=edit), carry="new_key_0=past_key_values_0_key")


def test_a_decoder_without_its_encoder_is_rejected():
    lm.encoder_decoder("export", is_merged=True)
    Path("export/encoder_model.onnx").unlink()
    with pytest.raises(InputError, match=r"Put it beside the decoder, as encoder_model\.onnx"):
        profiler_cli.profile("export")


def test_token_counts_are_rejected_for_a_model_that_does_not_generate():
    with pytest.raises(InputError, match="--prompt: example:kws generates no tokens"):
        profiler_cli.inspect("example:kws", prompt=4)


def test_a_folder_with_several_models_lists_them():
    lm.decoder(path="export/model.onnx")
    lm.decoder(path="export/model_q4.onnx")
    with pytest.raises(InputError, match=r"model\.onnx, model_q4\.onnx\. Name one, as in export/"):
        profiler_cli.inspect("export")


def test_budgets_check_the_rates_and_the_first_token():
    budgets = ["ttft=10s", "decode>=1 tok/s", "prefill>=1e12", "cache=1KiB"]
    result = generate(lm.decoder(), prompt=8, generate=4, budgets=budgets)
    assert [verdict.passed for verdict in result.budgets] == [True, True, False, False]
    assert result.budgets[3].value == 12 * lm.BYTES_PER_TOKEN


def test_every_format_shows_the_generation():
    flags = "--prompt 8 --generate 4 --runs 2 --processes 2 --per-op"
    flags += " -o r.json -o r.csv -o r.html -o bencher=b.json"
    done = mprof("profile", lm.decoder(), *flags.split())
    rate = json.loads(Path("r.json").read_text())["results"][0]["generation"]["decode_tokens_per_s"]
    assert "First token, ms" in done.stdout
    assert ", prefill (measured)" in done.stdout
    assert repr(rate) in Path("r.csv").read_text()
    assert "Time of each token" in Path("r.html").read_text()
    assert next(iter(json.loads(Path("b.json").read_text()).values()))["decode"]["value"] == rate
    assert "First token, ms" in mprof("report", "r.json").stdout


def test_a_sweep_has_token_axes_and_ranks_only_equal_work():
    lm.decoder("optimum", "a.onnx")
    lm.decoder("shared", "b.onnx")
    config = (
        "models: [a.onnx, b.onnx]\nprompt: [4, 8]\ngenerate: 3\nruns: 2\nprocesses: 2\ngoal: ttft\n"
    )
    Path("sweep.yaml").write_text(config + "warmup: 0\nthreads: 1\n")
    record = profiler_cli.sweep("sweep.yaml", "out")
    assert sorted(r.generation.prompt_tokens for r in record.results) == [4, 4, 8, 8]
    assert [ranking.work["tokens"] for ranking in record.sweep.rankings] == [
        "4 prompt and 3 new tokens",
        "8 prompt and 3 new tokens",
    ]


def slow_prefill(text):
    """Add work that grows with the fourth power of the new tokens, and changes no logit."""
    waste = """
        sides = Shape(input_ids)  side = Gather(sides, second)  area = Mul(side, side)
        square = Concat <axis = 0> (area, area)  filled = Expand(quarter, square)
        product = MatMul(filled, filled)  least = ReduceMin <keepdims = 0> (product)
        nothing = Sub(least, least)  plain = MatMul(y, head)  logits = Add(plain, nothing)"""
    return text.replace("logits = MatMul(y, head)", waste)


def test_a_gate_fails_on_the_first_token_alone():
    models = lm.decoder(path="a.onnx"), lm.decoder(path="b.onnx", edit=slow_prefill)
    options = {"prompt": 36, "generate": 40, "runs": 24, "warmup": 1, "threads": 1}
    (pair,) = profiler_cli.compare(*models, max_slowdown=9, **options).comparisons
    assert (pair.gate.verdict, pair.gate.metric) == ("fail", "ttft")
    assert pair.ttft.ratio > 10 > pair.latency.ratio


def test_a_model_is_compared_with_a_record_at_the_records_counts():
    record = profiler_cli.profile(lm.decoder(), prompt=6, generate=3, depth=2, **QUICK)
    again = profiler_cli.compare(record, "model.onnx").results[1].generation
    assert (again.prompt_tokens, again.new_tokens, again.depth) == (6, 3, 2)
    with pytest.raises(InputError, match="A runs 6 prompt and 3 new tokens at depth 2, and B 9"):
        profiler_cli.compare(record, "model.onnx", prompt=9, max_slowdown=0.05)


def test_an_estimate_gives_both_rates_and_the_longest_context_that_fits():
    sheet = (
        "performance: {cpu: {cores: 1, peak: {float32: 1 GFLOP/s}, bandwidth: 1 GB/s, "
        "launch: 5 us, compute_share: 50%, memory_share: 70%}}"
    )
    Path("tiny.yaml").write_text(f"kind: described\nhardware: {{ram: 25 KiB}}\n{sheet}\n")
    model, counts = lm.decoder("shared"), {"prompt": 4, "generate": 4}
    (result,) = profiler_cli.estimate(model, device="tiny.yaml", context=96, **counts).results
    found = result.generation
    assert (found.source, found.fits) == ("estimated", False)
    assert found.decode_tokens_per_s == pytest.approx(1000 / result.estimate.expected_ms)
    for context, fits in ((found.longest_context, True), (found.longest_context + 1, False)):
        record = profiler_cli.estimate(model, device="tiny.yaml", context=context, **counts)
        assert record.results[0].generation.fits is fits


def test_static_int8_names_the_quantizations_that_can_generate():
    with pytest.raises(InputError, match="with --quantize dynamic or int4"):
        profiler_cli.profile(lm.decoder(), quantize="int8")


def test_an_offset_in_all_of_a_tokens_logits_is_no_damage():
    from profiler_cli.graph.formats.registry import read_model
    from profiler_cli.measure.accuracy.io_matching import Port
    from profiler_cli.transform.convert import outputs, verify

    logits = np.random.default_rng(0).normal(size=(4, 1, 1, lm.VOCABULARY))
    model, port = read_model(Path(lm.decoder())), Port(("logits",))
    for found, r2 in ((logits + 9, 1), (logits / 2 + 9, 0.75)):
        pair = tuple(outputs.OutputSamples(port, list(side)) for side in (logits, found))
        plain = outputs.distance(*pair, False, -1)
        (centred,) = verify._with_centred_logits(model, [pair], [plain])
        assert (plain.r2, centred.r2) == (0, pytest.approx(r2))


@pytest.mark.parametrize("style", lm.STYLES)
def test_a_quantized_decoder_is_verified_and_generates(style):
    prompt = {name_of_tokens(style): np.array([PROMPT])}
    result = generate(lm.decoder(style), quantize="dynamic", inputs=prompt, generate=4)
    assert result.conversion.proof.r2 > 0.9


@pytest.mark.converters
def test_int4_quantizes_a_local_decoder_which_still_generates():
    result = generate(lm.decoder(), quantize="int4", min_r2=0, prompt=4, generate=4)
    assert len(result.generation.tokens) == 4
    assert "MatMulNBits" in {layer.op for layer in result.static.layers}


@pytest.mark.slow
def test_a_labs_worker_generates_with_an_encoder(start_lab):
    lab = start_lab()
    ready(lab.worker("a"))
    options = {"inputs": {"input_ids": np.array(PROMPT)}, "generate": 12}
    folder = lm.encoder_decoder("export", is_merged=False)
    remote = generate(folder, scheduler=lab.address, **options)
    assert remote.target.host == "a"
    assert remote.generation.tokens == generate(folder, **options).generation.tokens


def test_a_mask_that_fits_no_known_layout_of_the_cache_is_rejected():
    model = lm.decoder("fixed", edit=lambda text: text.replace("int64[1,40]", "int64[1,1]"))
    with pytest.raises(InputError, match="cannot tell which positions hold tokens"):
        profiler_cli.profile(model)


def test_an_encoders_own_input_survives_quantizing():
    folder = lm.encoder_decoder("export", is_merged=True)
    encoder = onnx.load(f"{folder}/encoder_model.onnx")
    encoder.graph.input[0].name = encoder.graph.node[0].input[1] = "features"
    onnx.save(encoder, f"{folder}/encoder_model.onnx")
    result = generate(folder, quantize="dynamic", inputs={"features": np.array([PROMPT])})
    assert result.method.generated_inputs == ()


def test_a_config_may_hold_any_text_and_has_a_limit():
    model, config = lm.decoder(), Path("config.json")
    config.write_text(json.dumps({"vocab_size": lm.VOCABULARY, "n_positions": 30, "a": "\ud800"}))
    assert profiler_cli.inspect(model).results[0].decoder.max_context == 30
    config.write_bytes(b" " * (2**24 + 1))
    with pytest.raises(InputError, match=r"config\.json is over 16"):
        profiler_cli.inspect(model)


def test_a_node_that_lacks_an_operand_leaves_the_limit_as_it_is():
    model = lm.decoder(edit=lambda text: text.replace("x = Add(", "odd = Gather(P) x = Add("))
    assert profiler_cli.inspect(model).results[0].decoder.max_context == lm.POSITIONS
