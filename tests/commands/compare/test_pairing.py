import json
import shutil
from pathlib import Path

import pytest

import profiler_cli
from profiler_cli import InputError
from tests.support.command import mprof
from tests.support.onnx_models import save
from tests.support.toy import set_toys

GATE = ("--max-slowdown", "5%")


def swept(folder, text="models: model.onnx\nbatch: 1,2", **state):
    set_toys(**state)
    Path("sweep.yaml").write_text(f"{text}\ndevices: toy\nprocesses: 2")
    profiler_cli.sweep("sweep.yaml", folder)
    return folder


def pairs(*sides, **options):
    results = profiler_cli.compare(*sides, **options).results
    return list(zip(results[::2], results[1::2], strict=True))


@pytest.mark.slow
def test_a_point_that_failed_before_it_had_shapes_does_not_let_a_gate_pass(toys):
    swept("a")
    save("g (float[1,8] x) => (float[1,8] y) { y = Softmax <axis = 0> (x) }")
    assert "Softmax" in mprof("compare", "a", swept("b"), *GATE, code=3).stdout
    mprof("compare", "a", swept("c", "models: model.onnx\nbatch: 2,4"), *GATE, code=3)


def test_a_gate_refuses_an_unfinished_sweep(toys):
    record = json.loads(Path(swept("a"), "results.json").read_text())
    record["sweep"]["points"] = 3
    Path("b.json").write_text(json.dumps(record))
    assert "2 of its sweep's 3 points" in mprof("compare", "a", "b.json", *GATE, code=2).stderr


@pytest.mark.posix
def test_models_of_one_name_pair_by_their_folders_and_points_by_their_axes(toys):
    for folder in ("old/x", "old/y", "new/x", "new/y", "new/z"):
        Path(folder).mkdir(parents=True)
        shutil.copy("model.onnx", folder)
    swept("a", "models: [old/y/model.onnx, old/x/model.onnx]\nseed: [1, 2]")
    swept("b", "models: new/*/model.onnx\nseed: [2, 3]")
    found = [(a.model.path, a.method.seed, b.model.path, b.method.seed) for a, b in pairs("a", "b")]
    assert found == [(f"old/{f}/model.onnx", 2, f"new/{f}/model.onnx", 2) for f in "yx"]
    assert {a.model.path for a, _ in pairs("a", "new/x/model.onnx")} == {"old/x/model.onnx"}


def test_a_change_of_method_does_not_keep_results_apart(toys):
    assert len(pairs(swept("a"), swept("b", "models: model.onnx\nbatch: 1,2\nruns: 8"))) == 2


def test_a_flag_changes_one_size_of_a_record_and_keeps_the_others(toys):
    save("g (float[N,rows,columns] x) => (float[N,rows,columns] y) { y = Relu(x) }")
    swept("a", "models: model.onnx\nbatch: 2\ndims: {rows: 3, columns: 4}")
    for options, shape in (({"dims": {"rows": 5}}, (2, 5, 4)), ({"batch": 1}, (1, 3, 4))):
        ((_, fresh),) = pairs("a", "model.onnx", **options)
        assert fresh.model.inputs[0].shape == shape
    swept("b", "models: model.onnx\nbatch: 2\ndims: {rows: [3, 5], columns: 4}")
    ((old, fresh),) = pairs("b", "model.onnx", dims={"rows": 5})
    assert old.model.inputs == fresh.model.inputs


def test_a_flag_that_picks_nothing_is_not_ignored(toys):
    with pytest.raises(InputError, match="no result for --threads 4"):
        profiler_cli.compare(swept("a", "models: model.onnx"), "a", threads=4)
