"""The command line that repeats one cell."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from harness.support.labels import split_label
from harness.support.text import is_unicode, printable

from .cells import Cell
from .settings import DEFAULT_TIMEOUT, MIB, Settings

_REPEAT_OUT = "parity-repeat"


def repeat_command(cell: Cell, settings: Settings, known: Sequence[Path], strict: bool, report: Path | None) -> str:
    """The command writes to a folder of its own, so that `report`, which shows it, stays as it is."""
    origin, label = cell.origin, cell.target.label
    interpreter = split_label(label)[1]
    options = [
        ("--case", (origin.choice or origin.swept) and origin.name),
        ("--adapters", label),
        ("--python", interpreter and f"{interpreter}={settings.python_for(label)}"),
        ("--device", cell.device != "cpu" and cell.device),
        ("--data-dir", origin.data_dir),
        *(("--known", file) for file in known),
        ("--threads", settings.threads != 1 and settings.threads),
        ("--timeout", settings.timeout != DEFAULT_TIMEOUT and f"{settings.timeout:g}"),
        ("--memory-limit", settings.memory_limit and f"{settings.memory_limit / MIB:.0f}M"),
        ("--out", f"{_REPEAT_OUT}-2" if report and report.resolve().name == _REPEAT_OUT else _REPEAT_OUT),
    ]
    path = str(origin.path)
    words = ["parity", "run", f"./{path}" if path.startswith("-") else path]
    words += [word for option, value in options if value for word in (option, str(value))]
    flags = [flag for flag, given in (("--sweep", origin.swept), ("--strict", strict)) if given]
    command = shlex.join([*words, *flags, "--no-cache"])
    return command if is_unicode(command) else printable(command)
