"""What a page says and what its charts hold, read from the file."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from profiler_cli import InputError, load_record
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from tests.support.command import mprof
from tests.support.page_records import (
    KINDS,
    MODEL,
    SCRIPT,
    compared,
    converted,
    estimated,
    failed,
    inspected,
    network,
    planned,
    record_of,
    scored,
    swept,
    timed,
    timed_by_layer,
    with_quality,
)
from tests.support.page_text import Page


def test_the_command_writes_the_page_to_a_file_and_to_standard_output():
    printed = mprof("inspect", network(), "--format", "html", "-o", "page.html").stdout
    assert printed == Path("page.html").read_text("ascii")
    assert printed.startswith("<!DOCTYPE html>")


def test_only_a_page_loads_the_code_for_pages_and_none_imports_plotly():
    code = """if True:
        import sys, profiler_cli.cli.main
        from profiler_cli.report.formats import FORMATS, View, render
        record = profiler_cli.load_record(sys.argv[1])
        for form in sorted(FORMATS, key=lambda form: form == "html"):
            assert "profiler_cli.report.page.render" not in sys.modules
            render(record, form, View())
        assert "plotly" not in sys.modules
    """
    saved = Path(__file__).with_name("record_v1.json")
    subprocess.run([sys.executable, "-c", code, saved], check=True)


def test_without_plotly_only_a_page_with_charts_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert len(render(KINDS["calibrate"](), "html", View())) < 50_000
    with pytest.raises(InputError, match="pip install plotly"):
        render(KINDS["inspect"](), "html", View())


def test_the_summary_comes_first_and_a_record_of_the_first_version_opens():
    page = Page(load_record(Path(__file__).with_name("record_v1.json")))
    assert page.texts["h2"] == ["Summary", "Charts", "Details", "Layers", "Method"]


@pytest.mark.parametrize("source", ["measured", "emulated"])
def test_every_time_has_its_kind(source):
    result = timed_by_layer(inspected())
    page = Page(record_of(replace(result, latency=replace(result.latency, source=source))))
    assert page.texts["tiles"][0].startswith(f"Latency {source} 0.100 ms")
    assert len(page.charts) == 4
    assert all(label.endswith(source) for label in page.charts)
    other = {"measured": "emulated", "emulated": "measured"}[source]
    assert not any(other in text for text in page.texts["card"])


def test_kinds_of_time_are_never_ranked_together_or_joined_in_a_curve():
    model = inspected()
    real = [timed(model, 10 * batch, batch) for batch in (1, 2)]
    page = Page(record_of(*real, *(timed(model, b, b, source="emulated") for b in (1, 2))))
    assert "Lowest latency measured 10.0 ms" in page.texts["tiles"][0]
    assert "Lowest latency emulated 1.00 ms" in page.texts["tiles"][0]
    assert [trace["y"] for trace in page.chart("Latency by batch")["data"]] == [[10, 20], [1, 2]]


def test_partial_counts_and_estimates_say_so():
    page = Page(record_of(inspected(last_op="custom.Unknown")))
    assert "MACs (partial)" in page.texts["tiles"][0]
    assert all(label.endswith("(partial)") for label in page.charts)
    assert page.texts["layers"][0].startswith(f"Layers Cost by layer of {MODEL} (partial)")

    page = Page(estimated("custom.Unknown"))
    assert page.texts["tiles"][0].startswith("Latency estimated >")
    assert "Throughput" not in page.texts["tiles"][0]
    assert "Unknown, and left out: Unknown." in page.texts["caption"]


def test_the_nodes_behind_a_partial_count_stay_with_their_model():
    page = Page(record_of(inspected("a.onnx", "custom.Unknown"), inspected("b.onnx")))
    (card,) = (text for text in page.texts["card"] if "The totals are partial There" in text)
    assert card.startswith("a.onnx")


def test_a_failure_stands_first_once_and_has_no_time():
    page = Page(record_of(timed(inspected("a.onnx"), 2), failed(inspected("b.onnx"))))
    assert page.texts["card"][0] == f"Failures b.onnx on cpu, 1 thread: {SCRIPT}"
    assert sum(text.count("Failures") for text in page.texts["card"]) == 1
    assert page.texts["tiles"][0].count("Latency") == 1


@pytest.mark.parametrize("verdict", ["pass", "fail", "inconclusive"])
def test_a_gate_shows_its_verdict_and_the_interval_against_the_limit(verdict):
    page = Page(compared(verdict))
    assert page.texts[verdict][0].startswith("Gate")
    chart = page.chart("Change in latency")
    bar = chart["data"][0]
    shown = bar["x"][0], bar["error_x"]["arrayminus"][0], bar["error_x"]["array"][0]
    assert (*shown, chart["layout"]["shapes"][0]["x0"]) == pytest.approx((20, 10, 10, 5))


def test_a_conversion_outside_its_tolerance_is_a_failure():
    assert "FAILED" in Page(converted(passed=False)).texts["fail"][0]


def test_curves_have_each_mean_and_its_interval():
    page = Page(swept())
    one, two = page.chart("Latency by batch")["data"]
    assert (one["x"], one["y"], two["y"]) == ([1, 2, 4], [10, 16, 28], [7, 10, 16])
    assert one["error_y"]["arrayminus"] == pytest.approx([1, 1.6, 2.8])
    assert one["error_y"]["array"] == pytest.approx([2, 3.2, 5.6])
    assert [t["y"] for t in page.chart("Latency by threads")["data"]] == [
        [10, 7],
        [16, 10],
        [28, 16],
    ]
    # One item in 9 to 12 ms.
    errors = page.chart("Throughput by batch")["data"][0]["error_y"]
    rates = 100 - errors["arrayminus"][0], 100 + errors["array"][0]
    assert rates == pytest.approx((1000 / 12, 1000 / 9))


def test_the_pareto_front_leaves_out_what_another_beats_on_both():
    front, *points = Page(with_quality()).chart("Quality against latency")["data"]
    assert (front["x"], front["y"]) == ([1, 2, 4], [0.6, 0.8, 0.9])
    assert len(points) == 4


@pytest.mark.parametrize(("better", "best"), [("higher", "0.4000"), ("lower", "0.1000")])
def test_the_best_score_follows_the_metrics_direction(better, best):
    results = (scored(inspected(f"{n}.onnx"), n / 10, better) for n in (2, 4, 1, 3))
    assert Page(record_of(*results)).texts["tiles"][0].startswith(f"Best top1 {best}")


def test_scores_on_different_items_have_no_best():
    results = (scored(inspected(f"{n}.onnx"), n / 10, fingerprint=str(n)) for n in range(1, 5))
    page = Page(record_of(*results))
    assert "Best" not in page.texts["tiles"][0]
    assert "different items" in page.texts["caption"][0]


def test_the_memory_map_has_a_rectangle_for_each_tensor_and_marks_the_peak():
    record = planned()
    offsets = {each.bytes: each.offset for each in record.results[0].memory.buffers}
    others, at_peak, rule = Page(record).chart("Memory map")["layout"]["shapes"]
    # The second layer reads 300 floats and writes 40.
    assert rule["x0"] == rule["x1"] == 1
    assert set(at_peak["path"].split("Z")[:-1]) == {
        f"M{left},{offsets[size]:.6f}H{right}V{offsets[size] + size:.6f}H{left}"
        for size, left, right in ((1200, -0.5, 1.5), (160, 0.5, 2.5))
    }
    assert others["path"].count("Z") == 3


def test_timed_layers_lie_on_or_under_the_roof_of_their_best_rates():
    roof, *marks = Page(record_of(timed_by_layer(inspected()))).chart("Roofline")["data"]
    points = [point for mark in marks for point in zip(mark["x"], mark["y"], strict=True)]
    # The second layer does 24,000 FLOPs in 0.02 ms, and moves 300 + 12,000 + 40 floats.
    assert max(points, key=lambda point: point[1]) == pytest.approx((24_000 / 49_360, 1.2))
    assert max(roof["y"]) == pytest.approx(1.2)
    assert all(y <= np.interp(x, roof["x"], roof["y"]) * 1.000001 for x, y in points)


def test_an_estimates_roof_rises_with_the_data_sheets_bandwidth():
    roof = Page(estimated()).chart("Roofline")["data"][0]
    # A V100 moves 900 GB/s, and at batch 1 that bounds every layer.
    assert [y / x for x, y in zip(roof["x"], roof["y"], strict=True)] == pytest.approx(
        [900] * len(roof["x"]), rel=0.01
    )


def test_training_speed_up_starts_at_one_and_stays_under_the_perfect_line():
    perfect, *curves = Page(KINDS["training"]()).chart("Training speed-up")["data"]
    assert perfect["x"] == perfect["y"] == [1, 2, 4]
    assert curves
    for curve in curves:
        assert curve["y"][0] == 1
        assert all(y < x for x, y in zip(curve["x"][1:], curve["y"][1:], strict=True))


def test_a_long_run_is_thinned_but_keeps_its_extremes_and_its_whole_distribution():
    samples = np.random.default_rng(0).uniform(1, 2, 100_000)
    samples[[777, 54_321]] = 0.5, 30
    page = Page(record_of(timed(inspected(), 1.5, samples_ms=(tuple(samples.tolist()),))))
    (course,) = page.chart("Latency over time")["data"]
    assert len(course["x"]) <= 1500
    assert {(778, 0.5), (54_322, 30)} <= set(zip(course["x"], course["y"], strict=True))
    assert sum(page.chart("Distribution")["data"][0]["y"]) == pytest.approx(100)


@pytest.mark.parametrize(
    "samples", [None, (), ((),), ((1.0,),), ((1.0, 1.0),), ((0.0, 1.0), ()), ((1.0, 1 + 2e-16),)]
)
def test_a_page_is_written_for_any_samples(samples):
    page = Page(record_of(timed(inspected(), 1, samples_ms=samples)))
    assert page.texts["tiles"][0].startswith("Latency measured 1.00 ms")


def test_an_empty_record_says_so():
    assert Page(record_of()).texts["h3"] == ["Nothing to show"]


def test_a_report_of_several_commands_names_them_all():
    page = Page(record_of(timed(inspected(), 1), *planned().results))
    assert page.texts["p"][0].startswith("Profile, memory plan · 2 results")


def test_results_that_differ_only_in_batch_are_named_by_it():
    page = Page(record_of(*(timed(inspected(), batch, batch) for batch in (1, 8))))
    assert page.texts["legend"][0] == "batch 1 batch 8"


def test_a_chart_with_no_whiskers_says_so():
    page = Page(record_of(*(timed(inspected(), b, b, ci95_ms=None) for b in (1, 8))))
    assert not page.chart("Latency by batch")["data"][0]["error_y"]["visible"]
    assert "No interval is known." in page.texts["caption"]


def test_samples_that_differ_by_a_timers_tick_have_no_distribution():
    ticks = (134.86175, 134.8618), (134.8618,)
    assert not Page(record_of(timed(inspected(), 135, source="emulated", samples_ms=ticks))).charts
