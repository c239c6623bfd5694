"""A report leads with its answer, and stays short."""

from dataclasses import replace

import pytest

from profiler_cli.commands.sweep.config import read_config
from profiler_cli.commands.sweep.summary import summarise
from profiler_cli.core.record import BudgetVerdict, Record
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from profiler_cli.report.fused_names import distinct_parts
from tests.support.command import mprof
from tests.support.page_records import (
    converted,
    estimated,
    failed,
    inspected,
    timed,
    timed_by_layer,
)
from tests.support.public import public_model


def within(result, limit_ms, doubt=None):
    ms = result.latency.median_ms
    verdict = BudgetVerdict(
        name="latency",
        limit=limit_ms,
        value=ms,
        passed=ms <= limit_ms and not doubt,
        unit="ms",
        at_least=False,
    )
    return replace(result, budgets=(replace(verdict, doubt=doubt),))


def text_of(record, **view):
    return render(record, "table", View(width=200, **view))


def titles(text):
    return [line.split(" (")[0] for line in text.splitlines() if line[:1].strip()]


def sweep_of_40(tmp_path, must_pass):
    model = inspected("model.onnx")
    results = tuple(within(timed(model, 2.0**n, batch=n + 1), 5) for n in range(40))
    (tmp_path / "sweep.yaml").write_text(f"models: model.onnx\nmust_pass: {must_pass}")
    summary = summarise(read_config(tmp_path / "sweep.yaml", {}), results, len(results))
    return Record(results=results, sweep=summary)


def test_the_verdict_comes_first_unless_every_layer_is_listed():
    record = Record(results=(within(timed(inspected("model.onnx"), 10), 5),))
    assert titles(text_of(record)) == ["Budgets", "Latency in ms on cpu", "model.onnx"]
    assert titles(text_of(record, layers=True))[-1] == "Budgets"


def test_a_budget_that_is_not_checked_does_not_read_as_failed():
    result = within(timed(inspected("model.onnx"), 1), 5, doubt="The time is emulated.")
    text = text_of(Record(results=(result,)))
    assert text.startswith("Budgets (not checked)\n  Budget `latency` not checked: the time is")
    assert "fail" not in text.lower()


def test_a_sweep_that_passes_lists_no_failure(tmp_path):
    text = text_of(sweep_of_40(tmp_path, "one"), shows_all=True)
    assert text.startswith("Budgets (passed: met by 3 of 40 points, and one is enough)")
    assert "FAILED" not in text
    assert text.count("over the limit of 5 ms") == 37
    assert "over the limit" not in text_of(sweep_of_40(tmp_path, "one"))


def test_the_pareto_front_does_not_call_an_unchecked_budget_failed(tmp_path):
    record = sweep_of_40(tmp_path, "all")
    doubted = tuple(within(result, 5, doubt="It is emulated.") for result in record.results)
    assert "fail" not in text_of(replace(record, results=doubted)).lower()


def test_failed_budgets_come_first_also_with_totals_by_operator():
    results = tuple(within(timed(inspected("model.onnx"), ms, threads=ms), 5) for ms in (1, 10))
    lines = text_of(Record(results=results), by="op").splitlines()
    assert [line.split()[0] for line in lines[:3]] == ["Budgets", "FAILED:", "Passed:"]
    assert "--threads 10 " in lines[4]


@pytest.mark.parametrize("passed", [True, False])
def test_a_conversion_leads_with_its_verdict(passed):
    first, second, *_ = text_of(converted(passed)).splitlines()
    assert first.startswith("Against the source")
    assert second.startswith("  Passed" if passed else "  FAILED")


def test_the_layers_of_many_results_fit_a_screen_unless_all_are_asked_for():
    model = inspected("model.onnx")
    record = Record(results=tuple(timed_by_layer(timed(model, 1, threads=n)) for n in range(1, 7)))
    brief, whole = text_of(record), text_of(record, shows_all=True)
    assert [text.count("Time by layer") for text in (brief, whole)] == [4, 6]
    assert "and 2 more tables" in brief
    assert len(brief.splitlines()) < 50


def test_only_a_single_estimate_lists_its_layers_unasked():
    one = Record(results=estimated().results[:1])
    two = replace(one, results=one.results * 2)
    texts = text_of(one), text_of(two), text_of(two, shows_all=True)
    assert [text.count("by layer of") for text in texts] == [1, 0, 2]


def test_a_large_sweep_is_summed_up_unless_all_is_asked_for(tmp_path):
    record = sweep_of_40(tmp_path, "all")
    brief, whole = text_of(record), text_of(record, shows_all=True)
    assert (brief.count("FAILED"), whole.count("FAILED")) == (1, 37)
    assert "batch 40" in brief.splitlines()[1]
    assert "holds for 36 other results" in brief
    assert ["Latency in ms on cpu" in titles(text) for text in (brief, whole)] == [False, True]


def test_results_that_fail_for_one_reason_take_one_line():
    results = tuple(failed(timed(inspected("model.onnx"), 1, threads=n)) for n in range(1, 9))
    heading, line, blank, *_ = text_of(Record(results=results)).splitlines()
    assert (heading, blank) == ("Failures", "")
    assert "and 7 more" in line
    assert text_of(Record(results=results), shows_all=True).splitlines().index("") == 1 + 8


def test_a_fused_name_is_cut_to_the_part_that_tells_it_apart():
    names = [
        "m/relu/Relu;m/conv_2/Conv2D;m/conv_1/Conv2D1",
        "m/relu_1/Relu;m/depthwise/depthwise;m/depthwise/BiasAdd/ReadVariableOp/resource1",
        "m/dense/MatMul;m/shared/zeros",
        "m/dense_1/MatMul;m/shared/zeros",
        "a;b",
        "m/plain/Relu",
    ]
    assert list(distinct_parts(names).values()) == [
        "…m/conv_1/Conv2D1",
        "…m/depthwise",
        "…m/dense/MatMul",
        "…m/dense_1/MatMul",
    ]


@pytest.mark.public_models
def test_a_real_models_layers_stay_apart_and_csv_keeps_their_whole_names():
    model = public_model("vww_float.tflite")
    table = mprof("inspect", model, "--layers").stdout
    assert ";" not in table
    assert "Relu;model/" in mprof("inspect", model, "--layers", "--format", "csv").stdout
