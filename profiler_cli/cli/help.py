"""A command's help, with its flags under headings."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_OWN = "Options"


class _Flag(click.Option):
    def __init__(self, *names: Any, heading: str, **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.heading = heading


class Command(click.Command):
    """Lists its own flags first. Those that are `idle` come with a group, and are left out."""

    def __init__(self, *names: Any, idle: Collection[str] = (), **settings: Any) -> None:
        super().__init__(*names, **settings)
        for param in self.params:
            if isinstance(param, click.Option) and param.opts[-1] in idle:
                param.hidden = True

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write a section for each heading."""
        sections: dict[str, list[tuple[str, str]]] = {_OWN: []}
        for param in self.get_params(ctx):
            if row := param.get_help_record(ctx):
                heading = param.heading if isinstance(param, _Flag) else _OWN
                sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def under(heading: str) -> Callable[..., Decorator]:
    """Return a `click.option` whose flags are listed under a heading."""
    return partial(click.option, cls=_Flag, heading=heading)


def together(*options: Decorator) -> Decorator:
    """Make one decorator of several."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
