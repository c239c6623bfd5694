"""`optimize` from end to end. No test depends on which of two small models is faster."""

import itertools
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.measure.accuracy.datasets.base import spread
from tests.support import digits
from tests.support.command import mprof, refusal, results, start_mprof, validated
from tests.support.onnx_models import save
from tests.support.phones import starts_runner, wait_until
from tests.support.quantizing import dense_chain, vectors
from tests.support.tflite_models import Builder

pytestmark = pytest.mark.usefixtures("own_cache")
BRIEF = "--threads", "1", "--processes", "2", "--runs", "8"


def optimized(*arguments, code=0, method=BRIEF):
    record = validated(mprof("optimize", *arguments, *method, "--format=json", code=code).stdout)
    return record["optimization"], record["results"]


def run_again(command):
    program, *words = shlex.split(command)
    assert program == "mprof"
    return mprof(*words)


def journals(cache):
    lines = (
        line
        for path in cache.glob("searches/*/points.jsonl")
        for line in path.read_text().splitlines()
    )
    return [line for line in lines if '"type":"point"' in line]


@pytest.mark.slow
def test_a_planted_outlier_is_repaired_and_the_commands_make_the_same_file():
    source, data = dense_chain(layers=8, planted=3), vectors(count=120)
    flags = "--data", data, "--goal", "size", "--quantize", "none,int8", "-o", "best.onnx"
    found, (best, before) = optimized(source, *flags)
    assert found["default_floor"] == "cosine of at least 0.99 against the source"
    assert (found["search_items"], found["held_out_items"], best["evaluation"]["items"]) == (
        60,
    ) * 3
    assert set(best["conversion"]["float_layers"]) == {"fc3", "fc4"}
    assert best["paired"]["group"] == before["paired"]["group"]
    outcomes = {row["name"]: row["outcome"] for row in found["candidates"]}
    assert (outcomes["onnx int8"], outcomes["onnx original"]) == ("over_budget", "passed")
    (other,) = results(
        "evaluate", "best.onnx", "--data", vectors("new.npz", seed=9), "--reference", source
    )
    assert other["quality"]["cosine"] > 0.99

    written = Path("best.onnx").rename("first.onnx").read_bytes()
    run_again(found["commands"][0] + " --fresh")
    assert Path("best.onnx").read_bytes() == written
    run_again(found["profile_command"] + " --runs 2")
    for form in ("table", "md", "html"):
        assert "Wrote best.onnx" in mprof("report", "best.mprof.json", "--format", form).stdout


@pytest.mark.slow
def test_the_calibration_holds_no_item_of_the_verdict_and_labels_set_the_floor():
    flags = "--data", digits.data(), "--limit", "120", "--quantize", "int8", "-o", "best.onnx"
    found, (best,) = optimized(digits.as_onnx(), *flags)
    assert found["default_floor"] == "top1 within 0.01 of the source's"
    net, x, y = digits.trained()
    used = spread(len(y), 120, map(str, y))
    seen = {row.tobytes() for row in np.load("best.calibration.npz")["pixels"]}
    held_out = [n for n in used if x[n].tobytes() not in seen]
    assert len(held_out) == found["held_out_items"] == 60
    assert best["budgets"][0]["limit"] == pytest.approx(net.score(x[held_out], y[held_out]) - 0.01)


@pytest.mark.slow
def test_budgets_that_contradict_each_other_write_nothing_and_show_the_nearest():
    flags = "--budget", "size=40kB", "--budget", "cosine>=0.9999999", "--quantize", "none,dynamic"
    Path("best.onnx").write_text("mine")
    found, nearest = optimized(
        dense_chain(), "--data", vectors(), *flags, "-o", "best.onnx", code=1
    )
    assert "The budgets contradict each other" in found["obstacles"][0]
    failed = {verdict["name"] for r in nearest for verdict in r["budgets"] if not verdict["passed"]}
    assert failed == {"size", "cosine"}
    assert [(path.name, path.read_text()) for path in Path().glob("best*")] == [
        ("best.onnx", "mine")
    ]


@pytest.mark.slow
def test_a_budget_out_of_reach_shows_the_fastest_candidate_with_one_time():
    flags = "--budget", "latency=0.00001ms", "--budget", "cosine>=0.5", "--quantize", "none,dynamic"
    found, (nearest,) = optimized(
        dense_chain(), "--data", vectors(), *flags, "-o", "best.onnx", code=1
    )
    best_ms = float(found["obstacles"][0].partition("The best is ")[2].split()[0])
    assert best_ms == pytest.approx(nearest["latency"]["median_ms"], rel=0.006)


@pytest.mark.slow
@pytest.mark.parametrize("budgets", [[], ["--budget", "agreement>=0.5"]], ids=["default", "own"])
def test_a_second_output_is_never_given_up_for_the_goal(budgets):
    text = """g (float[N,32] x) => (float[N,2] logits, float[N,512] box) {
        [classes] logits = MatMul(x, w)
        large = MatMul(x, widen)
        [boxes] box = MatMul(large, gather)
    }"""
    rng, scales = np.random.default_rng(0), np.array([1e5] + [1] * 511)
    widen, gather = rng.standard_normal((32, 512)) * scales, rng.standard_normal((512, 512))
    weights = {"widen": widen.astype("f"), "gather": (gather / scales[:, None]).astype("f")}
    flags = "--data", vectors(), "--goal", "size", "--quantize", "none,dynamic", "-o", "best.onnx"
    found, (best, *_) = optimized(save(text, w=(32, 2), **weights), *flags, *budgets)
    assert best["quality"]["cosine"] > 0.99
    (whole,) = (row for row in found["candidates"] if row["name"] == "onnx dynamic u8s8")
    assert whole["outcome"] == ("failed" if budgets else "over_budget")


@pytest.mark.slow
def test_a_size_that_cannot_be_met_shows_how_near_the_smallest_quantization_comes():
    flags = "--budget", "size=1kB", "--quantize", "none,fp16,dynamic", "-o", "best.onnx"
    found, _ = optimized(dense_chain(), "--data", vectors(), *flags, code=1)
    assert [row["name"] for row in found["candidates"] if "fp16" in row["name"]] == []
    assert found["obstacles"][0].endswith("by onnx dynamic u8s8.")


def test_labels_that_are_values_are_not_passed_over():
    x = np.load(vectors())["x"]
    with pytest.raises(InputError, match="The labels need a metric"):
        profiler_cli.optimize(dense_chain(), "best.onnx", {"x": x, "y": np.hstack([x, x])})


@pytest.mark.slow
def test_a_killed_search_goes_on_and_measures_nothing_twice(own_cache):
    flags = dense_chain(), "--data", vectors(), "--goal", "size", "--quantize", "none,int8"
    with start_mprof("optimize", *flags, *BRIEF, "-o", "best.onnx") as process:
        wait_until(lambda: len(journals(own_cache)) >= 2)
        process.kill()
    before = journals(own_cache)[:2]
    assert not Path("best.onnx").exists()
    assert "Resuming" in mprof("optimize", *flags, *BRIEF, "-o", "best.onnx").stderr
    after = journals(own_cache)
    assert after[:2] == before
    assert len({json.loads(line)["key"] for line in after}) == len(after) > 2


@pytest.mark.slow
def test_the_time_limit_keeps_the_best_so_far_and_the_next_run_goes_on():
    flags = dense_chain(), "--data", vectors(), "--goal", "size", "--quantize", "none,int8"
    found, _ = optimized(*flags, "--time-limit", "1ms", "-o", "best.onnx")
    assert (found["is_complete"], len(found["candidates"]), found["commands"]) == (False, 1, [])
    assert Path("best.onnx").read_bytes() == Path("chain.onnx").read_bytes()
    assert optimized(*flags, "-o", "best.onnx")[0]["is_complete"]
    assert Path("best.onnx").stat().st_size < Path("chain.onnx").stat().st_size / 2


@pytest.mark.slow
def test_a_phone_that_is_lost_ends_the_search_and_nothing_measured_is_lost(phone, own_cache):
    runners = itertools.count()
    phone.on_request = lambda request: (
        starts_runner(request) and next(runners) >= 3 and phone.drop()
    )
    flags = [dense_chain(), "--data", vectors(), "--device", "pixel6", "--accelerator", "cpu"]
    flags += ["--goal", "size", "--quantize", "none,int8", "--wait", "1s", "-o", "best.onnx"]
    error = mprof("optimize", *flags, *BRIEF, code=3).stderr.splitlines()[-1]
    assert "pixel6 was disconnected" in error
    assert "Run the same command to go on" in error
    assert not Path("best.onnx").exists()
    before, phone.on_request = journals(own_cache), lambda request: None
    _, (best, _) = optimized(*flags)
    assert journals(own_cache)[: len(before)] == before != []
    assert (best["target"]["device"], best["conversion"]["quantize"]) == ("pixel6", "int8")


@pytest.mark.converters
def test_with_no_extension_both_formats_compete_and_the_winner_names_the_file():
    found, (best, *_) = optimized(
        dense_chain(), "--data", vectors(), "--quantize=int8", "-o", "best"
    )
    assert {row["name"] for row in found["candidates"]} == {"onnx int8", "tflite int8"}
    assert found["output"] == f"best.{best['model']['format']}"
    assert Path(found["output"]).stat().st_size == best["model"]["file_bytes"]


def wide_in_the_middle():
    """Two tensors of 27 KiB in int8 are alive at once."""
    b, fields = Builder(), {"strideH": 1, "strideW": 1}
    x, wide = b.input([1, 24, 24, 1]), [1, 24, 24, 48]
    for op, options, filters, shape in (
        ("CONV_2D", {"options": "Conv2D"}, (48, 1, 1, 1), wide),
        (
            "DEPTHWISE_CONV_2D",
            {"options": "DepthwiseConv2D", "depthMultiplier": 1},
            (1, 3, 3, 48),
            wide,
        ),
        ("CONV_2D", {"options": "Conv2D"}, (2, 1, 1, 48), [1, 24, 24, 2]),
    ):
        inputs = [x, b.constant(filters), b.constant((shape[3],))]
        x = b.op(op, inputs, shape, **options, **fields)
    return b.returns(x, signature="serving_default").save()


@pytest.mark.converters
@pytest.mark.qemu
def test_for_a_board_the_model_is_split_until_it_fits(own_cache, monkeypatch):
    shared = (own_cache / "environments").resolve().parent
    monkeypatch.setenv("MPROF_CACHE", str(shared))  # which spares fetching the compiler again
    np.savez("data.npz", x=np.random.default_rng(0).standard_normal((20, 24, 24, 1)))
    flags = ["--data", "data.npz", "--device", "qemu-m4", "--budget", "ram=40KiB"]
    source = wide_in_the_middle()
    flags += "--budget", "snr_db>=5", "--fresh", "-o", "best.tflite"
    found, (best,) = optimized(source, *flags, method=())  # with --runs, each would be simulated
    assert [row["outcome"] for row in found["candidates"] if "split" not in row["name"]] == [
        "over_budget"
    ]
    assert best["footprint"]["ram_bytes"] <= 40 * 1024
    written = Path("best.tflite").rename("first.tflite").read_bytes()
    for command in found["commands"]:
        run_again(command)
    assert Path("best.tflite").read_bytes() == written


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "optimize needs real inputs"),
        (["--data", "data.npz", "--limit", "19"], "19 items, too few to hold some out"),
        (["--data", "data.npz", "--budget", "macs=1k"], "quantizing removes none"),
        (["--data", "data.npz", "--budget", "top1>=0.9"], "needs the model to be scored"),
        (["--data", "data.npz", "--device", "cpu,gpu"], "takes one --device"),
        (["--data", "data.npz", "--runtime", "litert"], "--runtime does not take"),
    ],
)
def test_a_request_that_cannot_work_is_rejected_before_any_search(flags, message):
    vectors()
    assert message in refusal("optimize", dense_chain(), *flags, "-o", "best.onnx")


def test_the_source_is_never_replaced():
    before = dense_chain().read_bytes()
    with pytest.raises(InputError, match=r"chain\.onnx"):
        profiler_cli.optimize("chain.onnx", "chain.onnx", vectors())
    assert Path("chain.onnx").read_bytes() == before


@pytest.mark.slow
def test_a_broken_budget_suggests_a_command_that_meets_it():
    report = mprof("inspect", dense_chain(), "--budget", "size=40kB", code=1).stdout
    (command,) = (line for line in report.splitlines() if "mprof optimize" in line)
    assert "--budget size=40kB " in command
    vectors("DATA.npz")
    run_again(f"{command} --quantize int8 {shlex.join(BRIEF)}")
    assert Path("best.onnx").stat().st_size <= 40_000
