"""The `mprof` command, and how it ends."""

import os
import signal
import sys
import traceback
from typing import Any, NoReturn

import click

from profiler_cli.cli.calibrate import calibrate
from profiler_cli.cli.compare import compare
from profiler_cli.cli.completion import completion
from profiler_cli.cli.convert import convert
from profiler_cli.cli.devices import devices
from profiler_cli.cli.doctor import doctor
from profiler_cli.cli.estimate import estimate
from profiler_cli.cli.evaluate import evaluate
from profiler_cli.cli.export import export
from profiler_cli.cli.fit import fit
from profiler_cli.cli.inspect import inspect
from profiler_cli.cli.lab import scheduler_command, worker
from profiler_cli.cli.memory import memory
from profiler_cli.cli.options import DEBUG, debug_option
from profiler_cli.cli.profile import profile
from profiler_cli.cli.report import report
from profiler_cli.cli.startup import prepare_process
from profiler_cli.cli.sweep import sweep
from profiler_cli.errors import ExitCode, MprofError
from profiler_cli.report.document import printable
from profiler_cli.version import __version__


class _Group(click.Group):
    """Turns each failure into one message and its exit code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.BadParameter as error:
            _fail(ctx, f"Error: {error.format_message()}", ExitCode.BAD_INPUT)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            _fail(ctx, "Interrupted.", ExitCode.INTERRUPTED)
        except BrokenPipeError:
            # The reader has all that it wants, as with `| head`. Python must not flush again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + 13)
        except MprofError as error:
            _fail(ctx, f"Error: {error}", error.exit_code)
        except OSError as error:
            where = f": {error.filename}" if error.filename else ""
            _fail(ctx, f"Error: {error.strerror or error}{where}.", ExitCode.BAD_INPUT)
        except Exception as error:  # Python's own status, 1, would read as a broken budget
            fault = f"{type(error).__name__}: {error}"
            advice = "Please report it, with the traceback that --debug shows."
            _fail(
                ctx,
                f"Error: mprof met a fault of its own ({fault}). {advice}",
                ExitCode.DEVICE_FAILED,
            )


def _fail(ctx: click.Context, message: str, code: ExitCode) -> NoReturn:
    if ctx.meta.get(DEBUG):
        traceback.print_exc()
    click.echo(printable(message), err=True)
    ctx.exit(code)


@click.group(
    cls=_Group,
    commands=[
        inspect,
        profile,
        evaluate,
        sweep,
        compare,
        convert,
        memory,
        fit,
        export,
        estimate,
        calibrate,
        report,
        devices,
        scheduler_command,
        worker,
        doctor,
        completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="mprof %(version)s")
@debug_option
def cli() -> None:
    """Find out what a neural network costs, and how fast it runs.

    \b
    Examples:
      mprof profile example:mobilenet
      mprof inspect model.onnx --layers
    """


def main() -> None:
    """Run the command line."""
    prepare_process()
    # A cancelled CI job and a closed terminal get the same clean ending as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    cli(prog_name="mprof")
