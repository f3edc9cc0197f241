"""The `parity` command. Each module here that defines `command` is a subcommand."""

import importlib
import pkgutil
from typing import Any

import click

from harness.errors import InputError, unknown_name


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[str | None, Any, list[str]]:
        # Click takes its suggestions from the commands that it has loaded, and here that is none.
        if not ctx.resilient_parsing and args[0] not in self.list_commands(ctx):
            ctx.fail(unknown_name("command", args[0], self.list_commands(ctx)))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _BadInput(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="parity-harness")
def main() -> None:
    """Is this still the same training, and if not, where and why?

    Exit status: 0 nothing unexpected, 1 something unexpected, 2 bad input or usage.
    """
