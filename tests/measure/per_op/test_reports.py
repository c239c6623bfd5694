"""The table, the CSV and the trace, from a record whose times are set by hand."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.core.record import Latency, LayerTime, OperatorPass, Record, Target
from profiler_cli.core.record.operators import with_rates
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from profiler_cli.report.operators import render_trace
from tests.support.command import QUICK, mprof, refusal
from tests.support.onnx_models import inspected, save, tiny
from tests.support.operator_times import per_op

ROWS = with_rates(
    [
        LayerTime("=copy\x1b", "Reorder", 0.5, members=()),
        LayerTime("a", "MatMul", 2.0, members=(0, 1), flops=8_000_000, traffic_bytes=1_000_000),
        LayerTime("y", "Softmax", 1.5, members=(2,), flops=0, traffic_bytes=3_000_000),
    ]
)


def record_of(rows=ROWS, timeline=None):
    text = "g (float[1,8] x) => (float[1,4] y) { a = MatMul(x, w) b = Relu(a) y = Softmax(b) }"
    taken = OperatorPass(10, 4.4, 1.1, 0.875, timeline=timeline)
    latency = Latency("emulated", 4.0, *[None] * 7, layers=rows, operator_pass=taken)
    target = Target("cpu", "onnxruntime", "cpu", 1, 1)
    return Record(
        results=(replace(inspected(save(text, w=(8, 4))), target=target, latency=latency),)
    )


def slices(text):
    return [event for event in json.loads(text)["traceEvents"] if event["ph"] == "X"]


def test_the_table_has_groups_rates_and_the_time_that_is_no_layers():
    text = render(record_of(), "table", View())
    table = text.partition("Time by layer of model.onnx on cpu, 1 thread (emulated)\n")[2]
    assert [line.split() for line in table.splitlines()[:4]] == [
        ["Layer", "Op", "ms", "Share", "GFLOP/s", "GB/s"],
        ["a,", "b", "MatMul+Relu", "2.000", "50.0%", "4.00", "0.500"],
        ["y", "Softmax", "1.500", "37.5%", "-", "2.00"],
        ["(no", "layer)", "Reorder", "0.500", "12.5%", "-", "-"],
    ]
    assert "87.5% of that is matched" in table
    assert "1.10 times the latency" in " ".join(table.split())


def test_csv_has_every_layer_and_each_time_once():
    rows = list(csv.DictReader(io.StringIO(render(record_of(), "csv", View(layers=True)))))
    assert [(row["name"], row["mean_ms"], row["group"]) for row in rows] == [
        ("a", "2.0", "a"),
        ("b", "", "a"),
        ("y", "1.5", "y"),
        ("'=copy\\x1b", "0.5", ""),
    ]
    assert {row["source"] for row in rows} == {"emulated"}
    totals = csv.DictReader(io.StringIO(render(record_of(), "csv", View(by="op"))))
    times = {row["op"]: row["mean_ms"] for row in totals}
    assert times == {"MatMul": "2.0", "Relu": "", "Softmax": "1.5", "(no layer)": "0.5"}


def test_plain_rows_of_an_earlier_record_get_their_rates():
    plain = [
        LayerTime("a", "MatMul", 0.01),
        LayerTime("b", "Relu", 1),
        LayerTime("y", "Softmax", 1),
    ]
    first = next(csv.DictReader(io.StringIO(render(record_of(plain), "csv", View(layers=True)))))
    assert float(first["gflops_per_s"]) == pytest.approx(2 * 32 / 1e-5 / 1e9)


def test_a_trace_has_the_real_starts_or_says_that_it_has_none():
    real = render_trace(record_of(timeline=((0, 3, 400), (1, 410, 2100))))
    assert [(event["ts"], event["dur"]) for event in slices(real)] == [(3, 400), (410, 2100)]
    assert slices(real)[1]["args"]["layers"] == ["a (MatMul)", "b (Relu)"]
    means = render_trace(record_of())
    assert [(e["ts"], e["dur"]) for e in slices(means)] == [(0, 500), (500, 2000), (2500, 1500)]
    assert "mean times, laid end to end (emulated)" in means


def test_positions_that_a_record_lacks_are_passed_over():
    record = record_of([replace(ROWS[1], members=(7,))], timeline=((5, 0, 1),))
    assert "MatMul" in render(record, "md", View(layers=True))
    assert len(slices(render_trace(record))) == 1


def test_a_saved_record_gives_the_same_trace():
    mprof("profile", tiny(), *QUICK, "--trace", "live.json", "-o", "record.json")
    mprof("report", "record.json", "--trace", "saved.json")
    assert Path("live.json").read_text() == Path("saved.json").read_text()
    assert [event["name"] for event in slices(Path("live.json").read_text())] == ["y"]


def test_a_trace_that_cannot_be_had_is_refused_first():
    assert "no folder" in refusal("profile", tiny(), "--trace", "absent/trace.json")
    assert "another name" in refusal("profile", tiny(), "--trace", "a.json", "-o", "a.json")
    Path("plain.json").write_text(render(profiler_cli.inspect(tiny()), "json", View()))
    assert "--per-op" in refusal("report", "plain.json", "--trace", "trace.json")


def test_a_driver_without_a_profiler_keeps_its_timings(toys):
    result = per_op("model.onnx", device="toy")
    assert (result.latency.mean_ms, result.latency.layers) == (10, None)
    assert "--per-op has no times: the driver of toy cannot time operators." in result.warnings


def test_a_trace_with_nothing_to_write_fails_and_the_timings_are_kept(toys):
    words = "profile", "model.onnx", "--device", "toy", "--trace", "trace.json", "-o", "out.json"
    assert "--trace trace.json was not written" in mprof(*words, code=3).stderr
    assert [path.name for path in (Path("trace.json"), Path("out.json")) if path.exists()] == [
        "out.json"
    ]
