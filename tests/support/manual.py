"""Read the manual's pages, and follow a tutorial as its reader would."""

import re
from typing import NamedTuple

from tests.support.public import ROOT

DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))]


class Step(NamedTuple):
    """A command of a tutorial, its exit code, and the lines of its output that the page shows."""

    command: str
    exit_code: int
    shown: list[str]


def blocks(page, language):
    return [text for kind, text in _fenced(page) if kind == language]


def _fenced(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def files_of(page):
    """Return the scripts that the reader is to save. Each has its name in its first line."""
    return {text.split("\n")[0].removeprefix("# "): text for text in blocks(page, "python")}


def steps_of(page):
    """Each line of an `sh` block is a step. A `text` block is the output of the last one."""
    steps = []
    for kind, text in _fenced(page):
        if kind == "sh":
            for line in text.replace("\\\n", "").splitlines():
                command, _, code = line.partition("  # exits with ")
                steps.append(Step(command, int(code or 0), []))
        elif kind == "text":
            steps[-1].shown.extend(line for line in text.splitlines() if line.strip(". "))
    return steps


def without_numbers(text):
    """Numbers differ between machines, and with them the columns and the line breaks."""
    return " ".join(re.sub(r"[-+]?\d[\d.,]*(e[-+]\d+)?", "N", text).split())
