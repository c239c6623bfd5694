"""Several records of one model, in order of time."""

import csv
import io
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.commands.report import join_records
from profiler_cli.core.record import ProcessSummary, Record
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from tests.support.browser import column
from tests.support.command import mprof, validated
from tests.support.onnx_models import tiny
from tests.support.page_records import SCRIPT, inspected, timed


def run(day, ms, scatter=0.005, path="model.onnx", label=None, **settings):
    times = [ms * (1 + scatter * n) for n in (-2, -1, 0, 1, 2)]
    processes = tuple(ProcessSummary(3, each, 0, median_ms=each) for each in times)
    result = timed(inspected(path), ms, processes=processes, **settings)
    environment = replace(result.environment, time=f"2026-03-{day:02}T08:00:00+00:00")
    return Record(results=(replace(result, environment=environment, label=label or f"v{day}"),))


def marked(*records):
    (history,) = join_records(records).histories
    return [entry.result for entry in history.entries if entry.exceeds_noise]


def test_records_are_shown_in_order_of_time_with_their_steps():
    for day, ms in ((3, 12), (1, 10), (4, 9), (2, 10.1)):
        Path(f"{day}.json").write_text(render(run(day, ms), "json", View()))
    files = "3.json", "1.json", "4.json", "2.json"
    text = " ".join(mprof("report", *files, "-o", "all.json", "-o", "all.csv").stdout.split())
    assert (
        "v1 10.0 ±1.0% 2026-03-02 08:00 v2 10.1 ±1.0% +1.0% 2026-03-03 08:00 v3 12.0 ±1.0% "
        "+18.8% slower 2026-03-04 08:00 v4 9.00 ±1.0% -25.0% faster"
    ) in text
    assert len(validated(Path("all.json").read_text())["results"]) == 4
    assert " ".join(mprof("report", "all.json").stdout.split()) == text
    rows = csv.DictReader(io.StringIO(Path("all.csv").read_text()))
    assert [row["label"] for row in rows if row["exceeds_noise"] == "true"] == ["v3", "v4"]


def test_a_step_within_the_scatter_of_the_processes_is_not_marked():
    assert marked(run(1, 10, 0.1), run(2, 12, 0.1)) == []


def test_a_step_within_the_scatter_between_runs_is_not_marked():
    times = [10, 10.6, 10, 10.5, 9.9, 10.5, 20, 21]
    assert marked(*(run(day, ms) for day, ms in enumerate(times, 1))) == [6]


@pytest.mark.parametrize(
    "other",
    [{"threads": 2}, {"device": "pixel6"}, {"source": "emulated"}, {"path": "b/model.onnx"}],
)
def test_results_that_cannot_be_compared_make_no_history(other):
    assert join_records([run(1, 10), run(2, 20, **other)]).histories is None


def test_a_steady_slowdown_is_not_taken_for_noise():
    assert marked(*(run(day, 1.2**day) for day in range(1, 9))) == list(range(1, 8))


def test_runs_on_other_data_make_no_history():
    (result,) = run(2, 20).results
    other = replace(result, method=replace(result.method, input_hashes={"x": "0"}))
    assert join_records([run(1, 10), Record(results=(other,))]).histories is None


def test_a_failed_run_keeps_its_row_and_the_next_step_passes_over_it():
    (result,) = run(2, 10).results
    failed = Record(results=(replace(result, status="timeout", error="Slow.", latency=None),))
    records = run(1, 10), failed, run(3, 15)
    assert marked(*records) == [2]
    assert "timeout" in render(join_records(records), "table", View())


def test_the_page_charts_a_history_and_keeps_labels_as_text(visit):
    record = join_records([run(1, 10, label=SCRIPT), run(2, 10), run(3, 15)])
    page = visit(render(record, "html", View()), 375)
    plot = page.locator(".plot:has(svg)").first
    times, ringed = plot.evaluate("(p) => p.data.map((trace) => trace.y)")
    assert (times, ringed) == (pytest.approx([10, 10, 15], 1e-3), times[-1:])
    assert plot.locator(".xtick").all_text_contents() == [SCRIPT[:16], "v2", "v3"]
    assert column(page.locator(".table:has(th:has-text('Step'))"), "Label") == [SCRIPT, "v2", "v3"]


def test_a_history_may_spell_its_models_path_in_two_ways():
    first, second = run(1, 10), run(2, 10)
    (result,) = first.results
    on_windows = replace(result, model=replace(result.model, path=".\\Model.onnx"))
    record = join_records([Record(results=(on_windows,)), second])
    assert "History of model.onnx" in render(record, "html", View())


def git(*words):
    identity = (
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.invalid",
        "-c",
        "commit.gpgsign=false",
    )
    return subprocess.check_output(["git", "-C", "repo", *identity, *words], text=True).strip()


def test_a_record_keeps_the_commit_of_the_models_folder(monkeypatch):
    def commit(model):
        return profiler_cli.inspect(model).results[0].model.commit

    Path("repo/models").mkdir(parents=True)
    git("init", "--quiet")
    assert commit(tiny("repo/models/m.onnx")) is None
    git("commit", "--quiet", "--allow-empty", "--message", "First")
    expected = git("rev-parse", "HEAD")
    assert commit(tiny("outside.onnx")) is None
    monkeypatch.chdir("repo")
    monkeypatch.setenv("GIT_DIR", "/nowhere")  # as in another repository's hook
    assert (commit("models/m.onnx"), commit("example:kws")) == (expected, None)
