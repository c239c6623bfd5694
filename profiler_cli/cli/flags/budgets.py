"""The flags that set limits."""

from profiler_cli.cli.flags.values import listed, parsed
from profiler_cli.cli.help import together, under

_option = under("Budgets")

budget_options = together(
    _option(
        "--budget",
        "budgets",
        multiple=True,
        metavar="NAME=LIMIT",
        help="Exit with 1 if a figure breaks this: latency=20ms, activations=256KiB, macs=300M, "
        "size=5MB, rss=1GiB and others. Repeatable.",
    ),
    _option(
        "--accept",
        multiple=True,
        metavar="partial|defaults|generated|unmeasured",
        callback=parsed(listed),
        help="Let a partial count, an unset dimension, generated data, or an emulated or estimated "
        "time pass a budget or a gate.",
    ),
)
