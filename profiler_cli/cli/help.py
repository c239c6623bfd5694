"""A command's help, with its flags under headings."""

from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import click

from profiler_cli.core.errors import InputError
from profiler_cli.core.options.option import Option

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

#: These come first, and the other headings in the order of their flags.
_HEADINGS = ("Options", "Device", "Timing", "Shapes and inputs")


class _Flag(click.Option):
    def __init__(self, *names: Any, heading: str, row: Option | None, **settings: Any) -> None:
        self.heading, self._row = heading, row
        super().__init__(*names, **settings)

    @property
    def help(self) -> str | None:
        """A row's help is read from the source, so only when it is shown."""
        return self._help or (self._row.help if self._row else None)

    @help.setter
    def help(self, text: str | None) -> None:
        self._help = text


class Command(click.Command):
    """A command whose help groups its flags. `hidden_flags` come with a group, and do nothing."""

    def __init__(
        self,
        *names: Any,
        hidden_flags: Collection[str] = (),
        rejects_repeats: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(*names, **settings)
        self._rejects_repeats = rejects_repeats
        for param in self.params:
            if isinstance(param, click.Option) and param.opts[-1] in hidden_flags:
                param.hidden = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Reject a repeat of a flag that takes one value, of which click would keep the last."""
        if self._rejects_repeats and not ctx.resilient_parsing:
            _, _, given = self.make_parser(ctx).parse_args(list(args))
            for param, count in Counter(given).items():
                takes_value = isinstance(param, click.Option) and not param.is_flag
                if takes_value and not param.multiple and count > 1:
                    raise InputError(
                        f"{self.name} takes one {param.opts[-1]}, and {count} are given. "
                        "Run the command once for each."
                    )
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write a section for each heading."""
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in _HEADINGS}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                heading = param.heading if isinstance(param, _Flag) else _HEADINGS[0]
                sections.setdefault(heading, []).append(row)
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


def under(heading: str, row: Option | None = None) -> Callable[..., Decorator]:
    """Return a `click.option` whose flags are listed under a heading."""
    return partial(click.option, cls=_Flag, heading=heading, row=row)


def together(*options: Decorator) -> Decorator:
    """Make one decorator of several."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
