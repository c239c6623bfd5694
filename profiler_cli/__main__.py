"""The `mprof` program, and `python -m profiler_cli` for where another has taken that name."""

import signal


def main() -> None:
    """Load the command line, and run it."""
    # While it loads there is nothing to lose, so Ctrl-C ends it at once and with no traceback.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from profiler_cli.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
