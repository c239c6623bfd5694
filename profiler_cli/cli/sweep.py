"""`mprof sweep`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

import profiler_cli
from profiler_cli.cli.flags import flags
from profiler_cli.cli.help import Command
from profiler_cli.cli.listing import show_listing
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import saved_report_options
from profiler_cli.cli.run import call
from profiler_cli.core.errors import InputError
from profiler_cli.core.options.commands import SweepArgs
from profiler_cli.core.record import Result
from profiler_cli.report.cells import counted
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table
from profiler_cli.report.verdicts import format_value

if TYPE_CHECKING:
    from profiler_cli.commands.sweep.api import SweepPlan
    from profiler_cli.commands.sweep.config import SweepConfig


@dataclass(frozen=True, slots=True)
class _ListedPoint:
    model: str
    device: str
    options: dict[str, object]
    #: Its place in the shuffled order. None when it would be reused.
    turn: int | None


def _print_schema(ctx: click.Context, param: click.Parameter, wanted: bool) -> None:
    if wanted:
        from profiler_cli.commands.sweep.keys import config_schema

        click.echo(config_schema(), nl=False)
        ctx.exit()


@click.command(cls=Command)
@click.argument("config", metavar="CONFIG.yaml", type=click.Path(path_type=Path, readable=False))
@click.option(
    "-o",
    "--output",
    "folder",
    metavar="DIR",
    type=click.Path(path_type=Path, readable=False),
    help="The folder for results.json, and for what resuming needs.",
)
@click.option("--dry-run", is_flag=True, help="Check the config and list its points.")
@click.option(
    "--schema",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_schema,
    help="Print the JSON Schema of a config, for editors.",
)
@flags(SweepArgs)
@saved_report_options
def sweep(config: Path, folder: Path | None, dry_run: bool, output: Output, **options: Any) -> None:
    """Profile every combination of the settings in a YAML file.

    Each point is saved as it ends. Run the same command again to resume an unfinished sweep, or
    to repeat a finished one.

    \b
    The smallest config:
      models: [model.onnx]
      batch: [1, 2, 4]
      threads: [1, 2]

    \b
    Examples:
      mprof sweep sweep.yaml --dry-run
      mprof sweep sweep.yaml -o results --save junit.xml
    """
    if dry_run:
        call(partial(_list_points, config, folder, output.format_name), options)
        return
    if folder is None or str(folder) == "-":
        raise click.UsageError("Name a folder for the results with -o DIR, or add --dry-run.")
    if folder.suffix.lower() in (".json", ".csv", ".md", ".xml") and not folder.is_dir():
        raise InputError(f"-o names a sweep's folder. For a file, add --save {folder}.")
    finished: list[Result] = []
    sweeping = partial(profiler_cli.sweep, config, folder, on_result=finished.append)
    try:
        record = call(sweeping, options, "Reading the models")
    except KeyboardInterrupt:
        if finished:
            output.finish(profiler_cli.load_record(folder))
        raise
    output.conclude(record)


def _list_points(
    config: Path, folder: Path | None, format_name: str, on_progress: object, **options: Any
) -> None:
    from profiler_cli.commands.sweep.api import parse_sweep
    from profiler_cli.commands.sweep.device_queues import SweepProgress

    if format_name not in ("table", "json"):
        raise click.UsageError("--dry-run lists the points as a table or as JSON.")
    silent = SweepProgress(lambda *state: None)
    plan = parse_sweep(config, silent, cast(SweepArgs, options)).plan(folder)
    turns = {position: turn for turn, position in enumerate(plan.order, 1)}
    lines = [
        _ListedPoint(point.model, point.device, dict(point.options), turns.get(position))
        for position, point in enumerate(plan.config.points)
    ]
    show_listing(format_name, "points", lines, _outline(plan, lines))


def _outline(plan: "SweepPlan", lines: list[_ListedPoint]) -> list[Block]:
    points = plan.config.points
    titles = [title for title in points[0].settings if title not in ("models", "devices")]
    columns = [Column.text("Model", 20), Column.text("Device")]
    columns += [*(Column(title) for title in titles), Column("Turn")]
    rows = [
        [p.model, p.device, *map(p.settings.__getitem__, titles), str(line.turn or "reused")]
        for p, line in zip(points, lines, strict=True)
    ]
    remark = f"{len(plan.order):,} to run" if plan.reused else ""
    heading = Heading(counted(len(points), "point"), remark)
    return [heading, Facts(list(_shared(plan.config))), Table(columns, rows), Notes(plan.problems)]


def _shared(config: "SweepConfig") -> Iterator[tuple[str, str]]:
    """Yield what holds for every point, as it was understood."""
    for axis in config.axes:
        if len(axis.choices) == 1 and axis.key not in ("models", "devices"):
            yield axis.title, axis.choices[0].text
    for budget in config.checker.budgets:
        metric = budget.metric
        limit = format_value(budget.limit, metric.unit, exact=True)
        yield budget.name, f"at {'least' if metric.higher_is_better else 'most'} {limit}"
    if config.goal:
        yield "goal", config.goal
