"""`mprof completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for a shell's tab completion.

    \b
    Examples, each for that shell's start-up file:
      eval "$(mprof completion bash)"
      eval "$(mprof completion zsh)"
      mprof completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(ctx.find_root().command, {}, "mprof", "_MPROF_COMPLETE").source())
