"""`mprof certificate`."""

from pathlib import Path

import click

from profiler_cli.cli.exit_codes import debug_option
from profiler_cli.cli.flags import host_name, parsed
from profiler_cli.cli.help import Command
from profiler_cli.core.paths import expand_home
from profiler_cli.report.document import printable


@click.command(cls=Command)
@click.argument("name", metavar="NAME", callback=parsed(host_name))
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(path_type=Path, readable=False),
    help="The file to write. Default: NAME.pem.",
)
@debug_option
def certificate(name: str, output: Path | None) -> None:
    """Issue the certificate that lets another machine or user into your lab.

    Whoever holds the file can run any code on the lab's machines.

    \b
    Example:
      mprof certificate pi
    """
    from profiler_cli.measure.lab.certificates import issue_certificate

    path = expand_home(output or f"{name}.pem")
    issue_certificate(name, path)
    click.echo(printable(f"Wrote {path}. Move it to {name}, and keep it private."))
    click.echo("There, pass it with --tls-cert, or save it as lab/certificate.pem in mprof's")
    click.echo("config folder (~/.config/mprof on Linux).")
