"""Split the tests into a light tier and a full one, and keep the light tier light.

A test is in the full tier if it has a mark that `pyproject.toml` registers. A test with no mark of
a need runs without the heavy tools, even on a machine that has them.
"""

import functools
import os
import sys
import tempfile
from pathlib import Path

import pytest

#: A test that uses one of these fixtures gets the mark without saying so.
_FIXTURE_NEEDS = {
    "_nvidia_folder": "cc",
    "_qemu": "qemu",
    "aarch64": "aarch64",
    "adb_environment": "adb",
    "hexagon": "qnn",
    "lavapipe": "gpu",
    "llama_cpp": "llama",
    "pinned": "downloads",
    "ssh_board": "ssh",
    "tab": "browser",
    "wine": "wine",
}
_PROGRAM_NEEDS = {
    "adb": "adb",
    "c++": "cc",
    "cc": "cc",
    "chromium": "browser",
    "qemu-aarch64": "aarch64",
    "qemu-system-arm": "qemu",
    "qemu-system-riscv32": "qemu",
    "qemu-x86_64": "qemu",
    "strace": "strace",
}
#: What `pyproject.toml` installs for the full tier alone.
_FULL_TIER_PACKAGES = (
    "build",
    "mkdocs",
    "onnxruntime_ep_webgpu",
    "onnxruntime_qnn",
    "openvino",
    "playwright",
    "tensorboard",
    "uv",
)
NEEDS = {"converters", "downloads", "mkdocs", "openvino", "public_models", "renode", "tensorboard"}
NEEDS |= {*_FIXTURE_NEEDS.values(), *_PROGRAM_NEEDS.values()}
#: While an unmarked test runs, this variable names the file that lists the needs it reached for.
_LOG = "MPROF_TEST_UNMARKED_NEEDS"
_LEFT_OUT = pytest.StashKey[str]()


def require_mark(need):
    """Fail the running test if it has no mark of a need."""
    if _LOG in os.environ:
        pytest.fail(_advice(need))


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the full tier too")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        for fixture in _FIXTURE_NEEDS.keys() & item.fixturenames:
            item.add_marker(_FIXTURE_NEEDS[fixture])
    yield  # -k and -m choose first
    heavy = [item for item in items if _full_tier_marks(item)]
    if heavy and not config.getoption("--all"):
        items[:] = [item for item in items if not _full_tier_marks(item)]
        config.hook.pytest_deselected(items=heavy)
        marks = ", ".join(sorted(set().union(*map(_full_tier_marks, heavy))))
        note = f"Not run: {len(heavy)} of the full tier's tests ({marks}). Add --all to run them."
        config.stash[_LEFT_OUT] = getattr(config, "workeroutput", {})["left_out"] = note


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist, only the workers collect."""
    if note := getattr(node, "workeroutput", {}).get("left_out"):
        node.config.stash[_LEFT_OUT] = note


def pytest_terminal_summary(terminalreporter, config):
    if _LEFT_OUT in config.stash:
        terminalreporter.write_line(config.stash[_LEFT_OUT], yellow=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Hide the heavy tools. A fixture would come too late for the fixtures of a wider scope."""
    with pytest.MonkeyPatch.context() as patch:
        if not _full_tier_marks(item) & NEEDS:
            folder = Path(_light_folder().name)
            (folder / "needs").write_text("")
            patch.setenv(_LOG, str(folder / "needs"))
            patch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
            patch.setenv("MPROF_CACHE", str(folder / "cache"))
            patch.setenv("MPROF_OFFLINE", "1")
            for package in _FULL_TIER_PACKAGES:
                patch.setitem(sys.modules, package, None)
            if not item.get_closest_marker("slow"):  # it must pass where they are not installed
                patch.setenv("PYTHONPATH", str(folder / "site"), prepend=os.pathsep)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    yield
    if _LOG in os.environ and (needs := Path(os.environ[_LOG]).read_text().split()):
        pytest.fail(_advice(needs[0]), pytrace=False)


@functools.cache
def _light_folder():
    """Make what hides the heavy tools from the processes that a test starts.

    Each program gets a stand-in that logs its need and fails. `sitecustomize` hides the packages.
    """
    folder = tempfile.TemporaryDirectory(prefix="light-tier-")
    Path(folder.name, "site").mkdir()
    Path(folder.name, "site/sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({_FULL_TIER_PACKAGES}))\n"
    )
    programs = Path(folder.name, "bin")
    programs.mkdir()
    for name, need in _PROGRAM_NEEDS.items():
        (programs / name).write_text(f'#!/bin/sh\necho {need} >> "{folder.name}/needs"\nexit 127\n')
        (programs / name).chmod(0o755)
    return folder


def _full_tier_marks(item):
    return {mark.name for mark in item.iter_markers()} & {*NEEDS, "slow"}


def _advice(need):
    return f"This test needs more than the light tier has. Mark it @pytest.mark.{need}."
