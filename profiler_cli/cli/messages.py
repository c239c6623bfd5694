"""Results go to standard output, and all else to standard error."""

import contextlib
import errno
import shutil
import sys
import time

import click

from profiler_cli.core.errors import InputError
from profiler_cli.report.document import printable

_MIN_WIDTH = 40


def terminal() -> tuple[int, bool]:
    """Return the width that a table may take, and whether it may use colour."""
    return max(shutil.get_terminal_size().columns, _MIN_WIDTH), sys.stdout.isatty()


def show(text: str) -> None:
    """Print results."""
    try:
        click.echo(text, nl=False)
    except BrokenPipeError:
        raise
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # the reader has gone
            raise BrokenPipeError from error
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from error


def print_stderr(line: str) -> None:
    """Write a line to standard error. A full or closed log must not cost a measurement."""
    with contextlib.suppress(OSError):
        click.echo(printable(line), err=True)


def warn(line: str) -> None:
    """Write a warning."""
    print_stderr(f"Warning: {line}")


def log(line: str) -> None:
    """Write a line of a server's log."""
    print_stderr(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}")
