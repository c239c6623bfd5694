"""What each release stored opens whole. A folder here is one release's, and never changes."""

import json
import shutil
from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.report.document import View
from profiler_cli.report.formats import FORMATS, render
from tests.support.command import mprof, validated
from tests.support.conversions import convnet

HERE = Path(__file__).parent
RELEASES = sorted(folder.name for folder in HERE.glob("[0-9]*"))
RECORDS = sorted(str(path.relative_to(HERE)) for path in HERE.glob("*/*/*.json"))


@pytest.fixture(params=RELEASES)
def release(request):
    """Its files in the working folder, with the model that they were made from."""
    shutil.copytree(HERE / request.param, ".", dirs_exist_ok=True)
    convnet()


def without_later_fields(opened, stored):
    if isinstance(stored, dict):
        return {key: without_later_fields(opened[key], value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [without_later_fields(*pair) for pair in zip(opened, stored, strict=True)]
    return opened


@pytest.mark.parametrize("name", [*RECORDS, "../report/record_v1.json"])
def test_a_record_opens_whole_and_in_every_format(name):
    stored, record = validated((HERE / name).read_text()), profiler_cli.load_record(HERE / name)
    written = {form: render(record, form, View()) for form in FORMATS}
    assert without_later_fields(validated(written["json"]), stored) == stored
    assert all(written.values())


@pytest.mark.slow
def test_a_sweep_that_was_cut_off_has_all_its_points_in_its_journal(release):
    stored = json.loads(Path("sweep/results.json").read_text())["results"]
    Path("sweep/results.json").unlink()
    mprof("sweep", "sweep.yaml", "-o", "sweep", "--fresh", "--budget", "size=1B", code=1)
    (kept,) = Path("sweep").glob("results-*.json")
    found = sorted(json.loads(kept.read_text())["results"], key=lambda r: r["target"]["batch"])
    found, stored = ([each["latency"] for each in side] for side in (found, stored))
    assert without_later_fields(found, stored) == stored


def test_a_calibration_still_gives_its_estimate(release):
    (stored,) = json.loads(Path("records/calibrated.json").read_text())["results"]
    (result,) = profiler_cli.estimate("model.onnx", device="cpu.yaml", batch=1).results
    assert result.latency.mean_ms == pytest.approx(stored["latency"]["mean_ms"], rel=0.01)
