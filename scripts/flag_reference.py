"""The manual's list of flags. The commands get them from the table of options."""

import html
from collections.abc import Iterator
from typing import NamedTuple

import click

from profiler_cli.cli.main import cli

_INTRODUCTION = """# Flags

Each command is listed with the flags that only it takes. [Shared flags](#shared-flags) follow,
by topic. `mprof COMMAND --help` lists all of one command's flags, with examples.

Every command takes `--help`, and `--debug` to add a traceback to an error."""


class _Flag(NamedTuple):
    heading: str
    usage: str
    help: str


def sections() -> Iterator[str]:
    """Yield the page's paragraphs."""
    contexts = list(_contexts(click.Context(cli)))
    users: dict[_Flag, list[str]] = {}
    for context in contexts:
        for flag in _flags(context):
            users.setdefault(flag, []).append(context.command_path)
    yield _INTRODUCTION
    for context in contexts:
        yield from _command(context, users)
    yield "## Shared flags"
    shared = [flag for flag, commands in users.items() if len(commands) > 1]
    for heading in dict.fromkeys(flag.heading for flag in shared):
        yield f"### {heading}"
        rows = (f"{_row(f)} {', '.join(users[f])} |" for f in shared if f.heading == heading)
        yield "\n".join(("| Flag | Meaning | Commands |", "|---|---|---|", *rows))


def _contexts(parent: click.Context) -> Iterator[click.Context]:
    """Yield a context for each command under a group, at any depth."""
    if isinstance(group := parent.command, click.Group):
        for name in group.list_commands(parent):
            command = group.get_command(parent, name)
            assert command
            context = click.Context(command, parent, info_name=name)
            yield context
            yield from _contexts(context)


def _flags(context: click.Context) -> Iterator[_Flag]:
    for param in context.command.params:
        record = param.get_help_record(context)
        if isinstance(param, click.Option) and record and "--debug" not in param.opts:
            yield _Flag(getattr(param, "heading", "Other"), *record)


def _command(context: click.Context, users: dict[_Flag, list[str]]) -> Iterator[str]:
    command, flags = context.command, list(_flags(context))
    usage = " ".join((context.command_path, *command.collect_usage_pieces(context)))
    yield f"## mprof {context.command_path}"
    yield f"`mprof {usage}`"
    yield command.get_short_help_str(limit=500)
    if own := [flag for flag in flags if len(users[flag]) == 1]:
        yield "\n".join(("| Flag | Meaning |", "|---|---|", *map(_row, own)))
    if headings := dict.fromkeys(flag.heading for flag in flags if flag not in own):
        links = (f"[{each}](#{each.lower().replace(' ', '-')})" for each in headings)
        yield f"Shared flags: {', '.join(links)}."


def _row(flag: _Flag) -> str:
    """Use HTML, since GitHub and MkDocs escape a bar in a table's code differently."""
    usage, meaning = (html.escape(text, quote=False).replace("|", "&#124;") for text in flag[1:])
    return f"| <code>{usage}</code> | {meaning} |"
