"""`mprof cache`."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

import click

from profiler_cli.cli.exit_codes import debug_option
from profiler_cli.cli.listing import format_option, show_listing
from profiler_cli.core.downloads import eviction
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.text import as_text
from profiler_cli.core.units import format_bytes
from profiler_cli.report.cells import counted
from profiler_cli.report.document import Column, Heading, Notes, Table


@dataclass(frozen=True, slots=True)
class _Listed:
    kind: str
    path: str
    size_bytes: int
    last_used: str


@click.group(invoke_without_command=True)
@format_option
@debug_option
@click.pass_context
def cache(ctx: click.Context, format_name: str | None) -> None:
    """Show what mprof has fetched, built and converted.

    Whenever mprof adds to the cache, it removes what has been unused for MPROF_CACHE_DAYS (30), and
    then the least recently used until the rest fits MPROF_CACHE_SIZE (20GiB).

    \b
    Examples:
      mprof cache
      mprof cache clean conversions
    """
    if ctx.invoked_subcommand:
        return
    days, max_bytes = eviction.limits()
    found = [
        _Listed(each.kind, as_text(str(each.path)), each.size_bytes, _date(each.used_s))
        for each in eviction.entries()
        if each.is_whole or each.size_bytes
    ]
    rows = [
        [kind, f"{len(group):,}", _total_size(group), group[-1].last_used[:10]]
        for kind in eviction.KINDS
        if (group := [each for each in found if each.kind == kind])
    ]
    columns = [Column.text("Kind"), Column("Entries"), Column("Size"), Column("Last used")]
    heading = Heading(as_text(str(cache_folder())), _total_size(found) if found else "empty")
    limits = Notes([f"The limits are {format_bytes(max_bytes)}, and {days:g} days unused."])
    table = [Table(columns, rows)] if rows else []
    show_listing(format_name, "entries", found, [heading, *table, limits])


@cache.command(short_help="Remove the entries that no running command uses.")
@click.argument("kinds", nargs=-1, metavar="[KIND]...", type=click.Choice(list(eviction.KINDS)))
@click.option(
    "--days",
    type=click.FloatRange(min=0),
    metavar="N",
    help="Remove only what has been unused for this many days.",
)
@debug_option
def clean(kinds: tuple[str, ...], days: float | None) -> None:
    """Remove every entry that no running command uses, or only some kinds.

    KIND is environments, tools, conversions, searches, firmware, lab or hashes.

    \b
    Examples:
      mprof cache clean
      mprof cache clean conversions firmware --days 7
    """
    chosen = [
        each
        for each in eviction.entries()
        if each.kind in (kinds or eviction.KINDS)
        if days is None or each.used_s < time.time() - days * eviction.DAY_S
    ]
    removed = eviction.remove(chosen) if chosen else []
    click.echo(f"Removed {format_bytes(sum(each.size_bytes for each in removed))}.")
    if kept := len(chosen) - len(removed):
        click.echo(f"Kept {counted(kept, 'item')} that a running command uses.")


def _total_size(listed: list[_Listed]) -> str:
    return format_bytes(sum(each.size_bytes for each in listed))


def _date(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat(timespec="seconds")
