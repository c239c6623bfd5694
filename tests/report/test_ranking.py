"""One result beats another only where their intervals separate."""

from dataclasses import replace

from profiler_cli.commands.sweep.config import read_config
from profiler_cli.commands.sweep.summary import summarise
from profiler_cli.core.record import Paired, Record
from profiler_cli.report.document import View
from profiler_cli.report.formats import render
from tests.support.page_records import inspected, timed


def swept(tmp_path, *times_ms):
    """Each interval runs from 10% under its time to 20% over."""
    model = inspected("model.onnx")
    results = tuple(timed(model, ms, threads=n) for n, ms in enumerate(times_ms, 1))
    (tmp_path / "sweep.yaml").write_text("models: model.onnx\ngoal: latency")
    summary = summarise(read_config(tmp_path / "sweep.yaml", {}), results, len(results))
    text = render(Record(results=results, sweep=summary), "table", View())
    return summary.rankings[0], " ".join(text.split())


def test_times_whose_intervals_overlap_are_a_tie(tmp_path):
    ranking, text = swept(tmp_path, 11, 10, 20)
    assert ranking.lowest_latency == ranking.best_on_goal == ranking.pareto == (1, 0)
    assert "Latency a tie of 2." in text


def test_a_time_whose_interval_stands_apart_is_the_best(tmp_path):
    ranking, text = swept(tmp_path, 14, 10, 20)
    assert ranking.lowest_latency == ranking.best_on_goal == ranking.pareto == (1,)
    assert "tie" not in text


def test_two_processes_that_disagree_leave_the_table_within_80_columns():
    model = inspected("a_model_with_a_long_name.onnx")
    results = tuple(
        replace(timed(model, 10, threads=n), paired=Paired("g", ratios, 10))
        for n, ratios in enumerate([(1, 1), (1.1, 9)], 1)
    )
    lines = render(Record(results=results), "table", View()).splitlines()
    assert max(map(len, lines)) <= 80
    assert ["3.146", "too", "wide", "tie"] in [line.split()[-4:] for line in lines]
