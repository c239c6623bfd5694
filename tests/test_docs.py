import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from reference_pages import pages
from tests.support.command import mprof
from tests.support.public import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize(("name", "text"), pages().items(), ids=pages())
def test_a_generated_page_is_up_to_date(name, text):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == text, "run scripts/docs"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["commands", "shapes", "comparing", "history", "memory", "fit", "estimate", "training"]
)
def test_the_commands_on_built_in_models_run(name):
    text = "".join(blocks(ROOT / f"docs/{name}.md", "sh"))
    commands = [line for line in text.splitlines() if re.search("example:|^mprof report", line)]
    assert commands
    for command in commands:
        words = shlex.split(command, comments=True)[1:]
        briefly = ["--warmup", "0"] * (words[0] in ("profile", "compare"))
        assert mprof(*words, *briefly, fresh=True).stdout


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


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in readme] == []


@pytest.mark.parametrize("name", ["architecture", "extending"])
def test_the_source_files_that_a_page_names_exist(name):
    text = (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
    named = [path for path in re.findall(r"`([\w/]+\.(?:py|[ch]))`", text) if "NAME" not in path]
    files = [
        path.as_posix()
        for top in ("profiler_cli", "runners", "tests")
        for path in (ROOT / top).rglob("*.*")
    ]
    assert [path for path in named if not any(file.endswith(f"/{path}") for file in files)] == []
