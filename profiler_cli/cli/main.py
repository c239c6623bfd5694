"""The `mprof` command.

Importing the heavy libraries takes longer than inspecting a model. So only the subcommand that runs
is loaded, and those libraries are imported where they are used.
"""

import importlib
from typing import Any

import click

from profiler_cli.cli.exit_codes import clean_ending, debug_option
from profiler_cli.cli.startup import prepare_process
from profiler_cli.core.version import __version__

#: The commands, by the question that they answer. Each is in the module of its name.
QUESTIONS = {
    "What does it cost?": {
        "inspect": "Count parameters, MACs, FLOPs, memory traffic and peak activations.",
    },
    "How fast does it run?": {
        "profile": "Time it on a CPU, a GPU, a phone or a microcontroller.",
        "sweep": "Time every combination of the settings in a YAML file.",
        "compare": "Compare two models or records, and gate on a slowdown.",
        "estimate": "Estimate its time, or that of training, without the device.",
        "calibrate": "Measure a device, so that estimates for it come closer.",
    },
    "Does it fit?": {
        "memory": "Plan its activation memory, and show where the peak is.",
        "convert": "Convert or quantize it, and verify the result.",
        "fit": "Rewrite it to need less RAM.",
        "export": "Compile it to plain C.",
    },
    "What should change?": {
        "optimize": "Find the fastest or smallest variant that meets your budgets.",
    },
    "Is it still right?": {
        "evaluate": "Score it on your data, or against a reference.",
    },
    "What did an earlier run find?": {
        "report": "Show saved results, in any format.",
    },
    "What can it run on?": {
        "devices": "List the devices that are there now.",
        "scheduler": "Run the scheduler of a lab of machines.",
        "worker": "Offer this machine's devices to a lab.",
        "certificate": "Let another machine or user into your lab.",
    },
    "Is mprof set up?": {
        "doctor": "Check the installation, and say how to get what is missing.",
        "cache": "Show or clean what mprof has fetched, built and converted.",
        "completion": "Print the script for a shell's tab completion.",
    },
}
COMMANDS = [name for commands in QUESTIONS.values() for name in commands]


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"{__package__}.{name}"), name)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        from profiler_cli.core.errors import nearest

        word = args[0]
        if word not in COMMANDS and not word.startswith("-") and not ctx.resilient_parsing:
            meant = nearest(word, COMMANDS)
            advice = f" Did you mean {meant!r}?" if meant else ""
            ctx.fail(f"No such command {word!r}.{advice}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for question, commands in QUESTIONS.items():
            formatter.write_paragraph()
            formatter.write_text(question)
            with formatter.indentation():
                formatter.write_dl([(name.ljust(width), job) for name, job in commands.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with clean_ending(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with clean_ending(ctx):
            return super().invoke(ctx)


@click.group(
    cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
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
    cli(prog_name="mprof")
