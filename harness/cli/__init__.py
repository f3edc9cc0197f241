"""The `parity` command. Each module here that defines `command` is a subcommand."""

import importlib
import itertools
import pkgutil
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import click

from harness.errors import InputError, unknown_name
from harness.support.ending import safe_output, stoppable
from harness.support.text import printable

JOBS = {
    "Check your own script or models": ("audit", "diff", "port"),
    "Write and run cases": ("run", "check", "import", "ops", "schema"),
    "Follow up a finding": ("shrink", "repro", "known"),
    "Report and gate runs": ("report", "gate", "compare", "merge"),
    "Test a backend, or the harness": ("conformance", "fuzz", "selftest"),
}
"""The headings of `parity --help`. Every subcommand belongs under one."""


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        with safe_output(), stoppable():
            return super().main(*args, **options)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Click would turn an interrupt into the status 1, so it must be caught further in, here and in `invoke`.
        with stoppable():
            return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for job, names in JOBS.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            limit = formatter.width - width - 6
            rows = [(name.ljust(width), command.get_short_help_str(limit)) for name, command in commands.items()]
            with formatter.section(job):
                formatter.write_dl(rows)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[str | None, Any, list[str]]:
        # Click takes its suggestions from the commands that it has loaded, and here that is none.
        if not ctx.resilient_parsing and args[0] not in self.list_commands(ctx):
            ctx.fail(unknown_name("command", args[0], self.list_commands(ctx)))
        _refuse_spaced_adapters(args)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with stoppable():
                return super().invoke(ctx)
        except InputError as error:
            raise _BadInput("\n".join(map(printable, str(error).split("\n")))) from None


def _refuse_spaced_adapters(args: list[str]) -> None:
    """Or else the second name would be taken for a path, or for a stray argument."""
    words = [part for word in args for part in (word.split("=", 1) if word.startswith("--adapters=") else [word])]
    for at in (index + 1 for index, word in enumerate(words[:-1]) if word == "--adapters"):
        more = list(itertools.takewhile(_names_an_adapter, words[at + 1 :]))
        if more or any(" " in name.strip() for name in words[at].split(",")):
            joined = ",".join(" ".join([words[at], *more]).replace(",", " ").split())
            raise InputError(f"--adapters takes one list with commas and no spaces: --adapters {joined}")


def _names_an_adapter(word: str) -> bool:
    name = word.partition(",")[0].partition("@")[0]
    return name in entry_points(group="parity_harness.adapters").names and not Path(word).exists()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="parity-harness")
def main() -> None:
    """Is this still the same training, and if not, where and why?

    Exit status: 0 nothing unexpected, 1 something unexpected, 2 bad input or usage.
    """
