"""How the commands that list things, and have no record, print them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import click

from profiler_cli.cli.messages import show, terminal
from profiler_cli.report.document import Block
from profiler_cli.report.terminal import render_terminal

format_option = click.option(
    "--format",
    "format_name",
    type=click.Choice(["table", "json"], case_sensitive=False),
    help="What to print. Default: table.",
)


def show_listing(
    format_name: str | None, key: str, items: Sequence[Any], blocks: Sequence[Block]
) -> None:
    """Print dataclasses as JSON under one key, or else the blocks that describe them."""
    if format_name == "json":
        rows = [asdict(item) for item in items]
        for row in rows:
            row.pop("capabilities", None)  # a device's are for mprof's own use
        show(json.dumps({key: rows}, indent=2) + "\n")
    else:
        show(render_terminal(blocks, *terminal()))
