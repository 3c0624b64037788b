"""`callup completion`."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def print_completion_script(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, names and issue keys.

    \b
    bash:  eval "$(callup completion bash)"    in ~/.bashrc
    zsh:   eval "$(callup completion zsh)"     in ~/.zshrc
    fish:  callup completion fish > ~/.config/fish/completions/callup.fish
    """
    completion_class = get_completion_class(shell)
    assert completion_class is not None
    click.echo(completion_class(context.find_root().command, {}, "callup", "_CALLUP_COMPLETE").source())
