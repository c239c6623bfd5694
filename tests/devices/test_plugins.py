import os
from pathlib import Path

import pytest

from tests.support.command import mprof, results
from tests.support.onnx_models import tiny
from tests.support.public import ROOT

MANUAL = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
DRIVER = MANUAL.partition("```python")[2].partition("```")[0]


@pytest.mark.slow
def test_an_entry_point_adds_a_device_and_a_broken_one_harms_no_other():
    Path("toy_driver.py").write_text(DRIVER)
    package = Path("toy-1.0.dist-info")
    package.mkdir()
    (package / "METADATA").write_text("Name: toy\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        "[mprof.drivers]\nbad = gone:Driver\nrig = toy_driver:RigDriver\n"
    )
    env = os.environ | {"PYTHONPATH": str(Path.cwd())}

    (result,) = results("profile", tiny(), "--device", "rig", env=env)
    assert (result["latency"]["source"], result["latency"]["mean_ms"]) == ("measured", 2)
    assert "rig" in mprof("devices", env=env).stdout
    assert "No module named 'gone'" in mprof("doctor", env=env, code=3).stdout
