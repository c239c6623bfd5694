"""How a command ends: each failure becomes one message and its exit code."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

import click

from profiler_cli.core.errors import ExitCode, MprofError, system_cause

_DEBUG = "mprof.debug"
_BROKEN_PIPE = 128 + 13


def _note_debug(ctx: click.Context, param: click.Parameter, value: bool) -> None:
    ctx.meta[_DEBUG] = ctx.meta.get(_DEBUG) or value


debug_option = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_note_debug,
    help="Show the traceback of an error.",
)


@contextlib.contextmanager
def clean_ending(ctx: click.Context) -> Iterator[None]:
    """Turn any exception in a block into a message and click's exit."""
    try:
        yield
    except click.BadParameter as error:
        _fail(ctx, f"Error: {error.format_message()}", ExitCode.BAD_INPUT)
    except click.ClickException as error:
        with contextlib.suppress(OSError):
            error.show()
        ctx.exit(error.exit_code)
    except click.exceptions.Exit:
        raise
    except KeyboardInterrupt as interrupt:
        _fail(ctx, f"Interrupted. {interrupt}".strip(), ExitCode.INTERRUPTED)
    except BrokenPipeError:  # the reader has all that it wants, as with `| head`
        ctx.exit(_BROKEN_PIPE)
    except MprofError as error:
        _fail(ctx, f"Error: {error}", error.exit_code)
    except OSError as error:
        _fail(ctx, f"Error: {system_cause(error)}", ExitCode.BAD_INPUT)
    except Exception as error:  # Python's own status, 1, would read as a broken budget
        fault = f"This is a bug in mprof ({type(error).__name__}: {error})"
        advice = "Please report it, with the traceback that --debug shows."
        _fail(ctx, f"Error: {fault}. {advice}", ExitCode.DEVICE_FAILED)
    finally:
        _drop_unwritten_output()


def _fail(ctx: click.Context, message: str, code: ExitCode) -> NoReturn:
    import traceback

    from profiler_cli.cli.messages import print_stderr

    for line in traceback.format_exc().splitlines() if ctx.meta.get(_DEBUG) else ():
        print_stderr(line)
    print_stderr(message)
    ctx.exit(code)


def _drop_unwritten_output() -> None:
    """Python flushes both streams as it exits, and a failure then would change the exit code."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
