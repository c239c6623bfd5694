import json
from dataclasses import replace

import pytest

from profiler_cli.analysis.static import analyse
from profiler_cli.commands.pipeline.load import load_graph_model
from profiler_cli.commands.pipeline.request import parse_budgets
from profiler_cli.core.progress import ignore
from profiler_cli.core.record import Method, Record
from profiler_cli.core.validation import listed
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from tests.support.command import mprof
from tests.support.onnx_models import save

_BY_DATA = """g (float[8,4] x, bool[8] keep) => (float[] y) {
    rows = Compress <axis = 0> (x, keep)
    y = MatMul(rows, w)
}"""


@pytest.fixture
def observed():
    """The result of a model that keeps some rows, after a run in which it kept three."""
    seen = save("g (float[3,4] x) => (float[] y) { y = MatMul(x, w) }", path="seen.onnx", w=(4, 5))
    with load_graph_model(str(save(_BY_DATA, w=(4, 5))), ShapeRequest(), ignore) as subject:
        assert subject.result.static.totals == "partial"
        return subject.observed(read_model(seen)).result


def test_an_observed_result_has_the_shapes_of_the_run_and_one_warning(observed):
    static = observed.static
    assert (static.totals, static.exact, static.macs) == ("observed", False, 3 * 4 * 5)
    assert observed.model.outputs[0].shape == (3, 5)
    (warning,) = observed.warnings
    assert "observed" in warning


def test_a_fault_that_is_left_keeps_the_totals_partial():
    assert analyse(read_model(save(_BY_DATA, w=(4, 5))), observed=True).totals == "partial"


@pytest.mark.parametrize(
    ("kind", "mark"),
    [("table", "60 (observed)"), ("md", "60 (observed)"), ("csv", ",observed,")],
)
def test_reports_say_that_totals_are_observed(observed, tmp_path, kind, mark):
    (tmp_path / "run.json").write_text(json.dumps(Record(results=(observed,)).to_dict()))
    text = mprof("report", tmp_path / "run.json", "--format", kind).stdout.replace("\\", "")
    assert mark in text
    assert "partial" not in text


def test_an_observed_count_passes_a_budget_on_real_inputs_or_when_accepted(observed):
    def verdict(result, accept=None):
        return (
            parse_budgets({"budgets": ["macs=60"], "accept": listed(accept)})
            .with_verdicts(result)
            .budgets[0]
        )

    generated = replace(observed, method=Method(1, generated_inputs=("x", "keep")))
    assert not verdict(generated).passed
    assert "--input" in verdict(generated).doubt
    assert verdict(generated, "partial").passed
    assert verdict(generated, "generated").passed
    assert verdict(replace(observed, method=Method(1, input_files={"keep": "keep.npy"}))).passed
