"""`sandgate completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the shell completion script.

    \b
    bash, in ~/.bashrc:  eval "$(sandgate completion bash)"
    zsh, in ~/.zshrc:    eval "$(sandgate completion zsh)"
    fish:                sandgate completion fish > ~/.config/fish/completions/sandgate.fish
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "sandgate", "_SANDGATE_COMPLETE").source())
