"""What each release stored opens whole. A folder here is one release's, and never changes.

`since-0.1.0` holds only what came after that release: new sections, journals and keys.
"""

import json
import shutil
from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.analysis.hardware.device_files import find_device_file
from profiler_cli.commands.sweep.journal import SweepFolder
from profiler_cli.core.record import Record
from profiler_cli.report.document import View
from profiler_cli.report.formats import FORMATS, render
from tests.support.command import mprof, validated
from tests.support.conversions import convnet

HERE = Path(__file__).parent
RELEASES = sorted(folder.name for folder in HERE.glob("[0-9]*"))
LATER = HERE / "since-0.1.0"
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


def test_a_search_that_was_cut_off_has_its_measurements_in_its_journal():
    _, *lines = map(json.loads, (LATER / "search/points.jsonl").read_text().splitlines())
    points = SweepFolder(LATER / "search").read().points
    assert list(points) == [line["key"] for line in lines]
    for line in lines:
        opened = json.loads(render(Record(results=points[line["key"]].results), "json", View()))
        for found, stored in zip(opened["results"], line["results"], strict=True):
            stored = {key: value for key, value in stored.items() if value is not None}
            assert without_later_fields(found, stored) == stored


def test_a_device_file_keeps_its_later_keys():
    shutil.copy(LATER / "mprof.yaml", ".")
    pi, board, npu = map(find_device_file, ("pi", "bench-l4", "npu"))
    assert pi.ssh == "pi@raspberrypi.local"
    assert (board.board.flash_timing.wait_states, board.hardware.ram_bytes) == (3, 192 * 1024)
    assert npu.ethos_u.accelerator == "ethos-u55-64"
