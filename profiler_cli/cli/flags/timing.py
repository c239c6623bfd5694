"""The flags that choose how one process times a model."""

import click

from profiler_cli.cli.flags.values import listed, parsed
from profiler_cli.cli.help import Decorator, together, under
from profiler_cli.core.units import parse_milliseconds, parse_wait, parse_whole

timing_option = under("Timing")


def _thread_counts(texts: tuple[str, ...]) -> list[int]:
    return list(map(parse_whole, listed(texts)))


threads_option = timing_option(
    "--threads",
    multiple=True,
    metavar="N[,N...]",
    callback=parsed(_thread_counts),
    help="Thread counts.  [default: the physical cores, 4 at most; a phone's fast ones]",
)
timing_options = together(
    threads_option,
    timing_option(
        "--runs",
        type=int,
        metavar="N",
        help="Timed inferences in all.  [default: at least 20, and 1 s, in each process]",
    ),
    timing_option(
        "--warmup",
        type=int,
        metavar="N",
        help="Warm-up inferences in each process.  [default: until the timings settle]",
    ),
    timing_option(
        "--interval",
        "interval_ms",
        metavar="33ms",
        callback=parsed(parse_milliseconds),
        help="Start an inference this often, as a camera would.  [default: back to back]",
    ),
    timing_option(
        "--timeout",
        "timeout_s",
        metavar="60s",
        callback=parsed(parse_wait),
        help="Stop a process that takes longer.  [default: after 10 minutes with no progress]",
    ),
    timing_option(
        "--seed", type=int, metavar="N", help="Seed of the generated inputs.  [default: 0]"
    ),
)


def time_limit_option(example: str, help_text: str) -> Decorator:
    """Add `--time-limit`."""
    return click.option(
        "--time-limit", "time_limit_s", metavar=example, callback=parsed(parse_wait), help=help_text
    )
