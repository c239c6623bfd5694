"""Install the project as its users do, and run the main job outside the checkout."""

import json
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.boards import need_qemu
from tests.support.command import QUICK
from tests.support.public import ROOT

pytestmark = pytest.mark.downloads


def run(*command, **options):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository whose one commit is the working tree."""
    if shutil.which("git") is None or not (ROOT / ".git").exists():
        pytest.skip("this needs git, and a checkout")
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", f"--git-dir={folder / '.git'}", f"--work-tree={ROOT}"]
    run("git", "init", folder)
    run(*git, "add", "-A", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test")
    run("git", "checkout", ".", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def install(*requirements):
    venv.create("env", with_pip=True)
    programs = Path("env", "Scripts" if sys.platform == "win32" else "bin").absolute()
    run(programs / "pip", "install", "--no-compile", *requirements)
    return programs


def profile(programs, *models):
    text = run(programs / "mprof", "profile", *models, *QUICK, "--format", "json")
    return json.loads(text)["results"]


def test_the_wheel_adds_one_top_level_name(wheel):
    names = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {name for name in names if not name.endswith(".dist-info")} == {"profiler_cli"}


def test_the_wheel_carries_the_pages_style_and_scripts(wheel):
    files = {p.relative_to(ROOT).as_posix() for p in ROOT.glob("profiler_cli/report/page/*.*s")}
    assert files
    assert files <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.qemu
def test_a_copy_installed_from_the_wheel_or_from_git_runs_the_main_job(
    wheel, repository, request, monkeypatch
):
    need_qemu()
    programs = install(wheel)
    monkeypatch.setenv("ANDROID_SERIAL", request.getfixturevalue("phone").address)
    monkeypatch.delenv("MPROF_OFFLINE")  # the board's compiler may have to be fetched

    def check():
        found = profile(programs, "example:mobilenet", "example:kws")
        assert [result["status"] for result in found] == ["ok", "ok"]
        phone, board = profile(programs, "example:kws", "--device=pixel6", "--device=qemu-m4")
        assert (phone["status"], phone["target"]["runner"]) == ("ok", "agent")
        assert (board["status"], board["target"]["runtime"]) == ("ok", "mprof-dsp")

    check()
    run(programs / "pip", "uninstall", "--yes", "mprof-edge")
    run(programs / "pip", "install", "--no-compile", f"git+{repository.as_uri()}")
    check()
