"""`--batch` and `--dim` with several sizes."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli.core.errors import InputError
from profiler_cli.report.labels import series_names, short_names
from profiler_cli.report.page.summary import headlines
from profiler_cli.report.quality import quality_front
from tests.support.command import QUICK, mprof, refusal, results
from tests.support.onnx_models import save, tiny

LISTS = ("--batch", "1,2", "--dim", "length=3,5")
SIZES = [{"length": length, "batch": batch} for length in (3, 5) for batch in (1, 2)]


@pytest.fixture
def model():
    """32 MACs for each step of each item. The first input does not show the length."""
    text = "g (float[1] s, float[N,length,8] x) => (float[] y) { h = Mul(x, s)\n y = MatMul(h, w) }"
    return save(text, w=(8, 4))


@pytest.mark.parametrize(
    "command", [["inspect"], ["profile", *QUICK], ["estimate", "--device", "a100"]]
)
def test_each_combination_is_a_result(model, command):
    found = results(*command, model, *LISTS, "-o", "run.json")
    assert [r["model"]["varied_sizes"] for r in found] == SIZES
    assert [r["static"]["macs"] for r in found] == [96, 192, 160, 320]
    lines = mprof("report", "run.json", "--format", "md").stdout.splitlines()
    headers = [line for line in lines if line.startswith("|") and "Batch" in line]
    assert len(headers) == 1 + (command != ["inspect"])
    assert all("length" in header for header in headers)


def test_the_api_takes_any_sequence_and_drops_repeats(model):
    record = profiler_cli.inspect(model, batch=np.array([2, 2]), dims={"length": range(1, 3)})
    assert [r.model.varied_sizes for r in record.results] == [{"length": 1}, {"length": 2}]
    assert len(set(series_names(record.results))) == 2


@pytest.mark.slow
def test_a_fixed_model_is_rewritten_for_each_batch_and_ignores_a_dimension_it_lacks(model):
    found = results("inspect", tiny("fixed.onnx"), model, *LISTS)
    assert [(r["static"]["macs"], r["model"]["varied_sizes"]) for r in found[:-4]] == [
        (32, {"batch": 1}),
        (64, {"batch": 2}),
    ]


def test_a_breach_and_a_row_of_csv_name_their_sizes(model):
    flags = (*LISTS, "--budget", "macs=200", "--layers", "--format", "csv")
    finished = mprof("inspect", model, *flags, code=1)
    assert "model.onnx, length 5, batch 2: macs is 320" in finished.stderr
    rows = [row for row in csv.DictReader(io.StringIO(finished.stdout)) if row["op"] == "MatMul"]
    assert [{key: int(row[f"axis.{key}"]) for key in SIZES[0]} for row in rows] == SIZES


@pytest.mark.slow
def test_results_of_different_sizes_are_scored_and_not_ranked():
    model = save("g (float[N,length,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4))
    options = {"batch": [1, 2], "dims": {"length": [3, 5]}}
    timed = profiler_cli.profile(model, runs=2, warmup=0, reference=model, limit=2, **options)
    assert [r.quality["snr_db"] > 100 for r in timed.results] == [True] * 4
    for record in (profiler_cli.inspect(model, **options), timed):
        titles = [each.title for each in headlines(record, short_names(record.results))]
        assert not [t for t in titles if t.startswith(("Lowest", "Highest", "Fewest", "Best"))]
    assert quality_front(timed.results) == []


def test_two_records_are_compared_size_by_size(model):
    mprof("inspect", model, *LISTS, "-o", "run.json")
    found = results("compare", "run.json", "run.json", "--dim", "length=5")
    assert [r["static"]["macs"] for r in found] == [160, 160, 320, 320]


@pytest.mark.parametrize(
    "command",
    [
        "memory",
        "fit --ram 1MB -o a.onnx",
        "export -o c",
        "convert -o a.tflite",
        "compare model.onnx",
    ],
)
def test_a_command_for_one_shape_says_so(model, command):
    assert "takes one" in refusal(*command.split(), model, "--dim", "length=3,5")
    assert list(Path().iterdir()) == [model]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"batch": []}, "is empty"),
        ({"batch": [1, 0]}, "whole number"),
        ({"batch": range(1, 41), "dims": {"length": range(40)}}, "1,600 combinations"),
    ],
)
def test_a_bad_list_is_rejected(model, options, cause):
    with pytest.raises(InputError, match=cause):
        profiler_cli.inspect(model, **options)
