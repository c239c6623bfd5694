import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import junitparser
import pytest
import yaml

from tests.support.command import mprof
from tests.support.manual import DOCS, blocks
from tests.support.onnx_models import save
from tests.support.toy import set_toys

PROFILE = ("profile", "model.onnx", "--batch", "2", "--device", "toy")
NAME = "model.onnx on toy, batch 2, 1 thread [2x8]"


def cases(path):
    (suite,) = junitparser.JUnitXml.fromfile(path)
    found = {(c.classname, c.name): [type(r).__name__ for r in c.result] for c in suite}
    assert suite.tests == len(found)
    return found


def test_junit_has_a_case_for_each_run_budget_and_gate(toys):
    flags = ("--budget", "latency=10ms", "--budget", "macs=1M", "-o", "a.xml", "-o", "a.json")
    mprof(*PROFILE, *flags, code=1)
    assert cases("a.xml") == {
        (NAME, "runs"): [],
        (NAME, "latency at most 10 ms"): ["Failure"],
        (NAME, "macs at most 1,000,000"): [],
    }
    set_toys(scale=2)
    mprof("compare", "a.json", "model.onnx", "--max-slowdown", "5%", "-o", "b.xml", code=1)
    assert list(cases("b.xml").values()) == [[], [], ["Failure"]]
    set_toys(failing=[2])
    mprof(*PROFILE, "-o", "c.xml", code=3)
    assert cases("c.xml") == {(NAME, "runs"): ["Error"]}


@pytest.mark.posix
def test_a_hostile_name_stays_text_in_junit(toys):
    name = shutil.copy("model.onnx", '<a b="&">]]>\x01\uffff.onnx')
    mprof("inspect", name, "-o", "a.xml")
    assert list(cases("a.xml")) == [('<a b="&">]]>\\x01\\uffff.onnx [1x8]', "is read")]


def test_the_trackers_get_their_own_units_and_names(toys):
    flags = ("--device", "toy-emulator", "-o", "bencher=b.json", "--format", "github-benchmark")
    entries = {entry.pop("name"): entry for entry in json.loads(mprof(*PROFILE, *flags).stdout)}
    assert entries[f"{NAME}: latency"] == {
        "unit": "ms",
        "value": 16,
        "range": "± 0",
        "extra": "toy 1",
    }
    assert not any("throughput" in name for name in entries)  # there, smaller must be better
    measured, emulated = json.loads(Path("b.json").read_text()).items()
    assert (measured[0], emulated[0].endswith("(emulated)")) == (NAME, True)
    assert measured[1]["latency"] == {"value": 16e6, "lower_value": 16e6, "upper_value": 16e6}
    assert (measured[1]["throughput"], measured[1]["macs"]) == ({"value": 125}, {"value": 64})


def test_a_partial_count_is_not_tracked():
    path = save("g (float[1,4] x) => (float[] y) { a = MatMul(x, w)\n y = custom.Op(a) }", w=(4, 4))
    (measures,) = json.loads(mprof("inspect", path, "--format", "bencher").stdout).values()
    assert list(measures) == ["file-size"]


def test_the_step_summary_is_added_to_and_kept_under_githubs_limit(toys, monkeypatch):
    mprof(*PROFILE, "--step-summary")  # outside GitHub
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    Path("summary.md").write_text("Earlier.\n")
    markdown = mprof(*PROFILE, "--step-summary", "--format", "md").stdout
    assert Path("summary.md").read_text() == f"Earlier.\n\n{markdown}"
    Path("summary.md").write_text("x" * (2**20 - 300))
    mprof(*PROFILE, "--step-summary")
    assert Path("summary.md").stat().st_size <= 2**20
    assert "too long for a step summary" in Path("summary.md").read_text()


@pytest.fixture
def shell(monkeypatch):
    """Run a script with mprof on the PATH. Its measurements are cut short, and nothing else."""
    Path("bin").mkdir()
    quick = 'case $1 in inspect) ;; *) set -- "$@" --runs 60 --warmup 5;; esac'
    Path("bin/mprof").write_text(
        f'#!/bin/sh\n{quick}\nexec "{sys.executable}" -m profiler_cli "$@"\n'
    )
    Path("bin/mprof").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    return lambda script, *words: subprocess.call(["sh", "-ec", script, "sh", *words])


def dense(path, width):
    text = "g (float[1,8] x) => (float[] y) { a = MatMul(x, u)\n y = MatMul(a, v) }"
    return save(text, path=path, u=(8, width), v=(width, width))


@pytest.mark.slow
@pytest.mark.posix
def test_the_manuals_script_blocks_a_slower_model_only(shell):
    (script,) = blocks(DOCS / "guides/ci.md", "bash")
    quick, slow = dense("quick.onnx", 4), dense("slow model.onnx", 2000)
    assert (shell(script, slow, quick), shell(script, quick, slow)) == (0, 1)
    assert ["Failure"] in cases("gate.xml").values()


@pytest.mark.slow
@pytest.mark.posix
def test_the_manuals_workflow_fits_githubs_schema_and_its_steps_run(shell, monkeypatch):
    (text,) = blocks(DOCS / "tutorials/pull-request.md", "yaml")
    (charting,) = blocks(DOCS / "guides/ci.md", "yaml")
    text += textwrap.indent(charting, " " * 6)
    Path("workflow.yml").write_text(text)
    lint = ["-m", "check_jsonschema", "--builtin-schema", "vendor.github-workflows", "workflow.yml"]
    subprocess.run([sys.executable, *lint], check=True)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    commit = "git add model.onnx && git -c user.name=a -c user.email=a@example.org commit -qm model"
    for width in (2000, 4):
        dense("model.onnx", width)
        assert shell(f"git init -q . && {commit}") == 0
    steps = [step.get("run", "") for step in yaml.safe_load(text)["jobs"]["gate"]["steps"]]
    assert [shell(step) for step in steps if "mprof " in step] == [0, 0, 0]
    assert json.loads(Path("benchmark.json").read_text())
    assert "### Gate" in Path("summary.md").read_text()
