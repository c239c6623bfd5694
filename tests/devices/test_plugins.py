import os
from pathlib import Path

import pytest

from tests.support.command import mprof, results
from tests.support.onnx_models import tiny
from tests.support.public import ROOT

MANUAL = (ROOT / "docs/guides/extending.md").read_text(encoding="utf-8")
DRIVERS = {
    "the manual's": MANUAL.rpartition("```python")[2].partition("```")[0],
    "0.1.0's": (ROOT / "tests/stored/0.1.0/rig_driver.txt").read_text(),
}


@pytest.mark.slow
@pytest.mark.parametrize("driver", DRIVERS.values(), ids=DRIVERS)
def test_an_entry_point_adds_a_device_and_a_broken_one_harms_no_other(driver):
    Path("toy_driver.py").write_text(driver)
    package = Path("toy-1.0.dist-info")
    package.mkdir()
    (package / "METADATA").write_text("Name: toy\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "[mprof.drivers]\nbad = gone:Driver\nrig = toy_driver:RigDriver\n"
    )
    env = os.environ | {"PYTHONPATH": str(Path.cwd())}

    (result,) = results("profile", tiny(), "--device", "rig", env=env)
    assert (result["latency"]["source"], result["latency"]["mean_ms"]) == ("measured", 2)
    compared = results("compare", tiny(), tiny(), "--device", "rig", "--runs=6", env=env)
    assert [each["latency"]["mean_ms"] for each in compared] == [2, 2]
    assert "rig" in mprof("devices", env=env).stdout
    assert "No module named 'gone'" in mprof("doctor", env=env, code=3).stdout
