import os
import sys

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
pytest_plugins = [
    "tests.support.tiers",
    "tests.support.aarch64",
    "tests.support.browser",
    "tests.support.conversions",
    "tests.support.gpus",
    "tests.support.language_models",
    "tests.support.phones",
    "tests.support.ssh",
    "tests.support.lab",
    "tests.support.toy",
    "tests.support.wine",
]
#: These import modules or name signals that Windows lacks.
_POSIX_FILES = [
    "devices/android/test_failures.py",
    "devices/linux/test_ssh.py",
    "devices/mcu/test_mlperf.py",
    "test_mishaps.py",
]
collect_ignore = _POSIX_FILES if sys.platform == "win32" else []


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("this needs Linux or macOS")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="make a skipped test a failure")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip in strict mode. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    # Neither the user's device files nor their adb server has a part in a test.
    monkeypatch.setenv("MPROF_CONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("MPROF_ADB", "direct")
    # No test depends on the clock, so none need wait for another's timings.
    monkeypatch.setenv("MPROF_LOCKS", str(tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("MPROF_ENERGY", "0")
    for name in (
        "ANDROID_SERIAL",
        "GITHUB_STEP_SUMMARY",
        "ADB_SERVER_SOCKET",
        "ADB_VENDOR_KEYS",
        "ANDROID_ADB_SERVER_ADDRESS",
    ):
        monkeypatch.delenv(name, raising=False)
