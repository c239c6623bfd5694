"""`mprof devices`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import click

from profiler_cli.analysis.hardware.device_files import DeviceFile, Hardware, device_files
from profiler_cli.cli.exit_codes import debug_option
from profiler_cli.cli.flags import flag
from profiler_cli.cli.listing import format_option, show_listing
from profiler_cli.cli.messages import warn
from profiler_cli.cli.progress import ProgressDisplay
from profiler_cli.commands.pipeline.find_devices import open_executors
from profiler_cli.core.errors import listing
from profiler_cli.core.options.shared import OPTIONS
from profiler_cli.core.scheduler_address import Scheduler, checked
from profiler_cli.core.units import format_bytes, format_cores, format_hertz
from profiler_cli.devices.driver import ConnectionOptions, DeviceInfo
from profiler_cli.devices.registry import discover_devices
from profiler_cli.report import cells
from profiler_cli.report.document import (
    Block,
    Cells,
    Column,
    Facts,
    Heading,
    Notes,
    Table,
    printable,
)
from profiler_cli.report.labels import grouped


@click.group(invoke_without_command=True)
@click.option("--known", is_flag=True, help="List the names in device files, attached or not.")
@flag(OPTIONS["scheduler"])
@format_option
@debug_option
@click.pass_context
def devices(
    ctx: click.Context, known: bool, format_name: str | None, scheduler: Scheduler | None
) -> None:
    """List the devices that --device can name now.

    \b
    Examples:
      mprof devices --format json
      mprof devices clean --device pixel6
    """
    if scheduler and (known or ctx.invoked_subcommand):
        raise click.UsageError("--scheduler only lists devices. Do the rest on each worker.")
    if ctx.invoked_subcommand:
        return
    if known:
        # A calibration is still YAML here, which JSON cannot hold.
        entries = [replace(entry, calibration=None) for entry in device_files()]
        show_listing(format_name, "device_files", entries, [_table_of_known(entries)])
    else:
        infos = _offered(checked(scheduler)) if scheduler else discover_devices()
        show_listing(format_name, "devices", infos, list(_listing(infos)))


@devices.command(short_help="Remove mprof's files from phones and Linux machines.")
@flag(OPTIONS["device"], help="Which phone or Linux machine. Default: all that are attached.")
@debug_option
def clean(device: tuple[str, ...] | None) -> None:
    """Remove the files that mprof has pushed to phones and Linux machines.

    \b
    Example:
      mprof devices clean
    """
    names = device or [info.name for info in discover_devices() if info.state == "ready"]
    lines: list[str] = []
    try:
        with (
            ProgressDisplay("Removing files") as display,
            open_executors(names, ConnectionOptions(notify=display.notify)) as executors,
        ):
            for executor in executors:
                if (info := executor.device.info).capabilities.keeps_files:
                    with executor.lock():
                        removed = format_bytes(executor.device.clean())
                    lines.append(f"Removed {removed} from {info.name}.")
        lines = lines or ["No phone or Linux machine is there to clean."]
    finally:
        for line in lines:
            click.echo(printable(line))


def _offered(scheduler: Scheduler) -> list[DeviceInfo]:
    from profiler_cli.measure.lab.client import open_lab

    with open_lab(scheduler) as lab:
        infos = [unit.listed for unit in lab.units()]
    for remark in lab.version_mismatches:
        warn(remark)
    if not infos and not lab.version_mismatches:
        warn("No worker offers a device.")
    return infos


def _listing(infos: Sequence[DeviceInfo]) -> Iterator[Block]:
    """Yield a card for each device, and one table of the emulators, which are many and alike."""
    emulators = [
        info
        for info in infos
        if info.source == "emulated" and info.serial in (None, info.name) and not info.os
    ]
    for info in infos:
        if info not in emulators:
            yield from _card(info)
    if emulators:
        columns: Cells[DeviceInfo] = {
            Column.text("Name"): _name,
            Column.text("State"): lambda info: info.state,
            Column.text("Processor"): lambda info: ", ".join(
                filter(None, (info.processor, info.model))
            ),
            Column.text("Runtimes", 12): lambda info: ", ".join(info.runtimes),
        }
        yield from (Heading("Emulated"), Table.of(emulators, columns))
        by_remedy = grouped((info for info in emulators if info.remedy), lambda info: info.remedy)
        yield Notes([f"{listing(map(_name, same))}: {text}" for text, same in by_remedy.items()])


def _name(info: DeviceInfo) -> str:
    return f"{info.name}@{info.host}" if info.host else info.name


def _card(info: DeviceInfo) -> Iterator[Block]:
    clusters = [
        f"{c.name} {format_cores(c.cores)}"
        + (f" at {format_hertz(c.clock_hz)}" if c.clock_hz else "")
        for c in info.clusters
    ]
    rows = {
        "Model": info.model,
        "Serial": None if info.serial == info.name else info.serial,
        "Processor": info.processor,
        "Cores": ", ".join(clusters) if len(clusters) > 1 else info.cores,
        "Threads": info.default_threads and f"{info.default_threads} by default",
        "System": ", ".join(filter(None, (info.os, info.abi))),
        "Runtimes": ", ".join(info.runtimes),
        "To use it": info.remedy,
    }
    yield Heading(
        _name(info), info.state + ("" if info.source == "measured" else f", {info.source}")
    )
    yield Facts([(label, str(value)) for label, value in rows.items() if value])


def _table_of_known(entries: Sequence[DeviceFile]) -> Table:
    rows = []
    for entry in entries:
        hardware = entry.hardware or Hardware()
        cores = "+".join(str(group.count) for group in hardware.clusters)
        means = entry.ssh or entry.address or entry.serial or ", ".join(entry.models) or entry.name
        means = "a board" if entry.is_board else means
        parts = (hardware.soc, cores, "-" if entry.is_board else hardware.gpu)
        ram_bytes = hardware.ram_bytes
        if entry.is_spec_only:
            means = "estimates"
            parts = (hardware.soc or "-", cores or "-", hardware.gpu or "-")
            ram_bytes = next((s.memory_bytes for s in entry.sheets if s.memory_bytes), ram_bytes)
        flash = cells.size(hardware.flash_bytes) if entry.is_board else "-"
        ram = cells.size(ram_bytes)
        if entry.ethos_u:
            ram, flash = (cells.size(n) if n else "-" for n in (ram_bytes, hardware.flash_bytes))
        shown = [part or cells.UNKNOWN for part in parts]
        rows.append([entry.name, means, *shown, ram, flash])
    columns = [Column.text("Name"), Column.text("Stands for", 10)]
    columns += [Column.text("SoC"), Column.text("Cores"), Column.text("GPU")]
    return Table([*columns, Column("RAM"), Column("Flash")], rows)
