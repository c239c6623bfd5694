import csv
import io
from pathlib import Path

import numpy as np
import pytest

from benchmarks.large_models import fan, write
from profiler_cli import InputError, plan_memory
from profiler_cli.analysis.memory import order
from tests.support.command import mprof, refusal, results
from tests.support.micro import micro_outputs, wheel_build
from tests.support.onnx_models import save
from tests.support.public import PIPER, public_model, reference_rows
from tests.support.tflite_models import Builder

RESIDUAL = """g (float[100] x) => (float[100] y) {
    [first] a = Relu(x)
    [second] b = Neg(a)
    [third] c = Softmax(b)
    [last] y = Add(a, c)
}"""
PROBLEM = "id,lower,upper,size\nb1,0,3,4\nb2,3,9,4\nb3,0,9,4\nb4,9,21,4\nb5,0,21,4000\n"


def planned(model, **options):
    return plan_memory(model, **options).results[0].memory


@pytest.mark.public_models
@pytest.mark.parametrize("row", reference_rows())
def test_the_heuristics_meet_the_lower_bound_and_the_arena_is_tflite_micros(row):
    runtime = "tflm" if row["tflm_head"] else None
    memory = planned(public_model(row["model"]), time_limit_s=0, runtime=runtime)
    assert memory.arena_bytes <= 1.01 * memory.lower_bound_bytes
    if row["peak_live_bytes"]:
        assert 0 <= memory.lower_bound_bytes - int(row["peak_live_bytes"]) < 32
    if micro := memory.tflm:
        assert micro.head_bytes == int(row["tflm_head"])
        wheel = wheel_build(micro)
        assert wheel.head_bytes + wheel.tail_bytes == int(row["tflm_total"]) <= wheel.arena_bytes


def test_the_smallest_arena_runs_and_a_smaller_one_does_not():
    b = Builder()
    x = b.input([1, 4])
    for _ in range(60):
        x = b.op("RELU", [x], [1, 4])
    path, ones = b.returns(x).save(), np.ones((1, 4), "f")
    micro = wheel_build(planned(path, runtime="tflm").tflm)
    assert micro.arena_bytes > micro.head_bytes + micro.tail_bytes
    assert micro_outputs(path, ones, arena_bytes=micro.arena_bytes)[0].sum() == 4
    with pytest.raises(RuntimeError):
        micro_outputs(path, ones, arena_bytes=micro.arena_bytes - 16)


@pytest.mark.slow
def test_the_report_for_a_firmware_author():
    text = " ".join(mprof("memory", "example:kws", "--runtime", "tflm").stdout.split())
    assert text.startswith("TFLite Micro RAM: arena")
    for words in ("Alive at the peak", "Bytes 16,000 16,000", "optimal", "of any build"):
        assert words in text
    assert "█" not in text
    assert "AddAveragePool2D, AddConv2D, AddDepthwiseConv2D, AddFullyConnected" in text
    (result,) = results("memory", "example:kws", "--runtime", "tflm", "-o", "saved.json")
    # The pool's 64 channels in 32 bits, and a block of 124 channels for 4 x 3 x 3 taps.
    micro = result["memory"]["tflm"]
    assert (micro["dsp_scratch_bytes"], micro["helium_scratch_bytes"]) == (256, 4 * 124 * 9)
    assert "█" in mprof("report", "saved.json", "--all").stdout
    assert "```text" in mprof("report", "saved.json", "--format", "md", "--all").stdout


@pytest.mark.public_models
def test_what_tflite_micro_cannot_run_is_unsupported_and_still_planned():
    b = Builder()
    path = b.returns(b.op("RELU", [b.op("GELU", [b.input([4])], [4])], [4])).save()
    (result,) = results("memory", path, "--runtime", "tflm", code=3)
    micro = result["memory"]["tflm"]
    assert (micro["operators"], micro["missing_operators"]) == (["AddRelu"], ["GELU"])
    assert (result["status"], result["memory"]["arena_bytes"]) == ("unsupported", 32)
    (hybrid,) = plan_memory(public_model("kws_hybrid.tflite"), runtime="tflm").results
    assert "Hybrid models are not supported" in hybrid.error


@pytest.mark.public_models
def test_tflite_micro_is_asked_at_the_batch_that_was_set():
    memory = planned(public_model("ad01_int8.tflite"), batch=4, runtime="tflm")
    assert memory.tflm.head_bytes == 4 * 768


def test_resnet_50_takes_few_blobs():
    memory = planned(public_model("onnx:light_resnet50.onnx"), blobs=True)
    assert len(memory.blob_bytes) <= 4
    assert sum(memory.blob_bytes) == memory.arena_bytes <= 1.15 * memory.lower_bound_bytes
    assert memory.scratch_bytes == 3 * 7 * 7 * 112 * 112 * 4


@pytest.mark.parametrize(
    ("options", "tensors", "reuses"),
    [
        ({}, 3, {}),
        ({"keep": "x"}, 4, {}),
        ({"in_place": True}, 3, {"a": "x", "y": "a"}),
        ({"in_place": True, "in_place_ops": "third"}, 2, {"a": "x", "c": "b", "y": "a"}),
        ({"in_place_ops": "add", "keep": "a"}, 3, {"y": "c"}),
    ],
)
def test_in_place_and_pinned_tensors(options, tensors, reuses):
    memory = planned(save(RESIDUAL), **options)
    assert memory.arena_bytes == 400 * tensors
    assert {b.name: b.reuses for b in memory.buffers if b.reuses} == reuses


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (
            "--in-place-op second",
            '"second" (Neg) cannot run in place: its input "a" is still needed by "last"',
        ),
        ("--in-place-op third --keep b", 'its input "b" is still needed as an output, or'),
        ("--in-place-op secnd", 'Did you mean "second"?'),
        ("--keep nothing", 'no tensor "nothing"'),
        ("--parallel --reorder", "Choose one"),
        ("--runtime tflm", "is for TFLite models"),
        ("--align 0", "--align must be"),
    ],
)
def test_what_cannot_be_had_is_refused_by_name(flags, words):
    assert words in refusal("memory", save(RESIDUAL), *flags.split())


@pytest.mark.public_models
def test_a_shape_that_depends_on_data_is_named():
    with pytest.raises(InputError, match=r'its tensor "\S+NonZero_output_0".*depends on data'):
        plan_memory(public_model(PIPER))


def test_the_buffers_of_a_branch_keep_clear_of_what_may_run_beside_it():
    text = """g (bool c, float[64] x) => (float[64] y, float[64] z) {
        y = If <then_branch = t () => (float[64] p) { inner = Neg(x)  p = Abs(inner) },
                else_branch = e () => (float[64] q) { q = Relu(x) }> (c)
        side = Exp(x)
        z = Neg(side)
    }"""
    offsets = {b.name: b.offset for b in planned(save(text), parallel=True, in_place=True).buffers}
    assert (
        offsets["side"] == offsets["z"] not in [offsets[n] for n in ("x", "inner", "p", "q", "y")]
    )


@pytest.mark.slow
def test_twenty_thousand_nodes_are_planned_with_every_option():
    lines = [f"t{n + 1} = Add(t{n}, t{max(0, n - n % 7)})" for n in range(20_000)]
    path = save("g (float[8] t0) => (float[8] t20000) {" + "\n".join(lines) + "}")
    assert planned(path, reorder=True).arena_bytes == 3 * 32
    assert planned(path, parallel=True, in_place=True, blobs=True).arena_bytes == 2 * 32


@pytest.mark.parametrize(
    "data",
    [
        PROBLEM.encode(),
        PROBLEM.replace("\n", "\r\n").encode("utf-16"),
        ("sep=;\n" + PROBLEM.replace(",", ";") + ";;;\n").encode("utf-8-sig"),
        ("# sizes in bytes\n\n" + PROBLEM.replace(",", " , ").replace("size\n", "Size\n")).encode(),
        PROBLEM.replace("4000", '"4,000"').replace(",21,", ",21.0,").encode(),
    ],
)
def test_a_packing_problem_as_people_save_it(data):
    Path("problem.csv").write_bytes(data)
    memory = planned("problem.csv")
    assert (memory.arena_bytes, memory.optimal, memory.no_reuse_bytes) == (4008, True, 4016)
    assert [(b.name, b.first, b.last) for b in memory.buffers[:2]] == [("b1", 0, 2), ("b2", 3, 8)]


def test_the_plan_as_csv_is_a_problem_again():
    Path("problem.csv").write_text(PROBLEM.replace("b1", "=b1"))
    text = mprof("memory", "problem.csv", "--format", "csv", "-o", "plan.csv").stdout
    assert next(csv.DictReader(io.StringIO(text)))["name"] == "'=b1"
    assert planned("plan.csv").arena_bytes == 4008


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("size", "weight", "no column size"),
        ("b2,3,9", "b2,9,9", "line 3: upper is 9"),
        ("b2", "b1", 'line 3: the id "b1" is given twice'),
        ("4000", "4.000", 'line 6: size is "4.000"'),
        ("4000", "4,000", "line 6: it has more cells"),
        ("4000", "-1", 'size is "-1"'),
        ("4000\n", "4000\nTotal,12,63,4016\n", "line 7 is a total"),
        (PROBLEM, "", "it is empty"),
    ],
)
def test_a_faulty_problem_is_refused_with_its_line(old, new, words):
    Path("problem.csv").write_text(PROBLEM.replace(old, new))
    with pytest.raises(InputError, match=words):
        plan_memory("problem.csv")


def test_a_wide_graph_is_reordered_in_parts_and_not_called_optimal(monkeypatch):
    path = write(Path("fan.onnx"), fan(200))
    whole = planned(path, reorder=True, time_limit_s=0)
    monkeypatch.setattr(order, "_MAX_STRETCH", 150)
    parts = planned(path, reorder=True, time_limit_s=0)
    # The first part has all 100 branches, and the sums that take in half of them.
    assert whole.lower_bound_bytes < 50 * 32 <= parts.lower_bound_bytes < 60 * 32
    assert not parts.reordering.optimal


def test_an_operator_with_no_output_has_nothing_to_write_in_place():
    b = Builder()
    x = b.input([4])
    b.op("RELU", [x], outputs=[])
    path = b.returns(b.op("NEG", [x], [4])).save()
    assert planned(path, in_place=True, reorder=True).arena_bytes == 16
    with pytest.raises(InputError, match="cannot run in place"):
        planned(path, in_place_ops="RELU", reorder=True)
