import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.cli.main import COMMANDS
from reference_pages import pages
from tests.support.command import mprof
from tests.support.manual import DOCS, PAGES, blocks
from tests.support.public import ROOT

RUNNABLE = ["commands", "reports", "shapes", "comparing", "history", "memory", "fit", "estimate"]
RUNNABLE += ["training"]


@pytest.mark.parametrize(("name", "text"), pages().items(), ids=pages())
def test_a_generated_page_is_up_to_date(name, text):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "run scripts/docs"


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNNABLE)
def test_the_commands_on_built_in_models_run(name):
    (page,) = DOCS.glob(f"*/{name}.md")
    lines = "".join(blocks(page, "sh")).splitlines()
    commands = [line for line in lines if re.search(r"example:|^mprof report (results|1)\.", line)]
    assert commands
    for command in commands:
        words = shlex.split(command.partition(" > ")[0], comments=True)[1:]
        briefly = ["--warmup", "0"] * (words[0] in ("profile", "compare"))
        assert mprof(*words, *briefly).stdout


@pytest.mark.slow
def test_the_manuals_sweep_runs():
    page = ROOT / "docs/guides/sweeps.md"
    Path("sweep.yaml").write_text(blocks(page, "yaml")[0] + "processes: 1\nwarmup: 0\n")
    for command in blocks(page, "sh")[0].splitlines():
        assert mprof(*shlex.split(command, comments=True)[1:], fresh=True).stdout


@pytest.mark.slow
def test_the_python_example_runs():
    code = blocks(ROOT / "docs/reference/python-api.md", "python")[0]
    lines = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert [line.split()[:2] for line in lines] == [["1", "2656768"], ["2", "2656768"]]


def anchors(page):
    """Name a page's headings as GitHub does."""
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    targets = [(page.parent / (name or page.name), anchor) for name, anchor in links]
    assert [path for path, _ in targets if not path.exists()] == []
    assert [(path, a) for path, a in targets if a and a not in anchors(path)] == []


def test_the_manuals_front_page_lists_every_page():
    listed = re.findall(r"\]\((.*?)\)", (DOCS / "README.md").read_text(encoding="utf-8"))
    assert {page.relative_to(DOCS).as_posix() for page in DOCS.glob("*/*.md")} == set(listed)


@pytest.mark.mkdocs
def test_the_site_builds_with_no_broken_link_and_no_page_left_out(tmp_path):
    pytest.importorskip("mkdocs")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path / "site"]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert "<table>" in Path("site/reference/flags/index.html").read_text(encoding="utf-8")


def test_the_reference_has_every_command_and_every_name_of_the_api():
    commands, api = (
        (DOCS / f"reference/{name}.md").read_text(encoding="utf-8")
        for name in ("commands", "python-api")
    )
    assert [name for name in COMMANDS if f"`{name}" not in commands] == []
    assert [n for n in profiler_cli.__all__ if not re.search(rf"(## |`){n}\b", api)] == []


def test_each_flag_in_the_manuals_commands_exists():
    flags = {"--debug", *re.findall(r"--[\w-]+", (DOCS / "reference/flags.md").read_text("utf-8"))}
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    commands = " ".join(line for line in text.splitlines() if line.startswith("mprof "))
    assert set(re.findall(r"--[\w-]+", commands)) - flags == set()


def test_the_pages_that_the_source_names_exist():
    folders = ("profiler_cli", "runners", "configs")
    sources = [p for top in folders for p in (ROOT / top).rglob("*.*") if p.suffix != ".pyc"]
    named = {n for p in sources for n in re.findall(rb"(?<![\w-])docs/[\w/-]+\.md", p.read_bytes())}
    assert [name for name in named if not (ROOT / name.decode()).exists()] == []


@pytest.mark.parametrize("name", ["explanation/architecture", "guides/extending"])
def test_the_source_files_that_a_page_names_exist(name):
    text = (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
    named = [path for path in re.findall(r"`([\w/]+\.(?:py|[ch]))`", text) if "NAME" not in path]
    files = [
        path.as_posix()
        for top in ("profiler_cli", "runners", "tests")
        for path in (ROOT / top).rglob("*.*")
    ]
    assert [path for path in named if not any(file.endswith(f"/{path}") for file in files)] == []
